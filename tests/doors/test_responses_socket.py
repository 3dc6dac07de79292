"""Responses over a WebSocket, through OpenAI's SDK, with each event checked against its types."""

import asyncio
import json

import pytest
import websockets
from openai.types.responses import ResponsesServerEvent
from pydantic import TypeAdapter

from tests.support.dialects import Use, answer, history
from tests.support.model import Reply, Silence, calls, end, json_reply, says, token
from tests.support.servers import only, stray_tasks

EVENT = TypeAdapter(ResponsesServerEvent)
ENDS = ("response.completed", "response.incomplete", "response.failed", "error")
LOCATE = {"type": "function", "name": "locate", "parameters": {"type": "object"}, "strict": False}


class Client:
    def __init__(self, connection):
        self.connection = connection

    async def send(self, kind="response.create", **fields):
        await self.connection.send_raw(json.dumps({"type": kind} | fields))

    async def until(self, *kinds):
        seen = []
        while not seen or seen[-1]["type"] not in (kinds or ENDS):
            seen.append(json.loads(await self.connection.recv_bytes()))
            if seen[-1]["type"] != "response.failed":  # whose codes are a closed list in the SDK
                EVENT.validate_python(seen[-1])
        return seen

    async def ask(self, **fields):
        """The response, or the error."""
        await self.send(**fields)
        last = (await self.until())[-1]
        return last.get("response", last)

    async def begin(self, **fields):
        await self.send(**fields)
        return (await self.until("response.created"))[-1]["response"]["id"]

    async def steer(self, id, text, **fields):
        await self.send("response.steer", previous_response_id=id, input=text, **fields)
        return (await self.until("response.steer.accepted", "response.steer.failed"))[-1]


@pytest.fixture
def connect(cleanup):
    async def connect(gateway):
        return Client(await cleanup.enter_async_context(gateway.openai().responses.connect()))

    return connect


def told(request):
    return [(m["role"], m.get("content")) for m in request.body["messages"]]


@pytest.mark.parametrize("dialect", ["chat", "anthropic", "responses"])
@pytest.mark.parametrize("store", [True, False])
async def test_a_chain_keeps_its_tool_rounds(model, start, connect, shop, dialect, store):
    shop.open()
    model.script(
        answer(dialect, Use("find_order", {"name": "hat"}, "call_1")),
        answer(dialect, Use("locate", {}, "call_2")),
        answer(dialect, "In Paris."),
    )
    gateway = await start(*shop.tools, upstream={"dialect": dialect})
    client, settings = await connect(gateway), {"store": store, "tools": [LOCATE]}
    first = await client.ask(input="Where is my hat?", **settings)
    [call] = [item for item in first["output"] if item["type"] == "function_call"]
    result = {"type": "function_call_output", "call_id": call["call_id"], "output": "Paris"}
    second = await client.ask(input=[result], previous_response_id=first["id"], **settings)
    assert second["previous_response_id"] == first["id"]
    assert second["output"][-1]["content"][0]["text"] == "In Paris."
    sent = str(history(model.requests[-1]))
    assert all(sent.count(text) == 1 for text in ("Where is my hat?", "found hat", "Paris"))
    assert "_gw" not in json.dumps(model.requests[-1].body).replace("_gw_", "")

    elsewhere = await (await connect(gateway)).ask(input="?", previous_response_id=second["id"])
    if store:
        assert elsewhere["status"] == "completed"
    else:
        assert elsewhere["error"]["code"] == "previous_response_not_found"


async def test_the_sdk_assembles_a_response(model, start):
    model.script(says("a\n", '"b"}\n'))
    async with (await start()).openai().responses.connect() as connection:
        await connection.response.create(model="mock", input="hi", stream_id="x")
        events = [await connection.recv()]
        while events[-1].type != "response.completed":
            events.append(await connection.recv())
    assert events[-1].response.output_text == 'a\n"b"}\n'
    assert [(e.sequence_number, e.stream_id) for e in events] == [
        (number, "x") for number in range(len(events))
    ]
    assert not {"type", "stream_id"} & model.requests[0].body.keys()


async def test_preparing_calls_no_model_and_a_stored_successor_has_it_all(model, start, connect):
    gateway = await start()
    client = await connect(gateway)
    empty = await client.ask(generate=False, input=[])
    ready = await client.ask(generate=False, input="one", previous_response_id=empty["id"])
    assert (ready["status"], ready["output"], model.requests) == ("completed", [], [])
    unstored = await client.ask(input="two", previous_response_id=ready["id"], store=False)
    stored = await client.ask(input="three", previous_response_id=unstored["id"])
    await gateway.openai().responses.create(input="four", previous_response_id=stored["id"])
    texts = [text for _, text in told(model.requests[-1])]
    assert texts == ["one", "two", "ok", "three", "ok", "four"]


async def test_a_lane_goes_in_order_and_holds_up_no_other(model, start, connect):
    go_on = asyncio.Event()
    model.script(Reply(token("slow"), go_on, end()), lambda r: says(told(r)[-1][1]))
    client = await connect(await start())
    await client.begin(input="first", stream_id="a")
    await client.send(input="second", stream_id="a")
    await client.send(input="other", stream_id="b")
    ended = [(await client.until())[-1]]
    go_on.set()
    ended += [(await client.until())[-1] for _ in range(2)]
    texts = [(e["stream_id"], e["response"]["output"][0]["content"][0]["text"]) for e in ended]
    assert texts == [("b", "other"), ("a", "slow"), ("a", "second")]


