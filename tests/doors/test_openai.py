"""The official client, with only its base URL changed."""

import json

import openai
import pydantic
import pytest

from gateway import tool
from tests.support.model import (
    DROP,
    Reply,
    call,
    calls,
    chunk,
    end,
    json_reply,
    says,
    token,
)

ASK = {"model": "mock", "messages": [{"role": "user", "content": "hi"}]}
LOCATE = {"type": "function", "function": {"name": "locate", "parameters": {"type": "object"}}}


@tool
async def pay(amount: int) -> str:
    """Spend money."""
    return f"paid {amount}"


@tool(approval=True)
async def wipe() -> str:
    """Needs a yes."""
    raise AssertionError


def offered(request):
    return [tool["function"]["name"] for tool in request.body.get("tools", ())]


async def test_all_rounds_make_one_completion(model, start):
    first = Reply(token("One. "), call("pay", {"amount": 2}), end("tool_calls"))
    second = Reply(
        *[chunk({"role": "assistant", "content": "Two."}, id="other")] * 2, end(id="other")
    )
    model.script(first, second, first, second)
    client = (await start(pay)).openai()

    async with client.chat.completions.stream(
        **ASK, stream_options={"include_usage": True}
    ) as stream:
        chunks = [event.chunk async for event in stream if event.type == "chunk"]
        streamed = await stream.get_final_completion()
    assert {chunk.id for chunk in chunks} == {"chatcmpl-1"}
    assert [c.finish_reason for k in chunks for c in k.choices if c.finish_reason] == ["stop"]

    for completion in (streamed, await client.chat.completions.create(**ASK)):
        message = completion.choices[0].message
        assert (message.role, message.content, message.tool_calls) == (
            "assistant",
            "One. \n\nTwo.Two.",
            None,
        )
        assert completion.usage.total_tokens == 30
    assert model.requests[1].body["messages"][-1]["content"] == "paid 2"


async def test_what_the_gateway_does_not_know_passes_both_ways(model, start):
    odd = token("b", vendor={"x": 1}).replace(b'"index": 0', b'"index":  0')
    model.script(Reply(token("a"), odd, end(timings={"ms": 3})))
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    body = {
        "model": "mock",
        "stream": True,
        "messages": [{"role": "user", "name": "ann", "content": [image]}],
        "seed": 2**70,
        "vendor_option": {"deep": [1.5, None]},
    }
    response = await (await start()).http.post("/v1/chat/completions", json=body)
    assert model.requests[0].body == body | {"stream_options": {"include_usage": True}}
    assert odd in response.content and b'"timings":{"ms":3}' in response.content
    assert b"usage" not in response.content and response.content.endswith(b"data: [DONE]\n\n")


@pytest.mark.parametrize("field", [b'"object": "chat.completion.chunk", ', b'"index": 0, '])
async def test_chunks_that_the_sdk_would_skip_are_completed(model, start, field):
    model.script(Reply(*(token(text).replace(field, b"") for text in "abc"), end()))
    async with (await start()).openai().chat.completions.stream(**ASK) as stream:
        assert (await stream.get_final_completion()).choices[0].message.content == "abc"


async def test_a_plain_call_is_relayed_whole(model, start):
    class City(pydantic.BaseModel):
        name: str

    logprobs = {"content": [{"token": t, "logprob": -1.0, "top_logprobs": []} for t in "ab"]}
    choices = [
        {
            "index": index,
            "message": {"role": "assistant", "content": json.dumps({"name": name})},
            "finish_reason": "stop",
            "logprobs": logprobs,
        }
        for index, name in enumerate(["Oslo", "Rome"])
    ]
    usage = {"prompt_tokens": 1, "completion_tokens": 2, "total_tokens": 3, "cost": 0.5}
    answer = {"id": "x", "object": "chat.completion", "created": 5, "model": "m", "tier": "a"}
    model.script(json_reply(answer := answer | {"choices": choices, "usage": usage}))
    gateway = await start()
    parsed = await gateway.openai().chat.completions.parse(**ASK, n=2, response_format=City)
    assert [choice.message.parsed.name for choice in parsed.choices] == ["Oslo", "Rome"]
    assert model.requests[0].body["response_format"]["type"] == "json_schema"
    assert not model.requests[0].body.get("stream")
    assert (await gateway.http.post("/v1/chat/completions", json=ASK)).json() == answer


