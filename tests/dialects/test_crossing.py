"""What a request asks for still happens where the upstream's dialect has no word for it."""

import asyncio
import base64
import json

import pytest

from gateway import tool
from tests.dialects.apps import APPS
from tests.dialects.test_requests import user_sends
from tests.support.dialects import DIALECTS, HI, LEAST, PATHS, Use, answer, history, sse
from tests.support.model import Reply, chunk, end, json_reply, says, token

SEARCHES = {
    "chat": {"web_search_options": {}},
    "anthropic": {"tools": [{"type": "web_search_20250305", "name": "web_search"}]},
    "responses": {"tools": [{"type": "web_search"}]},
}
OTHER = {"chat": "anthropic", "anthropic": "responses", "responses": "chat"}
HERMES = '<tool_call>{"name": "%s", "arguments": {"query": "a"}}</tool_call>'


@tool
async def search_web(query: str) -> str:
    return f"All about {query}."


@pytest.mark.parametrize(
    ("door", "dialect", "body", "names"),
    [
        ("chat", "anthropic", {"seed": 1, "é\r\nx": 2, "n": 1}, {"seed", "___x"}),
        ("chat", "responses", {"tools": [{"type": "browser_search"}]}, {"tools.browser_search"}),
        ("anthropic", "responses", {"top_k": 5, "novelty": 1}, {"top_k", "novelty"}),
        ("anthropic", "chat", SEARCHES["anthropic"], {"tools.web_search_20250305"}),
        ("responses", "chat", {"reasoning": {"context": "all_turns"}}, {"reasoning.context"}),
        ("responses", "anthropic", {"text": {"verbosity": "low"}}, {"verbosity"}),
    ],
)
async def test_a_hint_is_dropped_and_named(door, dialect, body, names, send):
    response, sent = await send(door, dialect, body)
    assert {name.strip() for name in response.headers["x-gateway-dropped"].split(",")} == names
    assert sent.keys() <= {"messages", "input", "max_tokens", "store", "include"}


async def test_json_mode_becomes_an_instruction(send):
    messages = [{"role": "system", "content": "Be brief."}, *HI]
    body = {"messages": messages, "response_format": {"type": "json_object"}}
    _, sent = await send("chat", "anthropic", body)
    assert [block["text"][:30] for block in sent["system"]] == [
        "Be brief.",
        "Answer with one valid JSON obj",
    ]


@pytest.mark.parametrize("place", ["schema", "json_schema"])
async def test_a_schema_is_found_wherever_a_server_wants_it(place, send):
    schema = {"type": "object", "properties": {}, "additionalProperties": False}
    _, sent = await send(
        "chat", "responses", {"response_format": {"type": "json_schema", place: schema}}
    )
    assert sent["text"]["format"] == {"type": "json_schema", "name": "answer", "schema": schema}


NOTES = f"data:text/markdown;base64,{base64.b64encode('Café'.encode()).decode()}"
WORDS = [{"type": "text", "text": "Café"}]


@pytest.mark.parametrize(
    ("door", "part"),
    [
        ("chat", {"type": "file", "file": {"filename": "a.md", "file_data": NOTES}}),
        ("responses", {"type": "input_file", "filename": "a.md", "file_data": NOTES}),
        (
            "anthropic",
            {"type": "document", "title": "a.md", "source": {"type": "content", "content": WORDS}},
        ),
        ("anthropic", {"type": "search_result", "source": "a.md", "content": WORDS}),
    ],
)
async def test_a_text_document_becomes_text(door, part, send, model):
    await send(door, OTHER[door], {next(iter(LEAST[door])): user_sends(part)})
    assert history(model.requests[0]) == [("user", "a.md\n\nCafé")]


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize(("door", "field"), [("chat", "stop"), ("anthropic", "stop_sequences")])
async def test_the_gateway_stops_where_the_upstream_cannot(
    door, field, stream, model, gateway_on, monkeypatch
):
    monkeypatch.setattr("gateway.upstream.exchange._LINGER", 60)  # the usage comes, however late
    model.script(answer("responses", "One END two", Use("search_web", {"query": "a"})))
    app = APPS[door](await gateway_on("responses", search_web), stream, **{field: ["END"]})
    seen = await app.say("Count")
    assert (seen.text, seen.finish, seen.tokens) == ("One ", "stop", (10, 4, 5))
    assert len(model.requests) == 1
    if door == "anthropic":
        assert (seen.raw.stop_reason, seen.raw.stop_sequence) == ("stop_sequence", "END")


