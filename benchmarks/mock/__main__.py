"""Serves the mock model on loopback: `python -m benchmarks.mock PORT`."""

import asyncio
import gc
import sys
import time

import httptools
import uvloop
from msgspec.json import encode

from benchmarks.mock.frames import DIALECTS
from benchmarks.mock.model import Model, Writes

STREAM = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
PLAIN = b"HTTP/1.1 %b\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n%b"


class Connection(asyncio.Protocol):
    def __init__(self, model: Model, waiting: dict["Connection", asyncio.TimerHandle]) -> None:
        self.model, self.waiting = model, waiting
        self.parser = httptools.HttpRequestParser(self)

    def connection_made(self, transport: asyncio.Transport) -> None:
        self.transport = transport

    def connection_lost(self, error: Exception | None) -> None:
        if timer := self.waiting.pop(self, None):
            timer.cancel()
        del self.parser  # the collector is off, and this is the only cycle

    def data_received(self, data: bytes) -> None:
        self.parser.feed_data(data)

    def on_message_begin(self) -> None:
        self.path, self.body = b"", []

    def on_url(self, piece: bytes) -> None:
        self.path += piece

    def on_body(self, piece: bytes) -> None:
        self.body.append(piece)

    def on_message_complete(self) -> None:
        if self.path == b"/release":
            self.release()
            return self.reply(b"200 OK", {})
        if self.path not in DIALECTS:
            return self.reply(b"404 Not Found", {"error": {"message": "mock: no such path"}})
        try:
            self.writes: Writes = self.model.answer(DIALECTS[self.path], b"".join(self.body))
        except ValueError as error:
            return self.reply(b"400 Bad Request", {"error": {"message": f"mock: {error}"}})
        return self.write(STREAM)

    def reply(self, status: bytes, content: object) -> None:
        body = encode(content)
        self.transport.write(PLAIN % (status, len(body), body))

    def write(self, head: bytes = b"") -> None:
        frames, due = next(self.writes)
        end = b"\r\n" if due else b"\r\n0\r\n\r\n"
        self.transport.writelines((b"%b%x\r\n" % (head, len(frames)), frames, end))
        if due:
            delay = max(due - time.monotonic(), 0.001)
            self.waiting[self] = asyncio.get_running_loop().call_later(delay, self.write)
        else:
            self.waiting.pop(self, None)

    def release(self) -> None:
        self.model.releases += 1
        for connection, timer in list(self.waiting.items()):
            timer.cancel()
            connection.write()


async def serve(port: int) -> None:
    model, waiting = Model(), {}
    server = await asyncio.get_running_loop().create_server(
        lambda: Connection(model, waiting), "127.0.0.1", port, backlog=4096
    )
    await server.serve_forever()


if __name__ == "__main__":
    gc.disable()  # a collection would be counted as the server's delay
    uvloop.run(serve(int(sys.argv[1])))