async def test_a_round_with_both_kinds_of_tool(model, start):
    model.script(calls(("locate", {"exact": True}), ("pay", {"amount": 3})), says("Done"))
    client = (await start(pay)).openai()
    choice = (await client.chat.completions.create(**ASK, tools=[LOCATE])).choices[0]
    [mine] = choice.message.tool_calls
    assert (choice.finish_reason, mine.function.name) == ("tool_calls", "locate")

    result = {"role": "tool", "tool_call_id": mine.id, "content": "Oslo"}
    history = [*ASK["messages"], choice.message, result]
    await client.chat.completions.create(model="mock", messages=history, tools=[LOCATE])
    _, assistant, *results = model.requests[1].body["messages"]
    assert [c["function"]["name"] for c in assistant["tool_calls"]] == ["locate", "pay"]
    assert [message["content"] for message in results] == ["Oslo", "paid 3"]


async def test_which_tools_are_offered(model, start):
    default, named = await start(), await start(pay, wipe)
    own_pay = {"type": "function", "function": {"name": "pay", "description": "mine"}}
    for gateway, options, names in [
        (default, {}, []),
        (
            default,
            {"extra_headers": {"X-Gateway-Tools": "get_current_weather"}},
            ["get_current_weather"],
        ),
        (named, {}, ["pay"]),
        (named, {"extra_headers": {"X-Gateway-Tools": "none"}}, []),
        (named, {"extra_body": {"server_tools": []}}, []),
        (named, {"tools": [own_pay, LOCATE]}, ["pay", "locate"]),
    ]:
        await gateway.openai().chat.completions.create(**ASK, **options)
        assert offered(model.requests[-1]) == names
        assert "server_tools" not in model.requests[-1].body
    assert model.requests[-1].body["tools"][0] == own_pay
    await default.run()
    assert offered(model.requests[-1]) == ["get_current_weather"]

    for options, param in [
        ({"n": 2}, "n"),
        ({"extra_body": {"server_tools": ["wipe"]}}, "server_tools"),
    ]:
        with pytest.raises(openai.BadRequestError) as refusal:
            await named.openai().chat.completions.create(**ASK, **options)
        assert refusal.value.param == param


async def test_a_tool_that_needs_approval_is_unknown_here(model, start):
    model.script(calls(("wipe", {})), says("ok"))
    await (await start(wipe)).openai().chat.completions.create(**ASK)
    assert model.requests[1].body["messages"][-1]["content"] == 'Error: Unknown tool "wipe"'


async def test_the_round_limit_is_a_length_finish(model, start):
    model.script(calls(("pay", {"amount": 1})))
    client = (await start(pay, max_rounds=2, max_rounds_message="Enough.")).openai()
    choice = (await client.chat.completions.create(**ASK)).choices[0]
    assert (choice.finish_reason, choice.message.content) == ("length", "Enough.")


async def test_a_stream_that_dies_never_looks_complete(model, start):
    model.script(Reply(token("Half"), DROP))
    client = (await start()).openai()
    seen = []
    with pytest.raises(openai.APIError, match="connection broke"):
        async for piece in await client.chat.completions.create(**ASK, stream=True):
            seen.append((piece.choices[0].delta.content, piece.choices[0].finish_reason))
    assert seen == [("Half", None)]


async def test_the_sdk_does_not_retry_after_a_side_effect(model, start):
    model.script(calls(("pay", {"amount": 1})), json_reply({"error": "down"}, 500))
    with pytest.raises(openai.InternalServerError):
        await (await start(pay)).openai(max_retries=2).chat.completions.create(**ASK)
    assert len(model.requests) == 2


async def test_models_and_embeddings(model, start):
    vectors = {"object": "list", "model": "e", "data": [{"index": 0, "embedding": [0.5]}]}
    model.script(json_reply({"data": [{"id": "a/b"}, {"id": "mock"}]}))
    client = (await start()).openai()
    assert [listed.id async for listed in client.models.list()] == ["mock", "a/b"]
    assert (await client.models.retrieve("a/b")).id == "a/b"
    model.script(json_reply(vectors))
    assert (await client.embeddings.create(model="e", input="x")).data[0].embedding == [0.5]
    assert (model.requests[-1].path, model.requests[-1].body["input"]) == ("/v1/embeddings", "x")
