"""No request, however large, slow or dense, takes the memory or the time of the others."""

import asyncio
import json
import re
from pathlib import Path

import pytest

from tests.support.model import Reply, Silence, calls, json_reply, says
from tests.support.servers import frames_of, only, until

MB = 1024 * 1024
HEAD = b"POST /v1/runs HTTP/1.1\r\nhost: localhost\r\n"
UPGRADE = (
    b"GET /v1/ws HTTP/1.1\r\nhost: localhost\r\nconnection: upgrade\r\nupgrade: websocket\r\n"
    b"sec-websocket-key: AAAAAAAAAAAAAAAAAAAAAA==\r\nsec-websocket-version: 13\r\n\r\n"
)


@pytest.fixture
def connect(cleanup):
    async def connect(gateway, data=b""):
        port = int(gateway.url.rpartition(":")[2])
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        cleanup.callback(writer.close)
        writer.write(data)
        return reader, writer

    return connect


@pytest.fixture
def begin_upload(connect):
    """Sends `sent` bytes of a request that is longer."""

    async def begin(gateway, kind, sent):
        if kind == "websocket":
            reader, writer = await connect(gateway, UPGRADE)
            await reader.readuntil(b"\r\n\r\n")
            writer.write(b"\x81\xff%b\0\0\0\0" % (sent + 1).to_bytes(8))
        elif kind == "chunked":
            head = HEAD + b"transfer-encoding: chunked\r\n\r\n%x\r\n" % (sent + 1)
            reader, writer = await connect(gateway, head)
        else:
            head = HEAD + b"content-length: %d\r\n\r\n" % (sent + 1)
            reader, writer = await connect(gateway, head)
        for _ in range(sent // MB):
            writer.write(b" " * MB)
            try:
                await writer.drain()
            except ConnectionError:
                break
        return reader

    return begin


def megabytes(gateway, field="VmRSS"):
    status = Path(f"/proc/{gateway.process.pid}/status").read_text()
    return int(re.search(rf"{field}:\s+(\d+)", status)[1]) / 1024


async def rest_of(reader):
    try:
        return await reader.read()
    except ConnectionResetError:
        return b""


async def test_refused_bodies_are_freed(model, launch, tmp_path):
    (tmp_path / "gateway.toml").write_text('[keys.a]\nkey = "a"\nquota.concurrent_runs = 1')
    gateway = await launch("--store", "memory", key="a")
    body = {"messages": [{"role": "user", "content": "x" * 10 * MB}]}

    async def refuse(path, status, **extra):
        data = json.dumps(body | extra).encode()
        for _ in range(10):
            assert (await gateway.http.post(path, content=data)).status_code == status
            model.requests.clear()

    before = megabytes(gateway)
    model.script(json_reply({"error": "no"}, 400))
    await refuse("/v1/chat/completions", 400)
    await refuse("/v1/runs", 400, server_tools=["absent"])
    model.script(Silence())
    async with gateway.socket() as first:
        await first.send('{"type": "start", "message": "hi"}')
        await model.request(0)
        await refuse("/v1/runs", 429)
        await refuse("/v1/chat/completions", 429)
        frame, sockets = json.dumps(body | {"type": "start"}), []
        for _ in range(10):
            sockets.append(socket := await gateway.socket())
            await socket.send(frame)
            assert json.loads(await socket.recv())["error"]["status"] == 429
        assert megabytes(gateway) - before < 80
        await asyncio.gather(*(socket.close() for socket in sockets))


@pytest.mark.parametrize("kind", ["sized", "chunked", "websocket"])
async def test_unfinished_uploads_share_a_budget_and_lock_nobody_out(launch, begin_upload, kind):
    gateway = await launch("--store", "memory")
    readers = [await begin_upload(gateway, kind, 30 * MB) for _ in range(24)]
    assert b"limits.upload_bytes" in await readers[0].readuntil(b"Try again")
    assert megabytes(gateway, "VmHWM") < 550
    assert (await gateway.run("x" * 20 * MB))[-1]["text"] == "ok"


@pytest.mark.parametrize(
    ("sent", "answer"),
    [
        (b"", b""),
        (b"POST /v1/ru", b"408"),
        (HEAD + b"content-length: 9\r\n\r\n{", b"408"),
        (HEAD + b"transfer-encoding: chunked\r\n\r\n9\r\n{", b"408"),
        (HEAD + b"content-length: 99999999\r\n\r\n{", b"413"),
    ],
)
@pytest.mark.parametrize("drips", [False, True])
async def test_a_request_that_stalls_or_drips_is_closed(start, connect, sent, answer, drips):
    if drips and b"9\r\n" in sent:
        sent = sent.replace(b"9\r\n", b"99999\r\n")
    reader, writer = await connect(await start(limits={"upload_timeout": 0.1}), sent)
    answered = asyncio.create_task(reader.read(12))
    while drips and sent and not answered.done():
        writer.write(b"a")
        await asyncio.wait([answered], timeout=0.02)
    assert (await answered)[9:] == answer
    await rest_of(reader)


async def test_a_slow_upload_that_keeps_going_and_an_idle_socket_are_left_alone(start):
    gateway = await start(limits={"upload_timeout": 0.4})

    async def slowly():
        for _ in range(16):
            yield b" " * 2000
            await asyncio.sleep(0.05)
        yield b'{"message": "hi"}'

    async with gateway.socket() as socket:
        assert (await gateway.http.post("/chat", content=slowly())).json() == {"reply": "ok"}
        await socket.send('{"type": "start", "message": "hi"}')
        assert (await until(frames_of(socket), "done"))[-1]["text"] == "ok"


@pytest.mark.parametrize(
    ("opening", "piece"),
    [
        (b"GET /", b"a"),
        (HEAD + b"x: ", b"a"),
        (HEAD, b"x: y\r\n"),
        (HEAD + b"transfer-encoding: chunked\r\n\r\n0\r\n", b"x: y\r\n"),
    ],
)
async def test_endless_headers_are_cut_off(start, connect, opening, piece):
    _, writer = await connect(await start(), opening)
    with pytest.raises(ConnectionError):
        for _ in range(200):
            writer.write(piece * 20_000)
            await writer.drain()
            await asyncio.sleep(0)


async def test_dense_json_is_refused_before_it_is_built(model, launch):
    gateway = await launch("--store", "memory")
    call = {"id": "c", "type": "function", "function": {"name": "f", "arguments": "[]," * 400_000}}
    history = {"messages": [{"role": "assistant", "tool_calls": [call] * 20}]}
    for body, status in [
        (b'{"message": "a", "x": [%b0]}' % (b"[]," * 10 * MB), 413),
        (b'{"message": "a\\\\", "x": [%b0]}' % (b'",\\"",' * 5 * MB), 413),
        (b'{"message": "a", "x": {%b"":0}}' % (b'"":0,' * 6 * MB), 413),
        (json.dumps(history).encode(), 413),
        (b'{"message": "%b\\ud800' % (b"\\\\" * 15 * MB), 400),
    ]:
        response = await gateway.http.post("/v1/runs", content=body)
        assert response.status_code == status
        assert status == 400 or "limits.json_values" in response.text
    async with gateway.socket() as socket:
        await socket.send(f'{{"type": "start", "x": [{"{}," * 5 * MB}0]}}')
        assert json.loads(await socket.recv())["error"]["status"] == 413

    dense = b"[%b0]" % (b"[]," * 8 * MB)
    model.script(Reply(b'data: {"choices": [], "x": %b}\n\n' % dense))
    assert (await gateway.run())[-1]["error"]["code"] == "upstream_too_large"
    model.script(Reply(b'{"data": [{"id": "m", "x": %b}]}' % dense))
    assert (await gateway.http.get("/v1/models")).status_code == 502
    model.script(calls(("f", f'{{"x": [{"[]," * 7 * MB}0]}}')), says())
    assert only(await gateway.run(), "tool_result")[0]["is_error"]
    assert megabytes(gateway, "VmHWM") < 300


async def test_large_requests_that_are_running_share_a_budget(model, start):
    model.script(Silence(), says("ok"))
    gateway, large = await start(limits={"running_bytes": 3 * MB}), "x" * 2 * MB
    async with gateway.socket() as socket:
        await socket.send(json.dumps({"type": "start", "message": large}))
        run = json.loads(await socket.recv())["run"]
        await model.request(0)
        refused = await gateway.http.post("/chat", json={"message": large})
        assert refused.status_code == 503 and "limits.running_bytes" in refused.text
        assert (await gateway.run("small"))[-1]["text"] == "ok"
        await socket.send(json.dumps({"type": "cancel", "run": run}))
        await until(frames_of(socket), "done")
    assert (await gateway.run(large))[-1]["text"] == "ok"


async def test_tiny_fragments_count_for_the_memory_that_they_take(start, connect):
    gateway = await start(limits={"body_bytes": MB, "upload_bytes": 2 * MB})
    reader, writer = await connect(gateway, UPGRADE)
    await reader.readuntil(b"\r\n\r\n")
    writer.write(b"\x01\x80\0\0\0\0" + b"\x00\x82\0\0\0\0ab" * 21_000)
    assert await reader.readuntil(b"limits.upload_bytes")


async def test_text_that_only_looks_dense_is_text(model, start):
    text = '[],{"a\\' * 2000
    gateway = await start(limits={"json_values": 20})
    await gateway.run(text)
    assert model.requests[0].body["messages"][0]["content"] == text
    response = await gateway.http.post("/chat", json={"message": text, "x": [0] * 20})
    assert response.status_code == 413


async def test_a_command_with_an_unknown_field_does_nothing(model, start, shop):
    model.script(calls(("refund", {"order": 7})), says("ok"))
    gateway = await start(*shop.tools)
    async with gateway.socket() as socket:
        await socket.send('{"type": "start", "message": "hi", "conversation": "c", "novel": 1}')
        frames = frames_of(socket)
        asked = (await until(frames, "tool_request"))[-1]
        run, yes = asked["run"], {"call": asked["call"], "approved": True}
        for command, field in [
            ({"type": "resolve", **yes}, "only_if"),
            ({"type": "cancel"}, "after"),
            ({"type": "subscribe"}, "from"),
        ]:
            await socket.send(json.dumps(command | {"run": run, "ref": 5, field: 1}))
            refused = await anext(frames)
            assert (refused["ref"], refused["error"]["param"]) == (5, field)
        for method, path, body in [
            ("POST", f"/v1/runs/{run}/resolve", yes | {"x": 1}),
            ("POST", f"/v1/runs/{run}/cancel", {"x": 1}),
            ("POST", "/v1/tokens", {"user": "u", "x": 1}),
            ("DELETE", f"/v1/runs/{run}", {"x": 1}),
            ("DELETE", "/v1/conversations/c?x=bob", None),
        ]:
            response = await gateway.http.request(method, path, json=body)
            assert (response.status_code, response.json()["error"]["param"]) == (400, "x")
        assert not shop.refunded
        await socket.send(json.dumps({"type": "resolve", "run": run} | yes))
        assert (await until(frames, "done"))[-1]["reason"] == "stop"
    assert shop.refunded == [7] and model.requests[0].body["novel"] == 1
