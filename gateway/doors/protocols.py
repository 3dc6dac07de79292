"""uvicorn's protocols as `gateway serve` runs them."""

import asyncio
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol

from gateway.doors.socket_writer import WIRE, Wire


class _Wired(asyncio.Protocol):
    def __init__(self, *, app_state: dict[str, Any], **options: Any) -> None:
        self._state = dict(app_state)  # uvicorn copies it into each scope
        super().__init__(app_state=self._state, **options)  # type: ignore[call-arg]

    def connection_made(self, transport: Any) -> None:
        self._wire = self._state[WIRE] = Wire(transport)
        super().connection_made(transport)

    def pause_writing(self) -> None:
        self._wire.writable = False
        super().pause_writing()

    def resume_writing(self) -> None:
        self._wire.writable = True
        super().resume_writing()


class Http(_Wired, HttpToolsProtocol):
    pass


class WebSocket(_Wired, WebSocketsSansIOProtocol):
    pass
