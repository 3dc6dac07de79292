"""Tools that are no plain functions, as coding agents declare them, beside one of the server's."""

import pytest

from tests.dialects.test_requests import clock, damaged
from tests.support.dialects import DIALECTS, HI, PATHS, Use, answer, history, sse
from tests.support.model import Reply, call, chunk, end, json_reply

PATCH = '*** Begin\n+say("é\\n")\n'
GRAMMAR = {"type": "grammar", "syntax": "lark", "definition": "start: /.+/"}
EMPTY = {"type": "object", "properties": {}}
FILES = {
    "type": "namespace",
    "name": "files",
    "description": "The workspace.",
    "tools": [
        {"type": "custom", "name": "patch", "format": GRAMMAR},
        {"type": "function", "name": "read", "parameters": EMPTY, "defer_loading": True},
    ],
}
DECLARED = {"type": "additional_tools", "role": "developer", "tools": [FILES]}
FINDER = {"type": "tool_search", "execution": "client", "parameters": EMPTY}
CLOCK = {"type": "function_call", "call_id": "c0", "name": "clock", "arguments": "{}"}
MADE = [
    {
        "type": "custom_tool_call",
        "call_id": "c1",
        "namespace": "files",
        "name": "patch",
        "input": PATCH,
    },
    {
        "type": "function_call",
        "call_id": "c2",
        "namespace": "files",
        "name": "read",
        "arguments": '{"n": 1}',
    },
    {
        "type": "tool_search_call",
        "call_id": "c3",
        "execution": "client",
        "arguments": {"query": "q"},
    },
]
AS_FUNCTIONS = [
    Use("files__patch", {"input": PATCH}, "c1"),
    Use("files__read", {"n": 1}, "c2"),
    Use("tool_search", {"query": "q"}, "c3"),
]


def items_reply(*items):
    events = []
    for index, item in enumerate(items):
        place = {"output_index": index}
        blank = {name: "" for name in ("input", "arguments") if name in item}
        events.append({"type": "response.output_item.added", "item": item | blank} | place)
        for piece in item.get("input", "").splitlines(keepends=True):
            events.append({"type": "response.custom_tool_call_input.delta", "delta": piece} | place)
        events.append({"type": "response.output_item.done", "item": item} | place)
    return Reply(sse(*events, {"type": "response.completed", "response": {}}))


def offered(request):
    functions = (tool.get("function", tool) for tool in request.body["tools"])
    return {function.get("name"): function for function in functions}


def without_ids(item):
    return {name: value for name, value in item.items() if name not in ("id", "call_id", "status")}


@pytest.mark.parametrize("by_id", [False, True])
@pytest.mark.parametrize("dialect", DIALECTS)
async def test_each_call_goes_back_in_the_clients_form(dialect, by_id, model, gateway_on):
    mixed = answer(dialect, Use("clock", {}, "c0"), *AS_FUNCTIONS)
    mixed = items_reply(CLOCK, *MADE) if dialect == "responses" else mixed
    model.script(answer(dialect, "Ready"), mixed, answer(dialect, "ok"))
    api = (await gateway_on(dialect, clock)).openai().responses
    said, last = [], None

    async def say(*items):
        nonlocal last
        said.extend(items)
        earlier = {"previous_response_id": last.id} if by_id and last else {}
        given = list(items) if by_id else said
        stream = await api.create(model="m", input=given, tools=[FINDER], stream=True, **earlier)
        events = [event async for event in stream]
        last = events[-1].response
        said.extend(item.to_dict() for item in last.output)
        return events

    await say(DECLARED, *HI)
    events = await say(*HI, {"type": "configuration_update", "reasoning": {"effort": "low"}})
    assert [without_ids(item.to_dict()) for item in last.output] == [*map(without_ids, MADE)]
    pieces = [e.delta for e in events if e.type == "response.custom_tool_call_input.delta"]
    assert len(pieces) > 1 and "".join(pieces) == PATCH

    patched, read, found = (item.call_id for item in last.output)
    more = {"type": "function", "name": "more", "parameters": EMPTY}
    await say(
        {"type": "custom_tool_call_output", "call_id": patched, "output": "patched"},
        {"type": "function_call_output", "call_id": read, "output": "text"},
        {"type": "tool_search_output", "call_id": found, "execution": "client", "tools": [more]},
    )
    asked = model.requests[2]
    if dialect == "responses":
        calls = [item for item in asked.body["input"] if item.get("type", "").endswith("_call")]
        assert [*map(without_ids, calls)] == [*map(without_ids, (CLOCK, *MADE))]
        assert asked.body["input"][0] == DECLARED and asked.body["input"][-4]["output"] == "noon"
        return
    assert history(asked)[-7:] == [
        *(("call", use.name, use.arguments) for use in AS_FUNCTIONS),
        ("result", "clock", "noon"),
        ("result", "files__patch", "patched"),
        ("result", "files__read", "text"),
        ("result", "tool_search", "Tools that can now be called: more."),
    ]
    tools = offered(asked)
    assert [*tools] == ["clock", "tool_search", "files__patch", "files__read", "more"]
    assert "start: /.+/" in str(tools["files__patch"]) and "The workspace." in str(
        tools["files__read"]
    )
    assert "low" in (asked.body.get("reasoning_effort") or asked.body["output_config"]["effort"])


