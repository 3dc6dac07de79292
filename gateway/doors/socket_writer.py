"""A client's socket: written to through ASGI, or at once from wherever an event arises.

ASGI has only a coroutine for that, so each token would wake a task. `gateway serve` therefore puts
the connection's `Wire` in the scope. Under any other server the connection's task sends it all.
"""

import asyncio
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from starlette.types import Message, Scope, Send
from websockets.frames import Frame, Opcode

WIRE = "gateway.wire"


@dataclass(slots=True)
class Wire:
    transport: asyncio.Transport
    writable: bool = True
    on_message: Callable[[], None] = lambda: None
    """To be called when the app takes a WebSocket message."""


class SocketWriter:
    """For a chunked response whose head has been sent, or a WebSocket."""

    __slots__ = ("_patience", "_send", "wire")

    def __init__(self, scope: Scope, send: Send, patience: float) -> None:
        self._send = send
        self._patience = patience
        self.wire: Wire | None = scope.get("state", {}).get(WIRE)

    async def send(self, message: Message) -> None:
        """Raises `TimeoutError` for a client that reads nothing."""
        if self.wire and self.wire.writable:
            return await self._send(message)
        try:
            async with asyncio.timeout(self._patience):
                await self._send(message)
        except TimeoutError:
            if self.wire:
                self.wire.transport.abort()  # a mere close would wait for the client to read
                await asyncio.sleep(0)  # until uvicorn has heard, or it would log an error
            raise


def text_frames(texts: Iterable[bytes]) -> bytes:
    return b"".join([Frame(Opcode.TEXT, text).serialize(mask=False) for text in texts])
