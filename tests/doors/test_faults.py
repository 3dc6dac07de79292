"""Bad requests, failing upstreams, and clients that leave or stop reading."""

import asyncio
import itertools
import json
import socket

import psutil
import pytest
from starlette.applications import Starlette
from starlette.routing import Mount

from gateway import Gateway
from tests.support.model import Reply, Silence, end, json_reply, says, token
from tests.support.servers import frames_of, serving, stray_tasks, until

HI = [{"role": "user", "content": "hi"}]
REQUESTS = [
    ("/chat", {"message": "hi"}),
    ("/v1/runs", {"message": "hi"}),
    ("/v1/chat/completions", {"messages": HI}),
    ("/v1/chat/completions", {"messages": HI, "stream": True}),
    ("/v1/embeddings", {"model": "e", "input": "hi"}),
]
every_door = pytest.mark.parametrize(("path", "body"), REQUESTS)


async def post_raw(gateway, path, body):
    """A client that reads only when told to."""
    client = socket.socket()
    client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    client.connect(("127.0.0.1", int(gateway.url.rpartition(":")[2])))
    reader, writer = await asyncio.open_connection(sock=client)
    data = json.dumps(body)
    head = f"POST {path} HTTP/1.1\r\nhost: localhost\r\ncontent-length: {len(data)}\r\n\r\n"
    writer.write((head + data).encode())
    return reader, writer


@pytest.mark.parametrize(
    ("path", "body", "named"),
    [
        ("/chat", b"{", "not valid JSON"),
        ("/chat", b"[]", "JSON object"),
        ("/chat", b'{"message": "\xff"}', "utf-8"),
        ("/chat", b"{}", "`message`"),
        ("/chat", b'{"message": 1}', "`message`"),
        ("/v1/runs", b'{"message": "a", "detach": "yes"}', "`detach`"),
        ("/v1/runs", b'{"message": "a", "server_tools": ["x"]}', "'x'"),
        ("/v1/runs", b'{"message": "a", "x": %b}' % (b"[" * 200 + b"]" * 200), "128 levels"),
        ("/v1/runs", b"[" * 100_000, "128 levels"),
        ("/v1/chat/completions", b"{}", "`messages`"),
        ("/v1/chat/completions", b'{"messages": [{"role": "x"}]}', "`messages[0].role`"),
        ("/v1/chat/completions", b'{"messages": [{"role": "tool"}]}', "`tool_call_id`"),
        ("/v1/embeddings", b'{"model": "e"}', "`input`"),
    ],
    ids=lambda value: str(value)[:30],
)
async def test_a_bad_request_names_its_fault(model, start, path, body, named):
    response = await (await start()).http.post(path, content=body)
    assert response.status_code == 400 and named in response.json()["error"]["message"]
    assert not model.requests


async def test_half_an_emoji_from_a_client_is_mended(model, start):
    await (await start()).http.post("/chat", content=rb'{"message": "cut \ud83d"}')
    assert model.requests[0].body["messages"][0]["content"] == "cut \ufffd"


async def test_unknown_routes_and_methods_are_json_errors(start):
    http = (await start()).http
    assert "/v1" in (await http.post("/chat/completions")).json()["error"]["message"]
    assert (await http.put("/v1/runs")).json()["error"]["code"] == "method_not_allowed"


async def test_sizes_past_the_limits_are_refused(model, start):
    limits = {"body_bytes": 1000, "reply_bytes": 5000, "sockets": 1, "runs_per_socket": 1}
    gateway = await start(limits=limits)

    async def undeclared():
        yield b" " * 2000

    for content in (b" " * 2000, undeclared()):
        assert (await gateway.http.post("/chat", content=content)).status_code == 413
    model.script(Reply(itertools.repeat(token("a"))), Silence())
    assert "reply_bytes" in (await gateway.run())[-1]["error"]["message"]

    async with gateway.socket() as one:
        for text, limit in (("x" * 2000, "body_bytes"), ("a", None), ("b", "runs_per_socket")):
            await one.send(json.dumps({"type": "start", "message": text}))
            if limit:
                assert limit in (await until(frames_of(one), "rejected"))[-1]["error"]["message"]
        with pytest.raises(Exception, match="429"):
            await gateway.socket()


@every_door
async def test_an_upstream_refusal_keeps_its_status_and_hides_the_key(model, start, path, body):
    gateway = await start(upstream={"api_key": "sk-very-secret"})
    model.script(
        json_reply({"error": {"message": "Slow down"}}, 429, retry_after="7"),
        json_reply(
            {"error": {"message": "Bad key sk-very-secret", "param": "sk-very-secret"}}, 401
        ),
    )
    limited, refused = [await gateway.http.post(path, json=body) for _ in range(2)]
    assert (limited.status_code, limited.headers["retry-after"]) == (429, "7")
    assert "Slow down" in limited.json()["error"]["message"]
    assert refused.status_code == 401 and "LLM_API_KEY" in refused.text
    assert "sk-very-secret" not in refused.text
    assert model.requests[0].headers["authorization"] == "Bearer sk-very-secret"


