"""Crashes and deploys, with real processes and real signals."""

import asyncio
import json
import signal
import sys

import httpx
import pytest

from tests.support.model import Reply, call, calls, end, fragment, says
from tests.support.redis import free_port
from tests.support.servers import ROOT, Running, frames_of, only, until
from tests.support.steps import (
    LOOK_UP,
    REFUND,
    SLOW_CHARGE,
    answers_with,
    begin,
    durable,
    ended,
    kill,
    kinds,
    outline,
    pausing,
    refusal,
    resolve,
    rest,
    seqs,
    state,
    uses,
)


@durable
async def test_after_sigkill_every_run_ends_or_goes_on(model, process, node, store, ledger):
    model.script(says("Whole"), uses(SLOW_CHARGE), uses(REFUND, LOOK_UP), pausing(), says("Done"))
    first, key = await process(store), {"idempotency-key": "k"}
    finished = await first.run()
    charging, _ = await begin(first, "tool_progress", conversation="c", headers=key)
    waiting, asked = await begin(first, "tool_request")
    talking, heard = await begin(first, "token")
    await kill(first)
    second = await node(store)

    assert await second.replay(finished[0]["run"]) == finished
    done = (await second.replay(talking, heard[-1]["seq"]))[-1]
    assert (done["reason"], done["error"]["code"]) == ("interrupted", "interrupted")

    events = await second.replay(charging)
    [start], [result] = only(events, "tool_start"), only(events, "tool_result")
    assert (result["call"], result["is_error"]) == (start["call"], True)
    assert "outcome unknown" in result["content"]
    assert await second.run(conversation="c", headers=key) == events
    await second.run("Well?", conversation="c")
    assert outline(model.requests[-1].body["messages"]) == [
        *[("user", "hi"), ("assistant", ["call_0"])],
        *[("tool", result["content"]), ("user", "Well?")],
    ]

    assert (await state(second, waiting))["pending"] == asked[-1:]
    assert (await resolve(second, waiting)).status_code == 200
    assert refusal(await resolve(second, waiting)) == (409, "already_resolved")
    events = await second.replay(waiting)
    assert (events[: len(asked)], events[-1]["text"]) == (asked, "Done")
    assert sorted(r["call"] for r in only(events, "tool_result")) == ["call_0", "call_1"]
    assert outline(model.requests[-1].body["messages"])[2] == ("tool", "refunded R1")
    assert ledger.orders == ["A1", "R1"]


async def test_a_second_crash_neither_reuses_a_seq_nor_asks_again(model, process, node, tmp_path):
    model.script(uses(REFUND), pausing())
    first = await process(store := str(tmp_path / "gateway.db"))
    run, seen = await begin(first, "tool_request")
    await kill(first)
    second = await process(store)
    await resolve(second, run, approved=False)
    async with second.stream(f"/v1/runs/{run}/events?after={len(seen)}") as events:
        seen += await until(events, "token")
        await kill(second)
    [done] = await (await node(store)).replay(run, seen[-1]["seq"])
    assert (done["reason"], len(model.requests)) == ("interrupted", 2)


@durable
async def test_sigterm_drains_runs_and_hands_on_approvals(model, process, node, store, ledger):
    quick = [pausing(), pausing()]
    model.script(uses(REFUND), quick[0], pausing(), quick[1], pausing(), says("Done"))
    first = await process(store, shutdown=1.5)
    waiting, asked = await begin(first, "tool_request")
    async with (
        first.stream(message="quick") as finishing,
        first.stream(message="slow") as lingering,
        first.socket() as socket,
    ):
        frames = frames_of(socket)
        for message in ("quick", "slow"):
            await socket.send(json.dumps({"type": "start", "message": message}))
            await until(frames, "token")
        first.process.terminate()
        await answers_with(503, lambda: first.http.get("/healthz"))
        late = await first.http.post("/chat", json={"message": "late"})
        assert (refusal(late), late.headers["retry-after"]) == ((503, "shutting_down"), "1")
        for reply in quick:
            reply.go.set()
        ends = [(await rest(events))[-1] for events in (finishing, lingering)]
        ends += [(await until(frames, "done"))[-1] for _ in range(2)]
    outcomes = [("stop", "Hello world"), ("interrupted", "Hello")]
    assert [(done["reason"], done["text"]) for done in ends] == outcomes * 2
    assert await first.process.wait() in (0, -signal.SIGTERM)

    second = await node(store)
    assert [(await state(second, done["run"]))["done"] for done in ends] == ends
    await resolve(second, waiting)
    events = asked + await second.replay(waiting, len(asked))
    assert seqs(events) == list(range(1, len(events) + 1))
    assert (events[-1]["text"], ledger.orders) == ("Done", ["R1"])


