"""Stores that release 0.1.0 wrote, with its retention set to a century. Never make them anew."""

import json
import re
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from redis.asyncio import Redis

from tests.support import shop
from tests.support.model import says
from tests.support.steps import ended, outline, resolve
from tests.support.stored import contents

ANN = "ann/1:x"
RIGHTS = '"tools":null,"approve":true,"trusted":false,"quota":null'
ODD_RIGHTS = '"tools":"*","approve":1,"trusted":0,"quota":{"tokens_per_day":1e6}'
LOOKED_UP = [("assistant", ["call_0"]), ("tool", "L1 has shipped"), ("assistant", "Done")]

pytestmark = pytest.mark.parametrize("store", ["sqlite", "redis"], indirect=True)


@pytest.fixture
def caller():
    """How Ann's rights stand in the runs of a SQLite store."""
    return RIGHTS


@pytest.fixture
async def gateway(model, start, store, caller):
    dump = Path(__file__).with_name("released-0.1.0.sql")
    if store.startswith("redis"):
        async with Redis.from_url(store, protocol=2) as redis:
            for line in dump.with_suffix(".jsonl").read_text("utf-8").splitlines():
                await redis.execute_command(*json.loads(line))
    else:
        Path(store).parent.mkdir()
        with closing(sqlite3.connect(store)) as db:
            db.executescript(dump.read_text("utf-8"))
            edit = "CAST(replace(CAST(value AS TEXT), ?, ?) AS BLOB)"
            db.execute(f"UPDATE fields SET value = {edit} WHERE field = 'plan'", (RIGHTS, caller))
            db.commit()
    model.script(says("Done"))
    return await start(*shop.TOOLS, store=store, keys={"app": {"key": "k-app"}}, key="k-app")


async def listed(gateway, what, **query):
    return (await gateway.http.get(f"/v1/{what}", params=query)).json()["data"]


@pytest.mark.parametrize("caller", [RIGHTS, ODD_RIGHTS], ids=["usual", "odd"])
async def test_all_of_it_opens_and_is_listed(model, gateway, store, ledger):
    def sent():
        return outline(model.requests[-1].body["messages"])

    runs = await listed(gateway, "runs")
    assert [(run["user"], run["status"], run["reason"]) for run in runs] == [
        *[(ANN, "waiting", None), (ANN, "done", "error")],
        *[(ANN, "done", "stop"), (None, "done", "stop")],
    ]
    assert (await gateway.replay(runs[-1]["id"]))[-1]["text"] == "Done"
    chats = [
        *await listed(gateway, "conversations", user=ANN),
        *await listed(gateway, "conversations"),
    ]
    assert [(chat["id"], chat["title"]) for chat in chats] == [
        *[("waiting", "Ann's refund"), ("chat", "Ann's question"), ("a:b/c", "北京?")]
    ]
    await gateway.run("And?", conversation="a:b/c")
    assert sent() == [("user", "北京?"), *LOOKED_UP, ("user", "And?")]

    [asked] = await listed(gateway, "approvals")
    assert (asked["name"], asked["arguments"], asked["user"]) == ("refund", {"order": "R1"}, ANN)
    await resolve(gateway, asked["run"], asked["call"])
    assert ((await ended(gateway, asked["run"]))["text"], ledger.orders) == ("Done", ["R1"])

    client = gateway.openai()
    id = "resp_" + re.search(r"kept:3:app:run_(\w+)", await contents(store))[1]
    assert (await client.responses.retrieve(id)).output_text == "Done"
    await client.responses.create(model="mock", input="And?", previous_response_id=id)
    assert sent() == [("user", "Stored?"), *LOOKED_UP, ("user", "And?")]

    seen = [("user", "Where?"), ("assistant", "Done"), ("user", "And?")]
    messages = [{"role": role, "content": text} for role, text in seen]
    await client.chat.completions.create(model="mock", messages=messages, user="bob")
    assert sent() == [("user", "Where?"), *LOOKED_UP, ("user", "And?")]


async def test_a_failed_turn_and_a_user_can_be_erased(gateway, store, ledger):
    assert "failure" in await contents(store)
    await gateway.http.delete("/v1/conversations/chat", params={"user": ANN})
    assert "failure" not in await contents(store)
    assert (await gateway.http.delete(f"/v1/users/{ANN}")).status_code == 204
    left = await contents(store)
    assert ("Ann" in left, ANN in left, "Stored?" in left, ledger.orders) == (
        False,
        False,
        True,
        [],
    )
