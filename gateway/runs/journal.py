"""Numbers a run's events, and passes them to its subscribers and to the store."""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Protocol

from gateway.events import E, Event, now
from gateway.store.writer import Unsaved

MAX_LAG_BYTES = 1024 * 1024
"""When every subscriber is this far behind, the upstream is no longer read."""


class Subscriber(Protocol):
    cursor: int
    shortcut: Callable[[Sequence[Event]], bool]

    def deliver(self, batch: list[Event], size: int) -> int: ...

    def wake(self) -> None: ...

    def follow_store(self) -> None: ...


class Journal:
    """Events gather with `add` and go out together with `publish`.

    Only what is not yet stored or delivered is held in memory.
    """

    __slots__ = (
        "_fresh",
        "_gates",
        "_resumed",
        "accepted",
        "dropped",
        "idle_subscriber",
        "is_abandoned",
        "is_known",
        "on_deserted",
        "run",
        "seq",
        "subscribers",
        "unsaved",
        "waits_for_readers",
    )

    def __init__(self, run: str, unsaved: Unsaved | None) -> None:
        self.run = run
        self.unsaved = unsaved
        self.on_deserted: Callable[[], None] | None = None
        self.seq = unsaved.saved if unsaved else 0
        self.accepted = False
        """An upstream has taken the request."""
        self.is_known = False
        """A client has been told the run's id, and so could come back."""
        self.is_abandoned = False
        """Its user may have pressed Stop, so no side effect starts until someone subscribes."""
        self.dropped: tuple[str, ...] = ()
        self.waits_for_readers = True
        """Slow ones pause the upstream, unless the run is detached or read on another node."""
        self.subscribers: list[Subscriber] = []
        self.idle_subscriber: Subscriber | None = None
        """The only subscriber, while it has had every event and none is held back.

        `Done` is always held back first, so it never goes this way.
        """
        self._fresh: list[Event] = []
        self._gates: tuple[int, ...] = ()
        self._resumed: asyncio.Future[None] | None = None

    def add(self, kind: Callable[..., E], *fields: Any) -> E:
        self.seq += 1
        event = kind(self.run, self.seq, *fields)
        self._fresh.append(event)
        if self.unsaved is not None:
            self.unsaved.events.append(event)
        return event

    def add_timed(self, kind: Callable[..., E], *fields: Any) -> E:
        return self.add(partial(kind, at=now()), *fields)

    def publish(self, size: int = 0) -> bool:
        """Returns whether the run should wait for `caught_up` before it reads on."""
        batch, idle = self._fresh, self.idle_subscriber
        if idle is not None and batch:
            shortcut = idle.shortcut  # CPython does not specialise the call of an attribute
            if shortcut(batch):
                idle.cursor = self.seq
                batch.clear()
                return False
        if self._gates:
            count = self._gates[0] - batch[0].seq if batch else 0
            if count <= 0:
                return False
            batch, self._fresh = batch[:count], batch[count:]
        else:
            self._fresh = []
        if not batch:
            return False
        lagging = 0
        for subscriber in self.subscribers:
            lagging += subscriber.deliver(batch, size) > MAX_LAG_BYTES
        return lagging > 0 and lagging == len(self.subscribers) and self.waits_for_readers

    @property
    def published(self) -> int:
        return self._fresh[0].seq - 1 if self._fresh else self.seq

    def hold(self) -> int:
        """Keep the events added from now on back until `release`: they must be stored first."""
        self._gates += (self.seq + 1,)
        self.idle_subscriber = None
        return self.seq + 1

    def release(self, gate: int) -> None:
        self._gates = tuple(other for other in self._gates if other != gate)
        self.publish()

    def amend_last(self, event: Event) -> None:
        """Replace an event that is still held and not stored."""
        self._fresh[-1] = event
        if self.unsaved and self.unsaved.events:
            self.unsaved.events[-1] = event

    def accept(self, dropped: Sequence[str] = ()) -> None:
        """An upstream has taken the request, so a failure is no longer an HTTP error."""
        if dropped:
            self.dropped = tuple(dict.fromkeys((*self.dropped, *dropped)))
        if not self.accepted:
            self.accepted = True
            for subscriber in self.subscribers:
                subscriber.wake()

    def attach(self, subscriber: Subscriber) -> tuple[int, list[Event]]:
        """Returns how far the store has what was published, and the events after that."""
        self.subscribers.append(subscriber)
        self.is_abandoned = False
        self.idle_subscriber = None
        self.resume()
        published = self.published
        if not self.unsaved:
            return 0, []
        recent = [event for event in self.unsaved.events if event.seq <= published]
        return min(self.unsaved.saved, published), recent

    def detach(self, subscriber: Subscriber) -> None:
        self.subscribers.remove(subscriber)
        self.idle_subscriber = None
        self.resume()
        self.check_audience()

    def check_audience(self) -> None:
        if not self.subscribers and self.on_deserted:
            self.on_deserted()

    def mark_idle(self, subscriber: Subscriber) -> None:
        if len(self.subscribers) == 1 and not self._gates:
            self.idle_subscriber = subscriber

    async def caught_up(self) -> None:
        self._resumed = asyncio.get_running_loop().create_future()
        await self._resumed

    def resume(self) -> None:
        if self._resumed and not self._resumed.done():
            self._resumed.set_result(None)

    def disown(self) -> None:
        """Another node goes on with this run: subscribers must follow it in the store."""
        self.on_deserted = None
        for subscriber in list(self.subscribers):
            subscriber.follow_store()
