"""A subscription as an HTTP response: streamed as events, or gathered into one body."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from functools import partial
from time import monotonic
from typing import Any, TypeVar

import msgspec
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from gateway.config.settings import RunSettings
from gateway.dialects.base import Collector, Writer, failure_of
from gateway.doors.socket_writer import SocketWriter, expire, wire_of
from gateway.errors import Failure
from gateway.events import Done, Event
from gateway.messages import Json
from gateway.runs.node import stopping
from gateway.runs.subscription import Subscription

T = TypeVar("T")
ErrorBody = Callable[[Failure], Json]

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


def _dropped_header(subscription: Subscription) -> dict[str, str]:
    return {"x-gateway-dropped": ", ".join(names)} if (names := subscription.dropped) else {}


async def while_connected(scope: Scope, receive: Receive, work: Coroutine[Any, Any, T]) -> T | None:
    """Cancels `work` when the client leaves, which no write would ever reveal.

    A `Wire` that is being read tells of that itself. Otherwise this task listens, and the work gets
    one of its own: waking this one for each token would mean passing through every middleware.
    """
    wire, task = wire_of(scope), None
    try:
        async with asyncio.timeout(None) as connected:
            if wire and wire.transport.is_reading():
                wire.lifetime = connected
                return await work
            task = asyncio.create_task(work)
            task.add_done_callback(partial(expire, connected))
            while (await receive())["type"] != "http.disconnect":
                pass
    except TimeoutError:
        if not connected.expired():
            raise
    finally:
        if task and task.cancel():
            await asyncio.wait([task])
    return task.result() if task and not task.cancelled() else None


async def drain(
    subscription: Subscription,
    take_now: Callable[[Sequence[Event]], bool],
    take: Callable[[Sequence[Event]], Awaitable[bool | None]],
    patience: Callable[[], float] = lambda: 3600,
) -> None:
    """`take` gets the events that `take_now` declined, or none once `patience` has run out.

    It returns true if it wants no more.
    """
    subscription.shortcut = take_now
    while not subscription.ended:
        if await take(await subscription.next(patience())):
            return


class RunStream:
    """Every door's SSE response. It holds the headers back until it is known not to be an error."""

    __slots__ = (
        "_beat_at",
        "_error_body",
        "_resumed",
        "_settings",
        "_socket",
        "_subscription",
        "_writer",
    )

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
        try:
            await while_connected(scope, receive, self._stream(scope, receive, send))
        except OSError:  # the client is gone
            pass
        finally:
            self._subscription.close()

    async def _stream(self, scope: Scope, receive: Receive, send: Send) -> None:
        subscription, settings, task = self._subscription, self._settings, asyncio.current_task()
        if not self._resumed and (failure := await subscription.early_failure(settings.heartbeat)):
            return await error_response(failure, self._error_body)(scope, receive, send)
        await send({"type": "http.response.start", "status": 200, "headers": self._head()})
        if scope["method"] == "HEAD":
            return await send({"type": "http.response.body"})
        assert task
        self._socket = SocketWriter(scope, send, settings.send_timeout, task.cancel)
        self._beat_at = monotonic() + (settings.heartbeat if subscription.accepted else 0)
        subscription.introduce()
        try:
            return await drain(subscription, self._write_now, self._write, self._until_beat)
        finally:
            self._socket.close()

    def _head(self) -> list[tuple[bytes, bytes]]:
        own = {"x-run-id": self._subscription.run, **self._writer.headers}
        own |= _dropped_header(self._subscription)
        return [*_STREAM_HEADERS, *((name.encode(), text.encode()) for name, text in own.items())]

    def _write_now(self, events: Sequence[Event]) -> bool:
        wire, writer = self._socket.wire, self._writer
        if wire is None or not wire.writable:
            return False
        if (body := writer.write(events)) and not wire.transport.is_closing():
            wire.transport.write(b"%x\r\n%b\r\n" % (len(body), body))
        if writer.finished:
            self._subscription.wake()
        return True

    async def _write(self, events: Sequence[Event]) -> bool:
        subscription, writer = self._subscription, self._writer
        body = writer.write(events) if events and not writer.finished else b""
        more = not (subscription.ended or writer.finished)
        if more and self._until_beat() <= 0.002:  # timers round to milliseconds
            body, self._beat_at = body + writer.heartbeat, monotonic() + self._settings.heartbeat
        if body or not more:
            await self._socket.send({"type": "http.response.body", "body": body, "more_body": more})
        return not more

    def _until_beat(self) -> float:
        return self._beat_at - monotonic()


class RunResult:
    """The response for a client that does not stream: one body, once the run has ended."""

    def __init__(self, subscription: Subscription, collector: Collector, error_body: ErrorBody):
        self._subscription = subscription
        self._collector = collector
        self._response: Response | None = None
        self._error_body = error_body

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            collecting = drain(self._subscription, self._collect_now, self._collect)
            await while_connected(scope, receive, collecting)
        except ConnectionAbortedError:  # it joined a run that goes on elsewhere
            self._response = error_response(stopping().failure, self._error_body)
        finally:
            self._subscription.close()
        if self._response:
            await self._response(scope, receive, send)

    async def _collect(self, events: Sequence[Event]) -> None:
        if not events:
            return
        if type(last := events[-1]) is Done and (failure := failure_of(last)):
            self._response = error_response(failure, self._error_body)
        elif self._collect_now(events) and type(last) is Done:
            self._response = json_response(self._collector.result())
            if header := _dropped_header(self._subscription):
                self._response.headers.update(header)

    def _collect_now(self, events: Sequence[Event]) -> bool:
        self._collector.collect(events)
        return True
