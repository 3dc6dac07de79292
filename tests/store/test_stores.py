"""What `gateway.store.base` promises, on every store."""

import asyncio
import random

import pytest

from gateway.config.load import load_settings
from gateway.store import make_store
from gateway.store.base import (
    UPGRADE,
    Add,
    Append,
    Below,
    Change,
    Delete,
    Equals,
    Expire,
    Fewer,
    Index,
    Set,
    Unappend,
    Unindex,
    Unset,
)
from gateway.store.upgrade import upgrade
from tests.support.steps import durable


@pytest.fixture
def connect(store, cleanup):
    async def connect(node="node_a"):
        opened = make_store(load_settings(overrides={"store": store}))
        await opened.open(node)
        cleanup.push_async_callback(opened.close)
        return opened

    return connect


async def write(store, *writes, guards=()):
    [refusal] = await store.commit([Change(writes, guards)])
    return refusal


async def test_fields_keep_any_name_and_any_bytes(connect):
    store, odd, data = await connect(), "北京 \0'\"*:\r\n", bytes(range(256)) * 4096
    await write(store, Set(odd, odd, data), Set("k", "empty", b""), Set("k", "gone", b"1"))
    await write(store, Unset("k", "gone"), Unset("k", "never"), Add("k", "n", 2), Add("k", "n", 40))
    assert await store.get([odd, "none", "k"]) == [{odd: data}, {}, {"empty": b"", "n": b"42"}]
    assert await store.get([]) == await store.read([], 1) == await store.commit([]) == []


async def test_logs_are_read_in_order_and_a_repeated_append_does_nothing(connect):
    store, far = await connect(), 2**53
    await write(store, *(Append("log", seq, b"%d" % seq) for seq in (2, 9, 10, far)))
    assert not await write(store, Append("log", 10, b"again"), Set("k", "after", b"1"))
    assert await store.read([("log", 0), ("log", 9), ("log", far), ("none", 0)], 2) == [
        [(2, b"2"), (9, b"9")],
        [(10, b"10"), (far, b"%d" % far)],
        [],
        [],
    ]
    assert await store.get(["k"]) == [{"after": b"1"}]
    await write(store, Unappend("log", 9), Unappend("log", far), Unappend("none", 1))
    assert await store.read([("log", 0)], 9) == [[(2, b"2"), (10, b"10")]]
    await write(store, Delete("log"), Delete("k"))
    assert (await store.read([("log", 0)], 1), await store.get(["k"])) == ([[]], [{}])


async def test_a_change_is_applied_only_if_every_guard_holds(connect):
    store = await connect()
    await write(store, Set("k", "empty", b""), Set("k", "n", b"10"))
    holding = [Equals("k", "empty", b""), Equals("k", "x", None), Equals("k", "n", b"10")]
    holding += [Below("k", "n", 11), Below("k", "x", 1), Fewer("k", 3), Fewer("none", 1)]
    failing = [Equals("k", "empty", None), Equals("k", "x", b""), Equals("k", "n", b"1")]
    failing += [Below("k", "n", 10), Below("k", "n", 9), Fewer("k", 2)]
    changes = [Change([Add("out", "bad", 1)], [*holding, guard, *failing]) for guard in failing]
    changes.append(Change([Add("out", "good", 1)], holding, sync=True))
    assert await store.commit(changes) == [*failing, None]
    assert await store.get(["out"]) == [{"good": b"1"}]


async def test_a_change_sees_the_ones_before_it(connect):
    store = await connect()
    claim = Change([Set("k", "owner", b"me")], [free := Equals("k", "owner", None)])
    assert await store.commit([claim] * 5000) == [None, *[free] * 4999]


async def test_keys_expire_unless_they_are_kept(connect):
    store = await connect()
    for key in ("kept", "late", "remade", "due"):
        await write(store, Set(key, "f", b"1"), Expire(key, 0.3))
    await write(store, Expire("kept", None), Expire("late", float("inf")))
    await write(store, Delete("remade"), Set("remade", "f", b"1"))
    await write(store, Append("log", 1, b"1"), Expire("log", 0.3))
    while await store.read([("log", 0)], 1) != [[]]:
        await asyncio.sleep(0.05)
        await store.beat()
    assert await store.get(["kept", "late", "remade", "due"]) == [{"f": b"1"}] * 3 + [{}]


@durable
async def test_nodes_that_race_keep_to_one_limit(connect):
    nodes = await asyncio.gather(*(connect(f"node_{n}") for n in range(4)))
    tries = [write(node, Add("k", "n", 1), guards=[Below("k", "n", 70)]) for node in nodes * 50]
    assert (await asyncio.gather(*tries)).count(None) == 70
    assert await nodes[0].get(["k"]) == [{"n": b"70"}]


