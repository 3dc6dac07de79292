"""Deleting a run, a conversation or an end user leaves nothing that came of it."""

import asyncio

import pytest

from gateway import Caller, tool
from tests.doors.front_ends.test_requests import body, call_ids, post
from tests.support import shop
from tests.support.model import calls, json_reply, says
from tests.support.servers import Running, until
from tests.support.steps import LOOK_UP, REFUND, begin, outline, pausing, refusal, resolve, uses
from tests.support.stored import contents

KEYS = {name: {"key": f"key-of-{name}", "user_quota": {"tokens_per_day": 9999}} for name in "AB"}
REFUSED = json_reply({"error": {"message": "no"}}, 400)
inspectable = pytest.mark.parametrize("store", ["sqlite", "redis"], indirect=True)


@pytest.fixture
def keyed(start, store):
    return lambda: start(*shop.TOOLS, store=store, keys=KEYS, key="key-of-A")


@pytest.fixture
def user_of(cleanup):
    async def user_of(gateway, user, key="key-of-A"):
        wish, headers = {"user": user, "approve": True}, {"authorization": f"Bearer {key}"}
        minted = await gateway.http.post("/v1/tokens", json=wish, headers=headers)
        client = Running(gateway.url, minted.json()["token"])
        cleanup.push_async_callback(client.aclose)
        return client

    return user_of


@inspectable
async def test_a_deleted_runs_results_are_not_sent_again(model, keyed, user_of, store):
    model.script(uses(LOOK_UP))
    ann = await user_of(await keyed(), "ann")
    first = await post(ann, "ai-sdk", body("ai-sdk"))
    part = {"type": "tool-look_up", "toolCallId": call_ids(first)[0], "state": "output-available"}
    chat = body("ai-sdk")
    chat["messages"] += [{"role": "assistant", "parts": [part]}, *chat["messages"]]
    model.script(says("Fine"))
    for is_deleted in (False, True):
        await post(ann, "ai-sdk", chat)
        assert ("L1 has shipped" in str(model.requests[-1].body)) != is_deleted
        await ann.http.delete(f"/v1/runs/{first.headers['x-run-id']}")
    assert "L1" not in await contents(store)


@inspectable
async def test_a_drop_in_run_is_erased_by_its_id(model, keyed, store):
    model.script(uses(LOOK_UP))
    gateway = await keyed()
    asked = {"input": "A secret", "user": "ann", "stream": True}
    for headers in ({}, {"idempotency-key": "k"}):
        run = (await gateway.http.post("/v1/responses", json=asked, headers=headers)).headers[
            "x-run-id"
        ]
        stranger = {"authorization": "Bearer key-of-B"}
        assert (await gateway.http.delete(f"/v1/runs/{run}", headers=stranger)).status_code == 404
        assert (await gateway.http.delete(f"/v1/runs/{run}")).status_code == 204
    left = await contents(store)
    assert "secret" not in left and "L1" not in left


@inspectable
async def test_a_deleted_run_leaves_its_conversation_and_later_runs(model, keyed, store):
    model.script(says("One"), says("A secret answer"), calls(REFUND), says("Done"))
    gateway = await keyed()

    def turn(rule, text):
        messages = [{"role": "system", "content": rule}, {"role": "user", "content": text}]
        return gateway.run(messages=messages, conversation="c")

    await turn("Be kind", "First")
    secret = (await turn("A secret rule", "A secret question"))[0]["run"]
    run, _ = await begin(gateway, "tool_request", message="Third", conversation="c")
    await resolve(gateway, run)
    await gateway.replay(run)
    await gateway.http.delete(f"/v1/runs/{secret}")
    assert "secret" not in await contents(store)
    await gateway.run("Fourth", conversation="c")
    sent = outline(model.requests[-1].body["messages"])
    assert sent[:4] == [
        ("system", "Be kind"),
        ("user", "First"),
        ("assistant", "One"),
        ("user", "Third"),
    ]


@inspectable
@pytest.mark.parametrize("good_turns", [0, 2])
async def test_failed_and_replaced_turns_go_with_their_conversation(
    model, keyed, store, good_turns
):
    model.script(*[says("A secret answer")] * good_turns, REFUSED)
    gateway = await keyed()
    for rewind in range(good_turns):
        await gateway.run("A secret question", conversation="secret", rewind=rewind)
    failing = {"message": "A secret failure", "conversation": "secret"}
    assert (await gateway.http.post("/v1/runs", json=failing)).status_code == 400
    assert (await gateway.http.delete("/v1/conversations/secret")).status_code == 204
    left = await contents(store)
    assert "secret" not in left and "run_" not in left
    assert (await gateway.http.delete("/v1/conversations/secret")).status_code == 404


