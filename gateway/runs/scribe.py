"""Writes to the store behind the streams: one commit at a time, for all runs together."""

import asyncio
import time

from gateway.errors import StoreError
from gateway.events import Event
from gateway.runs.record import entry_of
from gateway.store.base import Append, Change, Expire, Guard, Set, Store, Write

_EVENTS_PER_ENTRY = 1000


class Refused(Exception):
    """A guard did not hold, so nothing was written."""

    def __init__(self, guard: Guard) -> None:
        self.guard = guard


class Draft:
    """What one run has yet to store. It stays here until a commit has taken it."""

    __slots__ = ("events", "guards", "log", "refused", "saved", "sync", "waiters", "writes")

    def __init__(self, log: str = "", saved: int = 0) -> None:
        self.log = log
        self.saved = saved
        self.events: list[Event] = []
        self.writes: list[Write] = []
        self.guards: list[Guard] = []
        self.waiters: list[asyncio.Future[None]] = []
        self.sync = False
        self.refused: Guard | None = None

    def change(self) -> Change:
        """An entry of the log holds many events, and is numbered by its last."""
        size = _EVENTS_PER_ENTRY
        pages = (self.events[at : at + size] for at in range(0, len(self.events), size))
        entries = [Append(self.log, page[-1].seq, entry_of(page)) for page in pages]
        return Change([*entries, *self.writes], self.guards, self.sync)


class Scribe:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._due: dict[Draft, None] = {}
        self._task: asyncio.Task[None] | None = None
        self.failed: dict[Draft, None] = {}
        self.is_failing = False

    async def save(self, draft: Draft, *, sync: bool = False) -> None:
        """A barrier: returns once all that the draft holds now is stored."""
        waiter = asyncio.get_running_loop().create_future()
        draft.waiters.append(waiter)
        draft.sync |= sync
        self.save_soon(draft)
        await waiter

    async def prove(self) -> None:
        """Raises `StoreError` unless the store takes writes."""
        draft = Draft()
        draft.writes = [Set("probe", "time", b"%d" % time.time_ns()), Expire("probe", 60)]
        try:
            await self.save(draft)
        finally:
            self.failed.pop(draft, None)

    def save_soon(self, draft: Draft) -> None:
        self._due[draft] = None
        if self._task is None:
            self._task = asyncio.create_task(self._commit_while_due())

    def post(self, writes: list[Write]) -> None:
        """Store these as soon as the store allows, with nobody waiting."""
        if writes:
            draft = Draft()
            draft.writes = writes
            self.save_soon(draft)

    def retry(self) -> None:
        failed, self.failed = self.failed, {}
        for draft in failed:
            self.save_soon(draft)

    async def finish(self) -> None:
        self.retry()
        if self._task:
            await self._task

    async def _commit_while_due(self) -> None:
        try:
            while self._due:
                drafts, self._due = list(self._due), {}
                await self._commit(drafts)
        finally:
            self._task = None

    async def _commit(self, drafts: list[Draft]) -> None:
        taken = [(d, len(d.events), len(d.writes), d.waiters) for d in drafts]
        changes = [draft.change() for draft in drafts]
        for draft in drafts:
            draft.waiters, draft.sync = [], False
        try:
            refusals = await self._store.commit(changes)
        except StoreError as error:
            self.is_failing = True
            for draft, _, _, waiters in taken:
                self.failed[draft] = None
                _wake(waiters, StoreError(error.cause))
            return
        self.is_failing = False
        for (draft, events, writes, waiters), refusal in zip(taken, refusals, strict=True):
            if events and not refusal:
                draft.saved = draft.events[events - 1].seq
            del draft.events[:events], draft.writes[:writes]
            draft.refused = refusal
            self.failed.pop(draft, None)
            _wake(waiters, Refused(refusal) if refusal else None)


def _wake(waiters: list[asyncio.Future[None]], error: Exception | None) -> None:
    for waiter in waiters:
        if waiter.done():
            continue
        if error:
            waiter.set_exception(error)
        else:
            waiter.set_result(None)
