"""However an upstream frames, splits, encrypts or breaks its response, on the real event loop."""

import asyncio
import contextvars
import random
import ssl

import pytest
import trustme

from gateway import tool
from gateway.upstream import socket_reader
from tests.support.model import Reply, call, end, says, token
from tests.support.servers import until


def http_chunk(data):
    return b"%x\r\n%b\r\n" % (len(data), data)


TEXTS = [f"北{n}" for n in range(30)] + ["x" * 70_000, "end"]
FRAMES = [*map(token, TEXTS), end()]
BODY = b"".join(FRAMES)
CHUNKS = b"".join(map(http_chunk, FRAMES))
CHUNKED = b"transfer-encoding: chunked\r\n\r\n"
RESPONSES = {
    "chunked": (CHUNKED + CHUNKS + b"0\r\n\r\n", None),
    "sized": (b"content-length: %d\r\n\r\n%b" % (len(BODY), BODY), None),
    "until-close": (b"\r\n" + BODY, None),
    "cut": (CHUNKED + CHUNKS[:900], "upstream_disconnected"),
    "malformed": (
        CHUNKED + CHUNKS[: CHUNKS.index(b"\n\n\r\n") + 4] + b"zz\r\n",
        "upstream_disconnected",
    ),
    "a web page": (b"content-type: text/html\r\n\r\n<p>", "upstream_error"),
    "gzip": (b"content-encoding: gzip\r\n\r\n", "upstream_error"),
}


@pytest.mark.parametrize(("scheme", "pure_python"), [("http", ""), ("https", ""), ("http", "1")])
async def test_every_framing(scheme, pure_python, launch, tmp_path):
    authority, tls, rng = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), random.Random(1)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")

    async def respond(reader, writer):
        await reader.readuntil(b"<")
        name = (await reader.readuntil(b">"))[:-1].decode()
        rest = b"HTTP/1.1 200 OK\r\nconnection: close\r\n" + RESPONSES[name][0]
        while rest and not writer.is_closing():
            size = 40_000 if rest[:400] == b"x" * 400 else rng.randrange(1, 120)
            writer.write(rest[:size])
            rest = rest[size:]
            await asyncio.sleep(0.001)  # so that each piece is a read of its own
        if name == "malformed":
            await reader.read()
        writer.close()

    server = await asyncio.start_server(
        respond, "127.0.0.1", 0, ssl=tls if scheme == "https" else None
    )
    url = f"{scheme}://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1"
    async with server:
        env = {"LLM_BASE_URL": url, "SSL_CERT_FILE": str(tmp_path / "ca.pem")}
        env["AIOHTTP_NO_EXTENSIONS"] = pure_python
        gateway = await launch("--store", "memory", env=env)
        asked = (gateway.http.post("/chat", json={"message": f"<{name}>"}) for name in RESPONSES)
        answers = [response.json() for response in await asyncio.gather(*asked)]
    for answer, (_, code) in zip(answers, RESPONSES.values(), strict=True):
        assert answer["error"]["code"] == code if code else answer == {"reply": "".join(TEXTS)}


@pytest.fixture
def tapped(monkeypatch):
    event, enter = asyncio.Event(), socket_reader._SocketReader.__enter__
    monkeypatch.setattr(
        socket_reader._SocketReader, "__enter__", lambda self: event.set() or enter(self)
    )
    return event


async def test_a_response_that_nobody_asked_for_is_not_the_next_callers_answer(start, tapped):
    head, connections = b"HTTP/1.1 200 OK\r\n" + CHUNKED, []

    def last_chunks(text):
        return http_chunk(token(text) + end()) + http_chunk(b"")

    async def respond(reader, writer):
        connections.append(writer)
        await reader.readuntil(b"<hi>")
        writer.write(head)
        await tapped.wait()
        writer.write(last_chunks("mine") + head + last_chunks("stray")[:-5])

    async with await asyncio.start_server(respond, "127.0.0.1", 0) as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1"
        gateway = await start(upstream={"base_url": url, "timeout": 2})
        for _ in range(2):
            tapped.clear()
            assert (await gateway.run("<hi>"))[-1]["text"] == "mine"
        assert len(connections) == 2
        for writer in connections:
            writer.close()


async def test_a_read_just_after_a_cancel_is_not_passed_on(model, start, monkeypatch):
    go_on, received = asyncio.Event(), socket_reader._SocketReader.data_received

    def cancel_first(self, data):
        if b"late" in data:
            gateway.app.manager.node.runs[run].stop("cancelled")
        received(self, data)

    monkeypatch.setattr(socket_reader._SocketReader, "data_received", cancel_first)
    model.script(Reply(token("a"), go_on, token("late"), asyncio.Event()))
    gateway = await start()
    async with gateway.stream(message="hi") as events:
        run = (await until(events, "token"))[-1]["run"]
        go_on.set()
        done = await anext(events)
    assert (done["type"], done["text"]) == ("done", "a")


async def test_a_trickle_is_tapped_in_its_own_requests_context(model, start, tapped):
    """Also fails if a new aiohttp or httpx-aiohttp has quietly put the tap out of use."""
    who, go_on = contextvars.ContextVar("who"), asyncio.Event()

    async def auth(request):
        who.set(request.headers["who"])
        return who.get()

    @tool(read_only=True)
    async def whoami(why: str) -> str:
        """Reads the context."""
        return who.get()

    gateway = await start(whoami, auth=auth)
    await gateway.run(headers={"who": "the one who opened the connection"})
    tapped.clear()
    model.script(Reply(go_on, call("whoami", {"why": "a"}), end()), says("ok"))
    running = asyncio.create_task(gateway.run(headers={"who": "me"}))
    await tapped.wait()
    go_on.set()
    await running
    assert model.requests[-1].body["messages"][-1]["content"] == "me"
