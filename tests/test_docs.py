"""The manual's snippets run, its links lead somewhere, and its generated parts are current."""

import asyncio
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import jsonschema_rs
import pytest

from gateway import tool
from gateway.config.load import ENVIRONMENT, load_settings
from gateway.doors import openapi
from tests.support import generated
from tests.support.model import calls, json_reply, says
from tests.support.servers import ROOT, serving, spawn
from tests.support.strict import strict_provider
from tests.support.weather import OpenMeteo

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SHOP_KEY = "k" * 32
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
        if hasattr(route, "methods")
        and not re.fullmatch("/|/openapi.json|/playground.*", route.path)
    }
    assert described == served


def calling(name, arguments):
    """A model that calls one tool, then repeats its result."""

    def answer(request):
        last = request.body["messages"][-1]
        wanted = calls((name, arguments))
        return says(f"Found {last['content']}") if last["role"] == "tool" else wanted

    return answer


async def printed_by(gateway, *command, cwd=None):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    process = await asyncio.create_subprocess_exec(
        *(part.replace("http://127.0.0.1:3300", gateway.url) for part in command),
        env=os.environ | {"GATEWAY_URL": gateway.url, "PATH": path, "SHOP_KEY": SHOP_KEY},
        cwd=cwd,
        stdin=-1,
        stdout=-1,
    )
    printed, _ = await process.communicate(b"Where is order 7?\n")
    assert process.returncode == 0, command
    return printed.decode()


@pytest.mark.parametrize(
    "name", ["README.md", "docs/quickstart.zh.md", "docs/events.md", "docs/clients.md"]
)
async def test_snippets_run(name, model, launch, tmp_path):
    """Against a gateway with the page's own `my_tools.py`, or else the README's."""
    page = ROOT / name
    code = snippets(page, "python")
    tools = next(s for s in code + snippets(PAGES[0], "python") if s.startswith("# my_tools.py"))
    (tmp_path / "my_tools.py").write_text(tools)
    model.script(calling("find_order", {"order_id": 7}))
    gateway = await launch("--tools", "my_tools.py")
    shell = "".join(snippets(page, "sh")).splitlines()
    commands = [("sh", line) for line in shell if line.startswith(("curl", "gateway chat"))]
    commands += [(sys.executable, snippet) for snippet in code if snippet != tools]
    assert commands
    for program, text in commands:
        assert "Found {" in await printed_by(gateway, program, "-c", text), text


async def test_the_quick_start_works_on_a_strict_provider(launch, tmp_path):
    tools, code = snippets(PAGES[0], "python")[:2]
    (tmp_path / "my_tools.py").write_text(tools)
    shell = "".join(snippets(PAGES[0], "sh")).splitlines()
    exported = next(line for line in shell if line.startswith("export LLM_"))
    env = dict(word.split("=") for word in exported.split()[1:])
    with strict_provider("openai") as provider:
        provider.play(tool="find_order", arguments={"order_id": 7})
        gateway = await launch("--tools", "my_tools.py", env=env | {"LLM_BASE_URL": provider.url})
        commands = [("sh", line) for line in shell if line.startswith(("curl", "gateway chat"))]
        for program, text in [*commands, (sys.executable, code)]:
            assert "shipped" in await printed_by(gateway, program, "-c", text), text


async def test_the_drop_in_snippet(model, start):
    [code] = snippets(ROOT / "docs/drop-in.md", "python")
    model.script(calling("get_current_weather", {"location": "Paris"}))
    with OpenMeteo() as weather:
        gateway = await start(tool_settings={"weather": weather.settings})
        await printed_by(gateway, sys.executable, "-c", code)
    told = [request.body["messages"][-1]["content"] for request in model.requests[1::2]]
    assert len(told) == 3 and all("France" in result for result in told)


def test_the_hooks_snippet_runs_and_passes_strict_mypy(tmp_path):
    (path := tmp_path / "hooked.py").write_text(snippets(ROOT / "docs/your-code.md", "python")[0])
    printed = subprocess.check_output([sys.executable, path], text=True)
    assert "u42 calls refund" in printed and "Sent to [card]." in printed
    with path.open("a") as file:
        file.write("@hooks.filter_text\ndef wrong(text: str, ctx: hooks.Context) -> int: return 1")
    checked = subprocess.run([sys.executable, "-m", "mypy", path], cwd=ROOT, capture_output=True)
    assert re.findall(rb"hooked.py:\d+: error: .*\[(.*)\]", checked.stdout) == [b"type-var"]


