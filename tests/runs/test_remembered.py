"""What a drop-in client never saw is put back into its history."""

import sqlite3
from contextlib import closing

from tests.support.model import calls, says
from tests.support.steps import CHARGE, LOOK_UP, outline, uses

QUESTION = {"role": "user", "content": "Where?"}
FOLLOW_UP = {"role": "user", "content": "Since when?"}


async def ask(gateway, *messages, **fields):
    async with (
        gateway.openai() as client,
        client.chat.completions.stream(model="mock", messages=messages, **fields) as stream,
    ):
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
    await ask(gateway, QUESTION)
    await ask(gateway, QUESTION, await ask(gateway, QUESTION), FOLLOW_UP)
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
