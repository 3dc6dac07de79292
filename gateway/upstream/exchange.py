"""One request to a model, and the pumping of its answer: the path that every token takes."""

import asyncio
import math
from time import monotonic
from typing import TYPE_CHECKING

import httpx
import msgspec

from gateway.dialects.base import Question, Reader
from gateway.errors import UpstreamError
from gateway.sse import SseParser
from gateway.upstream.connection import NETWORK_ERRORS, Connection, broken_off

if TYPE_CHECKING:
    from gateway.runs.run import Run

_LINGER = 0.2
"""After the last event, how long to wait for the body's end, so the connection can be reused."""


class _Watchdog:
    """A deadline that progress pushes back, without touching a timer for each token."""

    __slots__ = ("_deadline", "_seconds", "_timer", "progress_at")

    def __init__(self, deadline: asyncio.Timeout, seconds: float) -> None:
        self._deadline = deadline
        self._seconds = seconds
        self.progress_at = monotonic()
        self._timer = asyncio.get_running_loop().call_later(seconds, self._check)

    def _check(self) -> None:
        left = min(self.progress_at + self._seconds - monotonic(), self._seconds)
        if left > 0.001:
            self._timer = asyncio.get_running_loop().call_later(left, self._check)
        elif not self._deadline.expired():
            self._deadline.reschedule(0)

    def stop(self) -> None:
        self._timer.cancel()


async def exchange(run: "Run", connection: Connection, question: Question, reader: Reader) -> None:
    """Returns once the reply has ended cleanly, and raises `UpstreamError` otherwise."""
    dialect, prompt = connection.dialect, question.prompt
    patience = connection.settings.timeout * (1 if question.stream else 2)
    try:
        async with asyncio.timeout(None) as deadline:
            watchdog = _Watchdog(deadline, patience)
            try:
                body = await connection.open(
                    dialect.path,
                    msgspec.json.encode(dialect.request(question)),
                    run.sender.upstream_key,
                    prompt.headers if prompt.dialect == dialect.name else {},
                )
                try:
                    run.journal.accept()
                    await _pump(run, body, reader, watchdog, deadline)
                finally:
                    await body.aclose()
            finally:
                watchdog.stop()
    except TimeoutError:
        if not reader.ended:
            message = f"It made no progress for {patience:g} s (its `timeout`)."
            raise UpstreamError(message, 504, "upstream_timeout") from None
    except NETWORK_ERRORS as error:
        if not (reader.ended or reader.reply.finish):
            raise broken_off(error) from None
    if not (reader.ended or reader.reply.finish):
        raise UpstreamError("The answer stopped short of its end.", code="upstream_incomplete")


async def _pump(
    run: "Run",
    body: httpx.AsyncByteStream,
    reader: Reader,
    watchdog: _Watchdog,
    deadline: asyncio.Timeout,
) -> None:
    journal, limits = run.journal, run.services.settings.limits
    silent = True
    parser = SseParser(limits.event_bytes)
    allowance = limits.reply_bytes
    async for chunk in body:
        if reader.ended:
            continue
        if reader.feed(parser.feed(chunk)):
            watchdog.progress_at = monotonic()
            if silent and reader.reply.has_output:
                silent = False
                run.trace.model_spoke()
        if (allowance := allowance - len(chunk)) < 0:
            message = f"The answer is over {limits.reply_bytes} bytes (limits.reply_bytes)."
            raise UpstreamError(message, code="upstream_too_large")
        if journal.publish(len(chunk)):
            watchdog.progress_at = math.inf  # the wait is ours, not the upstream's
            await journal.caught_up()
            watchdog.progress_at = monotonic()
        if reader.ended:
            deadline.reschedule(asyncio.get_running_loop().time() + _LINGER)
    reader.feed(parser.close())