async def test_the_keys_and_tokens_snippets(model, launch, tmp_path):
    page = ROOT / "docs/deployment.md"
    (tmp_path / "gateway.toml").write_text(snippets(page, "toml")[0])
    gateway = await launch("--tools", ROOT / "examples/tools/orders.py", env={"SHOP_KEY": SHOP_KEY})
    minted = json.loads(await printed_by(gateway, "sh", "-c", snippets(page, "sh")[0]))
    offered = (await gateway.http.get("/v1/tools", params={"token": minted["token"]})).json()
    assert [entry["name"] for entry in offered["data"]] == ["find_order", "refund_order"]


async def test_the_sign_in_snippet(model, monkeypatch):
    monkeypatch.setenv("LLM_BASE_URL", model.url)
    model.script(says("Hello."))
    [code], module = snippets(ROOT / "docs/deployment.md", "python"), {}
    exec(code, module)
    async with serving(module["app"]) as gateway:
        assert (await gateway.http.get("/v1/tools")).status_code == 401
        events = await gateway.run(headers={"cookie": "session=a-session-id"})
    assert events[-1]["text"] == "Hello."


# React's `useChat` wraps this class, and keeps its messages in React's state.
AI_SDK = """
import { AbstractChat, DefaultChatTransport, lastAssistantMessageIsCompleteWithToolCalls,
  lastAssistantMessageIsCompleteWithApprovalResponses } from "ai";
const messages = [];
const state = { status: "ready", messages, snapshot: (thing) => structuredClone(thing),
  pushMessage: (message) => messages.push(message),
  replaceMessage: (index, message) => (messages[index] = message) };
const useChat = (options) => new AbstractChat({ ...options, state });
SNIPPET
await chat.sendMessage({ text: "Refund order 7" });
const { id } = chat.lastMessage.parts.find((part) => part.approval).approval;
await chat.addToolApprovalResponse({ id, approved: true });
process.once("beforeExit", () => console.log(chat.lastMessage.parts.at(-1).text));
"""
AG_UI = """
import { HttpAgent } from "@ag-ui/client";
SNIPPET
console.log(agent.messages.at(-1).content);
"""


@pytest.mark.parametrize(("index", "app"), [(0, AI_SDK), (1, AG_UI)], ids=["ai-sdk", "ag-ui"])
async def test_the_front_end_snippets(index, app, model, start):
    if not shutil.which("node") or not (ROOT / "tests/node/node_modules").is_dir():
        pytest.skip("needs node, and `npm install` in tests/node")

    @tool(approval=True)
    async def refund() -> str:
        return "the refund"

    model.script(calling("refund", {}))
    code = app.replace("SNIPPET", snippets(ROOT / "docs/front-ends.md", "js")[index])
    node = ("node", "--input-type=module", "-e", code)
    printed = await printed_by(await start(refund), *node, cwd=ROOT / "tests/node")
    assert printed == "Found the refund\n"
    assert model.requests[0].body["model"] == "qwen3:1.7b"


async def test_chat_takes_unquoted_words_and_blames_the_right_key(model, start):
    model.script(json_reply({"error": {"message": "Incorrect API key."}}, 401))
    gateway = await start(keys={"shop": {"key": SHOP_KEY}})
    for key, blamed in (("wrong", ["GATEWAY_API_KEY"]), (SHOP_KEY, ["LLM_API_KEY"])):
        env = {"GATEWAY_URL": gateway.url, "GATEWAY_API_KEY": key}
        process = await spawn("chat", "two", "words", env=env, stderr=-1)
        assert re.findall(r"\w+_API_KEY", (await process.communicate())[1].decode()) == blamed
    assert model.requests[0].body["messages"][-1]["content"] == "two words"


async def test_the_doctor_names_tools_that_leave_the_model_guessing(tmp_path):
    (tmp_path / "mine.py").write_text(
        "from gateway import tool\n"
        "@tool\ndef untyped(x): 'Described.'\n"
        "@tool\ndef undescribed(x: int): pass\n"
        "@tool\ndef sound(x: int = 1): 'Described.'\n"
    )
    flags = ("--demo", "--port", "0", "--tools", "mine.py")
    process = await spawn("doctor", *flags, cwd=tmp_path, stdout=-1)
    assert b"guess: untyped, undescribed\n" in (await process.communicate())[0]
