"""A run has one ending, whoever reads it."""

import asyncio
import signal

import pytest

from gateway.errors import StoreError
from gateway.runs import states
from tests.support.servers import until
from tests.support.steps import ended, eventually, pausing, rest, state


async def test_a_store_that_froze_as_the_run_ended(model, node, redis, monkeypatch):
    monkeypatch.setattr("gateway.store.backends.redis._TIMEOUT", 0.3)
    model.script(reply := pausing())
    gateway = await node(redis.url)

    async def has_let_go():
        return "\ngateway_open_runs 0.0" in (await gateway.http.get("/metrics")).text

    async with gateway.stream(message="hi", conversation="c") as events:
        run = (await until(events, "token"))[0]["run"]
        redis.process.send_signal(signal.SIGSTOP)
        reply.go.set()
        await eventually(has_let_go)
        redis.process.send_signal(signal.SIGCONT)
        done = (await rest(events))[-1]

    assert (done["reason"], done["text"]) == ("stop", "Hello world")
    assert done == (await state(gateway, run))["done"] == (await gateway.replay(run))[-1]


async def test_a_store_that_was_full_as_the_run_ended(model, node, redis):
    model.script(reply := pausing())
    gateway = await node(redis.url)
    async with gateway.stream(message="hi") as events:
        run = (await until(events, "token"))[0]["run"]
        await redis.command("CONFIG", "SET", "maxmemory", "1")
        reply.go.set()
        done = (await rest(events))[-1]
    await redis.command("CONFIG", "SET", "maxmemory", "0")

    async def stored():
        return (await state(gateway, run)).get("done")

    assert done["error"]["code"] == "store_unavailable"
    assert await eventually(stored) == done == (await gateway.replay(run))[-1]


async def test_an_ending_that_is_being_tried_again_is_not_forgotten(model, node, monkeypatch):
    model.script(reply := pausing())
    gateway, recovered = await node("memory"), asyncio.Event()
    store, writer = gateway.app.services.store, gateway.app.services.writer
    commit, has_retried = store.commit, False

    async def failing(changes):
        nonlocal has_retried
        if has_retried and asyncio.current_task() is writer._task and not recovered.is_set():
            await recovered.wait()
        elif has_retried:
            return await commit(changes)
        elif has_retried := "stuck" in str(changes):  # the last thing that the run does
            writer.retry()
        raise StoreError("down")

    async with gateway.stream(message="hi") as events:
        run = (await until(events, "token"))[0]["run"]
        monkeypatch.setattr(store, "commit", failing)
        reply.go.set()
        done = (await rest(events))[-1]
    await gateway.app.manager.node._audit()
    recovered.set()
    assert (done["reason"], await ended(gateway, run)) == ("error", done)


def test_no_row_of_moves_ends_a_run_twice():
    reached, frontier = set(), [states.after("stopping", "end")]
    while frontier:
        reached.add(current := frontier.pop())
        frontier += set(states.MOVES[current].values()) - reached
    for current in reached:
        with pytest.raises(RuntimeError, match="cannot end"):
            states.after(current, "end")
