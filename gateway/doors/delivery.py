"""A subscription as an HTTP response: streamed as events, or gathered into one body."""

import asyncio
from collections.abc import Callable, Sequence
from time import monotonic
from typing import Any

import msgspec
from sse_starlette import EventSourceResponse
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from gateway.config.settings import RunSettings
from gateway.dialects.base import Collector, Writer, failure_of
from gateway.doors.socket_writer import SocketWriter
from gateway.errors import Failure
from gateway.events import Done, Event
from gateway.messages import Json
from gateway.runs.starter import stopping
from gateway.runs.subscription import Subscription

ErrorBody = Callable[[Failure], Json]

SERVER_SEND = "gateway.send"
"""The scope key for the `send` that the gateway was given, below its own CORS layer."""

_STREAM_HEADERS = (
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-store, no-transform"),
    (b"x-accel-buffering", b"no"),
)


def json_response(content: object, status: int = 200) -> Response:
    body = content if isinstance(content, bytes) else msgspec.json.encode(content)
    return Response(body, status, media_type="application/json")


def error_response(failure: Failure, body: ErrorBody) -> Response:
    response = json_response(body(failure), failure.status)
    response.headers.update(failure.headers)
    if failure.request_id:  # under the names that OpenAI's and Anthropic's SDKs read
        response.headers.update(dict.fromkeys(("x-request-id", "request-id"), failure.request_id))
    if failure.retry_after:
        response.headers["retry-after"] = failure.retry_after
    if failure.after_side_effect:  # SDKs retry by default, which would repeat it
        response.headers["x-should-retry"] = "false"
    if failure.status == 401:
        response.headers["www-authenticate"] = "Bearer"
    return response


class WhileConnected:
    """Ends its block quietly when the client leaves, which no write would ever reveal."""

    __slots__ = ("_listener", "_receive", "deadline")

    def __init__(self, receive: Receive) -> None:
        self._receive = receive
        self.deadline = asyncio.timeout(None)

    async def __aenter__(self) -> asyncio.Timeout:
        self._listener = asyncio.create_task(self._listen())
        return await self.deadline.__aenter__()

    async def __aexit__(self, *error: Any) -> bool:
        self._listener.cancel()
        try:
            await self.deadline.__aexit__(*error)
        except TimeoutError:
            return True
        return False

    async def _listen(self) -> None:
        while (await self._receive())["type"] != "http.disconnect":
            pass
        if not self.deadline.expired():
            self.deadline.reschedule(0)


class RunStream(EventSourceResponse):
    """Every door's SSE response.

    It replaces the base class's five tasks and per-event locking with one listener and one write
    per batch, and holds the headers back until it is known not to be an error.
    """

    def __init__(
        self,
        subscription: Subscription,
        writer: Writer,
        error_body: ErrorBody,
        settings: RunSettings,
        *,
        resumed: bool = False,
    ) -> None:
        self._resumed = resumed
        self._subscription = subscription
        self._writer = writer
        self._error_body = error_body
        self._settings = settings

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        subscription = self._subscription
        try:
            async with WhileConnected(receive):
                ended = not self._resumed and await subscription.opening(self._settings.heartbeat)
                if ended and ended.error:
                    await error_response(ended.error, self._error_body)(scope, receive, send)
                    return
                await send({"type": "http.response.start", "status": 200, "headers": self._head()})
                if scope["method"] == "HEAD":
                    await send({"type": "http.response.body"})
                else:
                    self._socket = SocketWriter(
                        scope.get(SERVER_SEND, send), self._settings.send_timeout
                    )
                    await self._stream()
        except (TimeoutError, OSError):  # the client reads nothing, or is gone
            pass
        finally:
            subscription.close()

    def _head(self) -> list[tuple[bytes, bytes]]:
        own = {"x-run-id": self._subscription.run, **self._writer.headers}
        return [*_STREAM_HEADERS, *((name.encode(), text.encode()) for name, text in own.items())]

    def _write_now(self, events: Sequence[Event]) -> bool:
        socket, writer = self._socket, self._writer
        if socket.flow.write_paused:
            return False
        if body := writer.write(events):
            socket.write_body(body)
        if writer.finished:
            self._subscription.wake()
        return True

    async def _stream(self) -> None:
        """Sends what `_write_now` could not, the heartbeats, and the end."""
        subscription, writer, settings = self._subscription, self._writer, self._settings
        subscription.introduce()
        subscription.shortcut = self._write_now
        beat_at = monotonic() + (settings.heartbeat if subscription.accepted else 0)
        more = True
        while more:
            events = await subscription.next(beat_at - monotonic())
            body = writer.write(events) if events and not writer.finished else b""
            more = not (subscription.ended or writer.finished)
            if more and monotonic() >= beat_at - 0.002:  # timers round to milliseconds
                body, beat_at = body + writer.heartbeat, monotonic() + settings.heartbeat
            if body or not more:
                await self._socket.send(
                    {"type": "http.response.body", "body": body, "more_body": more}
                )
            del events, body  # not to be held for as long as the stream is idle


class RunResult(Response):
    def __init__(self, subscription: Subscription, collector: Collector, error_body: ErrorBody):
        self._subscription = subscription
        self._collector = collector
        self._error_body = error_body

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        subscription, last = self._subscription, None
        subscription.shortcut = self._collect
        try:
            async with WhileConnected(receive):
                while not subscription.ended:
                    if events := await subscription.next(3600):
                        last = events[-1]
                        if not (type(last) is Done and failure_of(last)):
                            self._collect(events)
        except ConnectionAbortedError:  # it joined a run that goes on elsewhere
            await error_response(stopping().failure, self._error_body)(scope, receive, send)
        finally:
            subscription.close()
        if type(last) is Done:
            if failure := failure_of(last):
                response = error_response(failure, self._error_body)
            else:
                response = json_response(self._collector.result())
            await response(scope, receive, send)

    def _collect(self, events: Sequence[Event]) -> bool:
        self._collector.collect(events)
        return True
