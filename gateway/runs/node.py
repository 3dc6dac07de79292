"""This process among those that share a store: the runs it holds, and its chores."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from time import monotonic

from gateway.assembler import Call
from gateway.errors import NotFound, StoreError
from gateway.runs import bookkeeping, quotas
from gateway.runs.record import PARKED, Record
from gateway.runs.recovery import SEQ_GAP, recover
from gateway.runs.run import Run
from gateway.runs.scribe import Refused
from gateway.runs.services import Services
from gateway.store.base import Change, Delete, Expire, Fewer, Set, Unset, Write

log = logging.getLogger("gateway")

TICK = 0.1
_TICKS_PER_FLUSH = 5
WATCH_SECONDS = 3.0
"""A subscriber on another node says this often that it is still there."""


class Node:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._store = services.store
        self._id = services.node
        self.runs: dict[str, Run] = {}
        self.recorded: dict[str, Run] = {}
        self.draining = False
        self.store_problem: str | None = None
        self.may_have_strays = False
        """A write whose outcome is unknown may have left a run open under this node's name."""
        self._ticks = 0
        self._chores: list[asyncio.Task[None]] = []
        self._taking_over = asyncio.Lock()

    async def start(self) -> None:
        self.draining = False
        await self._reap()
        self._chores = [
            asyncio.create_task(self._every(seconds, chore))
            for seconds, chore in (
                (TICK, self._flush),
                (TICK, self._read_inbox),
                (min(1, self._services.settings.runs.lease / 3), self._beat),
                (1, self._reap),
            )
        ]

    def hold(self, run: Run) -> None:
        self.runs[run.id] = run
        if run.journal.draft:
            self.recorded[run.id] = run

    def begin(self, run: Run, unfinished: list[Call]) -> None:
        self.hold(run)
        run.begin(self.drop, unfinished)

    def drop(self, run: Run) -> None:
        """One whose end is not yet stored stays findable until it is."""
        self.runs.pop(run.id, None)
        draft = run.journal.draft
        if draft and draft not in self._services.scribe.failed:
            self.recorded.pop(run.id, None)

    async def notify(self, record: Record) -> None:
        """Have whichever node holds the run look at its record; take the run if none does."""
        if run := self.runs.get(record.run):
            self._heed(run, record)
        elif record.node and record.node not in await self._store.beat():
            await self._take_over(record.run, record.node)
        elif record.node:
            await self.poke(record.node, record.run, "look")

    async def poke(self, node: str, run: str, why: str) -> None:
        inbox = f"inbox:{node}"
        await self._store.commit([Change([Set(inbox, f"{why}:{run}", b""), Expire(inbox, 600)])])

    def _heed(self, run: Run, record: Record) -> None:
        if "cancel" in record.fields:
            run.stop("cancelled")
        elif run.is_waiting:
            run.requests.take(record.answers())

    async def _every(self, seconds: float, chore: Callable[[], Awaitable[None]]) -> None:
        while True:
            await asyncio.sleep(seconds)
            try:
                await chore()
            except StoreError as error:
                if not self.store_problem:
                    log.error("%s", error)
                self.store_problem, self.may_have_strays = str(error), True
            except Exception:
                log.exception("a chore failed")

    async def _flush(self) -> None:
        scribe, now = self._services.scribe, monotonic()
        self._ticks += 1
        is_due = not self._ticks % _TICKS_PER_FLUSH
        if is_due:
            scribe.retry()
        for run in list(self.recorded.values()):
            if not (is_due or run.watched_until > now) or not (draft := run.journal.draft):
                continue
            if run.id not in self.runs:
                if not draft.writes:
                    del self.recorded[run.id]
            elif run.task and draft.refused:
                run.leave()
            elif run.task and (draft.events or draft.writes):
                scribe.save_soon(draft)
                if len(draft.events) > SEQ_GAP // 10:
                    run.stop("error", StoreError("too many events are waiting").failure)

    async def _read_inbox(self) -> None:
        inbox = f"inbox:{self._id}"
        if not self.recorded or not (pokes := (await self._store.get([inbox]))[0]):
            return
        # Cleared first, so that a poke which comes meanwhile is not lost.
        await self._store.commit([Change([Unset(inbox, poke) for poke in pokes])])
        for why, _, id in (poke.partition(":") for poke in pokes):
            if (run := self.runs.get(id)) and why == "watch":
                run.watched_until = monotonic() + 2 * WATCH_SECONDS
                run.journal.unhurried = False
                run.journal.resume()
                run.mind_subscribers()
            elif run:
                with suppress(NotFound):
                    self._heed(run, await Record.load(self._store, id))

    async def _beat(self) -> None:
        await self._store.beat()
        self.store_problem = None

    async def _reap(self) -> None:
        store = self._store
        known, parked = await store.get(["nodes", f"open:{PARKED}"])
        if self._id not in known:
            await store.commit([Change([Set("nodes", self._id, b"")])])
        if self.draining:
            return
        for run, deadline in parked.items():
            if float(deadline) <= time.time():
                await self._take_over(run, PARKED)
        others = known.keys() - {self._id}
        for node in others - await store.beat() if others else ():
            await self._take_over_all(node)
            writes: list[Write] = [Unset("nodes", node), Delete(f"inbox:{node}")]
            await store.commit([Change(writes, [Fewer(f"open:{node}", 1)])])
        if self.may_have_strays:
            self.may_have_strays = False
            await self._take_over_all(self._id)

    async def _take_over_all(self, node: str) -> None:
        for run in (await self._store.get([f"open:{node}"]))[0]:
            await self._take_over(run, node)

    async def _take_over(self, id: str, node: str) -> None:
        async with self._taking_over:
            try:
                record = await Record.load(self._store, id)
            except NotFound:
                await self._store.commit([Change([Unset(f"open:{node}", id)])])
                return
            if run := self.runs.get(id):
                self._heed(run, record)
            elif record.node not in (node, PARKED) or id in self.recorded:
                if record.node:
                    await self.poke(record.node, id, "look")
            elif recovered := await recover(self._services, record):
                recovered[0].watched_until = monotonic() + WATCH_SECONDS
                self.begin(*recovered)
                recovered[0].mind_subscribers()

    async def drain(self, seconds: float) -> None:
        """Take no new runs, let those that are going finish for a while, and end the rest."""
        self.draining = True
        deadline = monotonic() + seconds
        while self.runs:
            is_late = monotonic() >= deadline
            for run in list(self.runs.values()):
                if run.is_waiting and (is_late or not run.executor.is_working):
                    await self._park(run)
                elif is_late:
                    run.stop("interrupted")
            await asyncio.sleep(TICK / 5)

    async def _park(self, run: Run) -> None:
        writes = bookkeeping.handing_over(run.id, self._id, PARKED, run.requests.deadline)
        run.leave()
        with suppress(StoreError, Refused):  # then another node parks it, once this one is gone
            await run.barrier([*writes, *quotas.release(run.plan.caller, run.id, 0)])
            if (await Record.load(self._store, run.id)).answers():
                await self._store.commit([Change([Set(f"open:{PARKED}", run.id, b"0")])])

    async def close(self) -> None:
        await self.drain(0)
        for chore in self._chores:
            chore.cancel()
        await asyncio.gather(*self._chores, return_exceptions=True)
        await self._services.scribe.finish()