async def test_a_user_is_erased_on_every_node_and_nobody_else(model, keyed, user_of, store, ledger):
    here = await keyed()
    there = here if store == "memory" else await keyed()
    ann, others = await user_of(there, "ann"), [await user_of(there, "anna")]
    others.append(await user_of(there, "ann", "key-of-B"))
    for client, text in ((ann, "secret"), *((other, "other") for other in others)):
        model.script(uses(LOOK_UP))
        await client.run(text, conversation=text, headers={"idempotency-key": "k"})
        await client.openai().responses.create(model="mock", input=text)
        await post(client, "ai-sdk", body("ai-sdk", text))
        model.script(uses(REFUND))
        await begin(client, "tool_request", message=text, conversation=f"{text} too")
    model.script(uses(LOOK_UP))
    await there.openai().responses.create(model="mock", input="secret", user="ann")

    model.script(pausing())
    async with (
        ann.stream(message="secret", detach=True) as native,
        there.stream("/v1/responses", input="secret", user="ann", stream=True) as drop_in,
    ):
        await asyncio.gather(until(native, "token"), until(drop_in, "response.output_text.delta"))
        assert (await others[0].http.delete("/v1/users/ann")).status_code == 404
        assert (await here.http.delete("/v1/users/ann")).status_code == 204
        assert (await until(native, "done"))[-1]["reason"] == "cancelled"
        await until(drop_in, "response.failed")

    assert refusal(await ann.http.get("/v1/runs")) == (401, "invalid_api_key")
    assert refusal(await here.http.delete("/v1/users/ann")) == (404, "user_not_found")
    assert {run["user"] for run in (await here.http.get("/v1/runs")).json()["data"]} == {"anna"}
    for other in others:
        for what, count in (("runs", 3), ("conversations", 2), ("approvals", 1)):
            assert len((await other.http.get(f"/v1/{what}")).json()["data"]) == count
    assert not ledger.orders
    if store.startswith(("/", "redis")):
        left = await contents(store)
        assert "secret" not in left and "1:A/3:ann" not in left


@inspectable
async def test_a_team_is_erased_with_its_users(model, start, store):
    def auth(request):
        caller = None
        for name in request.headers["x-who"].split("/"):
            caller = Caller(name, parent=caller)
        return caller

    gateway = await start(store=store, auth=auth)
    for who in ("org/red/ann", "org/red", "org/blue/ann"):
        text, headers = who.split("/")[1], {"x-who": who}
        await gateway.run(text, conversation=text, headers=headers)
        await gateway.http.post(
            "/v1/responses", json={"input": text, "stream": True}, headers=headers
        )
    assert (await gateway.http.delete("/v1/users/red", headers={"x-who": "org"})).status_code == 204
    left = await contents(store)
    assert ('"red"' in left, ":red" in left, '"blue"' in left) == (False, False, True)


@pytest.mark.parametrize("path", ["/v1/runs", "/v1/responses"])
async def test_the_runs_that_its_tools_started_go_with_it(model, start, tmp_path, path):
    @tool
    async def ask_expert() -> str:
        return [event async for event in gateway.app.run("Tell", server_tools=[])][-1].text

    model.script(calls(("ask_expert", {})), says("A secret"))
    gateway = await start(ask_expert, store=(store := str(tmp_path / "gateway.db")))
    asked = (
        {"message": "hi", "conversation": "c"}
        if "runs" in path
        else {"input": "hi", "stream": True}
    )
    run = (await gateway.http.post(path, json=asked)).headers["x-run-id"]
    assert "secret" in await contents(store)
    await gateway.http.delete("/v1/conversations/c" if "runs" in path else f"/v1/runs/{run}")
    assert "secret" not in await contents(store)


async def test_a_rewind_keeps_no_copy_of_the_rules_that_it_restored(node, tmp_path):
    gateway = await node(store := str(tmp_path / "gateway.db"))
    runs = []
    for rule in ("A secret rule", "Another rule"):
        messages = [{"role": "system", "content": rule}, {"role": "user", "content": "hi"}]
        runs.append((await gateway.run(messages=messages, conversation="c"))[0]["run"])
    await gateway.run("edited", conversation="c", rewind=1)
    await gateway.http.delete(f"/v1/runs/{runs[0]}")
    assert "secret" not in await contents(store)
