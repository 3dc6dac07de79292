"""Each way in which a request is fitted to its upstream, and what is remembered of it."""

import json
import logging

import pytest

from gateway import tool
from tests.support.dialects import Thought, answer
from tests.support.model import json_reply
from tests.support.strict import PATHS

ASK = {"role": "user", "content": "hi"}
CALL = {"id": "call_abc", "type": "function", "function": {"name": "clock", "arguments": "{}"}}
ROUND = [
    ASK,
    {"role": "assistant", "tool_calls": [CALL], "reasoning": "Hm."},
    {"role": "tool", "tool_call_id": "call_abc", "content": "noon"},
]
DIALECT_AT = {path: dialect for dialect, path in PATHS.items()}
SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}}
FORMAT = {"type": "json_schema", "json_schema": {"name": "n", "schema": SCHEMA, "strict": True}}


@tool
async def clock() -> str:
    """The time."""
    return "noon"


@pytest.fixture
def fussy(model, start):
    """A gateway whose upstream refuses a body for as long as `objection` has something to say.

    Gives a function that posts a request and returns the response and the bodies it led to.
    """

    async def fussy(dialect, objection=lambda body: None, tools=(clock,), **upstream):
        def reply(received):
            if said := objection(received.body):
                status, said = said if isinstance(said, tuple) else (400, said)
                error = said if isinstance(said, dict) else {"message": said}
                return json_reply({"error": error}, status)
            return answer(DIALECT_AT[received.path], Thought("Hm."), "ok")(received)

        model.script(reply)
        gateway = await start(*tools, upstream={"dialect": dialect} | upstream)

        async def post(door="chat", **body):
            model.requests.clear()
            response = await gateway.http.post(PATHS[door], json={"messages": [ASK]} | body)
            return response, [request.body for request in model.requests]

        return post

    return fussy


def function(name, parameters=SCHEMA, **fields):
    return {"type": "function", "function": {"name": name, "parameters": parameters} | fields}


async def test_schemas_are_put_in_a_form_that_all_take(fussy):
    node = {"properties": {"id": {"type": "integer"}, "of": {"type": "array"}}, "required": ["id"]}
    named = {"properties": {"id": {"type": "string"}, "name": {}}, "required": ["id", "name"]}
    loop = {"allOf": [{"$ref": "#/$defs/Loop"}]}
    either = {"anyOf": [{"$ref": "#/$defs/Node"}, named], "$defs": {"Node": node, "Loop": loop}}
    tools = [function("a", either | loop | {"not": {"required": ["x"]}})]
    _, [sent] = await (await fussy("chat"))(tools=tools)
    schema = sent["tools"][1]["function"]["parameters"]
    assert schema.keys() == {"type", "properties", "required", "description", "$defs"}
    assert schema["required"] == ["id"] and "(id) or (id, name)" in schema["description"]
    assert schema["properties"] == {
        "id": {"anyOf": [{"type": "integer"}, {"type": "string"}]},
        "of": {"type": "array", "items": {}},
        "name": {},
    }


async def test_a_reference_at_the_root_may_have_an_escaped_name(fussy):
    page = {"properties": {"size": {"type": "integer"}}}
    schema = {"$ref": "#/$defs/shop~1Page%5BItem%5D", "$defs": {"shop/Page[Item]": page}}
    _, [sent] = await (await fussy("chat"))(tools=[function("a", schema)])
    assert sent["tools"][1]["function"]["parameters"]["properties"] == page["properties"]


async def test_bounds_that_cannot_be_enforced_are_described(fussy):
    bounded = {"type": "object", "properties": {"minimum": {"type": "integer", "minimum": 1}}}
    tools = [function("strict", bounded, strict=True), function("loose", bounded)]
    _, [sent] = await (await fussy("anthropic"))(tools=tools, user="ann@example.com")
    described = {"minimum": {"type": "integer", "description": '{"minimum":1}'}}
    assert sent["tools"][1]["input_schema"]["properties"] == described
    assert sent["tools"][2]["input_schema"] == bounded
    assert "@" not in sent["metadata"]["user_id"]