@durable
async def test_a_parked_run_can_be_cancelled_and_its_request_expires(model, node, store, ledger):
    model.script(uses(REFUND))
    first = await node(store, request_timeout=1)
    cancelled, _ = await begin(first, "tool_request")
    forgotten, _ = await begin(first, "tool_request")
    await first.app.close()
    second = await node(store, lease=0.6)
    await second.http.post(f"/v1/runs/{cancelled}/cancel")
    assert (await ended(second, cancelled))["reason"] == "cancelled"
    events = await second.replay(forgotten)
    assert "expired" in only(events, "tool_result")[0]["content"]
    assert (events[-1]["text"], ledger.orders) == ("Done", [])
    assert refusal(await resolve(second, forgotten)) == (409, "request_expired")


async def test_in_memory_a_waiting_run_ends_and_nothing_is_written(model, process, tmp_path):
    model.script(calls(REFUND))
    gateway = await process("memory", shutdown=0)
    async with gateway.stream(message="hi", conversation="c") as events:
        await until(events, "tool_request")
        gateway.process.terminate()
        assert kinds(await rest(events)) == ["tool_result", "done"]
    await gateway.process.wait()
    assert [path.name for path in tmp_path.rglob("*")] == ["node0.toml"]


async def test_a_reader_of_a_parked_run_does_not_keep_plain_uvicorn_alive(model, cleanup, tmp_path):
    model.script(calls(REFUND))
    upstreams, port = {"main": {"base_url": model.url}}, free_port()
    program = f"""
import uvicorn
from gateway import Gateway
from tests.support.shop import TOOLS
app = Gateway(TOOLS, store={str(tmp_path / "gateway.db")!r}, upstreams={upstreams!r})
uvicorn.run(app, port={port})
"""
    server = await asyncio.create_subprocess_exec(
        sys.executable, "-c", program, cwd=ROOT, stderr=-1
    )
    cleanup.callback(lambda: server.returncode is None and server.kill())
    await server.stderr.readuntil(b"Uvicorn running")
    gateway = Running(f"http://127.0.0.1:{port}")
    async with gateway.http, gateway.stream(message="hi") as events:
        await until(events, "tool_request")
        server.terminate()
        with pytest.raises(httpx.RemoteProtocolError):
            await rest(events)
    assert b"Traceback" not in (await server.communicate())[1]


async def test_a_call_beside_a_request_ends_before_the_answer(model, process, node, tmp_path):
    model.script(uses(REFUND, SLOW_CHARGE))
    first = await process(store := str(tmp_path / "gateway.db"))
    async with first.stream(message="hi") as events:
        seen = []
        while not {"tool_request", "tool_start"} <= {*kinds(seen)}:
            seen.append(await anext(events))
    await kill(first)
    second, run = await node(store), seen[0]["run"]
    async with second.stream(f"/v1/runs/{run}/events") as events:
        assert "outcome unknown" in (await until(events, "tool_result"))[-1]["content"]
        await resolve(second, run)
        assert (await rest(events))[-1]["text"] == "Done"


async def test_a_superseded_calls_id_stays_taken(model, node, tmp_path, ledger):
    early = call("look_up", '{"order": "L1"}'), fragment('{"order": "L1", "more": 1}')
    charge = calls(("charge", {"order": "A1"}))  # its id is `call_0` again
    model.script(Reply(*early, call(*REFUND, 1), end("tool_calls")), charge, says("Done"))
    first = await node(store := str(tmp_path / "gateway.db"))
    run, seen = await begin(first, "tool_request")
    assert only(seen, "tool_result")[0]["superseded"]
    await first.app.close()
    await resolve(second := await node(store), run, "call_1")
    assert ((await ended(second, run))["text"], ledger.orders) == ("Done", ["R1", "A1"])
