"""A client's socket: written to through ASGI, or at once from wherever an event arises.

ASGI has only a coroutine for that, which adds over 5% to a token's CPU and cannot put several
WebSocket frames in one write. So under uvicorn, and between the messages that open and close a
response, the outlet writes to the connection's transport. Under any other server or behind
middleware it always counts as paused, and the connection's task sends everything.
"""

import asyncio
from collections.abc import Iterable
from typing import Any, Protocol

from starlette.types import Message, Send
from websockets.protocol import State


class _Flow(Protocol):
    @property
    def write_paused(self) -> bool: ...


class _AlwaysPaused:
    write_paused = True


class _PausedUnlessSet:
    def __init__(self, writable: asyncio.Event) -> None:
        self._writable = writable

    @property
    def write_paused(self) -> bool:
        return not self._writable.is_set()


def _flow_of(server: Any) -> _Flow:
    """Whatever is not as expected, as in a later uvicorn, only turns the shortcut off."""
    match type(server).__module__.removeprefix("uvicorn.protocols."), server:
        case "http.httptools_impl", object(
            transport=_, chunked_encoding=True, flow=object(write_paused=_) as flow
        ):
            return flow
        case "websockets.websockets_sansio_impl", object(transport=_, conn=_, writable=writable):
            return _PausedUnlessSet(writable)
    return _AlwaysPaused()


class Outlet:
    """For a response whose head has been sent, or a WebSocket."""

    __slots__ = ("_patience", "_send", "_server", "flow")

    def __init__(self, send: Send, patience: float) -> None:
        self._send = send
        self._patience = patience
        self._server: Any = getattr(send, "__self__", None)
        self.flow = _flow_of(self._server)

    async def send(self, message: Message) -> None:
        """Raises `TimeoutError` for a client that reads nothing."""
        if self.flow.write_paused:
            async with asyncio.timeout(self._patience):
                await self._send(message)
        else:
            await self._send(message)

    def write_body(self, body: bytes) -> None:
        """Only while `flow` is not paused, and never empty."""
        transport = self._server.transport
        if not transport.is_closing():
            transport.write(b"%x\r\n%b\r\n" % (len(body), body))

    def write_texts(self, texts: Iterable[bytes]) -> bool:
        """Only while `flow` is not paused. Returns false if the WebSocket is closing."""
        transport, framer = self._server.transport, self._server.conn
        if transport.is_closing() or framer.state is not State.OPEN:
            return False
        for text in texts:
            framer.send_text(text)
        transport.write(b"".join(framer.data_to_send()))
        return True
