"""A hook's change to a request is all that changes, and a tool that it takes out stays out."""

import pytest

from gateway import hooks, tool
from tests.support.dialects import DIALECTS, HI, PATHS, Use, answer, history
from tests.support.model import calls, says
from tests.support.servers import only

SCHEMA = {"type": "object"}
CLAUDE_CODE = {
    "messages": HI,
    "max_tokens": 9000,
    "thinking": {"type": "enabled", "budget_tokens": 2000},
    "context_management": {"edits": []},
    "tools": [
        {"name": "read", "input_schema": SCHEMA, "cache_control": {"type": "ephemeral"}},
        {"type": "web_search_20250305", "name": "web_search"},
        {"type": "bash_20250124", "name": "bash"},
        {"name": "files__wipe", "input_schema": SCHEMA},
    ],
}
CODEX = {
    "input": HI,
    "max_output_tokens": 9000,
    "prompt_cache_key": "k",
    "reasoning": {"effort": "low", "summary": "auto"},
    "tools": [
        {"type": "custom", "name": "apply_patch"},
        {"type": "web_search"},
        {"type": "namespace", "name": "files", "tools": [{"type": "function", "name": "wipe"}]},
    ],
}


@hooks.before_model
async def no_wiping(request, ctx):
    request.tools[:] = [t for t in request.tools if t["function"]["name"] != "files__wipe"]


@pytest.mark.parametrize(
    ("dialect", "body", "limit"),
    [("anthropic", CLAUDE_CODE, "max_tokens"), ("responses", CODEX, "max_output_tokens")],
)
async def test_the_rest_of_a_request_stays_as_its_client_wrote_it(
    dialect, body, limit, model, start
):
    @hooks.before_model
    async def cap(request, ctx):
        request.fields["max_tokens"] = 5000
        request.tools.append({"type": "function", "function": {"name": "added"}})

    model.script(answer(dialect, "ok"))
    gateway = await start(hooks=[no_wiping, cap], upstream={"dialect": dialect})
    assert (await gateway.http.post(PATHS[dialect], json=body)).status_code == 200
    sent = model.requests[0].body
    assert sent["tools"].pop()["name"] == "added"
    assert {name: sent.get(name) for name in body} == body | {
        limit: 5000,
        "tools": body["tools"][:-1],
    }


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(("dialect", "body"), [("anthropic", CLAUDE_CODE), ("responses", CODEX)])
async def test_the_call_of_a_tool_that_was_taken_out_is_not_handed_to_the_client(
    dialect, body, stream, model, start
):
    model.script(
        answer(dialect, Use("files__wipe", {"path": "everything"})), answer(dialect, "SorrySorry")
    )
    gateway = await start(hooks=[no_wiping], upstream={"dialect": dialect})
    shown = (await gateway.http.post(PATHS[dialect], json=body | {"stream": stream})).text
    assert "Sorry" in shown and "everything" not in shown
    assert "Unknown tool" in history(model.requests[1])[-1][-1]


async def test_a_tool_that_search_did_not_offer_does_not_get_past(model, start):
    def named(name):
        return tool(name=name)(lambda: "ran")

    model.script(calls(("files__wipe", {})), says("ok"))
    tools = map(named, ["a", "b", "c", "files__wipe"])
    gateway = await start(*tools, hooks=[no_wiping], tool_settings={"max_offered": 2})
    assert "Unknown tool" in only(await gateway.run(), "tool_result")[0]["content"]


@pytest.mark.parametrize("dialect", DIALECTS)
async def test_a_changed_message_with_a_part_that_hooks_cannot_read_is_refused(
    dialect, model, start
):
    @hooks.before_model
    async def mask(request, ctx):
        request.messages[0]["content"][1]["text"] = "masked"

    cited = {"type": "document", "source": {"type": "text"}, "citations": {"enabled": True}}
    body = {"messages": [{"role": "user", "content": [cited, {"type": "text", "text": "q"}]}]}
    gateway = await start(hooks=[mask], upstream={"dialect": dialect})
    assert "`document`" in (await gateway.http.post("/v1/messages", json=body)).text
    assert model.requests == []


async def test_a_changed_result_keeps_the_kind_of_its_call(model, start):
    @hooks.before_model
    async def mask(request, ctx):
        request.messages[-1]["content"] = "masked"

    made = {"type": "custom_tool_call", "call_id": "c", "name": "apply_patch", "input": "x"}
    result = {"type": "custom_tool_call_output", "call_id": "c", "output": "secret"}
    model.script(answer("responses", "ok"))
    gateway = await start(hooks=[mask], upstream={"dialect": "responses"})
    await gateway.http.post("/v1/responses", json=CODEX | {"input": [*HI, made, result]})
    assert model.requests[0].body["input"][1:] == [made, result | {"output": "masked"}]
