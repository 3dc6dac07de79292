import asyncio

from tests.support.model import Reply, call, json_reply, says, token
from tests.support.servers import until
from tests.support.steps import (
    CHARGE,
    LOOK_UP,
    REFUND,
    answers_with,
    begin,
    ended,
    outline,
    pausing,
    refusal,
    resolve,
    uses,
)

PATH = "/v1/conversations/c"


async def history(gateway):
    return outline((await gateway.http.get(PATH)).json()["messages"])


async def test_history_is_kept_read_back_and_deleted(model, node, store):
    model.script(uses(LOOK_UP), says("Shipped"), says("Welcome"))
    gateway, name = await node(store), "北京/a b"
    run = (await gateway.run("Where?", conversation=name))[0]["run"]
    await gateway.http.post("/chat", json={"message": "Thanks", "conversation": name})
    expected = [
        ("user", "Where?"),
        ("assistant", ["call_0"]),
        ("tool", "L1 has shipped"),
        ("assistant", "Shipped"),
        ("user", "Thanks"),
    ]
    assert outline(model.requests[2].body["messages"]) == expected
    path = f"/v1/conversations/{name}"
    kept = (await gateway.http.get(path)).json()
    assert (kept["id"], kept["run"]) == (name, None)
    assert outline(kept["messages"]) == [*expected, ("assistant", "Welcome")]

    assert (await gateway.http.delete(path)).status_code == 204
    assert refusal(await gateway.http.get(path)) == (404, "conversation_not_found")
    assert refusal(await gateway.http.get(f"/v1/runs/{run}")) == (404, "run_not_found")
    await gateway.run("Anew", conversation=name)
    assert outline(model.requests[3].body["messages"]) == [("user", "Anew")]


async def test_one_run_at_a_time(model, node, store):
    model.script(reply := pausing())
    gateways = [await node(store) for _ in range(1 if store == "memory" else 2)]
    body = {"message": "hi", "conversation": "c"}
    tries = [gateways[n % len(gateways)].http.post("/chat", json=body) for n in range(8)]
    answers = asyncio.as_completed(tries)
    for _ in range(7):
        assert refusal(await next(answers)) == (409, "conversation_busy")
    other = gateways[-1]
    assert refusal(await other.http.delete(PATH)) == (409, "conversation_busy")
    assert (await other.http.get(PATH)).json()["run"].startswith("run_")
    assert await history(other) == [("user", "hi")]
    reply.go.set()
    assert (await next(answers)).json() == {"reply": "Hello world"}
    assert (await other.http.post("/chat", json=body)).status_code == 200


async def test_history_stays_valid_however_a_run_ends(model, node, store, ledger):
    half_a_call = Reply(token("Wait"), call("charge", '{"ord'), asyncio.Event())
    refused = json_reply({"error": {"message": "no"}}, 400)
    model.script(half_a_call, uses(REFUND), uses(REFUND), says("Fine"), refused, uses(CHARGE))
    gateway = await node(store)
    for message, kind in (("1", "tool_delta"), ("2", "tool_request")):
        async with gateway.stream(message=message, conversation="c") as events:
            run = (await until(events, kind))[0]["run"]
            await gateway.http.post(f"/v1/runs/{run}/cancel")
            await until(events, "done")
    run, _ = await begin(gateway, "tool_request", message="3", conversation="c")
    await resolve(gateway, run, approved=False)
    await ended(gateway, run)
    failed = await gateway.http.post("/chat", json={"message": "lost", "conversation": "c"})
    assert failed.status_code == 400
    await gateway.run("4", conversation="c", max_rounds=1)

    assert await history(gateway) == [
        *[("user", "1"), ("assistant", "Wait")],
        *[("user", "2"), ("assistant", ["call_0"]), ("tool", "Error: The call was cancelled.")],
        *[("user", "3"), ("assistant", ["call_0"]), ("tool", "Error: The user denied this call.")],
        ("assistant", "Fine"),
        *[("user", "4"), ("assistant", ["call_0"])],
        ("tool", "Error: The run ended before this call was made."),
        ("assistant", "Reached the maximum number of tool-call rounds."),
    ]
    assert ledger.orders == []


async def test_the_model_gets_the_newest_whole_turns_and_the_store_keeps_all(model, node, store):
    model.script(uses(LOOK_UP))
    gateway = await node(store, history_chars=3000)
    system = {"role": "system", "content": "Be brief"}
    questions = [str(n) * 1000 for n in range(4)]
    opening = [system, {"role": "user", "content": questions[0]}]
    await gateway.run(messages=opening, conversation="c")
    for question in [*questions[1:], "Now?"]:
        await gateway.run(question, conversation="c")

    sent = model.requests[-2].body["messages"]
    turn = ["user", "assistant", "tool", "assistant"]
    assert [message["role"] for message in sent] == ["system", *turn * 2, "user"]
    assert (sent[0], sent[1]["content"]) == (system, questions[2])
    asked = [text for role, text in await history(gateway) if role == "user"]
    assert asked == [*questions, "Now?"]


async def test_conversations_expire_if_told_to_but_not_during_a_run(model, node, store):
    model.script(says("First"), reply := pausing(), says("Other"))
    gateway = await node(store, conversation_retention=0.5, lease=0.6)
    await gateway.run(conversation="c")
    async with gateway.stream(message="more", conversation="c") as events:
        await gateway.run(conversation="later")
        await answers_with(404, lambda: gateway.http.get("/v1/conversations/later"))
        assert await history(gateway) == [("user", "hi"), ("assistant", "First"), ("user", "more")]
        reply.go.set()
        await until(events, "done")
    await answers_with(404, lambda: gateway.http.get(PATH))
