"""/chat, SSE and WebSocket, with approvals and the client's own tools."""

import asyncio
import json

import pytest
from fastapi import FastAPI

from gateway import Gateway, ToolContext, tool
from gateway.doors.socket_writer import SocketWriter
from gateway.runs.subscription import Subscription
from tests.support.model import Reply, Silence, calls, end, says, token
from tests.support.servers import Running, frames_of, only, serving, until

LOCATE = {"type": "function", "function": {"name": "locate", "parameters": {"type": "object"}}}


@tool(approval=True)
async def refund(order: int, ctx: ToolContext) -> str:
    """Give money back."""
    return f"refunded {order} for {ctx.caller.id} as {ctx.call_id}"


@tool
async def note() -> str:
    """Needs nobody."""
    return "noted"


async def test_chat_gives_the_whole_reply(model, start):
    model.script(calls(("note", {})), says("北", "京"))
    response = await (await start(note)).http.post("/chat", json={"message": "hi"})
    assert response.json() == {"reply": "北京"}


async def test_the_sse_wire_format(model, start):
    model.script(says("a\nb"))
    response = await (await start()).http.post("/v1/runs", json={"message": "hi"})
    run = response.headers["x-run-id"]
    assert response.headers["content-type"].startswith("text/event-stream")
    assert response.headers["x-accel-buffering"] == "no"
    assert response.text.split("\n\n")[1] == (
        f'event: token\nid: 2\ndata: {{"type":"token","run":"{run}","seq":2,"text":"a\\nb"}}'
    )


async def test_runs_share_a_socket_and_bad_commands_leave_it_open(model, start):
    model.script(Silence(), says("quick"))
    gateway = await start()
    async with gateway.socket() as socket:
        events = frames_of(socket)
        await socket.send(json.dumps({"type": "start", "ref": "slow", "message": "a"}))
        slow = await anext(events)
        assert (slow["type"], slow["ref"], slow["model"]) == ("start", "slow", "mock")
        await model.request(0)

        for command, code in [
            ("nonsense", "invalid_request"),
            (b"{}", "invalid_request"),
            ('{"type": "dance", "ref": "x"}', "invalid_request"),
            ('{"type": "start", "ref": "x"}', "invalid_request"),
            ('{"type": "cancel", "run": "run_0", "ref": "x"}', "run_not_found"),
        ]:
            await socket.send(command)
            rejected = await anext(events)
            assert (rejected["type"], rejected["error"]["code"]) == ("rejected", code)
            assert rejected["ref"] == ("x" if "ref" in str(command) else None)

        await socket.send(json.dumps({"type": "start", "ref": "quick", "message": "b"}))
        assert (await until(events, "done"))[-1]["text"] == "quick"
        await socket.send(json.dumps({"type": "cancel", "run": slow["run"]}))
        done = await anext(events)
        assert (done["run"], done["reason"]) == (slow["run"], "cancelled")
    await model.requests[0].hung_up.wait()
    assert "type" not in model.requests[0].body and "ref" not in model.requests[0].body


async def test_a_trickle_wakes_no_task_and_survives_a_visitor(model, start, monkeypatch):
    gates = [asyncio.Event() for _ in range(6)]
    model.script(Reply(*((gate, token(str(n))) for n, gate in enumerate(gates)), asyncio.Event()))
    gateway, queued, deliver = await start(), [], Subscription.deliver
    monkeypatch.setattr(
        Subscription, "deliver", lambda *args: queued.extend(args[1]) or deliver(*args)
    )

    async def step(number, *readers):
        gates[number].set()
        return {(await anext(reader))["text"] for reader in readers}

    async with gateway.stream(message="hi") as first, gateway.socket() as socket:
        run, visitor = (await anext(first))["run"], frames_of(socket)
        assert [await step(0, first), await step(1, first)] == [{"0"}, {"1"}]
        assert [event.seq for event in queued] == [1]
        await socket.send(json.dumps({"type": "subscribe", "run": run, "after": 2}))
        assert (await anext(visitor))["text"] == "1"
        assert await step(2, first, visitor) == {"2"}
        await socket.close()
        assert [await step(3, first), await step(4, first)] == [{"3"}, {"4"}]
        gateway.app.manager.node.runs[run].journal.disown()  # as when another node takes the run
        assert await step(5, first) == {"5"}


