"""A run outlives its connection."""

import asyncio
import json

from gateway.events import Token
from gateway.runs.journal import Journal
from gateway.runs.recovery import SEQ_GAP
from gateway.runs.subscription import Subscription
from gateway.store.writer import Unsaved
from tests.support.model import Reply, call, end, says, token
from tests.support.servers import frames_of, stray_tasks, until
from tests.support.steps import (
    REFUND,
    SLOW_CHARGE,
    answers_with,
    begin,
    ended,
    kinds,
    pausing,
    refusal,
    resolve,
    rest,
    seqs,
    state,
    uses,
)


async def by_query(gateway, run, after):
    return await gateway.replay(run, after)


async def by_header(gateway, run, after):
    path = f"/v1/runs/{run}/events?after=0"
    async with gateway.stream(path, {"last-event-id": str(after)}) as events:
        return await rest(events)


async def by_socket(gateway, run, after):
    async with gateway.socket() as socket:
        await socket.send(json.dumps({"type": "subscribe", "run": run, "after": after}))
        return await until(frames_of(socket), "done")


async def test_any_cursor_gives_the_same_remainder(model, node, store):
    """Readers join at every point, some of it stored and some not, on this node and another."""
    gates = [asyncio.Event() for _ in range(3)]
    model.script(
        Reply(token("一"), call("charge", {"order": "A1"}), end("tool_calls")),
        Reply(*([token("a"), token("b"), gate] for gate in gates), end()),
    )
    gateways = [await node(store) for _ in range(1 if store == "memory" else 2)]
    ways = [(way, gateway) for way in (by_query, by_header, by_socket) for gateway in gateways]
    whole, readers = [], []

    def join_everywhere():
        for after in range(len(whole) + (whole[-1]["type"] != "done")):
            way, gateway = ways[len(readers) % len(ways)]
            readers.append((after, asyncio.create_task(way(gateway, whole[0]["run"], after))))

    async with gateways[0].stream(message="hi") as events:
        whole += await until(events, "tool_result")
        for gate in gates:
            whole += await until(events, "token") + await until(events, "token")
            join_everywhere()
            await state(gateways[0], whole[0]["run"])
            gate.set()
        whole += await rest(events)
    join_everywhere()

    assert seqs(whole) == list(range(1, len(whole) + 1))
    assert whole[-1]["text"].endswith("ababab")
    for after, reader in readers:
        assert await reader == whole[after:]
    for gateway in gateways:
        response = await gateway.http.get(f"/v1/runs/{whole[0]['run']}/events?after={len(whole)}")
        assert response.status_code == 204
        assert await stray_tasks(gateway) == []


async def test_a_long_run_is_replayed_across_its_pages(model, node, store):
    model.script(Reply(b"".join(token(f"{n} ") for n in range(6000)), end()))
    gateway = await node(store)
    whole = await gateway.run()
    assert len(whole) == 6002
    for after in (0, 999, 1000, 1001, 6001):
        assert await gateway.replay(whole[0]["run"], after) == whole[after:]


async def test_a_reader_crosses_a_crash_gap_whose_far_side_is_stored_but_still_held():
    """That lasts one turn of the event loop, which no socket can aim for."""
    journal = Journal("run", unsaved := Unsaved("log", saved=11))
    journal.seq += SEQ_GAP
    gate, event = journal.hold(), journal.add(Token, "first")
    unsaved.saved = unsaved.events.pop().seq

    async def stored(*_):
        return [event]

    subscription = Subscription("run", 11, journal, stored)
    journal.release(gate)
    assert [found for _ in range(3) for found in await subscription.next(0)] == [event]


async def test_a_cursor_that_is_no_event_is_refused(model, node):
    model.script(pausing())
    gateway = await node("memory")
    run, _ = await begin(gateway, "token")
    for after in ("3", "-1", "x", "1.5", "9" * 30):
        response = await gateway.http.get(f"/v1/runs/{run}/events?after={after}")
        assert refusal(response) == (400, "invalid_request")


