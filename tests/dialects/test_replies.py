"""Replies with more in them than text and calls, or with less than their protocol promises."""

import asyncio

import openai
import pytest

from gateway import tool
from tests.dialects.apps import APPS, AnthropicApp, ResponsesApp
from tests.support.dialects import DIALECTS, Thought, Use, answer, block_events, history, sse
from tests.support.model import Reply, call, end, fragment, token

NEW = ("anthropic", "responses")
streamed_and_not = pytest.mark.parametrize("stream", [True, False], ids=["streamed", "whole"])


@tool
async def clock() -> str:
    return "noon"


def message(*events, **ending):
    start = {"id": "msg_1", "type": "message", "role": "assistant", "model": "m-1", "content": []}
    usage = {"input_tokens": 3, "output_tokens": 2, "server_tool_use": SEARCHES}
    return Reply(
        sse(
            {"type": "message_start", "message": start | {"usage": usage}},
            *events,
            {"type": "message_delta", "delta": ending, "usage": usage},
            {"type": "message_stop"},
        )
    )


def event(kind, **fields):
    return {"type": f"response.{kind}"} | fields


SEARCHES = {"web_search_requests": 1, "web_fetch_requests": 0}
TEXT = {"type": "text", "text": ""}
COMPLETED = event("completed", response={})


@streamed_and_not
async def test_anthropics_own_blocks_reach_its_client_and_go_back(stream, model, gateway_on):
    search = {"type": "server_tool_use", "id": "srv_1", "name": "web_search", "input": {}}
    citation = {"type": "web_search_result_location", "url": "https://a.example"}
    citation |= {"cited_text": "Blue", "encrypted_index": "e"}
    first = message(
        *block_events(0, search, {"type": "input_json_delta", "partial_json": '{"q":"sky"}'}),
        *block_events(
            1,
            TEXT,
            {"type": "citations_delta", "citation": citation},
            {"type": "text_delta", "text": "Blue.", "novelty": 1},
        ),
        *block_events(2, {"type": "tool_use", "id": "t1", "name": "clock", "input": {}}),
        stop_reason="tool_use",
    )
    late = block_events(0, TEXT | {"text": "At noon"})
    model.script(first, message(*late, stop_reason="stop_sequence", stop_sequence="."))
    seen = await AnthropicApp(await gateway_on("anthropic", clock), stream).say("Sky?")
    own = [search | {"input": {"q": "sky"}}, TEXT | {"text": "Blue.", "citations": [citation]}]
    shown = [block.to_dict(exclude_none=True) for block in seen.raw.content]
    assert shown == [*own, TEXT | {"text": "\n\nAt noon"}]
    assert model.requests[1].body["messages"][1]["content"][:2] == own
    assert (seen.raw.stop_reason, seen.raw.stop_sequence) == ("stop_sequence", ".")
    assert (seen.raw.model, seen.raw.usage.server_tool_use.web_search_requests) == ("m-1", 2)


@pytest.mark.parametrize(("reason", "finish"), [("pause_turn", "length"), ("refusal", "refusal")])
async def test_a_paused_or_refused_turn_is_no_clean_end(reason, finish, model, gateway_on):
    gateway = await gateway_on("anthropic", clock)
    use = block_events(0, {"type": "tool_use", "id": "t1", "name": "clock", "input": {}})
    model.script(message(*use, stop_reason=reason))
    assert (await AnthropicApp(gateway, stream=True).say("hi")).raw.stop_reason == reason
    response = (await ResponsesApp(gateway, stream=True).say("hi")).raw
    cause = "max_output_tokens" if finish == "length" else "content_filter"
    assert (response.status, response.incomplete_details.reason) == ("incomplete", cause)
    assert len(model.requests) == 2


