"""Hooks leave a client's calls and fields in the form that it wrote them."""

import pytest

from gateway import hooks
from tests.support.dialects import HI, answer, sse
from tests.support.model import Reply, chunk, end

TOOLS = [{"type": "apply_patch"}]
PATCH = {"type": "apply_patch_call", "call_id": "c", "operation": {"type": "delete_file"}}
PATCHED = {"type": "apply_patch_call_output", "call_id": "c", "status": "completed"}


@hooks.before_model
async def add_context(request, ctx):
    request.messages.insert(0, {"role": "system", "content": "The user is u42."})


@hooks.filter_text
async def mask(text, ctx):
    return text.replace("4111", "[card]")


def gives(*items):
    done = {"type": "response.completed", "response": {"status": "completed", "output": items}}
    return Reply(sse(done))


async def responses(start, *used):
    gateway = await start(hooks=used, upstream={"dialect": "responses"})
    return lambda **body: gateway.http.post("/v1/responses", json=body)


async def test_context_is_added_to_a_history_with_a_built_in_call(model, start):
    model.script(answer("responses", "ok"))
    ask = await responses(start, add_context)
    assert (await ask(input=[*HI, PATCH, PATCHED], tools=TOOLS)).status_code == 200
    assert model.requests[0].body["input"][1:] == [PATCH, PATCHED]


async def test_a_filtered_reply_keeps_the_kind_of_its_call(model, start):
    said = {"type": "message", "content": [{"type": "output_text", "text": "It is 4111."}]}
    model.script(gives(said, PATCH), answer("responses", "ok"))
    ask = await responses(start, mask)
    first = (await ask(input=HI, tools=TOOLS)).json()
    result = PATCHED | {"call_id": first["output"][-1]["call_id"]}
    await ask(input=[result], tools=TOOLS, previous_response_id=first["id"])
    sent = model.requests[1].body["input"]
    assert sent[2:] == [PATCH, PATCHED] and sent[1]["content"] == "It is [card]."


async def test_a_hooks_effort_leaves_the_summary(model, start):
    @hooks.before_model
    async def thrifty(request, ctx):
        request.fields["reasoning_effort"] = "low"

    model.script(answer("responses", "ok"))
    ask = await responses(start, thrifty)
    await ask(input=HI, reasoning={"effort": "high", "summary": "auto"})
    assert model.requests[0].body["reasoning"] == {"effort": "low", "summary": "auto"}


@pytest.mark.parametrize("dialect", ["chat", "responses"])
async def test_a_hooks_stop_sequence_is_applied(dialect, model, start):
    @hooks.before_model
    async def stop(request, ctx):
        request.fields["stop"] = ["User:"]

    model.script(answer(dialect, "Yes. User: and more"))
    client = (await start(hooks=[stop], upstream={"dialect": dialect})).openai()
    assert (await client.responses.create(model="mock", input="hi")).output_text == "Yes. "


async def test_a_legacy_function_call_is_not_lost_to_a_filter(model, start):
    model.script(Reply(chunk({"function_call": {"name": "f", "arguments": "{}"}}), end()))
    gateway = await start(hooks=[mask])
    body = {"messages": HI, "functions": [{"name": "f"}]}
    got = (await gateway.http.post("/v1/chat/completions", json=body)).json()
    assert "choices" not in got, got
    assert got["error"]["param"] == "functions"
