"""Hands a response's bytes over as they come off the socket, with no task woken for them.

Reading a token through aiohttp's buffer, a future and two async iterators costs about as much as
all that the gateway then does with it. So while an answer trickles in, this reader stands in for
aiohttp's protocol, feeds aiohttp's parser and collects what that puts out.

This reaches into httpx-aiohttp and aiohttp, which is why their minor versions are pinned.
"""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable

import aiohttp
import httpx
from aiohttp.client_proto import ResponseHandler
from aiohttp.http import HttpProcessingError

Take = Callable[[bytes], bool]

_BATCH_BYTES = 32 * 1024
"""Larger reads go through aiohttp's buffer, whose limit gives other streams their turn."""


async def pour(
    body: httpx.AsyncByteStream, take: Take, wait: Callable[[], Awaitable[None]]
) -> None:
    """Give all of `body` to `take`, and `wait` whenever that returns true.

    `take` may be called in the context of whichever request opened the pooled connection.
    """
    response: aiohttp.ClientResponse | None = getattr(body, "_aiohttp_response", None)
    if response is None:
        async for chunk in body:
            if take(chunk):
                await wait()
        return

    content = response.content
    while (chunk := content.read_nowait(_BATCH_BYTES)) or not content.at_eof():
        if chunk:
            must_wait = take(chunk)
            if len(chunk) == _BATCH_BYTES:
                await asyncio.sleep(0)
        elif (transport := _transport_of(response)).is_closing():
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


class _Unmetered(aiohttp.StreamReader):
    """What aiohttp's reader becomes. Its buffer is emptied after every read of the socket."""

    __slots__ = ()

    def feed_data(self, data: bytes, size: int = 0) -> bool:
        self._buffer.append(data)
        return False

    # Where HTTP chunks end is of no interest, and a built-in does nothing faster than a method.
    begin_http_chunk_receiving = end_http_chunk_receiving = staticmethod(tuple)  # type: ignore[assignment]


class _SocketReader(asyncio.Protocol):
    """Takes itself out at anything but a small read, and leaves that to `pour`."""

    __slots__ = ("_content", "_inner", "_is_in", "_parser", "_stopped", "_take", "_transport")

    def __init__(self, transport: asyncio.Transport, content: aiohttp.StreamReader, take: Take):
        inner = transport.get_protocol()
        assert isinstance(inner, ResponseHandler) and inner._parser
        self._inner = inner
        self._parser = inner._parser
        self._transport = transport
        self._content = content
        self._take = take
        self._stopped: asyncio.Future[bool] = asyncio.get_running_loop().create_future()

    def __enter__(self) -> Awaitable[bool]:
        self._transport.set_protocol(self)
        self._content.__class__ = _Unmetered
        # Two empty deques would be the largest things that an idle stream holds.
        self._content._buffer = []  # type: ignore[assignment]
        self._content._http_chunk_splits = None
        self._is_in = True
        return self._stopped

    def __exit__(self, *error: object) -> None:
        self._stop()

    def _stop(self, must_wait: bool = False) -> None:
        if self._is_in:
            self._is_in = False
            self._content.__class__ = aiohttp.StreamReader
            self._content._buffer, self._content._http_chunk_splits = deque(), deque()
            if self._transport.get_protocol() is self:  # a closed one may have dropped it
                self._transport.set_protocol(self._inner)
        if not self._stopped.done():
            self._stopped.set_result(must_wait)

    def data_received(self, data: bytes) -> None:
        if len(data) > _BATCH_BYTES or self._stopped.done():  # as when the run was just cancelled
            self._stop()
            self._inner.data_received(data)
            return
        try:
            further_responses, _, _ = self._parser.feed_data(data)
            if further_responses:  # the next request would take one for its own
                self._transport.abort()
        except HttpProcessingError:  # `pour` reports it, once the connection is lost
            self._transport.abort()
        content, take = self._content, self._take
        chunk = b"".join(content._buffer)
        content._buffer.clear()
        try:
            if (must_wait := take(chunk)) or content._eof or content._exception:
                self._stop(must_wait)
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