async def test_too_many_stop_sequences_are_refused(send):
    response, sent = await send("chat", "responses", {"stop": [*map(str, range(257))]})
    assert (response.status_code, response.json()["error"]["param"], sent) == (400, "stop", None)


async def test_an_upstream_that_goes_on_after_a_stop_is_hung_up_on(model, gateway_on):
    model.script(answer("anthropic", "One\n\ntwo", before_end=[asyncio.Event()]))
    seen = await APPS["chat"](await gateway_on("anthropic"), True, stop="\n\n").say("Count")
    assert (seen.text, seen.finish) == ("One", "stop")
    assert "stop_sequences" not in model.requests[0].body
    await model.requests[0].hung_up.wait()


@pytest.mark.parametrize("door", DIALECTS)
async def test_think_tags_are_reasoning_except_to_a_client_at_home(door, model, gateway_on):
    model.script(says("<thi", "nk>Hm</think>\n\n", "Hi"))
    app = APPS[door](await gateway_on("chat"), True)
    if door == "chat":
        assert (await app.client.chat.completions.create(model="m", messages=HI)).choices[
            0
        ].message.content == "<think>Hm</think>\n\nHi"
    else:
        seen = await app.say("Hello")
        assert (seen.reasoning, seen.text) == ("Hm", "Hi")


async def test_a_model_gets_its_think_tags_back_while_it_calls_tools(model, gateway_on):
    model.script(answer("chat", "<think>Hm</think>", Use("search_web", {"query": "a"})), says("ok"))
    assert (await (await gateway_on("chat", search_web)).run())[-1]["text"] == "ok"
    assert model.requests[1].body["messages"][1]["content"] == "<think>Hm</think>\n\n"


@pytest.mark.parametrize("door", DIALECTS)
@pytest.mark.parametrize("dialect", DIALECTS)
async def test_calls_written_as_text_are_run_or_handed_over(dialect, door, model, gateway_on):
    model.script(answer(dialect, HERMES % "search_web"), answer(dialect, HERMES % "ask"))
    gateway = await gateway_on(dialect, search_web, upstream={"text_tool_calls": True})
    seen = await APPS[door](gateway, True, tools=["ask"]).say("Go")
    assert (seen.text, seen.finish, seen.calls[0][1:]) == ("", "tools", ("ask", {"query": "a"}))
    assert history(model.requests[1])[1:] == [
        ("call", "search_web", {"query": "a"}),
        ("result", "search_web", "All about a."),
    ]


@pytest.mark.parametrize("door", DIALECTS)
async def test_the_gateways_search_stands_in_for_a_providers(door, model, gateway_on, monkeypatch):
    monkeypatch.setenv("SEARXNG_URL", model.url)
    dialect, found = OTHER[door], {"results": [{"url": "https://a.example", "title": "Found"}]}
    model.script(
        answer(dialect, Use("search_web", {"query": "a"})), json_reply(found), answer(dialect, "ok")
    )
    gateway = await gateway_on(dialect)
    response = await gateway.http.post(PATHS[door], json=LEAST[door] | SEARCHES[door])
    assert response.status_code == 200 and "x-gateway-dropped" not in response.headers
    assert "Found" in history(model.requests[2])[-1][2]

    for body in (SEARCHES[door] | {"server_tools": []}, {}):
        await gateway.http.post(PATHS[door], json=LEAST[door] | body)
        assert "tools" not in model.requests[-1].body