async def test_a_built_in_tools_call_is_handed_over_in_a_mixed_round(model, gateway_on):
    shell = {"type": "shell_call", "call_id": "c1", "action": {"commands": ["ls"]}}
    providers = {"type": "custom_tool_call", "call_id": "c2", "name": "x_search", "input": "a"}
    model.script(items_reply(providers, CLOCK, shell))
    gateway = await gateway_on("responses", clock)
    response = await gateway.http.post(
        "/v1/responses", json={"input": HI, "tools": [{"type": "shell"}]}
    )
    assert [*map(without_ids, response.json()["output"])] == [*map(without_ids, (providers, shell))]
    assert len(model.requests) == 1


@pytest.mark.parametrize("dialect", DIALECTS)
async def test_a_custom_tool_at_the_chat_door(dialect, model, gateway_on):
    custom = {"name": "patch", "input": PATCH}
    mixed = answer(dialect, Use("clock", {}, "c0"), Use("patch", {"input": PATCH}))
    if dialect == "chat":
        first = {"index": 1, "id": "c1", "type": "custom", "custom": custom | {"input": PATCH[:4]}}
        rest = {"index": 1, "custom": {"input": PATCH[4:]}}
        pieces = (chunk({"tool_calls": [piece]}) for piece in (first, rest))
        mixed = Reply(call("clock", {}), *pieces, end("tool_calls"))
    model.script(mixed, answer(dialect, "ok"))
    api = (await gateway_on(dialect, clock)).openai().chat.completions
    ask = {"model": "m", "tools": [{"type": "custom", "custom": {"name": "patch"}}]}
    choice = (await api.create(messages=HI, **ask)).choices[0]
    [made] = choice.message.tool_calls
    assert (choice.finish_reason, made.type, made.custom.to_dict()) == (
        "tool_calls",
        "custom",
        custom,
    )

    result = {"role": "tool", "tool_call_id": made.id, "content": "patched"}
    await api.create(messages=[*HI, choice.message.to_dict(), result], **ask)
    if dialect == "chat":
        _, assistant, *results = model.requests[1].body["messages"]
        assert assistant["tool_calls"][1] == {"id": "c1", "type": "custom", "custom": custom}
        assert [message["content"] for message in results] == ["noon", "patched"]
    else:
        assert history(model.requests[1])[2:] == [
            ("call", "patch", {"input": PATCH}),
            ("result", "clock", "noon"),
            ("result", "patch", "patched"),
        ]


async def test_a_custom_tool_at_the_native_door(model, gateway_on):
    model.script(answer("anthropic", Use("patch", {"input": PATCH})))
    gateway = await gateway_on("anthropic")
    tools = [{"type": "custom", "custom": {"name": "patch"}}]
    async with gateway.stream(message="hi", tools=tools) as events:
        asked = await anext(e async for e in events if e["type"] in ("tool_request", "done"))
    assert (asked["type"], asked.get("arguments")) == ("tool_request", {"input": PATCH})


