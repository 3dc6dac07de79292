"""Many runs on one socket: commands come in, and events go out one to a frame."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

import msgspec
from msgspec import Struct
from starlette.requests import HTTPConnection
from starlette.types import Message, Receive, Scope, Send

from gateway.callers import Caller
from gateway.commands import Cursor, Name, Ref, Resolution
from gateway.config.settings import Settings
from gateway.dialects import native
from gateway.doors.auth import Gate
from gateway.doors.delivery import drain, error_response
from gateway.doors.endpoint import headers_of, sender_of
from gateway.doors.socket_writer import SocketWriter, text_frames
from gateway.errors import BadRequest, GatewayError, TooLarge
from gateway.events import Event
from gateway.messages import Json
from gateway.runs.manager import Runs
from gateway.runs.subscription import Subscription
from gateway.streaming.jsontext import checked, decode_request


class _Command(Struct):
    type: str
    ref: Ref = None
    idempotency_key: Name | None = None


class _About(Struct):
    run: Name
    after: Cursor = 0


class WebSocketDoor:
    def __init__(self, settings: Settings, runs: Runs, gate: Gate) -> None:
        self.settings = settings
        self.runs = runs
        self.gate = gate
        self.open_sockets = 0
        self._per_user: Counter[str] = Counter()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        connection, headers = HTTPConnection(scope), headers_of(scope)
        await receive()
        try:
            self.gate.check_source(connection, headers)
            caller = await self.gate.identify(connection, headers)
            self._check_room(caller)
        except GatewayError as error:
            if "websocket.http.response" in scope.get("extensions", {}):
                await error_response(error.failure, native.error_body)(scope, receive, send)
            else:
                await send({"type": "websocket.close", "code": 1008})
            return
        self.open_sockets += 1
        self._per_user[caller.account] += 1
        try:
            with suppress(OSError, TimeoutError):  # the client is gone, or reads nothing
                await send({"type": "websocket.accept"})
                await _Socket(self, connection, headers, caller, send).serve(receive)
        finally:
            self.open_sockets -= 1
            self._per_user[caller.account] -= 1
            if not self._per_user[caller.account]:
                del self._per_user[caller.account]

    def _check_room(self, caller: Caller) -> None:
        limits = self.settings.limits
        if self.open_sockets >= limits.sockets:
            raise _too_many(f"The gateway has {limits.sockets} sockets open (limits.sockets).")
        if caller.parent and self._per_user[caller.account] >= limits.sockets_per_user:
            raise _too_many("This user has too many sockets open (limits.sockets_per_user).")


class _Socket:
    def __init__(
        self,
        door: WebSocketDoor,
        connection: HTTPConnection,
        headers: dict[str, str],
        caller: Caller,
        send: Send,
    ) -> None:
        self._door = door
        self._runs = door.runs
        self._connection = connection
        self._headers = headers
        self._caller = caller
        self._socket = SocketWriter(connection.scope, send, door.settings.runs.send_timeout)
        self._relays: dict[str, asyncio.Task[None]] = {}
        self._lifetime = asyncio.timeout(None)

    async def serve(self, receive: Receive) -> None:
        """Commands are carried out in order, so a `cancel` can follow its `subscribe`."""
        try:
            async with self._lifetime:
                while (message := await receive())["type"] == "websocket.receive":
                    await self._obey(message)
        finally:
            relays = list(self._relays.values())
            for relay in relays:
                relay.cancel()
            await asyncio.gather(*relays, return_exceptions=True)

    async def _obey(self, message: Message) -> None:
        about: Json = {"ref": None}
        try:
            body = self._consume(message)
            about |= {
                k: body[k] for k in ("ref", "run", "call") if isinstance(body.get(k), str | int)
            }
            if self._caller.parent:  # its token may have expired since the socket opened
                self._caller = await self._door.gate.identify(self._connection, self._headers)
            await self._dispatch(checked(body, _Command), body)
        except GatewayError as error:
            await self._write({"type": "rejected", **about, "error": error.failure})

    def _consume(self, message: Message) -> Json:
        """Empties the message, so that a large frame is not held beside its decoded form."""
        if message.pop("bytes", None) is not None:
            raise BadRequest("Commands are JSON text frames, not binary ones.")
        data = message.pop("text").encode()
        if len(data) > (limit := self._door.settings.limits.body_bytes):
            raise TooLarge("frame", limit)
        return decode_request(data)

    async def _dispatch(self, command: _Command, body: Json) -> None:
        runs, caller = self._runs, self._caller
        match command.type:
            case "start":
                self._check_room()
                del body["type"]
                key = body.pop("idempotency_key", None)
                essence = {name: value for name, value in body.items() if name != "ref"}
                sender = sender_of(
                    self._door.gate, caller, "websocket", self._headers, key, essence
                )
                self._follow(await runs.start(native.run_request(body), sender))
            case "subscribe":
                self._check_room()
                about = checked(body, _About)
                if not (subscription := await runs.subscribe(caller, about.run, about.after)):
                    raise GatewayError(409, "run_ended", "The run has no events after that one.")
                self._follow(subscription)
            case "cancel":
                await runs.cancel(caller, checked(body, _About).run)
            case "resolve":
                await runs.resolve(caller, checked(body, _About).run, checked(body, Resolution))
            case _:
                raise BadRequest("`type` must be start, subscribe, cancel or resolve.", "type")

    def _check_room(self) -> None:
        if len(self._relays) >= (limit := self._door.settings.limits.runs_per_socket):
            raise _too_many(f"This socket follows {limit} runs already (limits.runs_per_socket).")

    def _follow(self, subscription: Subscription) -> None:
        """Subscribing again moves the cursor, rather than doubling the events."""
        subscription.introduce()
        if earlier := self._relays.get(subscription.run):
            earlier.cancel()
        relay = self._relays[subscription.run] = asyncio.create_task(self._relay(subscription))

        def forget(_: object) -> None:
            subscription.close()
            if self._relays.get(subscription.run) is relay:
                del self._relays[subscription.run]

        relay.add_done_callback(forget)

    async def _relay(self, subscription: Subscription) -> None:
        try:
            await drain(subscription, self._write_now, self._write_all)
        except (OSError, TimeoutError, RuntimeError):  # stalled, or closed under us
            with suppress(RuntimeError):
                self._lifetime.reschedule(0)

    def _write_now(self, events: Sequence[Event]) -> bool:
        wire = self._socket.wire
        if wire is None or not wire.writable or wire.transport.is_closing():
            return False
        wire.transport.write(text_frames(map(msgspec.json.encode, events)))
        return True

    async def _write_all(self, events: Sequence[Event]) -> None:
        if not self._write_now(events):
            for event in events:
                await self._write(event)

    async def _write(self, content: object) -> None:
        message = {"type": "websocket.send", "text": msgspec.json.encode(content).decode()}
        await self._socket.send(message)


def _too_many(message: str) -> GatewayError:
    return GatewayError(429, "rate_limit_exceeded", message, retry_after="1")
