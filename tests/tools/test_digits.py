"""A long decimal stays whole where arguments come as an object, and not as text."""

import json
from decimal import Decimal

import pytest

from gateway import tool
from tests.runs.hooks.doors import ASKED
from tests.support.dialects import sse
from tests.support.model import Reply, call, calls, end, says
from tests.support.servers import only
from tests.support.steps import ended, eventually, refusal

LONG = "1.000000000000000001"
USE = {"type": "tool_use", "id": "c", "name": "pay", "input": "ARGUMENTS"}
ITEM = {"type": "function_call", "call_id": "c", "name": "pay", "arguments": "ARGUMENTS"}
REPLIES = {
    "chat": call("pay", "ARGUMENTS") + end(),
    "anthropic": sse({"type": "message", "content": [USE], "stop_reason": "tool_use"}),
    "responses": sse({"type": "response.completed", "response": {"output": [ITEM]}}),
}


def spelt(body, field="amount"):
    text = body if isinstance(body, str) else json.dumps(body)
    return text.replace('"ARGUMENTS"', f'{{"{field}": {LONG}}}')


@pytest.mark.parametrize("dialect", REPLIES)
async def test_from_a_provider(dialect, model, start):
    async def pay(amount: Decimal) -> str:
        return str(amount)

    model.script(Reply(spelt(REPLIES[dialect].decode()).encode()))
    events = await (await start(pay, upstream={"dialect": dialect})).run(max_rounds=2)
    assert only(events, "tool_result")[0]["content"] == LONG


@pytest.mark.parametrize("door", ["http", "websocket", "ag-ui"])
async def test_from_an_approver(door, model, start):
    paid = []

    @tool(approval=True)
    async def pay(amount: Decimal = Decimal(1), other=None) -> None:
        paid.append(str(amount))

    async def pending():
        return (await gateway.http.get("/v1/approvals")).json()["data"]

    model.script(calls(("pay", {})), says("ok"))
    gateway = await start(pay)
    thread = {"threadId": "t", "runId": "r", "messages": ASKED}
    await gateway.http.post("/v1/ag-ui", json=thread)
    run = (await eventually(pending))[0]["run"]
    path, verdict = f"/v1/runs/{run}/resolve", {"approved": True, "arguments": "ARGUMENTS"}
    command = verdict | {"call": "call_0"}
    inexact = await gateway.http.post(path, content=spelt(command, "other"))
    assert refusal(inexact) == (400, "invalid_request") and "exactly" in inexact.text

    async with gateway.socket() as socket:
        if door == "http":
            await gateway.http.post(path, content=spelt(command))
        elif door == "websocket":
            await socket.send(spelt(command | {"type": "resolve", "run": run}))
        else:
            resume = {"interruptId": f"{run}:call_0", "status": "resolved", "payload": verdict}
            await gateway.http.post("/v1/ag-ui", content=spelt(thread | {"resume": [resume]}))
        await ended(gateway, run)
    assert paid == [LONG]
