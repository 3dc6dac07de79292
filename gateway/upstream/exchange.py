"""One request to a model, and the reading of its answer: the path that every token takes."""

import asyncio
import math
from collections.abc import Callable, Sequence
from typing import Protocol

from gateway.config.settings import Limits
from gateway.dialects.base import Reader
from gateway.errors import UpstreamError
from gateway.events import now
from gateway.streaming.sse import SseParser
from gateway.upstream.connection import NETWORK_ERRORS, Connection, broken_off
from gateway.upstream.request import Written
from gateway.upstream.socket_reader import pour
from gateway.upstream.watchdog import TICKS

_LINGER = 0.2
"""After the answer, how long to wait for its usage and the body's end, which frees the socket."""


class Audience(Protocol):
    """Those who get the events that a reply makes. In a run, it is the `Journal`."""

    def accept(self, dropped: Sequence[str]) -> None:
        """An upstream has taken the request, without these hints."""

    def publish(self, size: int = 0) -> bool:
        """Send what `size` bytes have made. Returns whether to wait for `caught_up`."""

    async def caught_up(self) -> None: ...


class Exchange:
    __slots__ = (
        "_allowance",
        "_audience",
        "_deadline",
        "_idle_ticks",
        "_most_ticks",
        "_on_output",
        "_parser",
        "_reader",
    )

    def __init__(
        self,
        reader: Reader,
        audience: Audience,
        limits: Limits,
        on_output: Callable[[], None],
    ) -> None:
        self._audience = audience
        self._reader = reader
        self._parser = SseParser(limits.event_bytes)
        self._allowance = limits.reply_bytes
        self._on_output: Callable[[], None] | None = on_output
        self._deadline = asyncio.timeout(None)
        self._idle_ticks: float = 0

    async def carry_out(self, connection: Connection, written: Written, key: str | None) -> None:
        """Returns once the reply has ended cleanly, and raises `UpstreamError` otherwise."""
        reader, timeouts = self._reader, 1 if written.stream else 2
        self._most_ticks = TICKS * timeouts
        connection.watchdog.watch(self)
        try:
            async with self._deadline:
                body, source = await connection.open(
                    written.dialect.path, written.body, key, written.headers
                )
                written.body = b""  # not to be held for as long as the answer takes
                try:
                    self._audience.accept(written.dropped)
                    await pour(body, source, self._take, self._wait_for_clients)
                    reader.feed(self._parser.close())
                finally:
                    await body.aclose()
        except TimeoutError:
            if not reader.has_answer:
                seconds = connection.settings.timeout * timeouts
                message = f"The upstream made no progress for {seconds:g} s (its `timeout`)."
                raise UpstreamError(message, 504, "upstream_timeout") from None
        except NETWORK_ERRORS as error:
            if not (reader.has_answer or reader.reply.is_concluded):
                raise broken_off(error) from None
        finally:
            connection.watchdog.forget(self)
        if not (reader.ended or reader.reply.finish):
            raise UpstreamError("The answer stopped short of its end.", code="upstream_incomplete")

    def _take(self, chunk: bytes) -> bool:
        """One read from the upstream, all the way to the clients. Returns whether they lag."""
        reader = self._reader
        if reader.ended:
            return False
        self._allowance -= len(chunk)
        if self._allowance < 0:
            message = "The answer is longer than limits.reply_bytes allows."
            raise UpstreamError(message, code="upstream_too_large")
        if reader.feed(self._parser.feed(chunk)):
            self._idle_ticks = 0
            if self._on_output and reader.reply.has_output:
                reader.reply.spoke_at = now()
                self._on_output()
                self._on_output = None
            if (reader.ended or reader.reply.is_stopped) and self._deadline.when() is None:
                self._give_up_in(_LINGER)
        return self._audience.publish(len(chunk)) and not reader.ended

    async def _wait_for_clients(self) -> None:
        self._idle_ticks = -math.inf  # the wait is ours, not the upstream's
        await self._audience.caught_up()
        self._idle_ticks = 0

    def tick(self) -> None:
        self._idle_ticks += 1
        if self._idle_ticks > self._most_ticks:
            self._give_up_in(0)

    def _give_up_in(self, seconds: float) -> None:
        if not self._deadline.expired():
            self._deadline.reschedule(asyncio.get_running_loop().time() + seconds)
