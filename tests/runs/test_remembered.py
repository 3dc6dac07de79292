"""What a drop-in client never saw is put back into its history."""

import re
import sqlite3
from contextlib import closing

import pytest

from gateway import hooks
from tests.dialects.apps import APPS
from tests.support.dialects import Thought, Use
from tests.support.dialects import answer as reply_in
from tests.support.model import calls, json_reply, says
from tests.support.steps import CHARGE, LOOK_UP, outline, uses

QUESTION = {"role": "user", "content": "Where?"}
FOLLOW_UP = {"role": "user", "content": "Since when?"}
LOCATE = [{"type": "function", "function": {"name": "locate", "strict": True}}]


async def ask(gateway, *messages, **fields):
    api = gateway.openai().chat.completions
    async with api.stream(model="mock", messages=messages, **fields) as stream:
        return (await stream.get_final_completion()).choices[0].message


async def test_a_follow_up_knows_what_the_tools_said(model, node, store):
    model.script(uses(LOOK_UP), says("Shipped"), says("Monday"))
    first = await node(store)
    second = first if store == "memory" else await node(store)
    answer = await ask(first, QUESTION, user="ann")

    async def sent(*messages, user="ann"):
        await ask(second, *messages, FOLLOW_UP, user=user)
        return outline(model.requests[-1].body["messages"])[1:-1]

    hidden = [("assistant", ["call_0"]), ("tool", "L1 has shipped")]
    plain = {"role": "assistant", "content": "Shipped"}
    assert await sent(QUESTION, answer) == [*hidden, ("assistant", "Shipped")]
    assert await sent(QUESTION, plain, user="bob") == [("assistant", "Shipped")]
    assert await sent(FOLLOW_UP, plain) == [("assistant", "Shipped")]
    assert await sent(QUESTION, plain | {"content": "Lost"}) == [("assistant", "Lost")]


async def test_nothing_is_put_back_where_two_records_match(model, node, store):
    model.script(uses(LOOK_UP), says("Done"), uses(CHARGE), says("Done"))
    gateway = await node(store)
    await ask(gateway, QUESTION, user="ann")
    await ask(gateway, QUESTION, await ask(gateway, QUESTION, user="ann"), FOLLOW_UP, user="ann")
    assert len(model.requests[-1].body["messages"]) == 3


async def test_a_mixed_round_is_completed_on_any_node(model, node, store, ledger):
    model.script(calls(("locate", {}), CHARGE), says("Done"))
    first = await node(store)
    second = first if store == "memory" else await node(store)
    tools = [{"type": "function", "function": {"name": "locate", "strict": True}}]
    answer = await ask(first, QUESTION, tools=tools)
    [mine] = answer.tool_calls
    result = {"role": "tool", "tool_call_id": mine.id, "content": "Paris"}
    await ask(second, QUESTION, answer, result, tools=tools)
    assert outline(model.requests[1].body["messages"])[1:] == [
        ("assistant", ["call_0", "call_1"]),
        ("tool", "Paris"),
        ("tool", "charged A1"),
    ]
    assert ledger.orders == ["A1"]


async def test_a_relayed_call_stores_nothing(model, node, tmp_path):
    model.script(says("Hello"), calls(("locate", {})))
    gateway = await node(str(path := tmp_path / "gateway.db"))
    answer = await ask(gateway, QUESTION)
    tools = [{"type": "function", "function": {"name": "locate", "strict": True}}]
    assert (await ask(gateway, QUESTION, answer, FOLLOW_UP, tools=tools)).tool_calls
    await gateway.app.close()
    with closing(sqlite3.connect(path)) as db:
        assert [line for line in db.iterdump() if line.startswith("INSERT")] == []


async def test_strangers_behind_one_key_never_get_each_others_rounds(model, node):
    model.script(uses(LOOK_UP), says("Yes."), says("Yes."))
    gateway = await node("memory")
    await ask(gateway, QUESTION)
    await ask(gateway, QUESTION, await ask(gateway, QUESTION), FOLLOW_UP)
    assert len(model.requests[-1].body["messages"]) == 3

    model.script(calls(("locate", {}), LOOK_UP), calls(("locate", {})), says("Done"))
    await ask(gateway, QUESTION, tools=LOCATE)
    own = (await ask(gateway, QUESTION, tools=LOCATE)).tool_calls[0].id
    for id in (own, "call_0"):
        await ask(gateway, QUESTION, *located(id), tools=LOCATE)
        assert outline(model.requests[-1].body["messages"])[1:] == [
            *[("assistant", ["call_0"]), ("tool", "Paris")]
        ]


def located(id, arguments="{}", text=None):
    made = {"id": id, "type": "function", "function": {"name": "locate", "arguments": arguments}}
    answer = {"role": "assistant", "content": text, "tool_calls": [made]}
    return answer, {"role": "tool", "tool_call_id": id, "content": "Paris"}


