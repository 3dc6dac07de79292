"""The manual's snippets run, its links lead somewhere, and its generated parts are current."""

import asyncio
import os
import re
import sys
from pathlib import Path

import jsonschema_rs
import pytest

from gateway.config import ENVIRONMENT, load_settings
from gateway.doors import openapi
from tests.support import generated
from tests.support.model import calls, says
from tests.support.servers import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def snippets(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def test_the_generated_parts_are_current():
    for path, text in generated.files().items():
        assert path.read_text() == text, f"{path.name} is stale: run `make docs`"


def test_every_variable_is_in_the_manual():
    manual = "".join(page.read_text() for page in PAGES)
    assert [name for name in ENVIRONMENT if name not in manual] == []


@each_page
def test_links_and_settings(page, tmp_path):
    for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
        assert (page.parent / target).exists(), target
    (tmp_path / "mcp.json").write_text('{"mcpServers": {}}')
    for snippet in snippets(page, "toml"):
        (tmp_path / "gateway.toml").write_text(snippet)
        environ = {name: f"http://{name}" for name in re.findall(r"\$\{(\w+)\}", snippet)}
        assert load_settings(tmp_path / "gateway.toml", environ=environ).upstreams


async def test_the_schemas_describe_the_real_thing(model, start):
    model.script(calls(("nope", {})), says("ok"))
    gateway = await start()
    for event in await gateway.run():
        jsonschema_rs.validate(openapi.events_schema(), event)
    paths = (await gateway.http.get("/openapi.json")).json()["paths"]
    described = {(method.upper(), path) for path, methods in paths.items() for method in methods}
    served = {
        (min(route.methods), re.sub("{.*}", "{id}", route.path))
        for route in gateway.app.doors.routes
        if not re.fullmatch("/|/v1/ws|/openapi.json|/playground.*", route.path)
    }
    assert described == served


@pytest.mark.parametrize(
    "name", ["README.md", "docs/quickstart.zh.md", "docs/events.md", "docs/deployment.md"]
)
async def test_snippets_run(name, model, launch, tmp_path):
    """Against a gateway with the page's own `my_tools.py`, or else the README's."""
    page = ROOT / name
    code = snippets(page, "python")
    tools = next(s for s in code + snippets(PAGES[0], "python") if s.startswith("# my_tools.py"))
    (tmp_path / "my_tools.py").write_text(tools)

    def answer(request):
        last = request.body["messages"][-1]
        wanted = calls(("find_order", {"order_id": 7}))
        return says(f"Found {last['content']}") if last["role"] == "tool" else wanted

    model.script(answer)
    gateway = await launch("--tools", "my_tools.py")
    shell = "".join(snippets(page, "sh")).splitlines()
    commands = [("sh", line) for line in shell if line.startswith(("curl", "gateway chat"))]
    commands += [(sys.executable, snippet) for snippet in code if snippet != tools]
    assert commands
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    for program, text in commands:
        process = await asyncio.create_subprocess_exec(
            *(program, "-c", text.replace("http://127.0.0.1:3300", gateway.url)),
            env=os.environ | {"GATEWAY_URL": gateway.url, "PATH": path},
            stdout=-1,
        )
        printed = (await process.communicate())[0].decode()
        assert process.returncode == 0, text
        expected = "" if "Gateway(" in text else "gwt_" if "/tokens" in text else "Found {"
        assert expected in printed, text
