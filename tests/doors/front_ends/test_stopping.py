"""AI SDK's Stop looks like a reload. Until a page is back, no side effect starts."""

import asyncio

import pytest

from tests.doors.front_ends.test_requests import body
from tests.support.model import Reply, call, end, says, token
from tests.support.servers import until
from tests.support.steps import ended, eventually


@pytest.mark.parametrize("comes_back", [False, True])
async def test_a_call_waits_for_the_page(comes_back, model, start):
    paid = []

    async def pay() -> None:
        paid.append(1)

    async def has_noticed():
        return not gateway.app.manager.node.runs[run].journal.subscribers

    model.script(Reply(token("I pay."), go := asyncio.Event(), call("pay", {}), end()), says("ok"))
    gateway = await start(pay, runs={"grace": 30 if comes_back else 0.5})
    async with gateway.stream("/v1/ai-sdk", **body("ai-sdk")) as events:
        run = (await until(events, "text-delta"))[0]["messageId"]
    await eventually(has_noticed)
    go.set()
    if comes_back:
        assert "tool-output-available" in (await gateway.http.get("/v1/ai-sdk/c/stream")).text
    reason = (await ended(gateway, run))["reason"]
    assert (reason, paid) == (("stop", [1]) if comes_back else ("cancelled", []))