async def test_a_forced_search_keeps_its_sites_and_needs_the_right(model, gateway_on):
    keys = {"app": {"key": "k" * 32}, "other": {"key": "o" * 32, "tools": []}}
    gateway = await gateway_on("chat", search_web, key="k" * 32, keys=keys)
    search = SEARCHES["anthropic"]["tools"][0] | {"allowed_domains": ["a.example"]}
    body = {
        "messages": HI,
        "tools": [search],
        "tool_choice": {"type": "tool", "name": "web_search"},
    }
    assert (await gateway.http.post("/v1/messages", json=body)).status_code == 200
    assert model.requests[0].body["tool_choice"]["function"] == {"name": "search_web"}
    assert "use only a.example" in history(model.requests[0])[0][1]
    other = {"authorization": f"Bearer {'o' * 32}"}
    refusal = await gateway.http.post("/v1/messages", json=body, headers=other)
    assert refusal.status_code == 400 and "`tool_choice`" in refusal.text


@pytest.mark.parametrize(("shape", "text"), [("text", "On it.\n\n{}"), ("json_object", "{}")])
async def test_commentary_is_kept_apart_from_the_answer(shape, text, model, gateway_on):
    output = [
        {"type": "message", "phase": phase, "content": [{"type": "output_text", "text": said}]}
        for phase, said in (("commentary", "On it."), ("final_answer", "{}"))
    ]
    model.script(Reply(sse({"type": "response.completed", "response": {"output": output}})))
    gateway = await gateway_on("responses")
    for _ in range(2):
        events = await gateway.run(response_format={"type": shape}, conversation="c")
        assert events[-1]["text"] == text
    assert model.requests[1].body["input"][1:3] == output


async def test_a_whole_message_beside_a_blank_delta_is_the_answer(model, start):
    choice = {"message": {"content": "Hi"}, "delta": {"role": "assistant", "content": ""}}
    model.script(json_reply({"choices": [choice | {"finish_reason": "stop"}]}))
    completion = await (await start()).openai().chat.completions.create(model="m", messages=HI)
    assert completion.choices[0].message.content == "Hi"


async def test_usage_that_is_sent_unasked_is_passed_on_once(model, start):
    usage = {"prompt_tokens": 1, "completion_tokens": 2, "total_tokens": 3, "cost": 0.5}
    model.script(Reply(token("a", usage={"prompt_tokens": 1}), chunk(finish="stop", usage=usage)))
    async with (await start()).stream(PATHS["chat"], messages=HI, stream=True) as events:
        chunks = [event async for event in events]
    assert [chunk.get("usage") for chunk in chunks] == [None, usage]
    assert all(chunk["choices"] for chunk in chunks)


@pytest.mark.parametrize(("arguments", "reason"), [("", "length"), ('{"query": "a"}', "stop")])
async def test_an_unknown_finish_reason_runs_no_open_call(arguments, reason, model, start):
    made = {"index": 0, "function": {"name": "search_web", "arguments": arguments}}
    model.script(Reply(chunk({"tool_calls": [made]}), end("other")), says("ok"))
    events = await (await start(search_web)).run()
    assert events[-1]["reason"] == reason
    assert ("All about a." in json.dumps(events)) == (reason == "stop")


async def test_an_end_user_gains_no_reach_by_hints(model, gateway_on):
    gateway = await gateway_on("chat", key="k" * 32, keys={"app": {"key": "k" * 32}})
    minted = (await gateway.http.post("/v1/tokens", json={"user": "u1"})).json()
    headers = {"authorization": f"Bearer {minted['token']}"}
    nested = {"type": "namespace", "name": "n", "tools": [{"type": "file_search"}]}
    for door, body in [
        *SEARCHES.items(),
        ("anthropic", {"mcp_servers": [{"name": "a"}]}),
        ("responses", {"tools": [nested]}),
        ("responses", {"tools": [{"type": "shell"}]}),
        ("responses", {"reasoning": {"mode": "pro"}}),
        ("responses", {"input": [*HI, {"type": "configuration_update"}]}),
        ("responses", {"input": [*HI, {"type": "tool_search_output", "tools": []}]}),
    ]:
        response = await gateway.http.post(PATHS[door], json=LEAST[door] | body, headers=headers)
        assert response.status_code == 403, body
    assert not model.requests
