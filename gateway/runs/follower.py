"""Reads the events of runs that are finished, parked or on another node."""

import asyncio
from time import monotonic

from msgspec.structs import replace

from gateway.errors import NotFound, StoreError
from gateway.events import Done, Event
from gateway.runs.node import WATCH_SECONDS, Node
from gateway.store import nodes
from gateway.store.base import Change, Entry, Store
from gateway.store.event_log import events_in, log_of
from gateway.store.run_record import Record

_POLL_SECONDS = 0.05
_PAGE = 4


class Poller:
    """Asks the store once for all waiting readers, so that they cannot use up its connections."""

    def __init__(self, store: Store, node: Node) -> None:
        self._store = store
        self._node = node
        self._waiting: dict[asyncio.Future[list[Entry]], tuple[str, int]] = {}
        self._task: asyncio.Task[None] | None = None

    async def entries(self, log: str, after: int, timeout: float) -> list[Entry]:
        found = asyncio.get_running_loop().create_future()
        self._waiting[found] = log, after
        self._task = self._task or asyncio.create_task(self._poll())
        try:
            await asyncio.wait([found], timeout=timeout)
        finally:
            del self._waiting[found]
        return found.result() if found.done() else []

    async def _poll(self) -> None:
        try:
            while waiting := dict(self._waiting):
                try:
                    pages = await self._store.read(list(waiting.values()), _PAGE)
                except StoreError:
                    pages = [[] for _ in waiting]
                for found, entries in zip(waiting, pages, strict=True):
                    if (entries or self._node.drained) and not found.done():
                        found.set_result(entries)
                await asyncio.sleep(_POLL_SECONDS)
        finally:
            self._task = None


class Follower:
    """One subscription's way into the store. It outwaits a store that is down."""

    __slots__ = ("_check_at", "_is_over", "_node", "_poller", "_store")

    def __init__(self, store: Store, poller: Poller, node: Node) -> None:
        self._store = store
        self._poller = poller
        self._node = node
        self._check_at = 0.0
        self._is_over = False

    async def __call__(self, run: str, after: int, timeout: float, attached: bool) -> list[Event]:
        log, entries = log_of(run), []
        try:
            if monotonic() >= self._check_at:
                await self._check_on(run, attached)
            [entries] = await self._store.read([(log, after)], _PAGE)
            if self._is_over and not entries:
                raise NotFound("run", run)
        except NotFound as error:
            return [Done(run, after + 1, "error", "", None, replace(error.failure, status=410))]
        except StoreError:
            pass
        if not entries and self._node.drained:  # or the server would wait for this stream to end
            raise ConnectionAbortedError("The gateway has stopped; the run goes on elsewhere.")
        if not entries:
            timeout = min(timeout, self._check_at - monotonic())
            entries = await self._poller.entries(log, after, timeout)
        return events_in(run, entries, after)

    async def _check_on(self, run: str, attached: bool) -> None:
        """Learns whether the run is over, and tells its node that somebody is reading."""
        self._check_at = monotonic() + WATCH_SECONDS
        record = await Record.load(self._store, run)
        self._is_over = record.last is not None
        if record.node and record.node != nodes.PARKED and not attached:
            note = nodes.Note(run, nodes.WATCH)
            await self._store.commit([Change(nodes.telling(record.node, note))])
