"""A response that continues a paused run repeats nothing that the page has, and loses nothing."""

import asyncio

import pytest

from gateway import hooks, tool
from gateway.events import ToolResult
from tests.doors.front_ends.test_clients import ai_sdk_only, told
from tests.doors.front_ends.test_requests import body, call_ids, events, post
from tests.support.model import Reply, call, calls, chunk, end, fragment, says, token
from tests.support.steps import ended, resolve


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


@pytest.mark.parametrize("tail", [token("\n"), chunk({"reasoning_content": "Hm."})])
@pytest.mark.parametrize("wanted", [("refund", {"order": 7}), ("locate", {})])
async def test_words_after_the_call(tail, wanted, model, start, user, refund):
    model.script(Reply(call(*wanted), tail, end("tool_calls")), says("Done."))
    await user.open(await start(refund))
    await user.say("Refund")
    seen = await user.answer(approved=True, output=[1])
    assert (seen.get("error"), seen["text"].strip()) == (None, "Done.")


async def test_regenerating_while_it_waits_starts_anew(model, start, user, refund, refunded):
    model.script(calls(("refund", {"order": 7})), says("No."), says("Still no."))
    await user.open(await start(refund))
    await user.say("Refund")
    assert ((await user.do("regenerate"))["text"], told(model)) == ("No.", [])
    assert ((await user.say("Sure?"))["text"], refunded) == ("Still no.", [])


async def test_a_superseded_call_stays_out_of_the_next_turn(model, start, user):
    @tool(read_only=True)
    async def look(n: int, deep: bool = False) -> str:
        return f"deep: {deep}"

    changed = Reply(call("look", '{"n": 1}'), fragment('{"n": 1, "deep": true}'), end())
    model.script(changed, says("Done."))
    await user.open(await start(look))
    assert len((await user.say("Look"))["calls"]) == 2
    await user.say("And?")
    assert told(model) == ["deep: True"]


@ai_sdk_only
@pytest.mark.parametrize("approved", [True, False])
async def test_a_supervisor_decides_before_the_pause(approved, model, start, user, refund):
    """The page checks its own messages after each step."""
    decided = asyncio.Event()

    async def linger() -> str:
        await decided.wait()
        return "ok"

    @hooks.on_request
    async def supervise(request, ctx):
        if request.needs == "approval":
            await resolve(gateway, request.run, request.call, approved=approved, reason="Why not")
            async for event in gateway.app.events(request.run):
                if isinstance(event, ToolResult):
                    decided.set()
                    break

    model.script(calls(("refund", {"order": 7}), ("locate", {}), ("linger", {})), says("Done."))
    await user.open(gateway := await start(refund, linger, hooks=[supervise]))
    assert (await user.say("Go"))["approvals"] == 0
    seen = await user.answer(output=[1])
    outcome = "refunded 7" if approved else "denied: Why not"
    assert (seen["calls"][0]["result"], seen["text"]) == (outcome, "Done.")


@ai_sdk_only
@pytest.mark.parametrize("command", ["cancel", "resolve"])
async def test_the_pages_verdict_comes_too_late(command, model, start, user, refund):
    model.script(calls(("refund", {"order": 7})), says("Done."))
    await user.open(gateway := await start(refund))
    run = (await user.say("Refund"))["messages"][-1]["id"]
    await (resolve(gateway, run) if command == "resolve" else gateway.app.cancel(run))
    await ended(gateway, run)
    [(_, result)] = shown(await user.answer(approved=False))
    assert ("refunded 7" if command == "resolve" else "cancelled") in result