async def test_one_system_message_leads_and_a_late_one_keeps_its_place(fussy):
    a, b, c = ({"role": "developer", "content": text} for text in "ABC")
    _, [sent] = await (await fussy("chat"))(messages=[a, b, ASK, c])
    late = {"role": "user", "content": "<system>\nC\n</system>"}
    assert sent["messages"] == [{"role": "system", "content": "A\n\nB"}, ASK, late]


async def test_the_gateways_tools_make_room_for_the_clients(fussy):
    response, [sent] = await (await fussy("chat"))(tools=[function(f"t{n}") for n in range(128)])
    assert [t["function"]["name"] for t in sent["tools"]] == [f"t{n}" for n in range(128)]
    assert response.headers["x-gateway-dropped"] == "tools"


def having(name, said):
    return lambda body: name in body and said


def extra(*place):
    detail = {"type": "extra_forbidden", "loc": ["body", *place], "msg": "Extra inputs"}
    return 422, {"detail": [detail]}


LESSONS = {
    "renamed": (
        "chat",
        {"max_tokens": 7},
        having("max_tokens", "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens'."),
        lambda sent: sent["max_completion_tokens"] == 7,
    ),
    "renamed back": (
        "chat",
        {"max_completion_tokens": 7},
        having("max_completion_tokens", extra("max_completion_tokens")),
        lambda sent: sent["max_tokens"] == 7,
    ),
    "a null": (
        "chat",
        {"store": None},
        having("store", extra("store")),
        lambda sent: "store" not in sent,
    ),
    "a vendor's field": (
        "chat",
        {"top_k": 7, "seed": 1},
        having("top_k", "Unrecognized request argument supplied: top_k"),
        lambda sent: sent["seed"] == 1,
    ),
    "a field in another spelling": (
        "chat",
        {"presence_penalty": 0.5},
        having("presence_penalty", "Argument not supported on this model: presencePenalty"),
        lambda sent: "presence_penalty" not in sent,
    ),
    "an error's code alone": (
        "chat",
        {"seed": 1},
        having("seed", {"message": "No.", "param": "seed", "code": "unsupported_parameter"}),
        lambda sent: "seed" not in sent,
    ),
    "the gateway's own field": (
        "chat",
        {},
        having("stream_options", 'Unknown name "stream_options": Cannot find field.'),
        lambda sent: sent["stream"],
    ),
    "a message's field": (
        "chat",
        {"messages": ROUND},
        lambda body: (
            "reasoning" in body["messages"][1]
            and "'messages.1' : for 'role:assistant' property 'reasoning' is unsupported"
        ),
        lambda sent: sent["messages"][1]["tool_calls"] == [CALL],
    ),
    "a token limit": (
        "anthropic",
        {"max_tokens": 64000},
        lambda body: body["max_tokens"] > 4096 and "max_tokens: 64000 > 4096, which is the maximum",
        lambda sent: sent["max_tokens"] == 4096,
    ),
    "an effort": (
        "responses",
        {"reasoning_effort": "minimal"},
        lambda body: (
            body["reasoning"]["effort"] == "minimal"
            and {"message": "Unsupported value: 'minimal'", "param": "reasoning.effort"}
        ),
        lambda sent: sent["reasoning"] == {"effort": "low"},
    ),
    "a forced choice": (
        "chat",
        {"tool_choice": {"type": "function", "function": {"name": "clock"}}},
        lambda body: body["tool_choice"] != "auto" and "Thinking mode does not support tool_choice",
        lambda sent: "call the tool clock" in sent["messages"][-1]["content"],
    ),
    "a schema": (
        "chat",
        {"response_format": FORMAT},
        lambda body: (
            body["response_format"]["type"] == "json_schema"
            and "This model does not support response format `json_schema`."
        ),
        lambda sent: '"n":{"type":"integer"}' in sent["messages"][0]["content"],
    ),
    "open objects": (
        "anthropic",
        {"response_format": FORMAT},
        lambda body: (
            "additionalProperties" not in body["output_config"]["format"]["schema"]
            and "For 'object' type, 'additionalProperties' must be explicitly set to false"
        ),
        lambda sent: sent["output_config"]["format"]["schema"]["additionalProperties"] is False,
    ),
    "another API": (
        "chat",
        {},
        having("messages", (404, "This model is only supported in v1/responses.")),
        lambda sent: sent["input"][0]["content"] == "hi",
    ),
    "another API that is not there": (
        "chat",
        {},
        lambda body: (
            (404, "Not found")
            if "input" in body
            else "reasoning_effort" not in body
            and "To use function tools, use /v1/responses or set reasoning_effort to 'none'."
        ),
        lambda sent: sent["reasoning_effort"] == "none",
    ),
    "a signature": (
        "chat",
        {"messages": ROUND},
        lambda body: (
            "thought_signature" not in str(body)
            and "Function call is missing a thought_signature in functionCall parts."
        ),
        lambda sent: "skip_thought_signature_validator" in str(sent["messages"][1]),
    ),
    "past reasoning": (
        "chat",
        {"messages": ROUND},
        lambda body: (
            "reasoning_content" not in body["messages"][1]
            and "The `reasoning_content` in the thinking mode must be passed back to the API."
        ),
        lambda sent: sent["messages"][1]["reasoning_content"] == "",
    ),
    "call ids": (
        "chat",
        {"messages": ROUND},
        lambda body: (
            "call_abc" in str(body)
            and "Tool call id was call_abc but must be a-z, A-Z, 0-9, with a length of 9."
        ),
        lambda sent: (
            sent["messages"][1]["tool_calls"][0]["id"] == sent["messages"][2]["tool_call_id"]
        ),
    ),
    "cache marks": (
        "anthropic",
        {"messages": [{"role": "user", "content": "word " * 999}]},
        lambda body: "cache_control" in str(body) and "cache_control: Extra inputs not permitted",
        lambda sent: sent["messages"][0]["content"] == "word " * 999,
    ),
}


