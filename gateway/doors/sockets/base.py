"""What every WebSocket does: admit the client, take its commands in order, and relay runs."""

import asyncio
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import msgspec
from starlette.requests import HTTPConnection
from starlette.types import Message, Receive, Scope, Send

from gateway.callers import Caller
from gateway.doors.auth import Gate
from gateway.doors.delivery import drain, error_response
from gateway.doors.senders import headers_of
from gateway.doors.socket_writer import SocketWriter, expire, text_frames
from gateway.doors.uploads import Uploads
from gateway.errors import BadRequest, Failure, GatewayError, TooLarge
from gateway.events import Event
from gateway.messages import Json
from gateway.runs.manager import Runs
from gateway.runs.services import Services
from gateway.runs.subscription import Subscription
from gateway.streaming.jsontext import decode_request, with_digits


class Sockets:
    """All the WebSockets of one node."""

    def __init__(self, services: Services, runs: Runs, gate: Gate) -> None:
        self.settings = services.settings
        self.runs = runs
        self.gate = gate
        self.open = 0
        self.memory = Uploads(self.settings.limits)
        """A budget like that of the uploads, for what sockets hold between requests."""
        self._per_user: Counter[str] = Counter()

    async def serve(self, kind: type["Socket"], scope: Scope, receive: Receive, send: Send) -> None:
        connection, headers = HTTPConnection(scope), headers_of(scope)
        await receive()
        try:
            self.gate.check_source(connection, headers)
            caller = await self.gate.identify(connection, headers)
            self._check_room(caller)
        except GatewayError as error:
            if "websocket.http.response" in scope.get("extensions", {}):
                await error_response(error.failure, kind.error_body)(scope, receive, send)
            else:
                await send({"type": "websocket.close", "code": 1008})
            return
        self.open += 1
        self._per_user[caller.account] += 1
        try:
            with suppress(OSError, TimeoutError):  # the client is gone, or reads nothing
                await send({"type": "websocket.accept"})
                await kind(self, connection, caller, send).serve(receive)
        finally:
            self.open -= 1
            self._per_user[caller.account] -= 1
            if not self._per_user[caller.account]:
                del self._per_user[caller.account]

    def _check_room(self, caller: Caller) -> None:
        limits = self.settings.limits
        if self.open >= limits.sockets:
            raise too_many(f"The gateway has {limits.sockets} sockets open (limits.sockets).")
        if caller.parent and self._per_user[caller.account] >= limits.sockets_per_user:
            raise too_many("This user has too many sockets open (limits.sockets_per_user).")


@dataclass
class SocketDoor:
    """A class, since Starlette would hand a plain function its own WebSocket object."""

    sockets: Sockets
    kind: type["Socket"]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self.sockets.serve(self.kind, scope, receive, send)


class Socket(ABC):
    """One client's socket. A subclass is a protocol."""

    echoed: ClassVar[Sequence[str]]
    """The fields of a command that tell the client which one was refused."""

    def __init__(self, sockets: Sockets, connection: HTTPConnection, caller: Caller, send: Send):
        self.sockets = sockets
        self.runs = sockets.runs
        self.gate = sockets.gate
        self.limits = sockets.settings.limits
        self.headers = headers_of(connection.scope)
        self.caller = caller
        self._connection = connection
        self._tasks: set[asyncio.Task[None]] = set()
        self._lifetime = asyncio.timeout(None)
        patience, end = sockets.settings.runs.send_timeout, partial(expire, self._lifetime)
        self._writer = SocketWriter(connection.scope, send, patience, end)

    @abstractmethod
    async def obey(self, command: Json, size: int) -> None:
        """Commands come one at a time and in order, so this must not wait for a run."""

    @staticmethod
    @abstractmethod
    def error_body(failure: Failure) -> Json: ...

    @abstractmethod
    def refusal(self, failure: Failure, about: Json) -> Json: ...

    async def serve(self, receive: Receive) -> None:
        try:
            async with self._lifetime:
                while (message := await receive())["type"] == "websocket.receive":
                    await self._take(message)
        finally:
            self._writer.close()
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _take(self, message: Message) -> None:
        about: Json = {}
        try:
            command, size = self._consume(message)
            about = {k: command[k] for k in self.echoed if isinstance(command.get(k), str | int)}
            if self.caller.parent:  # its token may have expired since the socket opened
                self.caller = await self.gate.identify(self._connection, self.headers)
            await self.obey(command, size)
        except GatewayError as error:
            await self.write(self.refusal(error.handled(), about))

    def _consume(self, message: Message) -> tuple[Json, int]:
        """Empties the message, so that a large frame is not held beside its decoded form."""
        if wire := self._writer.wire:
            wire.on_message()
        if message.pop("bytes", None) is not None:
            raise BadRequest("Commands are JSON text frames, not binary ones.")
        data = message.pop("text").encode()
        if len(data) > self.limits.body_bytes:
            raise TooLarge("frame", self.limits.body_bytes)
        command = decode_request(data, self.limits.json_values)
        if "arguments" in command:
            command = with_digits(command, data, "arguments")
        return command, len(data)

    def check_room(self) -> None:
        if len(self._tasks) >= (limit := self.limits.runs_per_socket):
            raise too_many(f"This socket follows {limit} runs already (limits.runs_per_socket).")

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """A task for one run. Closing the socket cancels it; if it fails, the socket closes."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._forget)
        return task

    def _forget(self, task: asyncio.Task[None]) -> None:
        self._tasks.remove(task)
        if not task.cancelled() and (error := task.exception()):
            expire(self._lifetime)
            if not isinstance(error, OSError | RuntimeError):  # closed under us
                raise error

    async def relay(
        self, subscription: Subscription, encode: Callable[[Sequence[Event]], list[bytes]]
    ) -> None:
        """Sends a run's events until it ends. `encode` gives the text of each frame."""
        wire = self._writer.wire

        def write_now(events: Sequence[Event]) -> bool:
            if wire is None or not wire.writable or wire.transport.is_closing():
                return False
            wire.transport.write(text_frames(encode(events)))
            return True

        async def write(events: Sequence[Event]) -> None:
            if events and not write_now(events):
                await self.send(encode(events))

        await drain(subscription, write_now, write)

    async def write(self, content: Json) -> None:
        await self.send([msgspec.json.encode(content)])

    async def send(self, texts: list[bytes]) -> None:
        for text in texts:
            await self._writer.send({"type": "websocket.send", "text": text.decode()})


def too_many(message: str) -> GatewayError:
    return GatewayError(429, "rate_limit_exceeded", message, retry_after="1")
