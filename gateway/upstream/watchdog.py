"""One timer for all of an upstream's exchanges, so that a token touches no timer or clock."""

import asyncio
from contextvars import Context
from typing import Protocol

TICKS = 20
"""How often progress is checked within an upstream's `timeout`."""


class Watched(Protocol):
    def tick(self) -> None: ...


class Watchdog:
    def __init__(self, timeout: float) -> None:
        self._period = timeout / TICKS
        self._watched: set[Watched] = set()
        self._timer: asyncio.TimerHandle | None = None

    def watch(self, watched: Watched) -> None:
        self._watched.add(watched)
        if not self._timer:
            self._arm()

    def forget(self, watched: Watched) -> None:
        self._watched.discard(watched)

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def _arm(self) -> None:
        loop = asyncio.get_running_loop()
        # In no request's context, which it would outlive.
        self._timer = loop.call_later(self._period, self._tick, context=Context())

    def _tick(self) -> None:
        self._timer = None
        if self._watched:
            self._arm()
        for watched in self._watched:
            watched.tick()
