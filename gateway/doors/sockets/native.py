"""`/v1/ws`: many runs on one socket, their events one to a frame."""

import asyncio
from collections.abc import Sequence
from typing import Any

from msgspec import Struct
from msgspec.json import encode

from gateway.commands import Cursor, Name, NoFields, Ref, Resolution, Steering
from gateway.dialects import native
from gateway.doors.senders import sender_of
from gateway.doors.sockets.base import Socket
from gateway.errors import BadRequest, Failure, GatewayError
from gateway.events import Event
from gateway.messages import Json
from gateway.runs.subscription import Subscription
from gateway.streaming.jsontext import checked


class _Envelope(Struct):
    type: str
    ref: Ref = None


class _Start(Struct):
    idempotency_key: Name | None = None


class _About(Struct):
    run: Name


class _Subscribe(Struct, forbid_unknown_fields=True):
    after: Cursor = 0


class NativeSocket(Socket):
    error_body = staticmethod(native.error_body)
    echoed = ("ref", "run", "call")

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._relays: dict[str, asyncio.Task[None]] = {}

    def refusal(self, failure: Failure, about: Json) -> Json:
        return {"type": "rejected", "ref": None, **about, "error": failure}

    async def obey(self, command: Json, size: int) -> None:
        runs, caller, envelope = self.runs, self.caller, checked(command, _Envelope)
        del command["type"]
        command.pop("ref", None)
        match envelope.type:
            case "start":
                self.check_room()
                key = checked(command, _Start).idempotency_key
                command.pop("idempotency_key", None)
                sender = sender_of(self.gate, caller, "websocket", self.headers, key, command, size)
                request = native.run_request(command | {"ref": envelope.ref})
                self._follow(await runs.start(request, sender))
            case "subscribe":
                self.check_room()
                run, after = _take_run(command), checked(command, _Subscribe).after
                if not (subscription := await runs.subscribe(caller, run, after)):
                    raise GatewayError(409, "run_ended", "The run has no events after that one.")
                self._follow(subscription)
            case "cancel":
                run, _ = _take_run(command), checked(command, NoFields)
                await runs.cancel(caller, run)
            case "resolve":
                await runs.resolve(caller, _take_run(command), checked(command, Resolution))
            case "steer":
                await runs.steer(caller, _take_run(command), checked(command, Steering).message)
            case _:
                raise BadRequest(
                    "`type` must be start, subscribe, cancel, resolve or steer.", "type"
                )

    def _follow(self, subscription: Subscription) -> None:
        """Subscribing again moves the cursor, rather than doubling the events."""
        subscription.introduce()
        if earlier := self._relays.get(subscription.run):
            earlier.cancel()
        relay = self._relays[subscription.run] = self.spawn(self.relay(subscription, _encode))

        def forget(_: object) -> None:
            subscription.close()
            if self._relays.get(subscription.run) is relay:
                del self._relays[subscription.run]

        relay.add_done_callback(forget)


def _take_run(command: Json) -> str:
    """What is left of the command is then the body of its HTTP route."""
    run = checked(command, _About).run
    del command["run"]
    return run


def _encode(events: Sequence[Event]) -> list[bytes]:
    return list(map(encode, events))
