"""This process among those that share a store: the runs it holds, and its chores."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import Context
from time import monotonic

from gateway.errors import GatewayError, NotFound, StoreError
from gateway.events import Event
from gateway.runs.recovery import SEQ_GAP, claim, rebuild
from gateway.runs.run import Run
from gateway.runs.services import Services
from gateway.store import nodes, owners, quotas
from gateway.store.base import Change
from gateway.store.nodes import PARKED
from gateway.store.run_record import Record, handing_over
from gateway.store.writer import GuardFailed

log = logging.getLogger("gateway")

TICK = 0.1
"""Seconds between two looks at the store, while something there is waited for."""
_UNWATCHED_TICK = 0.25
_FLUSH_SECONDS = 1
_MANY_EVENTS = 2000
"""Events that are stored at the next tick, rather than held until the next flush."""
WATCH_SECONDS = 3.0
"""A subscriber on another node says this often that it is still there."""


class Node:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._store = services.store
        self._id = services.node
        self.runs: dict[str, Run] = {}
        """Those that have not ended."""
        self.recorded: dict[str, Run] = {}
        """Those with a record in the store, until their end is stored."""
        self.draining = self.drained = False
        self.store_problem: str | None = None
        self._flush_at = 0.0
        self._has_peers = self._is_watched = True
        self._chores: list[asyncio.Task[None]] = []
        self._looking = asyncio.Lock()

    async def start(self) -> None:
        settings = self._services.settings
        self.draining = self.drained = False
        if settings.workers == 1:  # the workers' parent starts too, but only to check the set-up
            with suppress(StoreError):  # it must start on a full store, so that room can be made
                await self._reap()
        lease = settings.runs.lease
        self._chores = [
            asyncio.create_task(self._every(pause, chore))
            for pause, chore in (
                (lambda: TICK if self._is_watched else _UNWATCHED_TICK, self._flush),
                (lambda: TICK if self._has_peers else 1, self._read_inbox),
                (lambda: min(1, lease / 3), self._beat),
                (lambda: min(1, lease / 3), self._reap),
                (lambda: min(5, lease / 3), self._audit),
            )
        ]

    def hold(self, run: Run) -> None:
        self.runs[run.id] = run
        if run.journal.unsaved:
            self.recorded[run.id] = run

    def begin(self, run: Run) -> None:
        self.hold(run)
        run.begin(self.drop)

    def drop(self, run: Run) -> None:
        self.runs.pop(run.id, None)
        unsaved = run.journal.unsaved
        if unsaved and unsaved not in self._services.writer.failed:
            self.recorded.pop(run.id, None)

    def stop_all_of(self, account: str) -> bool:
        """Cancel the runs of this account and of those under it. Says whether any are left."""
        owner = owners.caller_in(account)[0]
        runs = [run for run in self.runs.values() if owner.owns(run.plan.owner.account)]
        for run in runs:
            run.stop("cancelled")
        return bool(runs)

    async def look(self, id: str, absent: str = PARKED) -> None:
        """Act on a run's record: heed it if the run is here, and take the run if nobody has it.

        `absent` is a node that is known not to have it.
        """
        async with self._looking:
            try:
                record = await Record.load(self._store, id)
            except NotFound:
                await self._store.commit([Change([nodes.letting_go(absent, id)])])
                return
            if run := self.recorded.get(id):
                if record.node == self._id and record.is_cancelled:
                    run.stop("cancelled")
                elif record.node == self._id and run.is_going:
                    run.hear(record.steering())
                    run.requests.take(record.answers())
            elif record.node in (absent, PARKED) and not self.draining:
                await self._take_over(record)

    async def _take_over(self, record: Record) -> None:
        if claimed := await claim(self._services, record):
            Context().run(self._resume, *claimed)  # never in the context of whoever answered it

    def _resume(self, record: Record, events: list[Event]) -> None:
        self.begin(run := rebuild(self._services, record, events))
        _watch(run)  # its subscribers, if any, have yet to hear where it is

    async def _every(
        self, pause: Callable[[], float], chore: Callable[[], Awaitable[None]]
    ) -> None:
        while True:
            await asyncio.sleep(pause())
            try:
                await chore()
            except StoreError as error:
                if not self.store_problem:
                    log.error("%s", error)
                self.store_problem = str(error)
            except Exception:
                log.exception("a chore failed")

    async def _flush(self) -> None:
        """Stores new events: once a second, or at each tick for a run that another node reads."""
        writer, now = self._services.writer, monotonic()
        self._is_watched = False
        if is_due := now >= self._flush_at:
            self._flush_at = now + _FLUSH_SECONDS - TICK
            writer.retry()
        for run in list(self.recorded.values()):
            unsaved = run.journal.unsaved
            self._is_watched |= (is_watched := run.watched_until > now)
            if not unsaved or not (is_due or is_watched or len(unsaved.events) > _MANY_EVENTS):
                continue
            if run.id not in self.runs:
                if not unsaved.writes:
                    del self.recorded[run.id]
            elif run.task and unsaved.failed_guard:
                run.leave()
            elif run.task and (unsaved.events or unsaved.writes):
                writer.save_soon(unsaved)
                if len(unsaved.events) > SEQ_GAP // 10:
                    run.stop("error", StoreError("too many events are waiting").failure)

    async def _read_inbox(self, always: bool = False) -> None:
        if not (self.recorded or always) or not (notes := await nodes.inbox(self._store, self._id)):
            return
        for note in list(notes):
            if not note.run:  # from `stopping_all_of`
                if self.stop_all_of(note.why):
                    notes.remove(note)  # unread, for as long as any of those runs is left
            elif note.why != nodes.WATCH:
                await self.look(note.run)
            elif run := self.runs.get(note.run):
                _watch(run)
        await self._store.commit([nodes.having_read(self._id, notes)])

    async def _beat(self) -> None:
        self._has_peers = len(await self._store.beat()) > 1
        if self._has_peers and not self.recorded:  # it may still be asked to stop a user's runs
            await self._read_inbox(always=True)
        await self._services.writer.prove()  # a store that is full still answers a beat
        self.store_problem = None

    async def _reap(self) -> None:
        """Take the parked runs that are due, and the runs of dead nodes."""
        store = self._store
        for id, due in (await nodes.open_runs(store, PARKED)).items():
            if due <= time.time():
                await self.look(id)
        others = await nodes.known(store) - {self._id}
        for node in others - await store.beat() if others else ():
            for id in await nodes.open_runs(store, node):
                await self.look(id, node)
            await store.commit([nodes.forgetting(node)])

    async def _audit(self) -> None:
        """After a freeze or a write with no reply, the store may list other runs as ours."""
        unclosed = self.recorded.keys() - self.runs.keys()
        listed = await nodes.open_runs(self._store, self._id)
        for id in unclosed - listed.keys() - self.runs.keys():  # erased through another node
            self.recorded.pop(id, None)
        for id, run in self.runs.items():
            if id not in listed and run.task and run.journal.unsaved:
                self._services.writer.save_soon(run.journal.unsaved)  # refused, if the run is lost
        for id in listed.keys() - self.recorded.keys():
            await self.look(id, self._id)

    async def drain(self, seconds: float) -> None:
        """Take no new runs, let those that are going finish for a while, and end the rest."""
        self.draining = True
        deadline = monotonic() + seconds
        can_park = self._services.settings.store != "memory"
        while True:
            is_late, parking = monotonic() >= deadline, []
            awaits_hooks = self._services.hooks.are_at_work and not is_late
            if not (self.runs or self._looking.locked() or awaits_hooks):
                break
            for run in list(self.runs.values()):
                may_leave = can_park and run.is_waiting and not run.plan.request.needs_parent
                if may_leave and (is_late or not run.engine.executor.is_working):
                    run.leave()
                    parking.append(self._park(run))
                elif is_late:
                    run.stop("interrupted")
            await asyncio.gather(*parking, asyncio.sleep(TICK / 5))
        self.drained = True

    async def _park(self, run: Run) -> None:
        """It is due at once, since an answer may be on its way to this node."""
        writes = handing_over(run.id, self._id, PARKED)
        with suppress(StoreError, GuardFailed):  # then another node parks it, once this one is gone
            await run.recorder.barrier([*writes, *quotas.release(run.plan.caller, run.id)])

    async def close(self) -> None:
        self.draining = True
        await self._services.hooks.finish()  # first, since they may start runs
        await self.drain(0)
        for chore in self._chores:
            chore.cancel()
        await asyncio.gather(*self._chores, return_exceptions=True)
        await self._services.writer.finish()


def stopping() -> GatewayError:
    return GatewayError(503, "shutting_down", "The gateway is stopping.", retry_after="1")


def _watch(run: Run) -> None:
    """Counts a subscriber on another node, until it has twice failed to say that it is there."""
    run.watched_until = monotonic() + 2 * WATCH_SECONDS
    run.journal.waits_for_readers = run.journal.is_abandoned = False
    run.journal.resume()
    run.mind_subscribers()
