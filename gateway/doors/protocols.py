"""uvicorn's protocols as `gateway serve` runs them.

They give the app the connection's `Wire`, and put limits on what ASGI never shows it: a request's
head, the rest of a refused body, and a WebSocket message that is still arriving.
"""

import asyncio
from http import HTTPStatus
from typing import Any

import msgspec
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol
from websockets.frames import Close, CloseCode, Frame, Opcode

from gateway.dialects import native
from gateway.doors.socket_writer import WIRE, Wire, expire
from gateway.doors.uploads import Upload, Uploads
from gateway.errors import GatewayError

_OBJECT_BYTES = 100
"""What a header or a fragment takes in memory, however short it is."""
_UNCOUNTED = 64 * 1024
"""What a WebSocket may hold outside the budget, so that pongs never add up to an upload."""


class _Wired(asyncio.Protocol):
    # A few more attributes in the dictionary would cost each connection 1.5 KB.
    __slots__ = ("_state", "_upload", "_uploads", "_wire")

    def __init__(self, *, app_state: dict[str, Any], **options: Any) -> None:
        self._upload: Upload | None = None
        self._state = dict(app_state)  # uvicorn copies it into each scope
        super().__init__(app_state=self._state, **options)  # type: ignore[call-arg]
        self._uploads: Uploads = options["config"].loaded_app.doors.uploads

    def connection_made(self, transport: Any) -> None:
        self._wire = self._state[WIRE] = Wire(transport)
        super().connection_made(transport)

    def connection_lost(self, exc: Exception | None) -> None:
        self._end_upload()
        if self._wire.lifetime:
            expire(self._wire.lifetime)
        super().connection_lost(exc)

    def pause_writing(self) -> None:
        self._wire.writable = False
        super().pause_writing()

    def resume_writing(self) -> None:
        self._wire.writable = True
        super().resume_writing()

    def _end_upload(self) -> None:
        if self._upload:
            self._upload.end()
            self._upload = None

    def _hang_up(self, last_words: bytes) -> None:
        if not self._wire.transport.is_closing():
            self._wire.transport.write(last_words)
            self._wire.transport.abort()


class Http(_Wired, HttpToolsProtocol):
    """The `on_` methods are httptools' callbacks."""

    __slots__ = ("_in_body", "_is_whole", "_unparsed")

    def connection_made(self, transport: Any) -> None:
        self._is_whole = self._in_body = False
        self._unparsed = 0
        """Bytes since the last that were of use: an unfinished head, or a body's trailers."""
        super().connection_made(transport)
        self._expect_more()

    def data_received(self, data: Any) -> None:
        self._is_whole = False
        self._unparsed += len(data)
        super().data_received(data)
        if self._is_whole:
            return
        if self._unparsed > (limit := self._uploads.limits.header_bytes):
            message = f"The headers are larger than {limit} bytes (limits.header_bytes)."
            self._refuse(GatewayError(431, "request_too_large", message))
        elif self._in_body:
            self._expect_more().advance(len(data))
        else:
            self._expect_more().hold(len(data) + _OBJECT_BYTES * data.count(b"\n"))

    def on_headers_complete(self) -> None:
        self._in_body, self._unparsed = True, 0
        self._end_upload()
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._unparsed = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._is_whole, self._in_body, self._unparsed = True, False, 0
        self._end_upload()
        super().on_message_complete()

    def _expect_more(self) -> Upload:
        if not self._upload:
            # A body that the app is reading is the app's to refuse, in its door's own shape.
            patience = self._uploads.limits.upload_timeout * (1.5 if self._in_body else 1)
            self._upload = Upload(self._uploads, self._refuse, patience)
        return self._upload

    def _refuse(self, error: GatewayError) -> None:
        if self._in_body or not self._unparsed:  # it may have its answer, or has asked nothing
            self._hang_up(b"")
            return
        status = HTTPStatus(error.failure.status)
        body = msgspec.json.encode(native.error_body(error.failure))
        head = (
            f"HTTP/1.1 {status.value} {status.phrase}\r\nconnection: close\r\n"
            f"content-type: application/json\r\ncontent-length: {len(body)}\r\n\r\n"
        )
        self._hang_up(head.encode() + body)


class WebSocket(_Wired, WebSocketsSansIOProtocol):
    """Its uploads need no deadline: a client that stalls in a frame cannot answer a ping."""

    __slots__ = ("_last_large", "_unread")

    def connection_made(self, transport: Any) -> None:
        self._unread = self._last_large = 0
        super().connection_made(transport)
        self._wire.on_message = self._delivered

    def connection_lost(self, exc: Exception | None) -> None:
        self._uploads.leave_to_collector(self._last_large)  # the parser is a reference cycle
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        if not self._unread:
            self._end_upload()
        super().data_received(data)
        self._count(len(data))

    def handle_cont(self, event: Frame) -> None:
        super().handle_cont(event)
        self._count(_OBJECT_BYTES)

    def _count(self, size: int) -> None:
        self._unread += size
        if self._unread > _UNCOUNTED and not self._wire.transport.is_closing():
            self._upload = self._upload or Upload(self._uploads, self._refuse)
            self._last_large = self._unread
            self._upload.hold(size)

    def _delivered(self) -> None:
        """The parser keeps a frame until the next one comes, so a large one gets a ping."""
        self._unread = 0
        if self._upload and not self._wire.transport.is_closing():
            self._wire.transport.write(Frame(Opcode.PING, b"").serialize(mask=False))

    def _refuse(self, error: GatewayError) -> None:
        close = Close(CloseCode.TRY_AGAIN_LATER, error.failure.message)
        self._hang_up(Frame(Opcode.CLOSE, close.serialize()).serialize(mask=False))
