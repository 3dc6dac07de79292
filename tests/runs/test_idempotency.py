import asyncio
import json

import pytest

from tests.support.model import json_reply, says
from tests.support.servers import frames_of, until
from tests.support.steps import CHARGE, begin, ended, pausing, refusal, uses

KEY = {"idempotency-key": "order-1"}


def body_for(path, text, **fields):
    message = {"role": "user", "content": text}
    parts = {"id": "m", "role": "user", "parts": [{"type": "text", "text": text}]}
    return {
        "/chat": {"message": text},
        "/v1/runs": {"message": text},
        "/v1/chat/completions": {"messages": [message]},
        "/v1/messages": {"model": "mock", "max_tokens": 9, "messages": [message]},
        "/v1/responses": {"model": "mock", "input": text},
        "/v1/ag-ui": {"threadId": "t", "runId": "r", "messages": [message | {"id": "m"}]},
        "/v1/ai-sdk": {"id": "t", "messages": [parts]},
    }[path] | fields


@pytest.mark.parametrize(
    "path", ["/v1/chat/completions", "/v1/messages", "/v1/responses", "/v1/runs", "/chat"]
)
async def test_a_repeated_request_joins_the_first_run(model, node, store, ledger, path):
    model.script(uses(CHARGE))
    gateways = [await node(store) for _ in range(1 if store == "memory" else 2)]

    def send(gateway, text="Pay"):
        return gateway.http.post(path, json=body_for(path, text), headers=KEY)

    answers = [*await asyncio.gather(*map(send, gateways * 3)), await send(gateways[0])]
    assert [(a.status_code, "Done" in a.text) for a in answers] == [(200, True)] * len(answers)
    assert len({answer.headers.get("x-run-id") for answer in answers}) == 1
    assert (len(model.requests), ledger.orders) == (2, ["A1"])
    other = await send(gateways[-1], "Pay more")
    assert (other.status_code, "Idempotency-Key" in other.text) == (422, True)


async def test_over_websocket_and_on_a_busy_conversation(model, node, store):
    model.script(reply := pausing())
    gateway = await node(store)
    command = {"type": "start", "message": "hi", "conversation": "c", "idempotency_key": "k"}
    async with gateway.socket() as first, gateway.socket() as second:
        for socket in (first, second):
            await socket.send(json.dumps(command))
        seen = [await until(frames_of(socket), "token") for socket in (first, second)]
        reply.go.set()
        ends = [await until(frames_of(socket), "done") for socket in (first, second)]
    assert (seen[0], ends[0], len(model.requests)) == (seen[1], ends[1], 1)


async def test_a_failure_can_be_tried_again_only_if_nothing_was_done(model, node, store, ledger):
    failure = json_reply({"error": {"message": "down"}}, 500)
    model.script(failure, uses(CHARGE), failure, says("never"))
    gateway, path = await node(store), "/v1/chat/completions"
    answers = [
        await gateway.http.post(path, json=body_for(path, "Pay"), headers=KEY) for _ in range(3)
    ]
    assert [answer.status_code for answer in answers] == [500] * 3
    assert [answer.headers.get("x-should-retry") for answer in answers] == [None, "false", "false"]
    assert (len(model.requests), ledger.orders) == (3, ["A1"])


async def test_deleting_a_run_does_not_free_its_key(model, node, ledger):
    model.script(uses(CHARGE))
    gateway = await node("memory")
    run, _ = await begin(gateway, "start", headers=KEY)
    await ended(gateway, run)
    await gateway.http.delete(f"/v1/runs/{run}")
    again = await gateway.http.post("/v1/runs", json={"message": "hi"}, headers=KEY)
    assert (refusal(again), ledger.orders) == ((404, "run_not_found"), ["A1"])


async def test_each_caller_has_its_own_keys(model, start):
    gateway = await start(keys={name: {"key": f"key-of-{name}"} for name in ("ann", "bob")})
    for name in ("ann", "bob"):
        await gateway.run(name, headers=KEY | {"authorization": f"Bearer key-of-{name}"})
    assert len(model.requests) == 2
