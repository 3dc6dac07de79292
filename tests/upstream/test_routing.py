"""Choosing an upstream, retrying, and falling back."""

import re
import time
from email.utils import formatdate

import pytest

from gateway import tool
from tests.support.model import DROP, MockModel, Reply, call, chunk, end, json_reply, says, token

DOWN = json_reply({"error": {"message": "down"}}, 503)
FALL_BACK = {"fallbacks": [{"upstream": "spare", "model": "small"}]}


@pytest.fixture
async def spare():
    async with MockModel() as mock:
        mock.script(says("spare"))
        yield mock


def with_spare(spare, **settings):
    return {"spare": {"base_url": spare.url, "models": ["spare-*"], "retries": 0} | settings}


async def test_models_are_routed_by_pattern_and_alias(model, spare, start):
    extras = {"headers": {"api-key": "azure-key"}, "query": {"api-version": "2025-01-01"}}
    gateway = await start(
        upstream={"api_key": "main-key"},
        upstreams=with_spare(spare, **extras),
        aliases={"cheap": "spare-1"},
    )
    assert [(await gateway.run(model=m))[-1]["text"] for m in ("cheap", "other")] == ["spare", "ok"]
    [request] = spare.requests
    assert request.path == "/v1/chat/completions?api-version=2025-01-01"
    assert (request.body["model"], request.headers["api-key"]) == ("spare-1", "azure-key")
    assert "authorization" not in request.headers

    async def listed():
        return [entry["id"] for entry in (await gateway.http.get("/v1/models")).json()["data"]]

    model.script(json_reply({"data": [{"id": "mock"}]}))
    spare.script(json_reply({"data": [{"id": "spare-1"}, {"id": "unreachable-by-name"}]}), DOWN)
    assert await listed() == ["mock", "cheap", "spare-1"]
    assert await listed() == ["mock", "cheap"]


@pytest.mark.parametrize(
    "failure",
    [
        DOWN,
        json_reply({}, 429, retry_after="0"),
        json_reply({}, 429, retry_after=formatdate(0, usegmt=True)),
        Reply(chunk({"role": "assistant"}), DROP),
        Reply(b'data: {"error": {"type": "overloaded_error", "message": "busy"}}\n\n'),
    ],
)
async def test_a_passing_failure_is_retried(model, start, failure):
    model.script(failure, failure, says("third"))
    client = (await start(upstream={"retries": 2, "max_retry_wait": 0.01})).openai()
    messages = [{"role": "user", "content": "hi"}]
    async with client.chat.completions.stream(model="mock", messages=messages) as stream:
        message = (await stream.get_final_completion()).choices[0].message
    assert (message.role, message.content) == ("assistant", "third")


async def test_a_retry_is_never_sooner_than_asked(model, start):
    asked = []

    def limited(request):
        asked.append(time.monotonic())
        return json_reply({}, 429, retry_after_ms="400")

    model.script(limited)
    response = await (await start(upstream={"retries": 1})).http.post(
        "/chat", json={"message": "a"}
    )
    assert response.status_code == 429 and asked[1] - asked[0] > 0.39


@pytest.mark.parametrize(
    "failure", [json_reply({"error": "too long"}, 400), Reply(token("Half"), DROP)]
)
async def test_no_second_try_for_a_bad_request_or_after_output(model, spare, start, failure):
    model.script(failure)
    gateway = await start(upstream=FALL_BACK | {"retries": 2}, upstreams=with_spare(spare))
    assert (await gateway.http.post("/chat", json={"message": "hi"})).is_error
    assert (len(model.requests), len(spare.requests)) == (1, 0)


async def test_a_long_wait_goes_to_the_fallback_which_then_goes_first(model, spare, start):
    model.script(json_reply({}, 429, retry_after="60"), says("main"))
    gateway = await start(upstream=FALL_BACK | {"retries": 2}, upstreams=with_spare(spare))
    assert [(await gateway.run())[-1]["text"] for _ in range(2)] == ["spare", "spare"]
    assert len(model.requests) == 1 and spare.requests[0].body["model"] == "small"
    spare.script(DOWN)
    assert (await gateway.run())[-1]["text"] == "main"


async def test_a_fallback_in_round_two_gets_fitted_history_and_repeats_nothing(model, spare, start):
    paid = []

    @tool
    def pay() -> str:
        """Spend money."""
        paid.append(1)
        return "paid"

    thought = chunk({"reasoning_content": "private"})
    model.script(Reply(thought, call("pay", {}, id="call_long_id"), end()), DOWN)
    signature = {"extra_content": {"signature": "stand-in"}}
    upstreams = with_spare(spare, call_fields=signature, assistant_fields={"reasoning_content": ""})
    events = await (await start(pay, upstream=FALL_BACK, upstreams=upstreams)).run()

    assert events[-1]["text"] == "spare" and paid == [1]
    assert model.requests[1].body["messages"][1]["reasoning_content"] == "private"
    _, assistant, result = spare.requests[0].body["messages"]
    [made] = assistant["tool_calls"]
    assert re.fullmatch("[a-zA-Z0-9]{9}", made["id"]) and result["tool_call_id"] == made["id"]
    assert assistant["reasoning_content"] == "" and made.items() > signature.items()


async def test_a_clients_key_goes_only_where_it_is_allowed(model, spare, start):
    upstreams = with_spare(spare, forward_key=True, api_key="operators")
    open_gateway = await start(upstreams=upstreams)
    for name in ("mock", "spare-1"):
        await open_gateway.run(model=name, headers={"authorization": "Bearer mine"})
    keyed = await start(upstreams=upstreams, keys={"app": {"key": "gw-key"}}, key="gw-key")
    for headers in ({}, {"x-upstream-key": "mine"}):
        await keyed.run(model="spare-1", headers=headers)
    assert "authorization" not in model.requests[0].headers
    sent = [request.headers["authorization"] for request in spare.requests]
    assert sent == ["Bearer mine", "Bearer operators", "Bearer mine"]