async def test_errors_name_their_lane_and_leave_the_socket_open(model, start, connect):
    keys = {"app": {"key": "k", "models": ["mock"]}}
    gateway = await start(keys=keys, key="k", limits={"body_bytes": 2000})
    with pytest.raises(websockets.InvalidStatus, match="401"):
        await websockets.connect(f"ws{gateway.url[4:]}/v1/responses")
    client = await connect(gateway)
    model.script(json_reply({"error": {"message": "Slow down"}}, 429, retry_after="7"), says("ok"))
    limited = await client.ask(input="hi", stream_id="a")
    assert (limited["status"], limited["stream_id"]) == (429, "a")
    assert limited["error"]["headers"]["retry-after"] == "7"
    for fields, status in [
        ({"kind": "response.cancel"}, 400),
        ({"input": 1}, 400),
        ({}, 400),
        ({"input": "hi", "background": True}, 400),
        ({"input": "hi", "previous_response_id": "resp_0", "generate": False}, 400),
        ({"input": "hi", "model": "other"}, 403),
        ({"input": "hi", "model": "other", "generate": False}, 403),
    ]:
        refused = await client.ask(stream_id="b", **fields)
        assert (refused["type"], refused["status"], refused["stream_id"]) == ("error", status, "b")
    assert (await client.ask(input="hi"))["status"] == "completed"

    model.script(Silence())
    for _ in range(2):
        await client.send(input="x" * 1500)
    assert (await client.ask(input="x" * 1500))["status"] == 429


async def test_a_socket_holds_only_so_much_and_leaves_nothing(model, start, connect):
    gateway = await start(limits={"body_bytes": 10_000, "upload_bytes": 1})
    client = await connect(gateway)
    ids = [(await client.ask(input="x" * 3000, store=False, stream_id=n))["id"] for n in "abcdef"]
    found = [await client.ask(previous_response_id=id, generate=False) for id in (ids[-1], ids[0])]
    assert [each["status"] for each in found] == ["completed", 400]
    model.script(Reply(token("a"), asyncio.Event()))
    await client.begin(input="hi")
    await client.connection.close()
    await model.requests[-1].hung_up.wait()
    await asyncio.gather(*(run.task for run in gateway.app.manager.node.runs.values()))
    assert await stray_tasks(gateway) == []


@pytest.mark.parametrize("dialect", ["chat", "anthropic", "responses"])
@pytest.mark.parametrize("store", [True, False])
async def test_steering_cuts_into_a_tool_loop(model, start, connect, shop, dialect, store):
    model.script(
        answer(dialect, Use("find_order", {"name": "hat"}, "call_1")), answer(dialect, "ok")
    )
    client = await connect(await start(*shop.tools, upstream={"dialect": dialect}))
    id = await client.begin(input="Find it", instructions="Be brief.", store=store, stream_id="a")
    accepted = [await client.steer(id, text) for text in ("The red one", "Quickly")]
    assert {(e["type"], e["stream_id"]) for e in accepted} == {("response.steer.accepted", "a")}
    shop.open()
    cut, successor = [(await client.until())[-1]["response"] for _ in range(2)]
    assert (cut["status"], cut["incomplete_details"]) == ("incomplete", {"reason": "steered"})
    assert (successor["status"], successor["previous_response_id"]) == ("completed", id)
    [_, second] = model.requests
    sent = json.dumps(second.body)
    assert sent.index("found hat") < sent.index("The red one") < sent.index("Quickly")
    assert sent.count("Be brief.") == sent.count("Find it") == 1


async def test_a_steered_answer_completes_and_gets_a_successor(model, start, connect):
    go_on = asyncio.Event()
    model.script(Reply(token("one"), go_on, end()), says("two"))
    client = await connect(await start())
    id = await client.begin(input="hi")
    picture = {"type": "input_image", "image_url": "data:image/png;base64,AA==", "detail": "auto"}
    await client.steer(id, [{"type": "message", "role": "user", "content": [picture]}])
    go_on.set()
    assert [(await client.until())[-1]["type"] for _ in range(2)] == ["response.completed"] * 2
    [_, said, (_, [shown])] = told(model.requests[1])
    assert said == ("assistant", "one") and shown["type"] == "image_url"
    assert (await client.steer(id, "late"))["error"]["code"] == "response_already_completed"
    assert (await client.steer("resp_0", "?"))["error"]["code"] == "response_not_found"


async def test_steering_waits_for_the_clients_own_tools(model, start, connect):
    go_on = asyncio.Event()
    model.script(Reply(go_on, calls(("locate", {})).steps), says("ok"))
    client = await connect(await start())
    id = await client.begin(input="hi", tools=[LOCATE], store=False)
    accepted = await client.steer(id, "In French")
    go_on.set()
    *_, completed, pending = await client.until("response.steer.pending")
    assert completed["type"] == "response.completed" and pending["steer"] == accepted["steer"]
    [stub] = pending["required_input"]
    await client.ask(input=[stub | {"output": "Paris"}], previous_response_id=id, tools=[LOCATE])
    assert told(model.requests[1])[2:] == [("tool", "Paris"), ("user", "In French")]


async def test_steering_that_cannot_be_used_is_given_back(model, start, connect):
    client = await connect(await start())
    refusal = json_reply({"error": {"message": "No"}}, 400)
    for last, code in ((b"", "response_not_active"), (end(), "successor_creation_failed")):
        go_on = asyncio.Event()
        model.script(Reply(token("a"), go_on, last), refusal)
        id = await client.begin(input="hi")
        assert (await client.steer(id, "x", model="other"))["error"]["code"] == "invalid_input"
        accepted = await client.steer(id, "mine")
        go_on.set()
        [failed] = only(await client.until("response.steer.failed"), "response.steer.failed")
        assert failed["error"]["code"] == code
        assert failed["steer"] == accepted["steer"] | {"input": "mine"}
