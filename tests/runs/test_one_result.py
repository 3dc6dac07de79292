"""A result that a client has seen is the call's only one, also after a crash."""

import asyncio

from tests.support.model import Reply, Silence, call, end
from tests.support.servers import only, until
from tests.support.steps import LOOK_UP, ended, eventually, kill, state


async def test_a_read_only_call_whose_start_was_stored(model, process, node, tmp_path):
    model.script(Reply(call(*LOOK_UP), go := asyncio.Event(), end("tool_calls")), Silence())
    doomed, other = await process(store := str(tmp_path / "db")), await node(store)
    async with doomed.stream(message="hi") as events:
        start = (await until(events, "tool_start"))[-1]

        async def is_stored():
            return (await state(other, start["run"]))["seq"] >= start["seq"]

        await eventually(is_stored)
        go.set()
        result = (await until(events, "tool_result"))[-1]
        await kill(doomed)
    await ended(other, start["run"])
    assert only(await other.replay(start["run"]), "tool_result") == [result]
