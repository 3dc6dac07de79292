"""A client's socket: written to through ASGI, or at once from wherever an event arises.

ASGI has only a coroutine for that, so each token would wake a task. `gateway serve` therefore puts
the connection's `Wire` in the scope. Under any other server the connection's task sends it all.
"""

import asyncio
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass

from starlette.types import Message, Scope, Send
from websockets.frames import Frame, Opcode

WIRE = "gateway.wire"

_TICKS = 10
"""How often a write is looked at within the time that it may take."""


@dataclass(slots=True)
class Wire:
    transport: asyncio.Transport
    writable: bool = True
    on_message: Callable[[], None] = lambda: None
    """To be called when the app takes a WebSocket message."""
    lifetime: asyncio.Timeout | None = None
    """Of the response under way. It expires when the connection is lost."""


class SocketWriter:
    """For a chunked response or a WebSocket. It gives up on a client that reads nothing."""

    __slots__ = ("_give_up", "_patience", "_send", "_ticks", "_timer", "_waiting", "wire")

    def __init__(self, scope: Scope, send: Send, patience: float, give_up: Callable[[], object]):
        self._send = send
        self._give_up = give_up
        self._patience = patience
        self._timer: asyncio.TimerHandle | None = None
        self._ticks = self._waiting = 0
        self.wire = wire_of(scope)

    async def send(self, message: Message) -> None:
        self._waiting += 1
        if not (self._timer or (self.wire and self.wire.writable)):
            self._watch()
        try:
            await self._send(message)
        finally:
            self._waiting -= 1
            self._ticks = 0

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()
        del self._give_up  # it leads back here

    def _watch(self) -> None:
        """One timer for many writes: one for each would cost a mounted app a tenth more a token."""
        self._timer = None
        if self._waiting and self._ticks < _TICKS:
            self._ticks += 1
            loop = asyncio.get_running_loop()
            self._timer = loop.call_later(self._patience / _TICKS, self._watch)
        elif self._waiting and self.wire:
            self.wire.transport.abort()  # a mere close would wait for the client to read
        elif self._waiting:
            self._give_up()


def wire_of(scope: Scope) -> Wire | None:
    wire: Wire | None = scope.get("state", {}).get(WIRE)
    return wire


def expire(lifetime: asyncio.Timeout, *_: object) -> None:
    with suppress(RuntimeError):  # it is over already
        lifetime.reschedule(0)


def text_frames(texts: Iterable[bytes]) -> bytes:
    return b"".join([Frame(Opcode.TEXT, text).serialize(mask=False) for text in texts])
