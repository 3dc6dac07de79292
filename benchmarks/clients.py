"""Connections that only note what arrives and when, so that the load stays cheap."""

import asyncio
import random
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

import aiohttp
import httptools
import msgspec

from benchmarks.doors import UNIQUE
from benchmarks.replies import Reply

LAST_FRAMES = ("done", "rejected", "error", "response.completed", "response.incomplete")


def new_id() -> bytes:
    return b"unique-%016x" % random.getrandbits(64)


class HttpClient(asyncio.Protocol):
    """One request at a time on a connection that is kept alive."""

    def __init__(self) -> None:
        self.parser = httptools.HttpResponseParser(self)
        self.reply = Reply()

    def send(self, request: bytes) -> Reply:
        self.reply = Reply()
        if self.transport.is_closing():
            self.reply.end()
        else:
            self.transport.write(request.replace(UNIQUE.encode(), new_id()))
        return self.reply

    def connection_made(self, transport: asyncio.Transport) -> None:
        self.transport = transport

    def data_received(self, data: bytes) -> None:
        self.parser.feed_data(data)

    def on_header(self, name: bytes, value: bytes) -> None:
        self.reply.headers[name.lower()] = value

    def on_body(self, piece: bytes) -> None:
        self.reply.add(piece)

    def on_message_complete(self) -> None:
        self.reply.status = self.parser.get_status_code()
        self.reply.end()

    def connection_lost(self, error: Exception | None) -> None:
        self.reply.end()


class Envelope(msgspec.Struct):
    type: str
    run: str | None = None
    ref: str | None = None
    stream_id: str | None = None


class WebSocketClient:
    """Any number of runs on one socket. Frames are noted as SSE lines, for one reader of both."""

    def __init__(self, socket: aiohttp.ClientWebSocketResponse, tasks: asyncio.TaskGroup) -> None:
        self.socket, self.tasks = socket, tasks
        self.replies: dict[str | None, Reply] = {}

    def send(self, request: bytes) -> Reply:
        ref = new_id()
        reply = self.replies[ref.decode()] = Reply()
        command = request.replace(UNIQUE.encode(), ref, 1)
        self.tasks.create_task(self.socket.send_frame(command, aiohttp.WSMsgType.TEXT))
        return reply

    async def read(self) -> None:
        decode = msgspec.json.Decoder(Envelope).decode
        async for message in self.socket:
            event = decode(message.data)
            if event.type in ("start", "rejected"):
                self.replies[event.run] = self.replies.pop(event.ref)
            name = event.stream_id or event.run
            self.replies[name].add(b"data: %b\n" % message.data.encode())
            if event.type in LAST_FRAMES:
                self.replies.pop(name).end()
        for reply in self.replies.values():
            reply.end()


Client = HttpClient | WebSocketClient


@asynccontextmanager
async def http_client(port: int) -> AsyncIterator[HttpClient]:
    loop = asyncio.get_running_loop()
    transport, client = await loop.create_connection(HttpClient, "127.0.0.1", port)
    try:
        yield client
    finally:
        transport.abort()


@asynccontextmanager
async def websocket_client(port: int, path: str) -> AsyncIterator[WebSocketClient]:
    async with AsyncExitStack() as stack:
        session = await stack.enter_async_context(aiohttp.ClientSession())
        socket = await session.ws_connect(f"ws://127.0.0.1:{port}{path}", max_msg_size=0)
        tasks = await stack.enter_async_context(asyncio.TaskGroup())
        stack.push_async_callback(socket.close)
        client = WebSocketClient(socket, tasks)
        tasks.create_task(client.read())
        yield client