@pytest.mark.parametrize("name", LESSONS)
async def test_a_refusal_is_cured_and_not_met_again(name, fussy):
    dialect, body, objection, holds = LESSONS[name]
    post = await fussy(dialect, objection)
    response, first = await post(**body)
    assert response.status_code == 200 and len(first) > 1 and holds(first[-1])
    assert (await post(**body))[1] == first[-1:]
    assert len((await post(**body, model="another"))[1]) == len(first)


async def test_thinking_that_is_refused_is_skipped_or_left_out(fussy, model):
    thought = {"type": "thinking", "thinking": "Hm.", "signature": "old"}
    past = [ASK, {"role": "assistant", "content": [thought, {"type": "text", "text": "Hi."}]}, ASK]
    said = "Invalid `signature` in `thinking` block. It is bound to a different conversation."
    post = await fussy("anthropic", lambda b: "old" in str(b) and "thinking" not in b and said)
    _, [_, sent] = await post("anthropic", messages=past)
    assert sent["thinking"]["block_binding"] == {"prefix_mismatch_behavior": "drop_block"}
    assert "thinking-binding" in model.requests[-1].headers["anthropic-beta"]

    post = await fussy("anthropic", lambda body: "old" in str(body) and said)
    response, [*_, sent] = await post("anthropic", messages=past)
    assert response.status_code == 200 and "Hm." not in str(sent)
    assert "Hm." in str((await post("anthropic", messages=past))[1][0])


async def test_the_gateway_stops_for_a_model_that_cannot(fussy):
    post = await fussy("chat", having("stop", "Unsupported parameter: 'stop'"))
    response, _ = await post(stop=["k"])
    assert response.json()["choices"][0]["message"]["content"] == "o"


async def test_a_tools_image_is_left_out_for_a_model_that_cannot_see(fussy):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    shown = ROUND[2] | {"content": [{"type": "text", "text": "noon"}, image]}
    said = (500, "image input is not supported - hint: you may need to provide the mmproj")
    post = await fussy("chat", lambda body: "AAAA" in str(body) and said)
    for tries in (2, 1):
        response, sent = await post(messages=[*ROUND[:2], shown])
        assert response.headers["x-gateway-dropped"] == "images" and len(sent) == tries
        assert sent[-1]["messages"][-1]["content"].startswith("noon\n[An image")
    response, _ = await post(messages=[{"role": "user", "content": [image]}])
    assert response.status_code == 500


