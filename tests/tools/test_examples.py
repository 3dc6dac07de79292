"""Each example, as its comment says to run it, behind a real `gateway serve`."""

import asyncio
import json
import os
import re
import sys
from pathlib import Path

import pytest

from tests.support.model import calls, says
from tests.support.servers import ROOT, only, serving, until
from tests.tools.driver import needs_bwrap, needs_node
from tests.tools.test_openapi import shop

EXAMPLES = ROOT / "examples/tools"


def repeats_the_result(request):
    return says("Told: ", request.body["messages"][-1]["content"])


async def run_client(name, gateway, typed=""):
    env = os.environ | {"GATEWAY_URL": gateway.url}
    client = await asyncio.create_subprocess_exec(
        sys.executable, EXAMPLES / name, env=env, stdin=-1, stdout=-1
    )
    output, _ = await client.communicate(typed.encode())
    assert client.returncode == 0
    return output.decode()


async def approving(gateway):
    """The events of a run whose one request is approved."""
    async with gateway.stream(message="hi") as events:
        seen = await until(events, "tool_request")
        verdict = {"call": seen[-1]["call"], "approved": True}
        answer = await gateway.http.post(f"/v1/runs/{seen[-1]['run']}/resolve", json=verdict)
        assert answer.is_success
        return seen + await until(events, "done")


def results(events):
    return [e["content"] for e in sorted(only(events, "tool_result"), key=lambda e: e["call"])]


async def test_python_tools_and_approval(model, launch):
    gateway = await launch("--store", "memory", "--tools", EXAMPLES / "orders.py")
    for typed, told, status in (
        ("n", "Error: The user denied", "shipped"),
        ("y", "Refunded order 1001.", "refunded"),
    ):
        model.script(calls(("refund_order", {"order_id": 1001})), repeats_the_result)
        assert f"Told: {told}" in await run_client("approval.py", gateway, typed)
        model.script(calls(*(("find_order", {"order_id": n}) for n in (1001, 7))), says("ok"))
        found, missing = results(await gateway.run())
        assert json.loads(found) == {"item": "teapot", "status": status}
        assert missing == "Error: There is no order 7."


async def test_client_tool(model, start):
    model.script(calls(("local_time", {})), repeats_the_result)
    assert re.fullmatch(r"Told: \d\d:\d\d\n", await run_client("client_tool.py", await start()))


async def test_mcp(model, launch, tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    gateway = await launch(
        "--store", "memory", "--config", EXAMPLES / "mcp.toml", env={"PATH": path}
    )
    model.script(
        calls(("add_note", {"text": "买茶"})), calls(("list_notes", {})), repeats_the_result
    )
    events = await approving(gateway)
    assert [event["name"] for event in only(events, "tool_request")] == ["add_note"]
    assert events[-1]["text"] == "Told: Buy tea.\n买茶"


@needs_node
async def test_http(model, launch):
    env = {"STOCK_KEY": "change-me", "PORT": "0"}
    service = await asyncio.create_subprocess_exec(
        "node", EXAMPLES / "stock_service.mjs", env=os.environ | env, stdout=-1
    )
    try:
        env["STOCK_URL"] = (await service.stdout.readline()).decode().strip()
        gateway = await launch("--store", "memory", "--config", EXAMPLES / "http.toml", env=env)
        wanted = ({"item": "teapot"}, {"item": "moon"}, {})
        model.script(calls(*(("check_stock", arguments) for arguments in wanted)), says("ok"))
        found, missing, invalid = results(await gateway.run())
    finally:
        service.kill()
        await service.wait()
    assert json.loads(found) == {"item": "teapot", "in_stock": 12}
    assert missing == "Error: The service answered 404: We do not sell that."
    assert invalid.startswith("Error: Invalid arguments")


async def test_openapi_and_an_image(model, launch, tmp_path):
    (tmp_path / "7.png").write_bytes(b"\x89PNG")
    flags = ("--config", EXAMPLES / "openapi.toml", "--tools", EXAMPLES / "receipt.py")
    async with serving(shop) as api:
        env = {"SHOP_URL": api.url, "SHOP_KEY": "shop-key"}
        gateway = await launch("--store", "memory", *flags, env=env)
        model.script(
            calls(("get_order", {"id": "7"}), ("show_receipt", {"order_id": 7})), says("ok")
        )
        seen = {event["name"]: event for event in only(await gateway.run(), "tool_result")}
    assert json.loads(seen["get_order"]["content"]) == ["7", [], None, True, "run_"]
    assert seen["show_receipt"]["images"] == ["data:image/png;base64,iVBORw=="]


@needs_bwrap
async def test_shell(model, launch):
    flags = ("--store", "memory", "--config", EXAMPLES / "shell.toml")
    gateway = await launch(*flags, env={"SOME_KEY": "hunter2"})
    command = "echo $((6 * 7)); env | cat - /proc/1/environ | grep -c hunter2; true"
    model.script(calls(("run_shell_command", {"command": command})), says("ok"))
    events = await approving(gateway)
    assert results(events) == ["42\n0\n"]
    assert "".join(event["message"] for event in only(events, "tool_progress")) == "42\n0\n"


@pytest.mark.parametrize(
    "snippet",
    re.findall(r"```\w+\n(.*?)```", (ROOT / "docs/tools.md").read_text("utf-8"), re.DOTALL),
    ids=lambda snippet: snippet[:20],
)
def test_each_snippet_in_the_manual_is_part_of_an_example(snippet):
    assert any(snippet in path.read_text("utf-8") for path in EXAMPLES.glob("*.*"))
