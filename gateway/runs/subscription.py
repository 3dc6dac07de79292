"""One reader's place in one run's events, wherever the run is."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Sequence
from time import monotonic

from gateway.errors import Failure
from gateway.events import Done, Event
from gateway.runs.journal import MAX_LAG_BYTES, Journal

_BATCH = 1000
_SLACK = 0.005
"""Seconds by which a wait may run over, rather than set a timer of its own."""

StoredEvents = Callable[[str, int, float, bool], Awaitable[list[Event]]]
"""A run's next stored events after a number, waiting up to so many seconds for some.

The flag says that the run's journal already counts this reader as a subscriber.
"""


class Subscription:
    """Events come from the store up to where the journal still has them, and live from there.

    While a run's only reader waits in `next`, the journal offers new events to its `shortcut`. If
    that takes them, no task has to be woken; this is how a token normally reaches the socket. It
    must not keep the list that it is given.
    """

    __slots__ = (
        "_backlog",
        "_due",
        "_journal",
        "_lag",
        "_live_after",
        "_stored",
        "_timer",
        "_waiter",
        "cursor",
        "ended",
        "run",
        "shortcut",
    )

    def __init__(self, run: str, after: int, journal: Journal | None, stored: StoredEvents) -> None:
        self.run = run
        self.cursor = after
        self.ended = False
        self.shortcut: Callable[[Sequence[Event]], bool] = _decline
        self._journal = journal
        self._stored = stored
        self._waiter: asyncio.Future[None] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._due = math.inf
        self._lag = 0
        self._live_after: float = math.inf
        self._backlog: list[Event] = []
        if journal:
            self._live_after, recent = journal.attach(self)
            self._backlog = [event for event in recent if event.seq > after]

    @property
    def accepted(self) -> bool:
        return self._journal is None or self._journal.accepted

    @property
    def dropped(self) -> Sequence[str]:
        """The hints that the upstream was not given."""
        return self._journal.dropped if self._journal else ()

    def introduce(self) -> None:
        """The client is being told the run's id, so from now on it can come back."""
        if self._journal:
            self._journal.is_known = True

    async def early_failure(self, timeout: float) -> Failure | None:
        """Waits until an upstream accepts. A run that fails before that is still an HTTP error."""
        if not (self.accepted or self._final()):
            await self._wait(timeout)
        done = None if self.accepted else self._final()
        return done.error if done else None

    async def next(self, timeout: float) -> list[Event]:
        """The next events; none if `timeout`, or an earlier one, passes first.

        `ended` is set after the last.
        """
        if self.cursor < self._live_after:
            stored = await self._stored(self.run, self.cursor, timeout, bool(self._journal))
            batch = [event for event in stored if event.seq <= self._live_after]
            if stored and not batch:  # only a crash's gap lies between
                self._live_after = self.cursor
        else:
            if not self._backlog:
                if self._lag and self._journal:
                    self._lag = 0
                    self._journal.resume()
                await self._wait(timeout)
            elif len(self._backlog) > _BATCH:
                await asyncio.sleep(0)  # let other streams have their turn
            batch = self._backlog[:_BATCH]
            del self._backlog[:_BATCH]
        if batch:
            self.cursor = batch[-1].seq
            self.ended |= type(batch[-1]) is Done
        return batch

    def deliver(self, batch: list[Event], size: int) -> int:
        """Returns how many upstream bytes this reader is behind."""
        self._backlog += batch
        self._lag += size
        if self._lag > 2 * MAX_LAG_BYTES and self._journal and self._journal.unsaved:
            self._backlog, self._live_after = [], batch[-1].seq  # it will catch up from the store
        self.wake()
        return self._lag

    def wake(self) -> None:
        """Ends the wait, and with it the use of the shortcut."""
        if self._journal:
            self._journal.idle_subscriber = None
        waiter, self._waiter = self._waiter, None
        if waiter and not waiter.done():
            waiter.set_result(None)

    def follow_store(self) -> None:
        self.close()
        self._live_after = math.inf
        self.wake()

    def close(self) -> None:
        journal, self._journal = self._journal, None
        self.shortcut = _decline
        self._backlog = []
        self._disarm()
        if journal:
            journal.detach(self)

    def _final(self) -> Done | None:
        last = self._backlog[-1] if self._backlog else None
        return last if type(last) is Done else None

    async def _wait(self, timeout: float) -> None:
        loop = asyncio.get_running_loop()
        self._waiter = waiter = loop.create_future()
        if (due := monotonic() + timeout) < self._due - _SLACK:  # one timer serves many waits
            self._disarm()
            self._due, self._timer = due, loop.call_later(timeout, self._time_out)
        if self._journal:
            self._journal.mark_idle(self)
        try:
            await waiter
        except asyncio.CancelledError:
            self.wake()
            raise

    def _time_out(self) -> None:
        self._disarm()
        self.wake()

    def _disarm(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._due, self._timer = math.inf, None


def _decline(events: Sequence[Event]) -> bool:
    return False
