"""What `gateway.store.base` promises, on every store."""

import asyncio

import pytest

from gateway.config.load import load_settings
from gateway.store import make_store
from gateway.store.base import (
    Add,
    Append,
    Below,
    Change,
    Delete,
    Equals,
    Expire,
    Fewer,
    Set,
    Unset,
)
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
