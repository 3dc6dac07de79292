"""Every recorded and every synthetic Chat Completions reply, through the running gateway."""

import json

import openai
import pytest

from tests.support.model import DONE, Reply
from tests.support.recordings import Recording
from tests.support.servers import shared_files

CASES = shared_files("streams/chat/*.sse") + shared_files("quirks/*.sse")


@pytest.mark.parametrize("path", CASES)
async def test_reads_right_on_every_door(path, model, start):
    recording, ran = Recording(path), []
    gateway = await start(*recording.tools(ran))
    await _as_events(recording, model, gateway, ran)
    for ask in (_streamed, _whole):
        await _as_completion(recording, model, gateway.openai(), ask)


async def _as_events(recording, model, gateway, ran):
    model.script(recording.reply(), Reply(DONE))
    events = await gateway.run()
    recording.check_events(events, ran)
    if usage := recording.expected.get("usage"):
        assert events[-1]["usage"]["prompt_tokens"] == usage["input"]
    for request in model.requests[1:]:
        _, assistant, *results = request.body["messages"]
        assert [c["id"] for c in assistant["tool_calls"]] == [r["tool_call_id"] for r in results]
        sent = [json.loads(call["function"]["arguments"]) for call in assistant["tool_calls"]]
        assert sum(bool(a.get("invalid_json")) for a in sent) == len(recording.invalid)
    for text in recording.expected.get("must_echo") or ():
        assert text in json.dumps(model.requests[1].body["messages"][1], ensure_ascii=False)


async def _streamed(client, **request):
    async with client.chat.completions.stream(**request) as stream:
        chunks = [event.chunk async for event in stream if event.type == "chunk"]
        assert len({chunk.id for chunk in chunks}) == 1
        finishes = [c for chunk in chunks for c in chunk.choices if c.finish_reason and not c.index]
        assert len(finishes) == 1
        return stream.current_completion_snapshot


async def _whole(client, **request):
    return await client.chat.completions.create(**request)


async def _as_completion(recording, model, client, ask):
    expected = recording.expected
    model.script(recording.reply())
    tools = [{"type": "function", "function": {"name": name}} for name in recording.names]
    request = {"model": "mock", "messages": [{"role": "user", "content": "hi"}], "tools": tools}
    request["extra_body"] = {"server_tools": []}
    if expected["error"]:
        with pytest.raises(openai.APIError):
            await ask(client, **request)
        return
    choice = (await ask(client, **request)).choices[0]
    assert choice.message.role == "assistant"
    assert (choice.message.content or "") == expected["text"]
    made = choice.message.tool_calls or []
    assert choice.finish_reason == (
        "length" if recording.is_cut else "tool_calls" if made else "stop"
    )
    broken = {call["raw"] for call in recording.invalid}
    assert {call.function.arguments for call in made} >= broken
    valid = [call for call in made if call.function.arguments not in broken]
    recording.check_calls(
        [(c.id, c.function.name, json.loads(c.function.arguments)) for c in valid]
    )
