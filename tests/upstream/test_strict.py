"""A request that is valid at its own door succeeds on every strict provider."""

import pytest

from gateway import tool
from gateway.tools.base import Tool
from tests.support.strict import OTHERS, PATHS, strict_gateway

GPT = ("gpt-5.4-mini", "gpt-6-luna", "gpt-6.1-sol")
CLAUDE = ("claude-sonnet-5-6", "claude-haiku-5-5", "claude-haiku-4-5")
UPSTREAMS = [
    ("openai", "chat", GPT),
    ("openai", "responses", GPT),
    ("anthropic", "anthropic", CLAUDE),
    *((profile, "chat", ("any",)) for profile in OTHERS),
]
ASK = {"role": "user", "content": "Weather?"}
EMAIL = "a" * 70 + "@example.com"
EITHER = {
    "oneOf": [{"$ref": "#/$defs/Ids"}, {"properties": {"name": {"type": "string"}}}],
    "$defs": {"Ids": {"properties": {"ids": {"type": "array"}}, "required": ["ids"]}},
}
BOUNDED = {"type": "object", "properties": {"n": {"type": "integer", "minimum": 1}}}
WEATHER = "get_current_weather"


@tool
async def get_current_weather(location: str, unit: str = "C") -> str:
    """The weather."""
    return f"Sunny in {location}, {unit}."


async def _nothing(arguments, ctx):
    return ""


ODD = Tool(name="odd", description="Odd.", parameters=EITHER, run=_nothing)


def functions(count, schema=BOUNDED, **fields):
    return [{"name": f"own_{n}", "parameters": schema} | fields for n in range(count)]


def chat_requests():
    def tools(*given, **fields):
        return {"tools": [{"type": "function", "function": f} for f in functions(*given, **fields)]}

    call = {"id": "call_" + "x" * 20, "type": "function"}
    call["function"] = {"name": "odd", "arguments": "{}"}
    past = [
        ASK,
        {"role": "assistant", "content": None, "tool_calls": [call], "reasoning_content": "Hm."},
        {"role": "tool", "tool_call_id": call["id"], "content": "Nothing."},
    ]
    rules = [{"role": "system", "content": "Rule 1."}, {"role": "developer", "content": "Rule 2."}]
    late = [{"role": "assistant", "content": "Hi."}, {"role": "system", "content": "Rule 3."}]
    shape = {"type": "json_schema", "json_schema": {"name": "n", "schema": BOUNDED}}
    return [
        {"temperature": 1.5, "top_p": 0.5, "seed": 1, "max_tokens": 1, "user": EMAIL},
        {"max_completion_tokens": 99, "store": False, "stop": ["\n", "END"], "temperature": 0},
        *({"reasoning_effort": e, "top_p": 0.5} for e in ("none", "minimal", "high", "max")),
        {"tool_choice": "required", "reasoning_effort": "low"},
        {"tool_choice": {"type": "function", "function": {"name": WEATHER}}},
        {"messages": [*rules, ASK, *late, ASK]},
        {"messages": past},
        {"response_format": shape} | tools(1, strict=True),
        tools(1, EITHER),
        tools(127),
        tools(140),
    ]


def anthropic_requests():
    def tools(*given):
        return {"tools": [{"name": f["name"], "input_schema": BOUNDED} for f in functions(*given)]}

    thought = {"type": "thinking", "thinking": "Hm.", "signature": "another-model's"}
    use = {"type": "tool_use", "id": "toolu_" + "x" * 50, "name": "odd", "input": {}}
    result = {"type": "tool_result", "tool_use_id": use["id"], "content": "Nothing."}
    past = [ASK, {"role": "assistant", "content": [thought, use]}]
    rules = [{"type": "text", "text": f"Rule {n}."} for n in (1, 2)]
    budget = {"type": "enabled", "budget_tokens": 1024}
    return [
        {"temperature": 0.5, "top_p": 0.5, "top_k": 5, "max_tokens": 1},
        {"metadata": {"user_id": "u" * 150}, "stop_sequences": ["END"]},
        {"thinking": budget, "temperature": 1},
        {"thinking": {"type": "disabled"}, "temperature": 0},
        {"thinking": {"type": "adaptive"}, "output_config": {"effort": "max"}},
        {"tool_choice": {"type": "any"}},
        {"tool_choice": {"type": "tool", "name": WEATHER}},
        {"system": rules, "messages": [ASK, {"role": "system", "content": "Rule 3."}]},
        {"messages": [*past, {"role": "user", "content": [result]}], "thinking": budget},
        {"output_config": {"format": {"type": "json_schema", "schema": BOUNDED}}},
        tools(140),
    ]


