"""A message sent during a run joins its history, or is refused: it is never lost."""

import asyncio
import json

import pytest

from gateway import Refuse, hooks
from gateway.client import Client
from gateway.errors import GatewayError
from tests.support.model import Reply, call, end, says
from tests.support.servers import frames_of, only, until
from tests.support.steps import (
    LOOK_UP,
    REFUND,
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
    uses,
)


async def steer(gateway, run, message="And this"):
    return await gateway.http.post(f"/v1/runs/{run}/steer", json={"message": message})


async def history(gateway):
    return outline((await gateway.http.get("/v1/conversations/c")).json()["messages"])


async def test_a_run_that_would_have_ended_takes_one_more_round(model, node, store):
    model.script(reply := pausing(), says("Noted"))
    gateway = await node(store)
    other = gateway if store == "memory" else await node(store)
    async with gateway.stream(message="hi", conversation="c", max_rounds=1) as events:
        run = (await until(events, "token"))[0]["run"]
        assert (await steer(gateway, run, "one")).status_code == 200
        async with Client(other.url) as client:
            await client.steer(run, "two")
            reply.go.set()
            later = await rest(events)
            with pytest.raises(GatewayError) as late:
                await client.steer(run, "three")

    assert (late.value.failure.status, late.value.failure.code) == (409, "run_ended")
    assert [event["text"] for event in only(later, "steered")] == ["one", "two"]
    assert (later[-1]["reason"], later[-1]["text"]) == ("stop", "Hello world\n\nNoted")
    turn = [("user", "hi"), ("assistant", "Hello world"), ("user", "one"), ("user", "two")]
    assert outline(model.requests[1].body["messages"]) == turn
    assert await history(other) == [*turn, ("assistant", "Noted")]


async def test_it_joins_after_the_rounds_results_over_a_socket(model, node):
    go = asyncio.Event()
    model.script(Reply(call(*LOOK_UP), go, end("tool_calls")), says("Done"))
    async with (await node("memory")).socket() as socket:
        await socket.send(json.dumps({"type": "start", "message": "hi"}))
        run = (await until(frames := frames_of(socket), "tool_start"))[0]["run"]
        for fields in ({"message": "Briefly"}, {"message": "x", "urgent": True}):
            await socket.send(json.dumps({"type": "steer", "run": run} | fields))
        assert (await until(frames, "rejected"))[-1]["error"]["param"] == "urgent"
        go.set()
        assert kinds(await until(frames, "done")) == ["tool_result", "steered", "token", "done"]
    roles = [message["role"] for message in model.requests[1].body["messages"]]
    assert roles == ["user", "assistant", "tool", "user"]


async def test_a_cancelled_run_keeps_it(model, node):
    model.script(pausing())
    run, _ = await begin(gateway := await node("memory"), "token", conversation="c")
    await steer(gateway, run)
    await gateway.http.post(f"/v1/runs/{run}/cancel")
    await ended(gateway, run)
    assert await history(gateway) == [("user", "hi"), ("assistant", "Hello"), ("user", "And this")]


async def test_sent_as_the_run_ends_it_is_either_in_the_history_or_refused(model, node, tmp_path):
    home, other = [await node(str(tmp_path / "db")) for _ in range(2)]
    for turn in range(8):
        model.script(reply := pausing(), says("Noted"))
        run, _ = await begin(home, "token", conversation="c")
        asyncio.get_running_loop().call_later(turn**2 / 200, reply.go.set)
        response = await steer((home, other)[turn % 2], run, f"m{turn}")
        await ended(home, run)
        assert response.status_code in (200, 409)
        assert (("user", f"m{turn}") in await history(home)) == response.is_success


@durable
async def test_it_and_an_edited_approval_outlive_a_crash(model, process, store, ledger):
    model.script(lambda r: uses(REFUND)(r) if len(r.body["messages"]) == 1 else says("Done"))
    run, _ = await begin(first := await process(store), "tool_request", conversation="c")
    await steer(first, run, "before")
    await kill(first)
    second = await process(store)
    assert (await steer(second, run, "after")).status_code == 200
    for wrong in ({"approved": True, "arguments": {}}, {"approved": False, "arguments": REFUND[1]}):
        assert refusal(await resolve(second, run, **wrong)) == (400, "invalid_request")
    await resolve(second, run, approved=True, arguments={"order": "R2"})
    await ended(second, run)

    assert ledger.orders == ["R2"]
    assert only(await second.replay(run), "tool_start")[0]["arguments"] == {"order": "R2"}
    _, _, result, *others = await history(second)
    assert (
        result[1] == 'The user changed the arguments to {"order":"R2"} before it ran.\nrefunded R2'
    )
    assert others == [("user", "before"), ("user", "after"), ("assistant", "Done")]


async def test_a_structured_answer_is_the_one_that_was_steered(model, start):
    model.script(reply := pausing('{"a"', ":1}"), says('{"a":2}'))
    gateway = await start(tool_settings={"builtin": []})
    async with gateway.stream(message="hi", response_format={"type": "json_object"}) as events:
        await steer(gateway, (await until(events, "token"))[0]["run"])
        reply.go.set()
        assert (await rest(events))[-1]["text"] == '{"a":2}'


async def test_one_that_a_hook_refuses_does_not_block_the_conversation(model, start):
    @hooks.before_model
    async def guard(request, ctx):
        if any(message["content"] == "bad" for message in request.messages):
            raise Refuse("No.")

    model.script(reply := pausing(), says("Fine"))
    run, _ = await begin(gateway := await start(hooks=[guard]), "token", conversation="c")
    await steer(gateway, run, "bad")
    reply.go.set()
    assert (await ended(gateway, run))["refusal"] == "No."
    assert (await gateway.run(conversation="c"))[-1]["text"] == "Fine"


async def test_it_does_not_make_a_rewind_count_that_the_model_never_answered(model, node):
    model.script(says("Old"), Reply(asyncio.Event()))
    await (gateway := await node("memory")).run("first", conversation="c")
    run, _ = await begin(gateway, "start", conversation="c", rewind=1)
    await steer(gateway, run)
    await gateway.http.post(f"/v1/runs/{run}/cancel")
    await ended(gateway, run)
    assert [text for _, text in await history(gateway)] == ["first", "Old", "hi", "And this"]