@pytest.mark.parametrize("dialect", ["chat", "responses"])
async def test_a_deferred_tool_with_a_long_name_is_called_by_that_name(dialect, model, gateway_on):
    name = f"mcp__{'server' * 12}__read"
    model.script(lambda asked: answer(dialect, Use(next(iter(offered(asked))), {}))(asked))
    use = {"type": "tool_use", "id": "c1", "name": name, "input": {}}
    reference = {"type": "tool_reference", "tool_name": name}
    result = {"type": "tool_result", "tool_use_id": "c1", "content": [reference]}
    body = {
        "system": [{"type": "text", "text": "x-anthropic-billing-header: cc_version=2;"}],
        "messages": [
            *HI,
            {"role": "assistant", "content": [use]},
            {"role": "user", "content": [result]},
        ],
        "tools": [{"name": name, "input_schema": EMPTY, "defer_loading": True}],
    }
    response = await (await gateway_on(dialect)).http.post("/v1/messages", json=body)
    assert response.json()["content"][0]["name"] == name
    [short] = offered(model.requests[0])
    assert len(short) <= 64 and history(model.requests[0]) == [
        ("user", "hi"),
        ("call", short, {}),
        ("result", short, f"The tool {short} is loaded, and can be called."),
    ]


async def test_a_custom_call_and_its_result_stay_a_pair_at_a_fallback(model, gateway_on):
    made = answer("chat", Use("clock", {}, "c0"), AS_FUNCTIONS[0])
    model.script(made, json_reply({}, 503), answer("responses", "ok"))
    spare = {"spare": {"base_url": model.url, "dialect": "responses", "models": ["none"]}}
    fallbacks = {"fallbacks": [{"upstream": "spare"}]}
    gateway = await gateway_on("chat", clock, upstream=fallbacks, upstreams=spare)
    api = gateway.openai().responses
    [item] = (await api.create(model="m", input=HI, tools=[FILES])).output
    result = {"type": "custom_tool_call_output", "call_id": item.call_id, "output": "patched"}
    await api.create(model="m", input=[*HI, item.to_dict(), result], tools=[FILES])
    assert history(model.requests[2])[-1] == ("result", "files__patch", "patched")


async def test_a_deferred_function_is_in_a_namespace_of_its_own(model, gateway_on):
    made = MADE[1] | {"namespace": "read"}
    model.script(items_reply(made))
    api = (await gateway_on("responses", clock)).openai().responses
    [item] = (await api.create(model="m", input=HI, tools=FILES["tools"])).output
    assert without_ids(item.to_dict()) == without_ids(made)


FOUND = {"type": "tool_search_output", "call_id": "c3", "tools": [FINDER]}
UPDATE = {"type": "configuration_update", "text": {"format": {"type": "json_object"}}}
SEARCH = {"type": "web_search", "filters": {"allowed_domains": ["a.example"]}}
CUSTOM = {"type": "custom", "custom": {"name": "a", "input": "", "format": {"grammar": GRAMMAR}}}
UNUSUAL = {
    "responses": {
        "input": [DECLARED, *HI, UPDATE, *MADE, FOUND],
        "tools": [SEARCH],
        "tool_choice": {"type": "custom", "name": "patch"},
    },
    "chat": {
        "messages": [{"role": "assistant", "tool_calls": [CUSTOM | {"id": "c1"}]}],
        "tools": [CUSTOM, SEARCH],
        "reasoning": {"effort": "low"},
        "response_format": {"type": "json_schema", "json_schema": {"schema": {"type": "object"}}},
    },
}


@pytest.mark.parametrize("dialect", ["anthropic", "responses"])
@pytest.mark.parametrize("door", UNUSUAL)
async def test_no_malformed_tool_or_item_is_a_server_error(door, dialect, model, gateway_on):
    gateway = await gateway_on(dialect, clock)
    model.script(answer(dialect, "ok"))
    statuses = {}
    for body in damaged(UNUSUAL[door]):
        statuses[(await gateway.http.post(PATHS[door], json=body)).status_code] = body
    assert statuses.keys() == {200, 400}, statuses.get(500)