async def test_an_upstream_that_is_down_says_what_to_check(start, caplog):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unheard.getsockname()[1]}/v1"
        gateway = await start(upstream={"base_url": url})
        for path, body in REQUESTS:
            response = await gateway.http.post(path, json=body)
            assert response.status_code == 502 and "LLM_BASE_URL" in response.text
            assert "127.0.0.1" not in response.text and url in caplog.text
        async with gateway.socket() as ws:
            await ws.send('{"type": "start", "message": "hi"}')
            events = await until(frames_of(ws), "done")
    assert [e["type"] for e in events] == ["start", "done"]
    assert events[1]["error"]["code"] == "upstream_unreachable"


async def test_comments_are_not_progress(model, start):
    model.script(Reply(token("a"), itertools.repeat(b": keep-alive\n\n")))
    done = (await (await start(upstream={"timeout": 0.3})).run())[-1]
    assert (done["reason"], done["text"], done["error"]["code"]) == (
        "error",
        "a",
        "upstream_timeout",
    )
    await model.requests[0].hung_up.wait()


async def test_an_upstream_that_stays_open_after_its_end_is_not_waited_for(model, start):
    model.script(Reply(token("a"), end(), asyncio.Event()))
    assert (await (await start()).run())[-1]["reason"] == "stop"


async def test_connections_to_the_upstream_are_reused(model, start):
    gateway = await start()
    for _ in range(3):
        await gateway.run()
    assert len(model._connections) == 1


@pytest.mark.parametrize(("path", "body"), [REQUESTS[1], REQUESTS[3]])
async def test_heartbeats_come_even_before_the_upstream_answers(model, start, path, body):
    model.script(Silence())
    reader, writer = await post_raw(await start(runs={"heartbeat": 0.02}), path, body)
    assert await reader.readline() == b"HTTP/1.1 200 OK\r\n"
    for _ in range(3):
        await reader.readuntil(b": ping\n")
    writer.close()


@every_door
@pytest.mark.parametrize("spoken", [False, True])
async def test_a_client_that_leaves_closes_the_upstream(model, start, path, body, spoken):
    model.script(Reply(token("a"), asyncio.Event()) if spoken else Silence())
    gateway = await start(runs={"grace": 0.05 if spoken else 600})
    reader, writer = await post_raw(gateway, path, body)
    request = await model.request(0)
    if spoken and (path == "/v1/runs" or body.get("stream")):
        await reader.readuntil(b'"a"')
    writer.close()
    await request.hung_up.wait()
    await asyncio.gather(*(run.task for run in gateway.app.manager.node.runs.values()))
    assert await stray_tasks(gateway) == []


@pytest.mark.parametrize("door", ["sse", "drop-in", "websocket"])
async def test_a_client_that_stops_reading_holds_back_only_its_own_run(model, start, door, caplog):
    model.script(Reply(itertools.repeat(token("x" * 50_000))), says("free"))
    gateway = await start(runs={"send_timeout": 1, "grace": 0})
    if door == "websocket":
        client = await gateway.socket(max_queue=1, compression=None)
        await client.send('{"type": "start", "message": "hi"}')
        client = client.transport
    else:
        _, client = await post_raw(gateway, *REQUESTS[1 if door == "sse" else 3])
    endless = await model.request(0)
    assert (await gateway.run())[-1]["text"] == "free"
    await endless.hung_up.wait()
    assert endless.sent < 40_000_000  # mostly the kernel's buffers
    address = client.get_extra_info("sockname")
    assert [c for c in psutil.Process().net_connections() if c.raddr == address] == []
    assert [record.message for record in caplog.records if record.levelname == "ERROR"] == []
    client.close()


async def test_a_stalled_reader_of_a_detached_run_holds_little(model, start):
    sent = asyncio.Event()
    model.script(Reply([token("x" * 10_000)] * 2000, token("last"), sent))
    gateway = await start()
    _, stalled = await post_raw(gateway, "/v1/runs", {"message": "hi", "detach": True})
    await model.request(0)
    [run] = gateway.app.manager.node.runs.values()
    async with gateway.stream(f"/v1/runs/{run.id}/events") as events:
        while (await anext(events)).get("text") != "last":
            pass
        assert len(run.journal.subscribers[0]._backlog) < 300
    stalled.close()


async def test_a_slow_reader_loses_nothing(model, start):
    texts = [f"{n:05}" * 400 for n in range(5000)]
    model.script(says(*texts))
    gateway = await start()
    async with gateway.stream(message="hi") as events:
        first = await anext(events)
        # A second subscriber is not held up, and lets the run go on to its end.
        assert (await gateway.replay(first["run"]))[-1]["reason"] == "stop"
        assert [e["text"] async for e in events if e["type"] == "token"] == texts


@pytest.mark.parametrize("door", ["sse", "websocket"])
async def test_a_client_that_stops_reading_is_dropped_by_a_mounted_gateway_too(model, door):
    model.script(Reply(itertools.repeat(token("x" * 50_000))))
    upstreams, runs = {"main": {"base_url": model.url}}, {"send_timeout": 0.2, "grace": 0}
    app = Gateway(store="memory", upstreams=upstreams, runs=runs)
    async with app, serving(Starlette(routes=[Mount("/", app)])) as gateway:
        if door == "websocket":
            socket = await gateway.socket(max_queue=1, compression=None)
            await socket.send('{"type": "start", "message": "hi"}')
            client = socket.transport
        else:
            _, writer = await post_raw(gateway, *REQUESTS[1])
            client = writer.transport
        await (await model.request(0)).hung_up.wait()
        client.abort()
