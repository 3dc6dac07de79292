"""Writes to a client's socket without a task of its own, when that is sure not to wait."""

import asyncio
from typing import Protocol

from starlette.types import Message, Send


class Flow(Protocol):
    @property
    def write_paused(self) -> bool:
        """Whether the server's `send` might suspend right now."""


class _UnlessSet:
    def __init__(self, writable: asyncio.Event) -> None:
        self._writable = writable

    @property
    def write_paused(self) -> bool:
        return not self._writable.is_set()


class _Always:
    write_paused = True


def _flow_of(send: Send) -> Flow:
    """uvicorn's own `send` suspends only while its socket's buffer is full. Under any other server
    or middleware it always might, and each write goes through the connection's task instead.
    """
    owner = getattr(send, "__self__", None)
    flow: Flow | None = getattr(owner, "flow", None)
    match type(owner).__module__.removeprefix("uvicorn.protocols."):
        case "http.httptools_impl" | "http.h11_impl" if flow and hasattr(flow, "write_paused"):
            return flow
        case "websockets.websockets_sansio_impl" if event := getattr(owner, "writable", None):
            return _UnlessSet(event)
    return _Always()


class Outlet:
    __slots__ = ("_patience", "_send", "flow")

    def __init__(self, send: Send, patience: float) -> None:
        self._send = send
        self._patience = patience
        self.flow = _flow_of(send)

    def send_now(self, message: Message) -> None:
        """Only while `flow` is not paused."""
        send = self._send
        for _ in send(message).__await__():
            raise RuntimeError("the server's send() suspended on a writable socket")

    async def send(self, message: Message) -> None:
        """Raises `TimeoutError` for a client that reads nothing."""
        if self.flow.write_paused:
            async with asyncio.timeout(self._patience):
                await self._send(message)
        else:
            self.send_now(message)
