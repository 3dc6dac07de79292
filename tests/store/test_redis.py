"""What is particular to a store across a network."""

import asyncio
import signal

import pytest

from gateway import Gateway
from gateway.errors import ConfigError, StoreError
from gateway.store.backends.redis import RedisStore
from gateway.store.base import Change, Delete, Set
from tests.support.model import Reply, call, end, says
from tests.support.redis import RedisServer
from tests.support.relay import Relay
from tests.support.servers import stray_tasks, until
from tests.support.steps import (
    CHARGE,
    REFUND,
    answers_with,
    begin,
    eventually,
    kill,
    pausing,
    refusal,
    rest,
    seqs,
    uses,
)


async def test_a_store_that_cannot_be_used_is_named_without_its_password(redis):
    async def complaint(url):
        with pytest.raises(ConfigError) as caught:
            await Gateway(store=url).start()
        assert "hunter2" not in str(caught.value)
        return str(caught.value)

    assert "invalid username-password" in await complaint(redis.url.replace("of-redis", "wrong"))
    assert "percent-encoded" in await complaint(redis.url.replace("-of-", "/"))
    assert "not a Redis URL" in await complaint(redis.url + "?hunter2=1")
    await redis.command("SET", "gateway:format", 3)
    assert "format, 3, is from a later release" in await complaint(redis.url)
    await redis.kill()
    assert f"store redis://127.0.0.1:{redis.port}/0" in await complaint(redis.url)


async def test_every_key_has_the_prefix_and_what_a_run_leaves_expires(model, node, redis):
    model.script(uses(CHARGE))
    gateway = await node(redis.url, lease=1, retention=0.5)
    await gateway.run(headers={"idempotency-key": "k"})
    keys = [key.decode() for key in await redis.command("KEYS", "*")]
    assert all(key.startswith("gateway:") for key in keys)

    async def only_the_nodes_are_left():
        lasting = {b"gateway:format", b"gateway:leases", b"gateway:nodes"}
        return set(await redis.command("KEYS", "*")) == lasting

    await eventually(only_the_nodes_are_left)


async def test_a_full_server_applies_all_of_a_change_or_none(redis, cleanup):
    await (store := RedisStore(redis.url, 10)).open("node_a")
    cleanup.push_async_callback(store.close)
    await redis.command("CONFIG", "SET", "maxmemory", "3mb")
    keys = [str(number) for number in range(200)]
    with pytest.raises(StoreError, match="maxmemory"):
        for key in keys:
            await store.commit([Change([Set(key, str(n), b"x" * 10_000) for n in range(20)])])
    assert {len(fields) for fields in await store.get(keys)} == {0, 20}

    await redis.command("CONFIG", "SET", "maxmemory", "1")
    assert await store.beat() == {"node_a"}
    await store.commit([Change([Delete(key) for key in keys])])
    assert not any(await store.get(keys))


@pytest.mark.parametrize("holder", ["alive", "stopped", "killed"])
async def test_open_runs_are_erased_from_a_full_server(model, node, process, redis, holder):
    """One run is talking and one waits, and the node that is asked has neither."""
    model.script(pausing(), uses(REFUND))
    home = await (process if holder == "killed" else node)(redis.url, lease=1)
    other = await node(redis.url, lease=1)
    talking, _ = await begin(home, "token", conversation="c", detach=True)
    waiting, _ = await begin(home, "tool_request", conversation="d")
    if holder == "stopped":
        await home.app.close()
    await redis.command("CONFIG", "SET", "maxmemory", "1")
    if holder == "killed":
        await kill(home)

    async with asyncio.timeout(20):
        for run in (talking, waiting):
            assert (await other.http.delete(f"/v1/runs/{run}")).is_success
    assert await redis.command("KEYS", "*run_*") == []
    for gateway in (other, home) if holder == "alive" else (other,):
        await answers_with(404, lambda g=gateway: g.http.get(f"/v1/runs/{talking}/events"))
    await redis.command("CONFIG", "SET", "maxmemory", "0")
    model.script(says("Hello"))
    for name in "cd":
        assert (await other.run(conversation=name))[-1]["text"] == "Hello"


async def test_an_outage_starts_no_side_effect_and_spares_other_runs(model, node, redis, ledger):
    talking, go = pausing(), asyncio.Event()
    model.script(talking, Reply(go, call(*CHARGE), end("tool_calls")), says("Hello"))
    home, other = await node(redis.url, lease=1), await node(redis.url, lease=1)
    run, _ = await begin(home, "token")
    body = {"messages": [{"role": "user", "content": "hi"}], "conversation": "c"}
    async with other.stream(f"/v1/runs/{run}/events") as following:
        async with home.stream(**body) as events:
            await redis.command("SAVE")
            await redis.kill()
            go.set()
            done = (await rest(events))[-1]
        assert (done["error"]["code"], ledger.orders) == ("store_unavailable", [])
        assert refusal(await home.http.post("/v1/runs", json=body)) == (503, "store_unavailable")
        await answers_with(503, lambda: home.http.get("/healthz"))
        relayed = await home.http.post("/v1/chat/completions", json=body | {"stream": True})
        assert "Hello" in relayed.text

        await asyncio.sleep(1)  # longer than the leases
        await redis.start()
        for gateway in (home, other):
            await answers_with(200, lambda gateway=gateway: gateway.http.get("/healthz"))
        await answers_with(200, lambda: other.http.post("/chat", json=body))
        talking.go.set()
        whole = await rest(following)
    assert (seqs(whole), whole[-1]["text"]) == ([1, 2, 3, 4], "Hello world")
    assert (await other.replay(done["run"]))[-1] == done