async def test_a_rewritten_history_is_matched_by_its_call_ids(model, node):
    twice = calls(("locate", {}), LOOK_UP, ("locate", {"again": True}))
    model.script(twice, calls(CHARGE), says("Paid"), says("Fine"))
    gateway = await node("memory")
    one, two = (await ask(gateway, QUESTION, tools=LOCATE)).tool_calls
    rest = [*located(one.id, '{"exact": false}', "I was thinking"), *located(two.id)]
    answer = await ask(gateway, QUESTION | {"content": "At noon: where?"}, *rest, tools=LOCATE)
    await ask(gateway, QUESTION | {"content": "At one: where?"}, *rest, answer, FOLLOW_UP)
    assert outline(model.requests[-1].body["messages"])[1:-1] == [
        ("assistant", ["call_0", "call_1", "call_2"]),
        *[("tool", "Paris"), ("tool", "L1 has shipped"), ("tool", "Paris")],
        ("assistant", [model.requests[-1].body["messages"][5]["tool_calls"][0]["id"]]),
        *[("tool", "charged A1"), ("assistant", "Paid")],
    ]
    await ask(gateway, QUESTION, *located(two.id), tools=LOCATE)  # it has dropped a call
    assert outline(model.requests[-1].body["messages"])[1:] == [
        *[("assistant", ["call_2"]), ("tool", "Paris")]
    ]


@pytest.mark.parametrize("door", ["anthropic", "responses"])
async def test_signatures_come_back_where_a_filter_keeps_them_from_the_client(model, start, door):
    @hooks.filter_text
    def unchanged(text, ctx):
        return text

    gateway = await start(hooks=[unchanged], upstream={"dialect": door})
    model.script(reply_in(door, Thought("Hm.", "seal-1"), Use("pick", {})), reply_in(door, "Red."))
    app = APPS[door](gateway, True, ["pick"])
    await app.return_results((await app.say("Colour?")).calls, "red")
    assert "seal-1" in str(model.requests[1].body)


def said(text):
    return {"role": "assistant", "content": text}


@pytest.mark.parametrize("dialect", ["chat", "anthropic", "responses"])
@pytest.mark.parametrize("words", [(), ("Let me look.",)], ids=["silent", "speaking first"])
async def test_items_bring_their_round_back_and_take_nothing_else(dialect, words, model, start):
    async def look_up() -> str:
        return "SHIPPED"

    async def output(*items):
        return (await gateway.http.post("/v1/responses", json={"input": items})).json()["output"]

    gateway = await start(look_up, upstream={"dialect": dialect})
    model.script(reply_in(dialect, "OTHER"))
    other = [] if dialect == "responses" else await output(QUESTION)  # whose ids name no run
    model.script(reply_in(dialect, *words, Use("look_up", {})), reply_in(dialect, "ANSWER"))
    answer = await output(QUESTION)
    for before, after in (([said("DRAFT")], [said("NOTE")]), (other, other)):
        await output(QUESTION, *before, *answer, *after, FOLLOW_UP)
        own = [re.findall("[A-Z]{4,}", str(items)) for items in (before, after)]
        sent = re.findall("[A-Z]{4,}", str(model.requests[-1].body))
        assert sent == [*own[0], "SHIPPED", "ANSWER", *own[1]]


@pytest.mark.parametrize("cause", ["fallback", "restart"])
async def test_a_reference_holds_where_the_next_turn_goes_elsewhere(cause, model, start, tmp_path):
    def reply(received):
        if received.path.endswith("/responses"):
            return json_reply({}, 503) if first else reply_in("responses", "ANSWER")(received)
        moved = json_reply({"error": {"message": "This model is only in v1/responses."}}, 404)
        return says("ok") if first else moved

    model.script(reply)
    settings = {"store": str(tmp_path / "store.db"), "hooks": [hooks.before_model(cooler)]}
    if cause == "fallback":
        settings["upstream"] = {"dialect": "responses", "fallbacks": [{"upstream": "spare"}]}
        settings["upstreams"] = {"spare": {"base_url": model.url, "models": ["unused"]}}
    first = None
    first = await (await start(**settings)).http.post("/v1/responses", json={"input": "q"})
    references = [{"type": "item_reference", "id": item["id"]} for item in first.json()["output"]]
    asked = {"input": [QUESTION, *references, FOLLOW_UP]}
    assert (await (await start(**settings)).http.post("/v1/responses", json=asked)).is_success
    assert outline(model.requests[-1].body["messages"])[1] == ("assistant", "ANSWER")


def cooler(request, ctx):
    request.fields["temperature"] = 0


@pytest.fixture
def with_a_spare(model, start):
    """Asks over a Responses upstream whose items are marked, since it has a fallback."""

    async def with_a_spare(*replies):
        model.script(*replies, reply_in("responses", "ok"))
        upstream = {"dialect": "responses", "fallbacks": [{"upstream": "main", "model": "spare"}]}
        gateway = await start(upstream=upstream)
        tools = [{"type": "function", "name": "locate"}]
        return lambda *items: gateway.http.post(
            "/v1/responses", json={"input": [QUESTION, *items], "tools": tools}
        )

    return with_a_spare


async def test_the_upstream_resolves_references_that_our_copy_does_not_fit(model, with_a_spare):
    ask = await with_a_spare(reply_in("responses", "Words", Use("locate", {})))
    words, _ = (await ask()).json()["output"]
    assert (await ask({"type": "item_reference", "id": words["id"]}, FOLLOW_UP)).is_success
    assert (
        model.requests[1].body["input"][1]["id"] == words["id"].partition("_gw")[0] != words["id"]
    )


async def test_a_hosted_approval_is_named_as_its_upstream_knows_it(model, with_a_spare):
    asking = {"type": "mcp_approval_request", "id": "mcpr_1", "name": "x", "arguments": "{}"}
    ask = await with_a_spare(json_reply({"status": "completed", "output": [asking]}))
    [item] = (await ask()).json()["output"]
    await ask(item, {"type": "mcp_approval_response", "approval_request_id": item["id"]})
    assert model.requests[1].body["input"][-1]["approval_request_id"] == "mcpr_1"
