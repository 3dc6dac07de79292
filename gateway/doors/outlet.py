"""Writes to a client's socket without a task of its own, when that is sure not to wait."""

import asyncio
from collections.abc import Callable
from functools import partial

from starlette.types import Message, Send


def blockage(send: Send) -> Callable[[], bool]:
    """A test of whether `send` might suspend right now.

    uvicorn's own does so only while its socket's buffer is full. Under any other server or
    middleware it always might, and each write goes through the connection's task instead.
    """
    owner = getattr(send, "__self__", None)
    match type(owner).__module__.removeprefix("uvicorn.protocols."):
        case "http.httptools_impl" | "http.h11_impl" if flow := getattr(owner, "flow", None):
            return partial(getattr, flow, "write_paused", True)
        case "websockets.websockets_sansio_impl" if event := getattr(owner, "writable", None):
            return lambda: not event.is_set()
    return lambda: True


def send_now(send: Send, message: Message) -> None:
    """Only while the test from `blockage` is false."""
    for _ in send(message).__await__():
        raise RuntimeError("the server's send() suspended on a writable socket")


async def send_within(
    seconds: float, send: Send, is_blocked: Callable[[], bool], message: Message
) -> None:
    """Raises `TimeoutError` for a client that reads nothing."""
    if is_blocked():
        async with asyncio.timeout(seconds):
            await send(message)
    else:
        await send(message)
