"""How the rounds of a run make one answer, and what `done` says of each."""

import json
import time

import pytest

from gateway import tool
from tests.dialects.apps import APPS
from tests.dialects.conftest import gateway_on  # noqa: F401
from tests.support.dialects import DIALECTS, Use, answer
from tests.support.model import Reply, call, calls, end, says, token
from tests.support.servers import only
from tests.support.steps import begin, ended, resolve

SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}}
FORMAT = {"type": "json_schema", "name": "out", "schema": SCHEMA}
STRUCTURED = {
    "chat": {"response_format": {"type": "json_schema", "json_schema": FORMAT}},
    "responses": {"text": {"format": FORMAT}},
    "anthropic": {"output_config": {"format": {"type": "json_schema", "schema": SCHEMA}}},
}


@tool
async def note() -> str:
    return "noted"


@pytest.mark.parametrize(
    ("first", "whole"),
    [("A", "A\n\nB"), ("A\n", "A\n\nB"), ("A\n\n", "A\n\nB"), ("", "B"), (" ", " B")],
)
async def test_one_blank_line_parts_two_texts(first, whole, model, start):
    model.script(answer("chat", first, Use("note", {})), says("B"))
    events = await (await start(note)).run(conversation="c")
    assert "".join(e["text"] for e in only(events, "token")) == events[-1]["text"] == whole


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("dialect", DIALECTS)
async def test_a_structured_answer_is_the_last_rounds_alone(dialect, stream, model, gateway_on):  # noqa: F811
    model.script(answer(dialect, '{"n": 0}', Use("note", {})), answer(dialect, '{"n": 1}'))
    app = APPS[dialect](await gateway_on(dialect, note), stream)
    app.options |= {"extra_body": STRUCTURED[dialect]}
    assert json.loads((await app.say("Count")).text) == {"n": 1}


@pytest.mark.parametrize(("later", "text"), [(says("Noted."), "Noted."), (says(), "")])
async def test_silence_after_a_result_gets_one_second_chance(later, text, model, start):
    model.script(calls(("note", {})), says("\n"), later)
    events = await (await start(note)).run()
    assert (events[-1]["text"].strip(), len(model.requests)) == (text, 3)
    assert len(only(events, "tool_start")) == 1
    assert model.requests[1].body == model.requests[2].body


async def test_times_come_from_the_gateway(model, start):
    model.script(calls(("note", {})), says("Done"))
    gateway, began = await start(note, aliases={"mock": "real"}), time.time() * 1000 - 1
    events = await gateway.run()
    untimed = {event["type"] for event in events if "at" not in event}
    times = [event["at"] for event in events if "at" in event]
    assert untimed == {"token", "tool_delta"}
    assert began <= times[0] and times == sorted(times) and times[-1] <= time.time() * 1000

    first, second = events[-1]["rounds"]
    assert first["at"] + first["duration_ms"] <= times[1] <= second["at"]
    assert 0 <= second["first_token_ms"] <= second["duration_ms"]
    assert (second["model"], second["usage"]["total_tokens"]) == ("real", 15)
    assert await gateway.replay(events[0]["run"]) == events


async def test_a_structured_answer_leaves_out_the_words_before_a_clients_tool(model, start):
    model.script(Reply(token("Let me see."), call("mine", {}), end()), says('{"a":2}'))
    gateway = await start(tool_settings={"builtin": []})
    tools, shape = [{"type": "function", "function": {"name": "mine"}}], {"type": "json_object"}
    run, _ = await begin(gateway, "tool_request", tools=tools, response_format=shape)
    await resolve(gateway, run, content="x")
    assert (await ended(gateway, run))["text"] == '{"a":2}'
