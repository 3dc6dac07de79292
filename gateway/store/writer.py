"""Writes to the store behind the streams: one commit at a time, for all runs together."""

import asyncio
import time
from collections.abc import Sequence
from typing import Self

from gateway.errors import StoreError
from gateway.events import Event
from gateway.store.base import Append, Change, Expire, Guard, Set, Store, Write
from gateway.store.event_log import entry_of, log_of

_EVENTS_PER_ENTRY = 1000
_PROMPT_SECONDS = 3
"""A store that takes longer to fail is out of reach, and is not asked again at once."""


class GuardFailed(Exception):
    """A guard did not hold, so nothing was written."""

    def __init__(self, guard: Guard) -> None:
        self.guard = guard


class Unsaved:
    """What one run has yet to store. It stays here until a commit has taken it."""

    __slots__ = (
        "events",
        "failed_guard",
        "guards",
        "log",
        "offered",
        "saved",
        "sync",
        "waiters",
        "writes",
    )

    def __init__(self, run: str = "", saved: int = 0) -> None:
        self.log = log_of(run)
        self.saved = self.offered = saved
        """The last event that the store has, and the last that it may have."""
        self.events: list[Event] = []
        self.writes: list[Write] = []
        self.guards: list[Guard] = []
        self.waiters: list[asyncio.Future[None]] = []
        self.sync = False
        self.failed_guard: Guard | None = None

    def take(self, change: Change) -> Self:
        self.writes, self.guards = list(change.writes), list(change.guards)
        return self

    def change(self) -> Change:
        self.offered = self.events[-1].seq if self.events else self.saved
        size = _EVENTS_PER_ENTRY
        pages = (self.events[at : at + size] for at in range(0, len(self.events), size))
        entries = [Append(self.log, page[-1].seq, entry_of(page)) for page in pages]
        return Change([*entries, *self.writes], self.guards, self.sync)


class StoreWriter:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._due: dict[Unsaved, None] = {}
        self._task: asyncio.Task[None] | None = None
        self.failed: dict[Unsaved, None] = {}
        """What the store did not take, in order. It stays here until a `retry` has stored it."""
        self.is_failing = False

    def save(self, unsaved: Unsaved, *, sync: bool = False) -> asyncio.Future[None]:
        """A barrier: done once all that `unsaved` holds now is stored."""
        waiter = asyncio.get_running_loop().create_future()
        unsaved.waiters.append(waiter)
        unsaved.sync |= sync
        self.save_soon(unsaved)
        return waiter

    async def prove(self) -> None:
        """Raises `StoreError` unless the store takes writes."""
        probe: list[Write] = [Set("probe", "time", b"%d" % time.time_ns()), Expire("probe", 60)]
        # A full or read-only store refuses even an empty commit.
        await self.try_once(Change(probe if self.is_failing else []))

    async def try_once(self, change: Change) -> None:
        """In turn with all else that is written, but not tried again if it fails."""
        unsaved = Unsaved().take(change)
        try:
            await self.save(unsaved, sync=change.sync)
        finally:
            self.failed.pop(unsaved, None)

    def save_soon(self, unsaved: Unsaved) -> None:
        self._due[unsaved] = None
        if self._task is None:
            self._task = asyncio.create_task(self._commit_while_due())

    def post(self, writes: Sequence[Write], guards: Sequence[Guard] = ()) -> None:
        """Store these as soon as the store allows, with nobody waiting."""
        if writes:
            self.save_soon(Unsaved().take(Change(writes, guards)))

    def retry(self) -> None:
        for unsaved in self.failed:
            self.save_soon(unsaved)

    async def finish(self) -> None:
        self.retry()
        if self._task:
            await self._task

    async def _commit_while_due(self) -> None:
        try:
            while self._due:
                due, self._due = list(self._due), {}
                await self._commit(due)
        finally:
            self._task = None

    async def _commit(self, due: list[Unsaved]) -> None:
        taken = [(d, len(d.events), len(d.writes), d.waiters) for d in due]
        changes = [unsaved.change() for unsaved in due]
        for unsaved in due:
            unsaved.waiters, unsaved.sync = [], False
        outcomes = await self._outcomes(changes)
        self.is_failing = all(isinstance(outcome, StoreError) for outcome in outcomes)
        for (unsaved, events, writes, waiters), outcome in zip(taken, outcomes, strict=True):
            if isinstance(outcome, StoreError):
                self.failed[unsaved] = None
                if not unsaved.waiters:  # its owner may change it before it is tried again
                    self._due.pop(unsaved, None)
                _wake(waiters, StoreError(outcome.cause, unsure=outcome.unsure))
                continue
            if events and not outcome:
                unsaved.saved = unsaved.events[events - 1].seq
            del unsaved.events[:events], unsaved.writes[:writes]
            unsaved.failed_guard = outcome
            self.failed.pop(unsaved, None)
            _wake(waiters, GuardFailed(outcome) if outcome else None)

    async def _outcomes(self, changes: list[Change]) -> list[Guard | StoreError | None]:
        """One change that is too large for the room left must not fail the others with it."""
        began, half = time.monotonic(), len(changes) // 2
        try:
            return [*await self._store.commit(changes)]
        except StoreError as error:
            was_refused = not error.unsure and time.monotonic() < began + _PROMPT_SECONDS
            if not (half and was_refused) or await self._outcomes([Change([])]) != [None]:
                return [error] * len(changes)
        return await self._outcomes(changes[:half]) + await self._outcomes(changes[half:])


def _wake(waiters: list[asyncio.Future[None]], error: Exception | None) -> None:
    for waiter in waiters:
        if waiter.done():
            continue
        if error:
            waiter.set_exception(error)
        else:
            waiter.set_result(None)