async def test_a_strict_schema_from_another_dialect_is_loosened_for_that_call_alone(fussy):
    said = "Invalid schema for function 'a': 'required' is required to include every key."
    post = await fussy("chat", lambda body: "'strict': True" in str(body) and said)
    for _ in range(2):
        tools = [{"name": "a", "input_schema": SCHEMA, "strict": True}]
        response, sent = await post("anthropic", tools=tools)
        assert response.headers["x-gateway-dropped"] == "strict" and len(sent) == 2
    assert (await post(tools=[function("a", strict=True)]))[0].status_code == 400


async def test_an_answer_is_given_the_room_that_the_prompt_leaves(fussy):
    said = "This model's maximum context length is 9000 tokens (8000 > 9000 - 5000)."
    post = await fussy("chat", lambda body: body["max_tokens"] > 4000 and said)
    for _ in range(2):
        _, sent = await post(max_tokens=8000)
        assert [body["max_tokens"] for body in sent] == [8000, 4000]


@pytest.mark.parametrize(
    ("bad", "good", "said"),
    [
        ({"temperature": 9}, {"temperature": 1}, "temperature: 9 is not supported, at most 2"),
        ({"temperature": 9}, {"temperature": 1}, "Invalid 'temperature': above the maximum."),
        ({"seed": "unknown parameter"}, {"seed": 1}, "'seed' is no number: 'unknown parameter'"),
        ({"reasoning_effort": "odd"}, {"reasoning_effort": "low"}, "Unsupported effort: 'odd'"),
        ({"reasoning": {"odd": 1}}, {"reasoning": {"a": 1}}, "Unknown parameter: 'reasoning.odd'"),
        ({"extra": {"odd": 1}}, {"extra": {"a": 1}}, "Unknown field odd in extra"),
        ({"stop": list("abcde")}, {"stop": ["a"]}, {"message": "Too long.", "param": "stop"}),
        ({"top_p": 1, "seed": 2}, {"top_p": 1}, "Unsupported parameter: 'top_p' when seed is set"),
        ({"top_p": 1, "seed": 2}, {"top_p": 1}, "Unsupported parameter: 'top_p'"),
    ],
)
async def test_one_callers_value_changes_nothing_for_others(bad, good, said, fussy):
    name = list(bad)[-1] if "when" not in said else "top_p"
    post = await fussy("chat", lambda body: body.get(name) == bad[name] and "user" in body and said)
    await post(**bad, user="careless")
    _, [sent] = await post(**good)
    assert sent.items() >= good.items()


async def test_a_field_refused_in_one_kind_of_message_stays_in_the_others(fussy):
    said = "Unknown parameter: 'messages[0].reasoning'"
    post = await fussy("chat", lambda body: "reasoning" in body["messages"][0] and said)
    assert (await post(messages=[ASK | {"reasoning": "Odd."}]))[0].status_code == 200
    assert (await post(messages=ROUND))[1][0]["messages"] == ROUND


async def test_a_change_that_did_not_help_is_not_remembered(fussy):
    post = await fussy("chat", having("user", "Unsupported parameter: 'seed'"))
    response, sent = await post(seed=1, user="careless")
    assert (response.status_code, len(sent)) == (400, 2)
    assert (await post(seed=1))[1][0]["seed"] == 1


async def test_a_request_that_needs_chat_stays_there_when_others_have_moved(fussy):
    post = await fussy("chat", having("verbosity", "For verbosity, use the Responses API."))
    assert "input" in (await post(verbosity="low"))[1][-1]
    response, [sent] = await post(logit_bias={"1": 1})
    assert response.status_code == 200 and "logit_bias" in sent


async def test_what_is_refused_while_reasoning_is_still_sent_without(fussy):
    said = {"message": "Unsupported parameter", "param": "temperature"}
    post = await fussy("chat", lambda body: {"temperature", "reasoning_effort"} <= {*body} and said)
    assert (await post(temperature=0, reasoning_effort="high"))[0].status_code == 200
    assert (await post(temperature=0))[1][0]["temperature"] == 0


@pytest.mark.parametrize("field", ["n", "logprobs", "logit_bias", "tools", "messages"])
async def test_what_binds_the_answer_is_never_dropped(field, fussy):
    post = await fussy("chat", having(field, f"Unsupported parameter: '{field}'"))
    response, sent = await post(logprobs=True, logit_bias={"1": 1}, n=1)
    assert (response.status_code, len(sent)) == (400, 1) and field in response.text


