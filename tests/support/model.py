"""A stand-in for a hosted model API, on a real socket."""

import asyncio
import json
from dataclasses import dataclass, field

DROP = object()
"""A step that breaks the connection."""

DONE = b"data: [DONE]\n\n"


class Reply:
    """Each step is bytes to send, `DROP`, an `asyncio.Event` to wait for, or more steps."""

    def __init__(self, *steps, status=200, headers=None):
        self.steps = steps
        self.status = status
        self.headers = {"content-type": "text/event-stream"} | (headers or {})


class Silence:
    """A reply that never even sends its headers."""


@dataclass
class Received:
    path: str
    headers: dict
    body: dict | None
    hung_up: asyncio.Event = field(default_factory=asyncio.Event)
    sent: int = 0


def json_reply(content, status=200, **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    headers["content-type"] = "application/json"
    return Reply(json.dumps(content).encode(), status=status, headers=headers)


def chunk(delta=None, finish=None, id="chatcmpl-1", **fields):
    choice = {"index": 0, "delta": delta or {}, "finish_reason": finish}
    envelope = {"id": id, "object": "chat.completion.chunk", "created": 1, "model": "mock"}
    return b"data: %b\n\n" % json.dumps(envelope | {"choices": [choice]} | fields).encode()


def token(text, **fields):
    return chunk({"content": text}, **fields)


def call(name, arguments, index=0, id=None, **fields):
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    entry = {"index": index, "id": id or f"call_{index}", "type": "function"}
    return chunk(
        {"tool_calls": [entry | {"function": {"name": name, "arguments": text}}]}, **fields
    )


def fragment(text, index=0):
    return chunk({"tool_calls": [{"index": index, "function": {"arguments": text}}]})


def end(finish="stop", **fields):
    usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}
    return chunk(finish=finish, **fields) + chunk(choices=[], usage=usage, **fields) + DONE


def says(*texts, **fields):
    return Reply(*(token(text, **fields) for text in texts), end(**fields))


def calls(*wanted):
    """A round that makes these (name, arguments) calls."""
    made = (call(name, arguments, index) for index, (name, arguments) in enumerate(wanted))
    return Reply(*made, end("tool_calls"))


class MockModel:
    """Gives the replies of its script in turn, and the last one from then on.

    A reply may also be a function from the `Received` request to a reply.
    """

    def __init__(self):
        self.requests = []
        self._script = [says("ok")]
        self._arrived = asyncio.Condition()
        self._connections = set()

    def script(self, *replies):
        self._script = list(replies)

    async def request(self, number):
        """Waits for the request with this index."""
        async with self._arrived:
            await self._arrived.wait_for(lambda: len(self.requests) > number)
        return self.requests[number]

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0, backlog=1024)
        self.url = f"http://127.0.0.1:{self._server.sockets[0].getsockname()[1]}/v1"
        return self

    async def __aexit__(self, *error):
        self._server.close()
        for task in self._connections:
            task.cancel()
        await asyncio.gather(*self._connections, return_exceptions=True)

    async def _serve(self, reader, writer):
        self._connections.add(task := asyncio.current_task())
        received = answering = None
        try:
            while True:
                received = await self._read(reader)
                reply = self._script.pop(0) if len(self._script) > 1 else self._script[0]
                async with self._arrived:
                    self.requests.append(received)
                    self._arrived.notify_all()
                reply = reply(received) if callable(reply) else reply
                answering = asyncio.create_task(self._answer(reply, received, writer))
        except (asyncio.IncompleteReadError, ConnectionError, asyncio.CancelledError):
            if received:
                received.hung_up.set()
        finally:
            if answering:
                answering.cancel()
            writer.close()
            self._connections.discard(task)

    async def _read(self, reader):
        first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
        headers = {name.lower(): value for name, value in (x.split(": ", 1) for x in lines)}
        body = await reader.readexactly(int(headers.get("content-length", 0)))
        return Received(first.split()[1], headers, json.loads(body) if body else None)

    async def _answer(self, reply, received, writer):
        if isinstance(reply, Silence):
            return
        headers = "".join(f"{name}: {value}\r\n" for name, value in reply.headers.items())
        writer.write(f"HTTP/1.1 {reply.status} X\r\n{headers}".encode())
        writer.write(b"transfer-encoding: chunked\r\n\r\n")
        try:
            await self._play(reply.steps, received, writer)
            writer.write(b"0\r\n\r\n")
        except ConnectionError:
            writer.close()

    async def _play(self, steps, received, writer):
        for step in steps:
            if step is DROP:
                raise ConnectionError
            if isinstance(step, asyncio.Event):
                await step.wait()
            elif isinstance(step, bytes):
                writer.write(b"%x\r\n%b\r\n" % (len(step), step) if step else b"")
                received.sent += len(step)
                await writer.drain()
                await asyncio.sleep(0)
            else:
                await self._play(step, received, writer)