async def test_a_burst_reaches_a_websocket_as_one_frame_to_an_event(model, start, monkeypatch):
    monkeypatch.delattr(SocketWriter, "send")  # it all goes straight to the transport
    texts = [f"北{n}" * (n % 50) for n in range(1, 2500) if n % 50]
    model.script(Reply(b"".join(map(token, texts)), end()))
    async with (await start()).socket() as socket:
        await socket.send('{"type": "start", "message": "hi"}')
        events = await until(frames_of(socket), "done")
    assert [event["seq"] for event in events] == list(range(1, len(texts) + 3))
    assert [event["text"] for event in only(events, "token")] == texts


async def test_an_approval_runs_what_the_server_holds(model, start):
    model.script(calls(("refund", {"order": 7}), ("note", {})), says("ok"))
    gateway = await start(refund, note)
    async with gateway.stream(message="hi") as events:
        seen = await until(events, "tool_result")
        seen += [] if only(seen, "tool_request") else await until(events, "tool_request")
        [request] = only(seen, "tool_request")
        assert (request["needs"], request["arguments"]) == ("approval", {"order": 7})
        assert [e["name"] for e in only(seen, "tool_start")] == ["note"]

        async def resolve(**body):
            response = await gateway.http.post(f"/v1/runs/{request['run']}/resolve", json=body)
            return response.status_code, response.json().get("error", {}).get("code")

        assert await resolve(call="other", approved=True) == (404, "call_not_found")
        assert await resolve(call="call_0", content="forged") == (400, "invalid_request")
        assert await resolve(call="call_0") == (400, "invalid_request")
        twice = [resolve(call="call_0", approved=True) for _ in range(2)]
        assert sorted(await asyncio.gather(*twice)) == [(200, None), (409, "already_resolved")]
        rest = await until(events, "done")
    assert [e["content"] for e in only(rest, "tool_result")] == ["refunded 7 for local as call_0"]


async def test_a_denial_and_a_client_tool_over_websocket(model, start):
    model.script(calls(("refund", {"order": 7}), ("locate", {})), says("ok"))
    async with (await start(refund)).socket() as socket:
        events = frames_of(socket)
        await socket.send(json.dumps({"type": "start", "message": "hi", "tools": [LOCATE]}))
        answers = {
            "approval": {"approved": False, "reason": "too dear"},
            "result": {"content": "Oslo"},
        }
        for request in [(await until(events, "tool_request"))[-1] for _ in answers]:
            command = {"type": "resolve", "run": request["run"], "call": request["call"]}
            await socket.send(json.dumps(command | answers[request["needs"]]))
        assert not only(await until(events, "done"), "tool_start")
    told = [message["content"] for message in model.requests[1].body["messages"][2:]]
    assert told == ["Error: The user denied this call. Reason: too dear", "Oslo"]


@pytest.mark.parametrize(("cancel", "code"), [(False, "request_expired"), (True, "run_ended")])
async def test_a_late_answer_is_refused(model, start, cancel, code):
    model.script(calls(("refund", {"order": 7})), says("ok"))
    gateway = await start(refund, runs={"request_timeout": 60 if cancel else 0.05})
    async with gateway.stream(message="hi") as events:
        run = (await until(events, "tool_request"))[-1]["run"]
        if cancel:
            await gateway.http.post(f"/v1/runs/{run}/cancel")
        rest = await until(events, "done")
    assert [e["is_error"] for e in only(rest, "tool_result")] == [True]
    assert rest[-1]["reason"] == ("cancelled" if cancel else "stop")
    late = await gateway.http.post(
        f"/v1/runs/{run}/resolve", json={"call": "call_0", "approved": True}
    )
    assert (late.status_code, late.json()["error"]["code"]) == (409, code)


async def test_mounted_in_fastapi_behind_its_middleware(model):
    inner = Gateway([note], store="memory", upstreams={"main": {"base_url": model.url}})
    app = FastAPI()
    app.mount("/ai", inner)
    app.middleware("http")(lambda request, call_next: call_next(request))
    go_on = asyncio.Event()
    model.script(calls(("note", {})), Reply(token("a"), go_on, token("b"), end()))
    async with serving(app) as outer:
        gateway = Running(f"{outer.url}/ai")
        async with gateway.http, gateway.stream(message="hi") as events:
            await until(events, "token")
            go_on.set()
            assert (await until(events, "done"))[-1]["text"] == "ab"
            async with gateway.socket() as socket:
                await socket.send('{"type": "start", "message": "hi"}')
                assert (await until(frames_of(socket), "done"))[-1]["text"] == "ab"
            assert (await gateway.http.get("/v1/tools")).json()["data"][0]["name"] == "note"
    await inner.close()
