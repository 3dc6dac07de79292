"""Several gateways on one store, with no sticky routing."""

import asyncio
import json
import signal

import psutil
import pytest

from gateway.errors import StoreError
from gateway.store.base import Set
from tests.support.model import Reply, call, end, says, token
from tests.support.servers import Running, frames_of, only, until
from tests.support.steps import (
    REFUND,
    answers_with,
    begin,
    durable,
    ended,
    kill,
    pausing,
    refusal,
    resolve,
    rest,
    uses,
)


@durable
async def test_any_node_follows_cancels_and_resolves(model, node, store, ledger):
    model.script(pausing(), pausing(), uses(REFUND))
    home, other = await node(store, grace=0.6), await node(store)
    watched, seen = await begin(home, "token")
    async with other.socket() as socket:
        await socket.send(json.dumps({"type": "subscribe", "run": watched}))
        assert await until(frames := frames_of(socket), "token") == seen
        deserted, _ = await begin(home, "token")
        assert (await ended(other, deserted))["reason"] == "cancelled"
        assert not model.requests[0].hung_up.is_set()
        await socket.send(json.dumps({"type": "cancel", "run": watched}))
        assert (await anext(frames))["reason"] == "cancelled"
    await model.requests[0].hung_up.wait()

    run, _ = await begin(home, "tool_request")
    answers = await asyncio.gather(*(resolve(gateway, run) for gateway in [other, home] * 4))
    assert sorted(answer.status_code for answer in answers) == [200, *[409] * 7]
    assert ((await other.replay(run))[-1]["text"], ledger.orders) == ("Done", ["R1"])


async def test_an_answer_counts_even_if_its_node_fails_right_after_it(model, node, redis, ledger):
    model.script(uses(REFUND))
    home, other = await node(redis.url), await node(redis.url)
    run, _ = await begin(home, "tool_request")
    store = other.app.services.store
    commit = store.commit

    async def commit_and_fail(changes):
        refusals = await commit(changes)
        if any(type(w) is Set and w.field == "answer:call_0" for w in changes[0].writes):
            raise StoreError("the reply was lost")
        return refusals

    store.commit = commit_and_fail
    assert refusal(await resolve(other, run)) == (503, "store_unavailable")
    assert ((await ended(home, run))["text"], ledger.orders) == ("Done", ["R1"])


async def test_a_reader_may_be_ahead_of_the_node_that_has_the_run(model, node, redis):
    model.script(reply := pausing())
    home, other = await node(redis.url), await node(redis.url)
    run, _ = await begin(home, "token")
    store, replied = home.app.services.store, asyncio.Event()
    commit = store.commit

    async def commit_with_a_late_reply(changes):
        refusals = await commit(changes)
        if any(type(w) is Set and w.field == "last" for c in changes for w in c.writes):
            await replied.wait()
        return refusals

    store.commit = commit_with_a_late_reply
    reply.go.set()
    done = (await other.replay(run))[-1]
    async with home.http.stream("GET", f"/v1/runs/{run}/events?after={done['seq']}") as response:
        replied.set()
        assert response.status_code == 204


async def test_a_frozen_node_is_replaced_and_fenced_off(model, process, node, redis, ledger):
    thaw = asyncio.Event()
    about_to_charge = Reply(token("Hm"), thaw, call("charge", {"order": "A1"}), end("tool_calls"))
    model.script(uses(REFUND), about_to_charge, says("Done"))
    frozen, other = await process(redis.url), await node(redis.url, lease=1)
    async with frozen.stream(message="hi") as waiting, frozen.stream(message="hi") as talking:
        asked, heard = await until(waiting, "tool_request"), await until(talking, "token")
        frozen.process.send_signal(signal.SIGSTOP)
        try:
            done = await ended(other, heard[0]["run"])
            thaw.set()
            await resolve(other, asked[0]["run"])
            record = await other.replay(asked[0]["run"])
        finally:
            frozen.process.send_signal(signal.SIGCONT)
        assert done["reason"] == "interrupted"
        assert only(await rest(talking), "done") == [done]
        assert asked + await rest(waiting) == record
    assert (await other.replay(done["run"]))[-1] == done
    assert ledger.orders == ["R1"]
    assert (await frozen.run())[-1]["text"] == "Done"


async def test_two_workers_share_their_runs(model, process, redis, ledger):
    model.script(uses(REFUND))
    gateway = await process(redis.url, "--workers", "2")
    while await redis.command("HLEN", "gateway:leases") < 2:
        await asyncio.sleep(0.05)
    workers = psutil.Process(gateway.process.pid).children()
    port = int(gateway.url.rpartition(":")[2])

    def is_serving(worker):
        return any(c.laddr.port == port and c.raddr for c in worker.net_connections("tcp"))

    async with gateway.stream(message="hi") as events:
        run = (await until(events, "tool_request"))[0]["run"]
        next(filter(is_serving, workers)).kill()
    fresh = Running(gateway.url)
    async with fresh.http:
        await resolve(fresh, run)
        assert ((await fresh.replay(run))[-1]["text"], ledger.orders) == ("Done", ["R1"])
        model.script(reply := pausing())
        async with fresh.stream(message="hi") as events:
            gateway.process.terminate()
            await answers_with(503, lambda: fresh.http.get("/healthz"))
            reply.go.set()
            assert (await rest(events))[-1]["text"] == "Hello world"
    await gateway.process.wait()


@durable
@pytest.mark.parametrize("quota", ["requests_per_minute", "concurrent_runs"])
async def test_a_quota_holds_across_nodes(model, start, store, quota):
    model.script(reply := pausing())
    keys = {"team": {"key": "team-key", "quota": {quota: 3}}}
    gateways = [await start(store=store, keys=keys, key="team-key") for _ in range(2)]
    answers = asyncio.as_completed(
        [gateway.http.post("/chat", json={"message": "hi"}) for gateway in gateways * 6]
    )
    for _ in range(9):
        assert refusal(await next(answers)) == (429, "rate_limit_exceeded")
    reply.go.set()
    assert [(await answer).status_code for answer in answers] == [200] * 3


async def test_tokens_count_on_all_nodes_and_a_dead_one_frees_its_places(
    model, start, launch, redis, tmp_path
):
    model.script(pausing(), says("ok"))
    (tmp_path / "gateway.toml").write_text(
        '[runs]\nlease = 0.6\n[keys.team]\nkey = "team-key"\n'
        "quota = { concurrent_runs = 1, tokens_per_day = 20 }"
    )
    doomed = await launch("--store", redis.url, key="team-key")
    gateways = [
        await start(store=redis.url, config=tmp_path / "gateway.toml", key="team-key")
        for _ in range(2)
    ]

    def ask(number):
        return gateways[number].http.post("/chat", json={"message": "hi"})

    await begin(doomed, "token")
    assert "1 runs at once" in (await ask(0)).text
    await kill(doomed)
    await answers_with(200, lambda: ask(0))
    assert (await ask(1)).status_code == 200
    assert "20 tokens a day" in (await ask(0)).text