async def test_a_relayed_request_gets_the_providers_own_answer(fussy):
    said = "Unsupported parameter: 'top_k'"
    post = await fussy("chat", having("top_k", said), tools=())
    assert (await post("anthropic", top_k=1, max_tokens=9))[0].status_code == 200
    body = {"messages": [ASK, {"role": "developer", "content": "A"}], "user": "u" * 99, "top_k": 1}
    response, sent = await post(**body)
    assert response.json()["error"]["message"] == said and sent == [body | {"model": "mock"}]


@pytest.mark.parametrize("stream", [False, True])
async def test_dropped_hints_are_named_in_a_header_and_the_log(stream, fussy, caplog, cleanup):
    caplog.set_level(logging.INFO, "gateway")
    post = await fussy("anthropic", having("top_p", "`top_p` is deprecated for this model."))
    response, _ = await post(seed=1, top_p=0.5, stream=stream)
    assert response.headers["x-gateway-dropped"] == "seed, top_p"
    assert "x-gateway-dropped" not in (await post(stream=stream))[0].headers
    await cleanup.aclose()
    lines = [json.loads(r.getMessage()) for r in caplog.records if r.name == "gateway"]
    assert [line.get("dropped") for line in lines] == [["seed", "top_p"], None]


@pytest.mark.parametrize("place", [0, 2, 4])
async def test_a_refused_field_is_found_anywhere_in_a_history(place, fussy):
    said = f"messages.{place}.name: Extra inputs are not permitted"
    post = await fussy("anthropic", lambda body: "name" in body["messages"][place] and said)
    messages = [*[ASK, {"role": "assistant", "content": "ok"}] * 2, ASK]
    messages[place] = ASK | {"name": "ann"}
    response, sent = await post("anthropic", messages=messages, max_tokens=9)
    assert (response.headers["x-gateway-dropped"], len(sent)) == ("messages.name", 2)


@pytest.mark.parametrize("is_known", [False, True])
async def test_what_one_request_had_to_give_up_is_not_taken_from_others(is_known, fussy):
    said = "To use function tools, use /v1/responses or set reasoning_effort to 'none'."
    post = await fussy(
        "chat", lambda body: "messages" in body and body["reasoning_effort"] != "none" and said
    )
    if is_known:
        await post(reasoning_effort="high")
    _, sent = await post(reasoning_effort="high", logit_bias={"1": -100})
    assert sent[-1]["reasoning_effort"] == "none"
    _, sent = await post(reasoning_effort="high")
    assert (sent[-1]["reasoning"], sent[-1].get("reasoning_effort")) == ({"effort": "high"}, None)


@pytest.mark.parametrize(
    "failure", [(429, "Rate limit reached on input-images."), (500, "No provisioned capacity.")]
)
async def test_a_passing_failure_costs_no_image(failure, fussy):
    failures = [failure]
    post = await fussy("chat", lambda body: failures and failures.pop(), retries=1)
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    response, sent = await post(messages=[*ROUND[:2], ROUND[2] | {"content": [image]}])
    assert response.status_code == 200 and ["AAAA" in str(body) for body in sent] == [True] * 2


async def test_a_relayed_history_is_fitted_where_a_fallback_may_have_written_it(fussy):
    def objection(body):
        if "reasoning" in body["messages"][1]:
            return "messages.1.reasoning: Extra inputs are not permitted"
        return "top_k" in body and "Unsupported parameter: 'top_k'"

    post = await fussy("chat", objection, (), fallbacks=[{"upstream": "main", "model": "spare"}])
    response, sent = await post(messages=ROUND)
    assert (response.status_code, [body["model"] for body in sent]) == (200, ["mock"] * 2)
    assert (await post(messages=ROUND, top_k=1))[0].status_code == 400


async def test_a_null_is_as_if_left_out(fussy):
    blank = {"role": "developer", "content": [{"type": "text", "text": None}]}
    response, [sent] = await (await fussy("chat"))(messages=[blank, ASK], functions=None)
    assert (response.status_code, sent["tools"][0]["function"]["name"]) == (200, "clock")