@durable
async def test_a_node_is_live_until_it_leaves(connect):
    first, second = await connect("node_a"), await connect("node_b")
    assert await first.beat() == await second.beat() == {"node_a", "node_b"}
    await second.close()
    assert await first.beat() == {"node_a"}


async def test_only_the_fields_asked_for_are_read(connect):
    store = await connect()
    await write(store, Set("k", "a", b""), Set("k", "b", b"2"), Set("k", "c", b"3"))
    assert await store.get(["k", "none"], ["a", "c", "x"]) == [{"a": b"", "c": b"3"}, {}]


async def test_an_index_is_paged_newest_first_while_it_changes(connect):
    store, far = await connect(), 2**53 - 10
    places = [(far + n // 4, f"北\0{n}") for n in range(20)]
    await write(store, *(Index("i", member, at) for at, member in places), Index("j", "x", 1))
    seen = []
    while page := await store.page("i", seen[-1] if seen else None, 3):
        assert len(page) <= 3
        seen += page
        await write(store, Unindex("i", page[-1][1]))
    assert sorted(seen) == sorted(places)
    assert [at for at, _ in seen] == [at for at, _ in reversed(places)]

    await write(store, Delete("i"), Index("j", "y", 2), Index("j", "x", 3), Unindex("j", "never"))
    assert await store.page("i", None, 9) == []
    assert await store.page("j", None, 9) == [(3, "x"), (2, "y")]


async def test_members_of_an_index_expire_each_at_its_own_time(connect):
    store = await connect()
    await write(store, *(Index("i", member, 1, 0.05) for member in ("kept", "late", "due")))
    await write(store, Index("i", "kept", 2), Index("i", "late", 3, float("inf")))
    await write(store, Index("i", "next", 4, 0.2))
    while len(await store.page("i", None, 9)) > 2:
        await asyncio.sleep(0.05)
        await store.beat()
    assert await store.page("i", None, 9) == [(3, "late"), (2, "kept")]


async def test_a_walk_finds_the_keys_with_a_prefix(connect):
    store, keys = await connect(), {f"a*%[:{n}\0北" for n in range(1200)} | {"a*%[:"}
    await write(store, *(Set(key, f, b"") for key in [*keys, "a", "ab%[:", "b"] for f in "12"))
    await write(store, Append("a*%[:log", 1, b""), Expire("a*%[:", 1000))
    found = {key: left async for batch in store.walk("a*%[:") for key, left in batch.items()}
    assert found == dict.fromkeys(keys) | {"a*%[:": pytest.approx(1000, abs=60)}


@durable
async def test_an_upgrade_outlasts_a_crash_and_a_slow_node_undoes_nothing(connect):
    quick, slow = await connect("node_a"), await connect("node_b")
    await write(quick, Set(UPGRADE, "from", b"1"), Set("old:1", "f", b""), Set("old:2", "f", b""))

    def step(interruption):
        async def index_them(store):
            keys = sorted([key async for batch in store.walk("old:") for key in batch])
            for at, key in enumerate(keys):
                yield [Change([Index("i", key, at)])]
                await interruption()

        return {1: index_them}

    async def crash():
        raise InterruptedError

    async def be_overtaken():
        await upgrade(quick, step(lambda: asyncio.sleep(0)))
        assert await quick.page("i", None, 9) == [(1, "old:2"), (0, "old:1")]
        await write(quick, Delete("old:2"), Unindex("i", "old:2"))

    with pytest.raises(InterruptedError):
        await upgrade(quick, step(crash))
    await upgrade(slow, step(be_overtaken))
    await upgrade(slow, step(crash))
    assert await slow.page("i", None, 9) == [(0, "old:1")]


async def test_names_may_be_very_long_and_differ_only_at_the_end(connect):
    store, stem = await connect(), "北" + random.Random(1).randbytes(20_000).hex()
    a, b = stem + "a", stem + "b"
    await write(store, Set(a, a, b"1"), Add(a, b, 2), Set(b, a, b"3"), Append(stem, 1, b"4"))
    await write(store, Index(a + b, a, 1), Index(a + b, b, 1), guards=[Equals(b, b, None)])
    assert await store.get([a, b]) == [{a: b"1", b: b"2"}, {a: b"3"}]
    assert await store.get([a], [b]) == [{b: b"2"}]
    assert await store.read([(stem, 0), (stem + "c", 0)], 1) == [[(1, b"4")], []]
    [first] = await store.page(a + b, None, 1)
    assert {first, *await store.page(a + b, first, 9)} == {(1, a), (1, b)}
    assert [key async for batch in store.walk(a) for key in batch] == [a]
