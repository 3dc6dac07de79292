"""Writes to a client's socket without a task of its own, when that is sure not to wait.

uvicorn's own `send` suspends only while its socket's buffer is full. Under any other server or
middleware it always might, so the outlet counts as paused and the connection's task does the work.
"""

import asyncio
from collections.abc import Sequence
from typing import Any, Protocol

from starlette.types import Message, Send
from websockets.exceptions import InvalidState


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
    match type(server).__module__.removeprefix("uvicorn.protocols."):
        case "http.httptools_impl" | "http.h11_impl":
            flow: _Flow | None = getattr(server, "flow", None)
            if flow and hasattr(flow, "write_paused"):
                return flow
        case "websockets.websockets_sansio_impl":
            if hasattr(server, "writable") and hasattr(server, "conn"):
                return _PausedUnlessSet(server.writable)
    return _AlwaysPaused()


class Outlet:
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

    def send_now(self, message: Message) -> None:
        """Only while `flow` is not paused."""
        send = self._send  # CPython does not specialise the call of an attribute
        for _ in send(message).__await__():
            raise RuntimeError("the server's send() suspended on a writable socket")

    def send_texts_now(self, texts: Sequence[bytes]) -> None:
        """Likewise: a WebSocket frame for each, in one write, which ASGI has no message for."""
        try:
            for text in texts[:-1]:
                self._server.conn.send_text(text)  # only queued, until uvicorn sends the last
        except InvalidState as error:
            raise ConnectionError(error) from None
        self.send_now({"type": "websocket.send", "text": texts[-1].decode()})
