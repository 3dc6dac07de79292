"""The lists of runs, approvals and conversations."""

import time

import pytest

from gateway.client import Client
from tests.runs.test_erasure import keyed, user_of  # noqa: F401
from tests.support.model import calls, json_reply, says
from tests.support.steps import REFUND, begin, ended, eventually, pausing, refusal, resolve

# ruff: noqa: F811


async def column(gateway, what, name="id", **query):
    return [
        row[name] for row in (await gateway.http.get(f"/v1/{what}", params=query)).json()["data"]
    ]


async def test_pages_hold_each_row_once_while_the_list_changes(model, node, store):
    gateway, began = await node(store), time.time() * 1000 - 1
    runs = [
        (await gateway.run(f"Question\n {n}", conversation=f"c/{n}"))[0]["run"] for n in range(5)
    ]
    await gateway.run("Again", conversation="c/1")
    async with Client(gateway.url) as client:
        page = await client.conversations(limit=2)
        assert [(c["id"], c["title"]) for c in page["data"]] == [
            ("c/1", "Question 1"),
            ("c/4", "Question 4"),
        ]
        assert (
            began <= page["data"][1]["updated"] <= page["data"][0]["updated"] <= time.time() * 1000
        )
        await client.delete_conversation("c/4")
        await gateway.run("New", conversation="new")
        page = await client.conversations(limit=3, after=page["next"])
        assert ([c["id"] for c in page["data"]], page["next"]) == (["c/3", "c/2", "c/0"], None)

        await client.delete_run(runs[3])
        page = await client.runs(limit=3, after=(await client.runs(limit=2))["next"])
        assert ([run["id"] for run in page["data"]], page["next"]) == (runs[2::-1], None)
        conversation = await client.conversation("c/1")
        assert [turn["first"] for turn in conversation["turns"]] == [0, 2]
        assert conversation["turns"][0]["run"] == runs[1]


async def test_a_runs_row_follows_it(model, start):
    model.script(reply := pausing(), json_reply({"error": {"message": "no"}}, 400))
    gateway = await start(prices={"mock": {"input": 1e5, "output": 1e6}})
    run, _ = await begin(gateway, "token", conversation="c", detach=True)
    assert await column(gateway, "runs", "status") == ["running"]
    assert await column(gateway, "conversations", "title") == ["hi"]
    reply.go.set()
    await ended(gateway, run)
    await gateway.http.post("/v1/runs", json={"message": "hi", "conversation": "failed"})
    failed, row = (await gateway.http.get("/v1/runs")).json()["data"]
    assert abs(row.pop("started") - time.time() * 1000) < 60_000
    assert row == {
        **{"id": run, "status": "done", "user": None, "model": "mock"},
        **{"conversation": "c", "reason": "stop", "cost": 6},
    }
    assert (failed["reason"], await column(gateway, "conversations")) == ("error", ["c"])


async def test_each_sees_its_own_and_its_users(model, keyed, user_of):
    model.script(calls(REFUND, ("locate", {})))
    key = await keyed()
    ann, bob = await user_of(key, "ann"), await user_of(key, "bob")
    stranger = await user_of(key, "ann", "key-of-B")
    tools = [{"type": "function", "function": {"name": "locate"}}]
    runs = [
        (await begin(c, "tool_request", conversation="c", tools=tools))[0] for c in (key, ann, bob)
    ]
    for what, name in (("approvals", "run"), ("runs", "id")):
        assert await column(key, what, name) == runs[::-1]
        assert await column(key, what, "user") == ["bob", "ann", None]
        assert (
            await column(ann, what, name) == await column(key, what, name, user="ann") == [runs[1]]
        )
    assert await column(key, "runs", "status") == ["waiting"] * 3
    assert await column(key, "conversations") == await column(ann, "conversations") == ["c"]
    for what in ("approvals", "runs", "conversations"):
        assert await column(stranger, what) == await column(ann, what, user="bob") == []
    watcher = (await key.http.post("/v1/tokens", json={"user": "ann"})).json()["token"]
    shown = await key.http.get("/v1/approvals", headers={"authorization": f"Bearer {watcher}"})
    assert shown.json() == {"data": [], "next": None}

    await resolve(key, runs[2], approved=False)
    await ann.http.post(f"/v1/runs/{runs[1]}/cancel")
    page = (await key.http.get("/v1/approvals", params={"limit": 1})).json()
    assert 3500 < page["data"][0].pop("expires") / 1000 - time.time() <= 3600
    row = {"run": runs[0], "call": "call_0", "name": "refund", "arguments": {"order": "R1"}}
    assert page == {"data": [row | {"user": None}], "next": None}


async def test_what_expires_leaves_the_lists(model, node):
    model.script(calls(REFUND), says("Too late"))
    gateway = await node("memory", request_timeout=0.2, retention=0.1, conversation_retention=0.1)
    await gateway.run(conversation="c")

    async def are_empty():
        pages = [await gateway.http.get(f"/v1/{w}") for w in ("approvals", "runs", "conversations")]
        return all(page.json() == {"data": [], "next": None} for page in pages)

    await eventually(are_empty)


async def test_a_bad_query_is_named(start):
    gateway = await start()
    for query in (
        "limit=0",
        "limit=1001",
        "limit=x",
        "after=x",
        "after=%E4%BA%AC",
        "after=kgEC",
        "user=",
    ):
        response = await gateway.http.get(f"/v1/runs?{query}")
        assert refusal(response) == (400, "invalid_request")
        assert response.json()["error"]["param"] == query.partition("=")[0]


@pytest.mark.parametrize("store", ["memory"], indirect=True)
async def test_the_browser_client_lists_and_erases(keyed, user_of, node_js):
    key = await keyed()
    ann = await user_of(key, "ann/1")
    for name in "ab":
        await ann.run(name, conversation=name)
    source = """
        import { Client } from "./client.js";
        const client = new Client(process.argv[2], { apiKey: "key-of-A" }), user = "ann/1";
        const { next } = await client.conversations({ user, limit: 1, after: null });
        const [{ id }] = (await client.conversations({ user, after: next })).data;
        await client.deleteRun((await client.conversation(id, { user })).turns[0].run);
        const lists = () => Promise.all([client.runs(), client.approvals()]);
        const counts = async () => (await lists()).map((page) => page.data.length);
        const before = await counts();
        await client.deleteUser(user);
        console.log(id, ...before, ...(await counts()));
    """
    assert (await node_js(source, key.url)).split() == ["a", "1", "0", "0", "0"]