async def test_the_grace_cancels_only_a_run_that_nobody_wants(model, node, store):
    replies = [pausing() for _ in range(2)]
    model.script(*replies, uses(REFUND), pausing(), says("Done"))
    gateway = await node(store, grace=0.5)
    resumed, _ = await begin(gateway, "token")
    async with gateway.stream(f"/v1/runs/{resumed}/events?after=2") as events:
        detached, _ = await begin(gateway, "token", detach=True)
        waiting, _ = await begin(gateway, "tool_request")
        deserted, _ = await begin(gateway, "token")

        done = await ended(gateway, deserted)
        assert (done["reason"], done["text"]) == ("cancelled", "Hello")
        await model.requests[3].hung_up.wait()
        for reply in replies:
            reply.go.set()
        assert (await rest(events))[-1]["text"] == "Hello world"
    assert (await ended(gateway, detached))["text"] == "Hello world"
    assert (await resolve(gateway, waiting)).status_code == 200
    assert (await gateway.replay(waiting))[-1]["text"] == "Done"


async def test_the_state_of_a_run(model, node, store):
    model.script(uses(REFUND), reply := pausing())
    gateway = await node(store)
    run, seen = await begin(gateway, "tool_request", conversation="c")
    constant = {"id": run, "model": "mock", "conversation": "c"}
    waiting = {"status": "waiting", "seq": len(seen), "pending": seen[-1:], "done": None}
    assert await state(gateway, run) == constant | waiting

    async with gateway.stream(f"/v1/runs/{run}/events") as events:
        await resolve(gateway, run)
        seq = (await until(events, "token"))[-1]["seq"]
        running = {"status": "running", "seq": seq, "pending": [], "done": None}
        assert await state(gateway, run) == constant | running
        reply.go.set()
        done = (await rest(events))[-1]
    finished = {"status": "done", "seq": done["seq"], "pending": [], "done": done}
    assert await state(gateway, run) == constant | finished


async def test_deleting_a_run_lets_its_side_effect_finish_first(model, node, store, ledger):
    model.script(uses(SLOW_CHARGE))
    gateway = await node(store)
    async with gateway.stream(message="hi", conversation="c") as events:
        run = (await until(events, "tool_progress"))[0]["run"]
        await gateway.http.post(f"/v1/runs/{run}/cancel")
        deletion = asyncio.create_task(gateway.http.delete(f"/v1/runs/{run}"))
        assert (await state(gateway, run))["status"] == "running"
        ledger.unblock()
        result, done = await rest(events)
    assert (result["content"], done["reason"]) == ("charged A1", "cancelled")
    assert (await deletion).status_code == 204
    for method, tail in (("GET", ""), ("GET", "/events"), ("POST", "/cancel"), ("DELETE", "")):
        response = await gateway.http.request(method, f"/v1/runs/{run}{tail}")
        assert refusal(response) == (404, "run_not_found")
    assert (await gateway.http.get("/v1/conversations/c")).json()["run"] is None


async def test_a_run_that_goes_while_it_is_read_ends_with_an_error(model, node):
    """The run is longer than what the gateway and the sockets hold for a reader who waits."""
    model.script(Reply(b"".join(token("x" * 2000) for _ in range(13_000)), end()))
    gateway = await node("memory")
    run, _ = await begin(gateway, "start", detach=True)
    await ended(gateway, run)
    async with gateway.stream(f"/v1/runs/{run}/events") as events:
        await gateway.http.delete(f"/v1/runs/{run}")
        seen = await rest(events)
    assert seqs(seen) == list(range(1, len(seen) + 1))
    assert seen[-1]["error"]["code"] == "run_not_found"


async def test_runs_and_keys_expire_but_conversations_stay(model, node, store):
    gateway = await node(store, retention=0.2, lease=0.6)
    key = {"idempotency-key": "k"}
    run = (await gateway.run(conversation="c", headers=key))[0]["run"]
    await answers_with(404, lambda: gateway.http.get(f"/v1/runs/{run}"))

    response = await gateway.http.get(f"/v1/runs/{run}/events?after=1")
    assert refusal(response) == (404, "run_not_found")
    assert "expired" in response.text
    async with gateway.socket() as socket:
        await socket.send(json.dumps({"type": "subscribe", "run": run}))
        assert json.loads(await socket.recv())["error"]["code"] == "run_not_found"
    assert kinds(await gateway.run("again", conversation="c", headers=key))[-1] == "done"
    assert len(model.requests[1].body["messages"]) == 3
