import asyncio
import os
import runpy
import sys

from tests.support.model import calls, says
from tests.support.servers import ROOT, serving


async def test_the_client_examples_run_against_the_demo(launch, model):
    gateway = await launch("--demo")
    assert "DEMO" in gateway.banner

    async def output(name):
        env = os.environ | {"GATEWAY_URL": gateway.url}
        script = ROOT / "examples" / f"{name}_client.py"
        process = await asyncio.create_subprocess_exec(sys.executable, script, env=env, stdout=-1)
        printed, _ = await process.communicate()
        assert process.returncode == 0
        return printed.decode()

    for printed in await asyncio.gather(*map(output, ("sse", "websocket", "openai"))):
        assert "**Paris**:" in printed and "**Tokyo**:" in printed and "scripted" in printed
    assert not model.requests


async def test_the_fastapi_example(model, monkeypatch):
    monkeypatch.setenv("LLM_BASE_URL", model.url)
    model.script(calls(("find_order", {"order_id": 7})), says("Shipped."))
    async with serving(runpy.run_path(ROOT / "examples/fastapi_app.py")["app"]) as server:
        response = await server.http.post("/ai/chat", json={"message": "Order 7?"})
        assert "data: Shipped." in (await server.http.get("/orders/7/status")).text
        assert (await server.http.get("/ai/")).headers["content-type"].startswith("text/html")
    assert response.json() == {"reply": "Shipped."}
    assert '"status":"shipped"' in model.requests[1].body["messages"][-1]["content"]