@streamed_and_not
async def test_responses_own_items_reach_its_client(stream, model, gateway_on):
    search = {"type": "web_search_call", "id": "ws_1", "status": "completed"}
    search["action"] = {"type": "search", "query": "sky"}
    note = {"type": "url_citation", "url": "u", "title": "t", "start_index": 0, "end_index": 4}
    part = {"type": "output_text", "text": "Blue.", "annotations": [note]}
    said = {"type": "message", "id": "msg_1", "role": "assistant", "phase": "final_answer"}
    said |= {"status": "completed", "content": [part]}
    events = sse(
        event("output_item.added", output_index=0, item=search | {"status": "in_progress"}),
        event("web_search_call.searching", output_index=0, item_id="ws_1"),
        event("output_item.done", output_index=0, item=search),
        event("output_item.added", output_index=1, item=said | {"content": []}),
        event("output_text.delta", output_index=1, content_index=0, delta="Blue."),
        event("content_part.done", output_index=1, content_index=0, part=part),
        event("output_item.done", output_index=1, item=said),
        event("completed", response={"model": "m-1", "novelty": 1, "instructions": "Private"}),
    )
    model.script(Reply(events))
    response = (await ResponsesApp(await gateway_on("responses"), stream).say("Sky?")).raw
    assert [item.to_dict(exclude_none=True) for item in response.output] == [search, said]
    assert (response.model, response.novelty, response.instructions) == ("m-1", 1, None)


async def test_a_reply_that_is_only_a_custom_call_stays_in_the_history(model, gateway_on):
    patch = {
        "type": "custom_tool_call",
        "id": "ct_1",
        "call_id": "c1",
        "name": "patch",
        "input": "+a",
    }
    added, done = (event(f"output_item.{s}", output_index=0, item=patch) for s in ("added", "done"))
    model.script(Reply(sse(added, done, event("completed", response={}))))
    create = ResponsesApp(await gateway_on("responses"), stream=False).client.responses.create
    first = await create(model="mock", input="Go")
    result = {"type": "custom_tool_call_output", "call_id": "c1", "output": "ok"}
    await create(model="mock", input=[result], previous_response_id=first.id)
    assert [item.get("call_id") for item in model.requests[1].body["input"]] == [None, "c1", "c1"]


PICK = {"type": "function_call", "call_id": "c1", "name": "pick", "arguments": '{"n":1}'}
SAID = {"type": "message", "id": "m", "content": [{"type": "output_text", "text": "Hello"}]}
SAID |= {"role": "assistant", "status": "completed"}
SAID["content"][0]["annotations"] = []
SPARSE = {
    "no indexes, and all closed at the end": (
        "responses",
        event("output_item.added", item=SAID | {"content": []}),
        event("output_text.delta", item_id="m", delta="Hel"),
        event("output_item.added", item=PICK | {"arguments": ""}),
        event("output_text.delta", item_id="m", delta="l"),
        event("function_call_arguments.delta", item_id="c1", delta='{"n"'),
        event("output_text.delta", item_id="m", delta="o"),
        event("output_item.done", item=SAID),
        event("output_item.done", item=PICK),
        COMPLETED,
    ),
    "deltas without an item": (
        "responses",
        event("output_text.delta", delta="Hel"),
        event("output_text.delta", delta="lo"),
        event("output_item.done", output_index=1, item=PICK),
        COMPLETED,
    ),
    "only the last event": ("responses", event("completed", response={"output": [SAID, PICK]})),
    "blocks that overlap": (
        "anthropic",
        *block_events(0, TEXT, {"type": "text_delta", "text": "Hello"})[:-1],
        *block_events(1, {"type": "tool_use", "id": "c1", "name": "pick", "input": {"n": 1}})[:-1],
        *({"type": "content_block_stop", "index": index} for index in (0, 1)),
        {"type": "message_stop"},
    ),
}


@pytest.mark.parametrize("case", SPARSE)
async def test_a_sparse_stream_comes_out_whole(case, model, gateway_on):
    dialect, *events = SPARSE[case]
    gateway = await gateway_on(dialect)
    model.script(Reply(sse(*events)))
    for app in APPS.values():
        seen = await app(gateway, stream=True, tools=["pick"]).say("hi")
        assert (seen.text, seen.calls) == ("Hello", [("c1", "pick", {"n": 1})])


@pytest.mark.parametrize("door", NEW)
async def test_text_between_the_pieces_of_a_call(door, model, gateway_on):
    model.script(Reply(call("pick", '{"n"'), token("Hm"), fragment(":1}"), end("tool_calls")))
    seen = await APPS[door](await gateway_on("chat"), stream=True, tools=["pick"]).say("hi")
    assert (seen.text, seen.calls) == ("Hm", [("call_0", "pick", {"n": 1})])


