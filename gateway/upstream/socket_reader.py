"""Hands a response's bytes over as they come off the socket, with no task woken for them.

Waking a task for each token, to read it from aiohttp's buffer, costs about a fifth more CPU. So
while an answer trickles in, this reader listens to the transport ahead of aiohttp's protocol.
"""

import asyncio
from collections.abc import Awaitable, Callable

import aiohttp
import httpx
from aiohttp.client_proto import ResponseHandler

Take = Callable[[bytes], bool]

_BATCH_BYTES = 32 * 1024
"""Larger reads go through aiohttp's buffer, whose limit gives other streams their turn."""


async def pour(
    body: httpx.AsyncByteStream,
    source: aiohttp.ClientResponse | None,
    take: Take,
    wait: Callable[[], Awaitable[None]],
) -> None:
    """Give all of `body` to `take`, and `wait` whenever that returns true.

    `take` may be called in the context of whichever request opened the pooled connection.
    """
    if source is None:  # a scripted model has no socket
        async for chunk in body:
            if take(chunk):
                await wait()
        return

    content = source.content
    while (chunk := content.read_nowait(_BATCH_BYTES)) or not content.at_eof():
        if chunk:
            must_wait = take(chunk)
            if len(chunk) == _BATCH_BYTES:
                await asyncio.sleep(0)
        elif (transport := _transport_of(source)).is_closing():
            must_wait = await asyncio.sleep(0.01, False)  # until aiohttp hears of it
        else:
            with _SocketReader(transport, content, take) as stopped:
                must_wait = await stopped
        if must_wait:
            await wait()


def _transport_of(response: aiohttp.ClientResponse) -> asyncio.Transport:
    protocol = response.connection.protocol if response.connection else None
    if protocol is None or protocol.exception() or not protocol.transport:
        raise aiohttp.ClientPayloadError("the body is malformed or cut short")
    return protocol.transport


class _SocketReader(asyncio.Protocol):
    """Takes itself out at anything but a small read, and leaves that to `pour`."""

    __slots__ = ("_between_chunks", "_content", "_inner", "_stopped", "_take", "_transport")

    def __init__(self, transport: asyncio.Transport, content: aiohttp.StreamReader, take: Take):
        inner = transport.get_protocol()
        assert isinstance(inner, ResponseHandler)
        self._inner = inner
        self._transport = transport
        self._content = content
        self._take = take
        self._between_chunks = False
        self._stopped: asyncio.Future[bool] = asyncio.get_running_loop().create_future()

    def __enter__(self) -> Awaitable[bool]:
        self._transport.set_protocol(self)
        return self._stopped

    def __exit__(self, *error: object) -> None:
        self._stop()

    def _stop(self, must_wait: bool = False) -> None:
        if self._transport.get_protocol() is self:  # a closed one may have dropped it
            self._transport.set_protocol(self._inner)
        if not self._stopped.done():
            self._stopped.set_result(must_wait)

    def data_received(self, data: bytes) -> None:
        """A read that is one whole HTTP chunk would leave aiohttp's parser as it was, and skips it.

        The parser is known to stand between chunks once it has made the same of such a read.
        """
        if len(data) > _BATCH_BYTES or self._stopped.done():  # as when the run was just cancelled
            self._stop()
            self._inner.data_received(data)
            return None
        chunk = data[data.find(10) + 1 : -2]
        is_whole = data == b"%x\r\n%b\r\n" % (len(chunk) or -1, chunk)  # the last is aiohttp's
        try:
            if not (is_whole and self._between_chunks):
                self._inner.data_received(data)
                expected, chunk = chunk, self._content.read_nowait()
                self._between_chunks = is_whole and chunk == expected
                if self._content.is_eof():
                    if self._inner.should_close:  # the next request would get what came after it
                        self._transport.abort()
                    return self._stop(self._take(chunk))
            take = self._take  # CPython does not specialise the call of an attribute
            if take(chunk):
                self._stop(True)
        except Exception as error:
            self._stopped.set_exception(error)
            self._stop()

    def eof_received(self) -> None:
        self._inner.eof_received()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop()
        self._inner.connection_lost(exc)

    def pause_writing(self) -> None:
        self._inner.pause_writing()

    def resume_writing(self) -> None:
        self._inner.resume_writing()
