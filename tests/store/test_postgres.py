"""What is particular to Postgres."""

import asyncio
import random

import asyncpg
import pytest

from gateway import Gateway
from gateway.errors import ConfigError, StoreError
from gateway.store.backends.postgres import PostgresStore
from gateway.store.base import FORMAT, UPGRADE, Add, Change, Equals, Expire, Index, Set
from tests.support.relay import Relay
from tests.support.servers import spawn
from tests.support.steps import REFUND, answers_with, begin, ended, refusal, resolve, uses


@pytest.fixture
def connect(cleanup):
    async def connect(url, node="node_a"):
        await (store := PostgresStore(url, 10)).open(node)
        cleanup.push_async_callback(store.close)
        return store

    return connect


async def test_a_store_that_cannot_be_used_is_named_without_its_password(postgres, connect):
    async def complaint(url):
        with pytest.raises(ConfigError) as caught:
            await Gateway(store=url).start()
        assert "hunter2" not in str(caught.value) and "of-postgres" not in str(caught.value)
        return str(caught.value)

    url, host = postgres.url, f"127.0.0.1:{postgres.port}"
    assert "authentication failed" in await complaint(url.replace("of-postgres", "wrong"))
    assert "does not exist" in await complaint(url + "_not")
    assert "authentication failed" in await complaint(
        f"postgres://{host}/postgres?user=admin&password=hunter2"
    )
    for mark in "/@#?[":
        assert "percent-encoded" in await complaint(url.replace("2-of", f"2{mark}of"))
    assert "not a Postgres URL" in await complaint("postgresql://admin:hunter2")
    assert "small letters" in await complaint(url + '?schema=a"b')

    await postgres.query("CREATE SCHEMA shop CREATE TABLE fields (name text)")
    assert "another program's" in await complaint(url + "?schema=shop")
    await connect(url + "?schema=later")
    await postgres.query("UPDATE later.store_format SET version = 99")
    assert "format, 99, is from a later release" in await complaint(url + "?schema=later")
    assert await postgres.query("TABLE later.store_format") == [(99,)]


async def test_a_role_needs_only_its_schema_and_old_tables_are_brought_up_to_date(
    postgres, connect
):
    await postgres.query("CREATE ROLE app LOGIN PASSWORD 'p@ss/word'")
    await postgres.query("CREATE SCHEMA gateway AUTHORIZATION app")
    url = f"postgresql://app:p%40ss%2Fword@127.0.0.1:{postgres.port}/postgres"
    await (await connect(url)).commit([Change([Set("k", "f", b"1")])])
    await postgres.query(f"UPDATE gateway.store_format SET version = {FORMAT - 1}")
    await postgres.query("DROP TABLE gateway.members")
    store, _ = await asyncio.gather(connect(url), connect(url, "node_b"))
    assert await store.get(["k", UPGRADE]) == [{"f": b"1"}, {"from": b"%d" % (FORMAT - 1)}]
    assert await store.page("i", None, 1) == []
    assert await postgres.query("SELECT 1 FROM pg_tables WHERE schemaname = 'public'") == []


async def test_commits_that_cross_neither_deadlock_nor_both_win(postgres, connect):
    """Even where the database's transactions are REPEATABLE READ by default."""
    url = postgres.new_store() + "&default_transaction_isolation=repeatable+read"
    nodes = await asyncio.gather(*(connect(url, f"node_{n}") for n in range(3)))
    keys, chance = [f"k{n}" for n in range(12)], random.Random(1)

    async def cross(store, turn, me):
        counts = [Change([Add(key, "n", 1)]) for key in chance.sample(keys, len(keys))]
        brief = [Set(f"brief{me}", "f", b""), Expire(f"brief{me}", 0), Index("i", str(me), 1, 0)]
        unclaimed = [Equals(f"claim{turn}:{other}", "f", None) for other in range(6) if other != me]
        claim = Change([Set(f"claim{turn}:{me}", "f", b"")], unclaimed)
        refusals, _ = await asyncio.gather(store.commit([claim]), store.beat())
        await store.commit([*counts, Change(brief)])
        return refusals == [None]

    for turn in range(20):
        assert sum(await asyncio.gather(*(cross(nodes[me % 3], turn, me) for me in range(6)))) == 1
    assert await nodes[0].get(keys) == [{"n": b"120"}] * len(keys)


async def test_a_commit_is_unsure_only_if_it_may_have_been_applied(
    postgres, connect, cleanup, monkeypatch
):
    address = await cleanup.enter_async_context(Relay(postgres.port))
    url = postgres.url.replace(str(postgres.port), str(address.port))
    store = await connect(url + "?schema=unsure")

    async def commit(value=b"1"):
        await store.commit([Change([Set("k", "f", value)])])

    async def is_unsure(value):
        with pytest.raises(StoreError) as caught:
            await commit(value)
        return caught.value.unsure

    await commit()
    address.mute = True
    assert await is_unsure(b"2")
    assert not await is_unsure(b"3")  # now it cannot even sign in
    address.mute = False
    assert await store.get(["k"]) == [{"f": b"2"}]

    blocker = await asyncpg.connect(postgres.url)
    await blocker.execute("BEGIN; LOCK unsure.fields")
    with monkeypatch.context() as patch:
        patch.setattr("gateway.store.backends.postgres._TIMEOUT", 0.2)
        assert await is_unsure(b"4")
    await blocker.close()
    await postgres.query("ALTER TABLE unsure.fields ADD CHECK (value != '5')")
    assert not await is_unsure(b"5")
    await commit()


async def test_an_approval_outlasts_a_crash_of_the_server(model, node, postgres, ledger):
    model.script(uses(REFUND))
    url = postgres.new_store()
    home, other = await node(url, lease=1), await node(url, lease=1)
    run, _ = await begin(home, "tool_request", conversation="c")
    await asyncio.to_thread(postgres.crash)
    try:
        assert refusal(await resolve(other, run)) == (503, "store_unavailable")
        await answers_with(503, lambda: home.http.get("/healthz"))
    finally:
        await asyncio.to_thread(postgres.start)
    for gateway in (home, other):
        await answers_with(200, lambda gateway=gateway: gateway.http.get("/healthz"))
    assert (await resolve(other, run)).is_success
    assert ((await ended(other, run))["text"], ledger.orders) == ("Done", ["R1"])


async def test_a_database_that_turns_read_only_shows_in_the_health(node, postgres):
    gateway = await node(postgres.new_store(), lease=1)
    try:
        await postgres.query("ALTER SYSTEM SET default_transaction_read_only = on")
        await postgres.query("SELECT pg_reload_conf()")
        await answers_with(503, lambda: gateway.http.get("/healthz"))
    finally:
        await postgres.query("ALTER SYSTEM RESET default_transaction_read_only")
        await postgres.query("SELECT pg_reload_conf()")
    await answers_with(200, lambda: gateway.http.get("/healthz"))


async def test_workers_the_banner_and_doctor(model, process, postgres):
    url, shown = postgres.new_store(), f"postgresql://127.0.0.1:{postgres.port}/postgres\n"
    doctor = await spawn("doctor", "--store", url, env={"LLM_BASE_URL": model.url}, stdout=-1)
    report = (await doctor.communicate())[0].decode()
    gateway = await process(url, "--workers", 2)
    assert f"ok     store     {shown}" in report and shown in gateway.banner
    assert postgres.password not in report + gateway.banner
    run = (await gateway.run())[0]["run"]
    replays = await asyncio.gather(*(gateway.replay(run) for _ in range(8)))
    assert {events[-1]["text"] for events in replays} == {"ok"}