async def test_runs_whose_records_are_lost_end_with_an_error(model, node, redis):
    model.script(uses(REFUND), says("Hello"))
    gateway = await node(redis.url, lease=1)
    async with gateway.stream(message="hi", conversation="c") as events:
        await until(events, "tool_request")
        await redis.kill()
        await redis.start()
        [done] = await rest(events)
    assert done["error"]["code"] == "run_not_found"
    assert (await gateway.run(conversation="c"))[-1]["text"] == "Hello"
    assert await stray_tasks(gateway) == []
    await answers_with(200, lambda: gateway.http.get("/healthz"))
    assert await redis.command("GET", "gateway:format") == b"2"


async def test_a_run_opened_by_a_write_that_timed_out_is_closed(model, node, redis, monkeypatch):
    gateway, body = await node(redis.url, lease=1), {"message": "hi", "conversation": "c"}
    store = gateway.app.services.store
    commit = store.commit

    async def commit_to_a_frozen_server(changes):
        await asyncio.gather(*(store.beat() for _ in range(8)))  # so that a connection is ready
        redis.process.send_signal(signal.SIGSTOP)
        with monkeypatch.context() as patch:
            patch.setattr("gateway.store.backends.redis._TIMEOUT", 0.2)
            try:
                return await commit(changes)
            finally:
                redis.process.send_signal(signal.SIGCONT)
                store.commit = commit

    await gateway.run()
    store.commit = commit_to_a_frozen_server
    response = await gateway.http.post("/chat", json=body)
    assert refusal(response) == (503, "store_unavailable")
    await answers_with(200, lambda: gateway.http.get("/v1/conversations/c"))
    await answers_with(200, lambda: gateway.http.post("/chat", json=body))
    assert len(model.requests) == 2


async def test_a_server_out_of_memory_shows_in_the_health_and_still_deletes(node, redis):
    gateway, _ = await node(redis.url, lease=1), await node(redis.url, lease=1)
    for system in ("Be kind.", "Be brief."):
        messages = [{"role": "system", "content": system}, {"role": "user", "content": "hi"}]
        run = (await gateway.run(messages=messages, conversation="c"))[0]["run"]
    token = (await gateway.http.post("/v1/tokens", json={"user": "u"})).json()["token"]
    await gateway.run(conversation="c", headers={"authorization": f"Bearer {token}"})
    await redis.command("CONFIG", "SET", "maxmemory", "1")
    async with asyncio.timeout(8):
        await answers_with(503, lambda: gateway.http.get("/healthz"))
    for path in (f"/v1/runs/{run}", "/v1/conversations/c", "/v1/users/u"):
        assert [(await gateway.http.delete(path)).status_code for _ in range(2)] == [204, 404]
    assert (await gateway.http.get("/healthz")).status_code == 503
    await redis.command("CONFIG", "SET", "maxmemory", "0")
    await answers_with(200, lambda: gateway.http.get("/healthz"))


async def test_a_failover_is_got_over_at_the_first_refusal(node, redis, cleanup, tmp_path):
    (folder := tmp_path / "replica").mkdir()
    await (replica := RedisServer(folder)).start()
    cleanup.push_async_callback(replica.kill)
    await redis.command("CONFIG", "SET", "repl-diskless-sync-delay", "0")
    await replica.command("REPLICAOF", "127.0.0.1", redis.port)
    address = await cleanup.enter_async_context(Relay(redis.port))
    gateway = await node(redis.url.replace(str(redis.port), str(address.port)), lease=1)
    await asyncio.gather(*(gateway.run(conversation=str(n)) for n in range(40)))
    await redis.command("SET", "last", 1)
    await eventually(lambda: replica.command("GET", "last"))

    await replica.command("REPLICAOF", "NO", "ONE")
    address.target = replica.port
    await redis.command("REPLICAOF", "127.0.0.1", replica.port)
    async with asyncio.timeout(15):
        await answers_with(
            200, lambda: gateway.http.post("/chat", json={"message": "hi", "conversation": "new"})
        )
    runs = await asyncio.gather(*(gateway.run(conversation=str(n)) for n in range(40)))
    assert {events[-1]["reason"] for events in runs} == {"stop"}
    assert len((await gateway.http.get("/v1/conversations/39")).json()["messages"]) == 4


async def test_a_commit_is_unsure_only_if_it_may_have_been_applied(redis, cleanup):
    address = await cleanup.enter_async_context(Relay(redis.port))
    await (store := RedisStore(redis.url.replace(str(redis.port), str(address.port)), 10)).open("a")
    cleanup.push_async_callback(store.close)

    async def is_unsure():
        with pytest.raises(StoreError) as caught:
            await store.commit([Change([Set("k", "f", b"1")])])
        return caught.value.unsure

    address.mute = True
    assert await is_unsure()
    assert not await is_unsure()  # now it cannot even sign in
    address.mute = False
    assert await store.get(["k"]) == [{"f": b"1"}]
    await redis.command("CONFIG", "SET", "maxmemory", "1")
    assert not await is_unsure()
    await redis.command("CONFIG", "SET", "maxmemory", "0")
    await redis.command("REPLICAOF", "127.0.0.1", redis.port)
    assert not await is_unsure()
