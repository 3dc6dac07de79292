"""A history that the gateway keeps goes on past the model's window."""

import asyncio
import json
from itertools import pairwise

import pytest

from gateway import tool
from tests.support import dialects
from tests.support.model import Reply, calls, end, json_reply, says, token
from tests.support.servers import until

WINDOW = 20_000
TOO_LONG = {"error": {"message": "Too long.", "code": "context_length_exceeded"}}


@tool(read_only=True)
async def fetch(size: int) -> str:
    return "r" * size


def windowed(answer="a" * 3000, result=0):
    def reply(request):
        request.was_refused = len(json.dumps(request.body["messages"])) > WINDOW
        if request.was_refused:
            return json_reply(TOO_LONG, 400)
        is_question = request.body["messages"][-1]["role"] == "user"
        return calls(("fetch", {"size": result})) if result and is_question else says(answer)

    return reply


async def talk(gateway, turns):
    for turn in range(turns):
        response = await gateway.http.post(
            "/chat", json={"message": f"q{turn}", "conversation": "c"}
        )
        assert response.status_code == 200, (turn, response.text)
    return (await gateway.http.get("/v1/conversations/c")).json()["messages"]


async def test_old_turns_go_in_large_steps_and_the_store_keeps_them(model, start):
    model.script(windowed())
    assert len(await talk(await start(system="Be brief."), 30)) == 60

    taken = [request.body["messages"] for request in model.requests if not request.was_refused]
    assert len(model.requests) - len(taken) <= 2
    assert all(sent[0]["content"] == "Be brief." and sent[1]["role"] == "user" for sent in taken)
    assert [sent[-1]["content"] for sent in taken] == [f"q{turn}" for turn in range(30)]
    assert min(map(len, taken[7:])) >= 6
    assert sum(later[: len(earlier)] != earlier for earlier, later in pairwise(taken)) <= 9


async def test_old_results_go_before_any_turn(model, start):
    model.script(windowed("ok", result=6000))
    stored = await talk(await start(fetch), 8)
    sent = model.requests[-1].body["messages"]
    assert [m["content"] for m in sent if m["role"] == "user"] == [f"q{n}" for n in range(8)]
    assert "left out" in sent[2]["content"] and len(sent[-1]["content"]) == 6000
    assert {len(m["content"]) for m in stored if m["role"] == "tool"} == {6000}


async def test_one_result_that_is_larger_than_the_window(model, start):
    model.script(windowed("ok", result=90_000))
    await talk(await start(fetch), 3)
    assert 5000 < len(model.requests[-1].body["messages"][-1]["content"]) < WINDOW


async def test_a_question_that_cannot_fit_fails_and_costs_later_turns_nothing(model, start):
    model.script(windowed())
    await talk(gateway := await start(), 3)
    huge = await gateway.http.post("/chat", json={"message": "x" * WINDOW, "conversation": "c"})
    assert huge.json()["error"]["code"] == "context_length_exceeded"
    await talk(gateway, 1)
    assert len(model.requests[-1].body["messages"]) == 7


async def test_a_chain_of_responses_goes_on(model, start):
    model.script(windowed())
    client, previous = (await start()).openai(), None
    for turn in range(12):
        asked = {"model": "mock", "input": f"q{turn}", "previous_response_id": previous}
        previous = (await client.responses.create(**asked)).id
    assert 1 <= sum(request.was_refused for request in model.requests) <= 2


@pytest.mark.parametrize("path", ["/v1/chat/completions", "/v1/runs"])
async def test_a_clients_own_history_is_never_cut(path, model, start):
    model.script(windowed())
    turn = [{"role": "user", "content": "q"}, {"role": "assistant", "content": "a" * 3000}]
    body = {"model": "mock", "messages": [*turn * 8, turn[0]]}
    response = await (await start()).http.post(path, json=body)
    assert response.json()["error"]["code"] == "context_length_exceeded"
    assert len(model.requests) == 1


@pytest.mark.parametrize("said", ["", "Half an"])
async def test_an_answer_that_fills_the_window_makes_room(said, model, start):
    model.script(windowed())
    await talk(gateway := await start(), 5)
    model.script(Reply(token(said), end("model_context_window_exceeded")), windowed("Whole"))
    assert (await gateway.run(conversation="c"))[-1]["text"] == (said or "Whole")
    await talk(gateway, 1)
    assert len(model.requests[-1].body["messages"]) < 10


@pytest.mark.parametrize("path", ["/v1/responses", "/chat"])
async def test_a_question_in_two_messages_is_not_answered_without_the_first(path, model, start):
    model.script(windowed())
    gateway = await start()
    asked = [{"role": "user", "content": text} for text in ("d" * WINDOW, "Sum that up.")]
    body = {"messages": asked, "conversation": "c"}
    if path == "/v1/responses":
        first = await gateway.http.post(path, json={"input": "hi"})
        body = {"input": asked, "previous_response_id": first.json()["id"]}
    response = await gateway.http.post(path, json=body)
    assert response.status_code == 400, model.requests[-1].body
    assert response.json()["error"]["code"] == "context_length_exceeded"


async def test_steering_does_not_make_the_question_an_old_turn(model, start):
    go = asyncio.Event()

    @tool
    async def refund() -> str:
        await go.wait()
        return "Refunded."

    model.script(calls(("refund", {})), calls(("fetch", {"size": WINDOW})), windowed("ok"))
    gateway = await start(refund, fetch)
    async with gateway.stream(message="Refund order 7", conversation="c") as events:
        run = (await until(events, "tool_start"))[0]["run"]
        await gateway.http.post(f"/v1/runs/{run}/steer", json={"message": "In euros"})
        go.set()
        await until(events, "done")
    sent = [message["content"] for message in model.requests[-1].body["messages"]]
    assert sent[:4] == ["Refund order 7", None, "Refunded.", "In euros"]


async def test_a_cut_leaves_a_built_in_call_its_own_kind_of_result(model, start):
    made = {"type": "shell_call", "call_id": "c", "action": {"commands": ["ls"]}}
    result = {"type": "shell_call_output", "call_id": "c", "output": [{"stdout": "a"}]}
    read = {"type": "function_call", "call_id": "d", "name": "read", "arguments": "{}"}
    text = {"type": "function_call_output", "call_id": "d", "output": "r" * 6000}
    ok = dialects.answer("responses", "ok")
    model.script(ok, json_reply(TOO_LONG, 400), ok)
    client = (await start(upstream={"dialect": "responses"})).openai()
    first = await client.responses.create(
        model="mock", input=[*dialects.HI, made, result, read, text]
    )
    await client.responses.create(model="mock", input="q" * 3000, previous_response_id=first.id)
    kinds = [item.get("type") for item in model.requests[-1].body["input"]]
    assert ("shell_call" in kinds) == ("shell_call_output" in kinds), kinds
