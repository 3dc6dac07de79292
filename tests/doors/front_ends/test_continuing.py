"""A response that continues a paused run repeats nothing that the page has, and loses nothing."""

import asyncio

import pytest

from gateway import hooks, tool
from tests.doors.front_ends.test_requests import body, call_ids, events, post
from tests.support.model import calls, says
from tests.support.steps import resolve


def shown(seen):
    assert not seen.get("error")
    return [(call["input"], call.get("result")) for call in seen["calls"]]


@pytest.fixture
async def queueing(model, start, refund):
    """The second `note` starts only after the round's request, since the first has its slot."""
    asked = asyncio.Event()

    @tool
    async def note(text: str) -> str:
        await asked.wait()
        return f"noted {text}"

    @hooks.on_request
    async def release(request, ctx):
        asked.set()

    notes = [("note", {"text": text}) for text in "ab"]
    model.script(calls(*notes, ("refund", {"order": 7})), says("Done."))
    return await start(refund, note, hooks=[release], tool_settings={"max_parallel": 1})


async def test_a_call_that_started_after_the_request(queueing, user):
    await user.open(queueing)
    noted = [({"text": "a"}, "noted a"), ({"text": "b"}, "noted b")]
    assert shown(await user.say("Refund")) == [*noted, ({"order": 7}, None)]
    seen = await user.answer(approved=True)
    assert (shown(seen), seen["text"]) == ([*noted, ({"order": 7}, "refunded 7")], "Done.")


async def test_a_page_that_left_before_that_call_started(queueing):
    _, late, asking = call_ids(await post(queueing, "ag-ui", body("ag-ui")))
    again = events(await post(queueing, "ag-ui", body("ag-ui", approving=asking)))
    assert [(e["type"], e.get("delta")) for e in again if e.get("toolCallId") == late] == [
        ("TOOL_CALL_START", None),
        ("TOOL_CALL_ARGS", '{"text":"b"}'),
        ("TOOL_CALL_END", None),
        ("TOOL_CALL_RESULT", None),
    ]


async def test_a_call_that_was_edited_before_the_next_is_answered(model, start, door, refund):
    model.script(calls(("refund", {"order": 7}), ("refund", {"order": 8})), says("Done."))
    gateway = await start(refund)
    one, two = call_ids(await post(gateway, door, body(door)))
    await resolve(gateway, one.partition(":")[0], one, approved=True, arguments={"order": 1})
    assert call_ids(await post(gateway, door, body(door, approving=one))) == [one]

    content = body(door, approving=two)
    answer = content["messages"][1]
    if door == "ai-sdk":
        part = {"type": "tool-refund", "toolCallId": one, "input": {"order": 1}}
        answer["parts"].append(part | {"state": "output-available", "output": "refunded 1"})
    else:
        answer["toolCalls"].append({"id": one, "function": {"name": "refund", "arguments": "{}"}})
        content["messages"].append({"role": "tool", "toolCallId": one, "content": "refunded 1"})
    assert call_ids(await post(gateway, door, content)) == [two]