def responses_requests():
    def tools(*given):
        return {"tools": [{"type": "function", "strict": False} | f for f in functions(*given)]}

    call = {"type": "function_call", "call_id": "call_1", "name": "odd", "arguments": "{}"}
    result = {"type": "function_call_output", "call_id": "call_1", "output": "Nothing."}
    rules = [{"role": "developer", "content": f"Rule {n}."} for n in (2, 3)]
    return [
        {"temperature": 0.5, "top_p": 0.5, "max_output_tokens": 16, "store": False},
        {"safety_identifier": EMAIL, "text": {"verbosity": "low"}},
        *({"reasoning": {"effort": e, "summary": "auto"}} for e in ("none", "minimal", "max")),
        {"tool_choice": {"type": "function", "name": WEATHER}},
        {"instructions": "Rule 1.", "input": [rules[0], ASK, rules[1]]},
        {"input": [ASK, call, result]},
        {"text": {"format": {"type": "json_schema", "name": "n", "schema": BOUNDED}}},
        tools(1, EITHER),
        tools(140),
    ]


REQUESTS = {
    "chat": [{"messages": [ASK]} | r for r in chat_requests()],
    "anthropic": [{"messages": [ASK], "max_tokens": 2000} | r for r in anthropic_requests()],
    "responses": [{"input": [ASK]} | r for r in responses_requests()],
}


@pytest.mark.parametrize(("profile", "dialect", "models"), UPSTREAMS)
async def test_every_valid_request_succeeds(profile, dialect, models):
    async with strict_gateway(profile, get_current_weather, ODD, dialect=dialect) as gateway:
        provider = gateway.provider
        cases = [(m, door, body) for m in models for door in PATHS for body in REQUESTS[door]]
        for model, door, body in cases:
            provider.play()
            response = await gateway.http.post(PATHS[door], json=body | {"model": model})
            case = (model, door, str(body)[:300], provider.refusals)
            assert response.status_code == 200, case
            seen, text = provider.prompts[-1], str(body)
            assert all(seen.holds(f"Rule {n}.") for n in (1, 2, 3) if f"Rule {n}." in text), case
            own = [each for each in seen.of("tool") if each["name"].startswith("own_")]
            assert len(own) == len(body.get("tools", ())), case
            if len(own) < 100 and "Nothing." not in text:
                assert seen.holds("Sunny in Paris, C."), case


@pytest.mark.parametrize(("profile", "dialect", "models"), UPSTREAMS)
async def test_a_prompt_that_is_too_long_is_told_in_each_doors_words(profile, dialect, models):
    async with strict_gateway(profile, dialect=dialect, model=models[0]) as gateway:
        gateway.provider.play(window=100)
        said = [{"role": "user", "content": "word " * 200}]
        bodies = {"chat": {"messages": said}, "responses": {"input": said}}
        for door, body in bodies.items():
            response = await gateway.http.post(PATHS[door], json=body)
            error = response.json()["error"]
            assert (response.status_code, error["code"]) == (400, "context_length_exceeded")
            assert "exceeds the context window" in error["message"]
            assert response.headers["x-request-id"] == gateway.provider.request_ids[-1]
        response = await gateway.http.post("/v1/messages", json={"messages": said})
        assert response.json()["error"]["message"].startswith("prompt is too long")


@pytest.mark.parametrize(
    ("profile", "model"),
    [("openai", "gpt-6-luna"), ("anthropic", "claude-sonnet-5-6"), ("mistral", "any")],
)
async def test_what_was_learned_is_not_refused_again(profile, model):
    async with strict_gateway(profile, get_current_weather, model=model) as gateway:
        refusals = []
        for heat in (0.2, 0.7):
            gateway.provider.play()
            body = {"messages": [ASK], "temperature": heat, "max_completion_tokens": 99}
            assert (await gateway.http.post(PATHS["chat"], json=body)).status_code == 200
            refusals.append(len(gateway.provider.refusals))
        assert refusals[0] > 0 and refusals[1] == 0


async def test_thinking_goes_on_after_the_prefix_changes():
    async with strict_gateway("anthropic", get_current_weather, model=CLAUDE[0]) as gateway:
        for system in ("One.", "Two.", "Two.", "Three."):
            messages = [{"role": "system", "content": system}, ASK]
            done = (await gateway.run(conversation="c", messages=messages))[-1]
            assert done["reason"] == "stop", done
            if system == "Two.":
                kept = len(gateway.provider.prompts[-1].of("thinking"))
        assert kept > 1 and len(gateway.provider.refusals) == 1


async def test_a_turn_that_wants_no_calls_is_fitted_like_the_others():
    async with strict_gateway("anthropic", ODD, model=CLAUDE[0]) as gateway:
        first = (await gateway.http.post("/v1/messages", json={"messages": [ASK]})).json()
        assert first["content"][0]["type"] == "thinking"
        messages = [ASK, {"role": "assistant", "content": first["content"]}, ASK]
        body = {"messages": messages, "tool_choice": {"type": "none"}}
        assert (await gateway.http.post("/v1/messages", json=body)).status_code == 200


async def test_every_page_of_models_is_listed():
    async with strict_gateway("anthropic") as gateway:
        gateway.provider.models = [f"model-{n}" for n in range(1100)]
        listed = (await gateway.http.get("/v1/models")).json()["data"]
        default = gateway.app.services.settings.model  # first, although it is not listed
        assert [entry["id"] for entry in listed] == [default, *gateway.provider.models]
