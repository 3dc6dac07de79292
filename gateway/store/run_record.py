"""Where a run is kept in the store.

run:ID       fields: plan, progress, node (until it ends), last (once it has), cancel,
             crashes, request:CALL and answer:CALL
events:ID    the log of its events
open:NODE    the runs that a node must end; for `PARKED`, each with the time when it is due
inbox:NODE   the runs that another node wants this one to look at
nodes        every node that may have open runs
"""

from collections.abc import Iterable

import msgspec
from msgspec import Struct

from gateway.commands import Resolution
from gateway.engine.progress import Progress
from gateway.errors import NotFound
from gateway.events import Event, ToolRequest
from gateway.store.base import Entry, Store
from gateway.store.plan import Plan

PARKED = "parked"
"""Stands in for the node of a run that waits on a `tool_request` while no process holds it."""

EXPIRED = b"null"
"""The answer to a request that nobody answered in time."""

_TOKEN_MARK = b"\x01"
_decode_events = msgspec.json.Decoder(list[Event]).decode


class Pending(Struct, frozen=True):
    event: ToolRequest
    deadline: float


class Record:
    """A run's fields, as read at one moment."""

    def __init__(self, run: str, fields: dict[str, bytes]) -> None:
        if "plan" not in fields:
            raise NotFound("run", run)
        self.run = run
        self.fields = fields
        self.node = fields["node"].decode() if "node" in fields else None
        self.last = int(fields["last"]) if "last" in fields else None

    @classmethod
    async def load(cls, store: Store, run: str) -> "Record":
        [fields] = await store.get([f"run:{run}"])
        return cls(run, fields)

    def plan(self) -> Plan:
        return msgspec.json.decode(self.fields["plan"], type=Plan)

    def progress(self) -> Progress:
        return msgspec.json.decode(self.fields.get("progress", b"{}"), type=Progress)

    def requests(self) -> dict[str, Pending]:
        found = (msgspec.json.decode(value, type=Pending) for _, value in self._under("request:"))
        return {p.event.call: p for p in sorted(found, key=lambda pending: pending.event.seq)}

    def answers(self) -> dict[str, Resolution | None]:
        return {
            call: msgspec.json.decode(value, type=Resolution | None)
            for call, value in self._under("answer:")
        }

    def _under(self, prefix: str) -> Iterable[tuple[str, bytes]]:
        for name, value in self.fields.items():
            if name.startswith(prefix):
                yield name.removeprefix(prefix), value


def _token_head(run: str) -> bytes:
    return b'{"type":"token","run":"%b","seq":' % run.encode()


def entry_of(events: list[Event]) -> bytes:
    """Their JSON, with a byte that JSON never holds standing for how each token begins."""
    return msgspec.json.encode(events).replace(_token_head(events[0].run), _TOKEN_MARK)


def events_in(run: str, entries: list[Entry], after: int) -> list[Event]:
    """Entries overlap where a write was tried twice."""
    events: list[Event] = []
    for last, data in entries:
        stored = _decode_events(data.replace(_TOKEN_MARK, _token_head(run)))
        events += [event for event in stored if event.seq > after]
        after = last
    return events


async def all_events(store: Store, run: str, after: int = 0) -> list[Event]:
    events: list[Event] = []
    while entries := (await store.read([(f"events:{run}", after)], 50))[0]:
        events += events_in(run, entries, after)
        after = entries[-1][0]
    return events
