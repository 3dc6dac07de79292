"""What is particular to a store in a file."""

import asyncio
import resource
import sqlite3
import stat
from contextlib import closing
from pathlib import Path

import psutil
import pytest

from gateway import Gateway
from gateway.errors import ConfigError
from gateway.store.backends.sqlite import SqliteStore
from tests.support.model import Reply, call, end, says
from tests.support.servers import only, serving
from tests.support.steps import (
    CHARGE,
    answers_with,
    outline,
    pausing,
    refusal,
    resolve,
    rest,
    state,
    uses,
)


def execute(path, script):
    with closing(sqlite3.connect(path)) as db:
        db.executescript(script)


async def test_the_default_store_is_for_its_owner_alone(start, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "state"))
    gateway = await start(store=None)
    await gateway.run(conversation="c")
    [database] = tmp_path.rglob("gateway.db")
    paths = [database.parent, *database.parent.rglob("*")]
    assert "gateway.db-wal" in [path.name for path in paths]
    assert [path for path in paths if stat.S_IMODE(path.stat().st_mode) & 0o077] == []


async def test_gateways_that_start_together_share_one_new_file(tmp_path):
    names = [f"node_{n}" for n in range(4)]
    for attempt in range(100):  # any one attempt seldom meets the race
        stores = [SqliteStore(tmp_path / str(attempt) / "gateway.db") for _ in names]
        await asyncio.gather(*map(SqliteStore.open, stores, names))
        assert await stores[0].beat() == set(names)
        await asyncio.gather(*(store.close() for store in stores))


@pytest.mark.parametrize(
    ("script", "complaint"),
    [
        ("PRAGMA user_version = 3", "format, 3, is from a later release"),
        ("PRAGMA application_id = 7", "another program's database"),
    ],
)
async def test_a_file_that_is_not_ours_to_use_is_left_alone(tmp_path, script, complaint):
    async with Gateway(store=str(path := tmp_path / "gateway.db")):
        pass
    execute(path, script)
    before = path.read_bytes()
    with pytest.raises(ConfigError, match=complaint):
        await Gateway(store=str(path)).start()
    assert path.read_bytes() == before


async def test_format_1_keeps_opening_whole(model, node, tmp_path, ledger):
    """The dump is of a gateway that was killed. Never make it anew: users have such files."""
    execute(
        path := tmp_path / "old.db", Path(__file__).with_name("format-1.sql").read_text("utf-8")
    )
    model.script(says("Done"))
    gateway = await node(str(path))

    async def conversation(name):
        return (await gateway.http.get(f"/v1/conversations/{name}")).json()

    assert outline((await conversation("finished"))["messages"]) == [
        *[("user", "北京?"), ("assistant", ["call_0"])],
        *[("tool", "L1 has shipped"), ("assistant", "Done")],
    ]
    events = await gateway.run("北京?", conversation="finished", headers={"idempotency-key": "k"})
    assert (events[-1]["text"], model.requests) == ("Done", [])

    events = await gateway.replay("run_crashed")
    assert "outcome unknown" in only(events, "tool_result")[0]["content"]
    assert events[-1]["reason"] == "interrupted"

    run = (await conversation("waiting"))["run"]
    assert (await state(gateway, run))["status"] == "waiting"
    await resolve(gateway, run)
    assert ((await gateway.replay(run))[-1]["text"], ledger.orders) == ("Done", ["R1"])

    seen = [("user", "Where?"), ("assistant", "Done"), ("user", "Since?")]
    messages = [{"role": role, "content": text} for role, text in seen]
    await gateway.http.post("/v1/chat/completions", json={"messages": messages, "stream": True})
    assert outline(model.requests[-1].body["messages"]) == seen  # those rounds name no user


async def test_a_full_disk_starts_no_side_effect_and_is_got_over(model, process, tmp_path, ledger):
    go = pausing().go
    model.script(Reply(go, call(*CHARGE), end("tool_calls")), uses(CHARGE))
    gateway = await process(tmp_path / "gateway.db", stderr=-3)
    running = psutil.Process(gateway.process.pid)
    limits = running.rlimit(resource.RLIMIT_FSIZE)
    async with gateway.stream(message="hi", conversation="c") as events:
        running.rlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
        go.set()
        done = (await rest(events))[-1]
    assert done["error"]["code"] == "store_unavailable"
    body = {"messages": [{"role": "user", "content": "hi"}], "conversation": "c"}
    for path in ("/v1/runs", "/v1/chat/completions"):
        response = await gateway.http.post(path, json={"messages": body["messages"]})
        assert refusal(response) == (503, "store_unavailable")
    assert ledger.orders == []
    await answers_with(503, lambda: gateway.http.get("/healthz"))

    running.rlimit(resource.RLIMIT_FSIZE, limits)
    await answers_with(200, lambda: gateway.http.get("/healthz"))
    await answers_with(200, lambda: gateway.http.post("/chat", json=body))
    assert (ledger.orders, (await gateway.replay(done["run"]))[-1]) == (["A1"], done)


async def test_a_store_in_memory_keeps_its_data_for_the_next_start():
    app = Gateway(demo=True)
    async with serving(app) as gateway:
        await gateway.run(conversation="c")
    async with serving(app) as gateway:
        assert (await gateway.http.get("/v1/conversations/c")).json()["messages"]
