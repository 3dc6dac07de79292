"""`rewind` replaces a conversation's last turns."""

from tests.support.model import Silence, json_reply, says
from tests.support.steps import begin, ended, outline, pausing, refusal


def echo(request):
    return says(request.body["messages"][-1]["content"].upper())


async def texts(gateway):
    messages = (await gateway.http.get("/v1/conversations/c")).json()["messages"]
    return " ".join(message["content"] for message in messages)


async def test_regenerate_and_edit(model, node, store):
    model.script(echo)
    gateway = await node(store)
    for text, rewind, sent in [
        *[("a", 0, "a"), ("b", 0, "a A b"), ("long" * 9, 0, "a A b B " + "long" * 9)],
        *[("c", 1, "a A b B c"), ("d", 2, "a A d"), ("e", 0, "a A d D e"), ("f", 3, "f")],
    ]:
        await gateway.run(text, conversation="c", rewind=rewind)
        assert " ".join(m["content"] for m in model.requests[-1].body["messages"]) == sent
        assert await texts(gateway) == f"{sent} {text.upper()}"
    assert (await gateway.http.get("/v1/conversations")).json()["data"][0]["title"] == "f"
    for fields in (
        {"conversation": "c", "rewind": 2},
        {"rewind": 1},
        {"conversation": "c", "rewind": -1},
    ):
        response = await gateway.http.post("/v1/runs", json={"message": "g"} | fields)
        assert refusal(response) == (400, "invalid_request") and "rewind" in response.text


async def test_the_turns_stay_until_the_model_speaks(model, node):
    model.script(echo, json_reply({"error": {"message": "no"}}, 400), Silence(), pausing("Half"))
    gateway = await node("memory")
    await gateway.run("a", conversation="c")
    again = {"message": "b", "conversation": "c", "rewind": 1}
    assert (await gateway.http.post("/v1/runs", json=again)).status_code == 400
    assert await texts(gateway) == "a A"
    async with gateway.socket() as socket:
        await socket.send('{"type": "start", "message": "b", "conversation": "c", "rewind": 1}')
        await model.request(2)
        assert await texts(gateway) == "b"
        run = (await gateway.http.get("/v1/conversations/c")).json()["run"]
        await gateway.http.post(f"/v1/runs/{run}/cancel")
        await ended(gateway, run)
    assert await texts(gateway) == "a A"
    run, _ = await begin(gateway, "token", **again)
    await gateway.http.post(f"/v1/runs/{run}/cancel")
    await ended(gateway, run)
    assert await texts(gateway) == "b Half"


async def test_replaced_turns_take_their_rules_and_their_room_with_them(model, node):
    gateway = await node("memory", history_chars=100)
    for rule in ("Be kind", "Be rude" * 50):
        messages = [{"role": "system", "content": rule}, {"role": "user", "content": "hi"}]
        await gateway.run(messages=messages, conversation="c")
    await gateway.run("edited", conversation="c", rewind=1)
    await gateway.run("more", conversation="c")
    assert outline(model.requests[-1].body["messages"]) == [
        *[("system", "Be kind"), ("user", "hi"), ("assistant", "ok")],
        *[("user", "edited"), ("assistant", "ok"), ("user", "more")],
    ]


async def test_a_long_conversations_start_moves_in_large_steps(model, node):
    gateway = await node("memory", history_chars=1000)
    for turn in range(40):
        await gateway.run(f"{turn:46}", conversation="c")
    sent = [request.body["messages"] for request in model.requests[20:]]
    assert len({messages[0]["content"] for messages in sent}) <= 6
    assert all(700 <= sum(len(m["content"]) + 1 for m in messages) <= 1000 for messages in sent)
