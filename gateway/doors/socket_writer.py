"""A client's socket: written to through ASGI, or at once from wherever an event arises.

ASGI has only a coroutine for that, which adds over 5% to a token's CPU and cannot put several
WebSocket frames in one write. So between the messages that open and close a response, this class
writes to uvicorn's transport, which is why uvicorn's minor version is pinned. Under any other
server, protocol or middleware it always counts as paused, and the connection's task sends it all.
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
    match type(server).__module__:
        case "uvicorn.protocols.http.httptools_impl" if server.chunked_encoding:
            flow: _Flow = server.flow
            return flow
        case "uvicorn.protocols.websockets.websockets_sansio_impl":
            return _PausedUnlessSet(server.writable)
    return _AlwaysPaused()


class SocketWriter:
    """For a response whose head has been sent, or a WebSocket."""

    __slots__ = ("_patience", "_send", "_server", "flow")

    def __init__(self, send: Send, patience: float) -> None:
        self._send = send
        self._patience = patience
        self._server: Any = getattr(send, "__self__", None)
        self.flow = _flow_of(self._server)

    async def send(self, message: Message) -> None:
        """Raises `TimeoutError` for a client that reads nothing."""
        if not self.flow.write_paused:
            return await self._send(message)
        try:
            async with asyncio.timeout(self._patience):
                await self._send(message)
        except TimeoutError:
            if not isinstance(self.flow, _AlwaysPaused):
                self._server.transport.abort()  # a mere close would wait for the client to read
                await asyncio.sleep(0)  # until uvicorn has heard, or it would log an error
            raise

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