async def test_thinking_stays_hidden_where_it_was_turned_off(model, gateway_on):
    model.script(answer("chat", Thought("Hm"), "Hello"))
    app = AnthropicApp(await gateway_on("chat"), stream=False, thinking={"type": "disabled"})
    assert [block.type for block in (await app.say("hi")).raw.content] == ["text"]


@pytest.mark.parametrize("dialect", NEW)
async def test_a_stream_that_stops_early_runs_nothing(dialect, model, gateway_on):
    whole = answer(dialect, Use("clock", {}))
    model.script(lambda received: Reply(*whole(received).steps[: -1 - (dialect == "anthropic")]))
    *events, done = await (await gateway_on(dialect, clock)).run()
    assert done["error"]["code"] == "upstream_incomplete"
    assert "tool_start" not in [event["type"] for event in events]


@pytest.mark.parametrize(("dialect", "kind"), [("anthropic", "ping"), ("responses", "keepalive")])
async def test_pings_are_not_progress(dialect, kind, model, gateway_on):
    def pings():
        while True:
            yield sse({"type": kind})

    model.script(Reply(pings()))
    gateway = await gateway_on(dialect, upstream={"timeout": 0.1})
    assert (await gateway.run())[-1]["error"]["code"] == "upstream_timeout"


@pytest.mark.parametrize("door", NEW)
async def test_the_client_gets_heartbeats_during_silence(door, model, gateway_on):
    go_on = asyncio.Event()
    model.script(answer("chat", "Hello", before_end=[go_on]))
    gateway = await gateway_on("chat", runs={"heartbeat": 0.01})

    async def note_pings(response):
        chunks = aiter(response.stream)

        async def watched():
            async for data in chunks:
                if b"ping" in data:
                    go_on.set()
                yield data

        response.aiter_bytes = watched

    gateway.sdk_http.event_hooks["response"].append(note_pings)
    assert (await APPS[door](gateway, stream=True).say("hi")).text == "Hello"


@pytest.mark.parametrize("dialect", DIALECTS)
async def test_previous_response_id_carries_the_whole_history(dialect, model, gateway_on):
    app = ResponsesApp(await gateway_on(dialect, clock), stream=False)
    create, tools = app.client.responses.create, [app.tool("pick")]
    both = Use("pick", {}, "call_a"), Use("clock", {}, "call_b")
    model.script(answer(dialect, *both), answer(dialect, "Red at noon."))
    first = await create(model="mock", input="Go", instructions="Once only.", tools=tools)
    result = app.results(["call_a"], "red")
    second = await create(model="mock", input=result, previous_response_id=first.id, tools=tools)
    await create(model="mock", input="Thanks", previous_response_id=second.id)
    assert second.previous_response_id == first.id
    assert "previous_response_id" not in model.requests[2].body
    assert history(model.requests[2]) == [
        ("user", "Go"),
        ("call", "pick", {}),
        ("call", "clock", {}),
        ("result", "pick", "red"),
        ("result", "clock", "noon"),
        ("assistant", "Red at noon."),
        ("user", "Thanks"),
    ]


async def test_a_response_that_was_not_stored_is_not_found(gateway_on):
    create = ResponsesApp(await gateway_on("chat"), stream=False).client.responses.create
    unstored = await create(model="mock", input="hi", store=False)
    for id in (unstored.id, "resp_x:y"):
        with pytest.raises(openai.BadRequestError) as raised:
            await create(model="mock", input="hi", previous_response_id=id)
        error = raised.value
        assert (error.code, error.param) == ("previous_response_not_found", "previous_response_id")


@pytest.mark.parametrize("door", NEW)
async def test_a_repeated_request_gets_the_same_answer(door, model, gateway_on):
    gateway = await gateway_on(door, clock)
    model.script(answer(door, Thought("Hm"), Use("clock", {})), answer(door, "Noon."))
    key = {"Idempotency-Key": "once"}
    one, two = [await APPS[door](gateway, True, extra_headers=key).say("hi") for _ in range(2)]
    assert (one.raw.id, one.reasoning, one.text) == (two.raw.id, "Hm", "Noon.")
    assert (two.reasoning, two.text, len(model.requests)) == ("Hm", "Noon.", 2)
