import json
import sys

import psutil

from gateway import ToolContext
from tests.support.model import calls, says
from tests.support.servers import only, until
from tests.support.weather import OpenMeteo
from tests.tools.driver import SERVER, offered, told


async def test_weather_is_on_by_default(model, start, monkeypatch):
    with OpenMeteo() as open_meteo:
        for variable, value in open_meteo.environment.items():
            monkeypatch.setenv(variable, value)
        cities = (("get_current_weather", {"location": city}) for city in ("北京", "上海"))
        model.script(calls(*cities), says("ok"))
        await (await start()).run()
    assert offered(model.requests[0]) == ["get_current_weather"]
    assert [json.loads(report)["temperature"] for report in told(model.requests[1])] == [5, 11]


async def test_progress_from_sync_and_async_tools(model, start):
    def blocking(ctx: ToolContext):
        ctx.progress("sync", 1, 2)

    async def awaiting(ctx: ToolContext):
        await ctx.progress("async", 1, 2)

    model.script(calls(("blocking", {}), ("awaiting", {})), says("ok"))
    reports = only(await (await start(blocking, awaiting)).run(), "tool_progress")
    assert {(r["message"], r["progress"], r["total"]) for r in reports} == {
        ("sync", 1, 2),
        ("async", 1, 2),
    }


async def test_mcp_server_from_a_desktop_file(model, launch, tmp_path):
    server = {"command": sys.executable, "args": [SERVER, "stdio", "modern"]}
    server |= {"env": {"TOKEN": "t"}, "approval": "never"}
    (tmp_path / "desktop.json").write_text(json.dumps({"mcpServers": {"shop": server}}))
    (tmp_path / "gateway.toml").write_text('tools.mcp_json = "desktop.json"')
    gateway = await launch("--store", "memory", "--config", "gateway.toml")

    model.script(calls(*[("meet", {})] * 20), says("ok"))
    await gateway.run()
    assert sorted(map(int, told(model.requests[-1]))) == list(range(20))
    assert "text_echo" in offered(model.requests[-1])
    assert "broken" not in offered(model.requests[-1])

    model.script(calls(("about", {})), says("ok"))
    await gateway.run()
    process = psutil.Process(json.loads(told(model.requests[-1])[0])["pid"])

    model.script(calls(("hang", {})), calls(("about", {})), says("ok"))
    async with gateway.stream(message="hi") as events:
        assert (await until(events, "tool_progress"))[-1]["message"] == "waiting"
        process.kill()
        assert (await until(events, "done"))[-1]["reason"] == "stop"
    lost, about = told(model.requests[-1])
    assert lost.endswith("was lost during the call, so the outcome is unknown.")
    replacement = psutil.Process(json.loads(about)["pid"])
    assert replacement.pid != process.pid

    gateway.process.terminate()
    await gateway.process.wait()
    assert not replacement.is_running()
