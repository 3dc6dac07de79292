"""A run in the store, and the writes to each of its fields.

run:ID   fields: plan, progress, node (until it ends), last and ending (once it has), cancel,
         crashes, request:CALL, answer:CALL, steer:N, heard (how many of those the run has), and
         stuck (the node on which it has ended, if the store refused that end)
"""

from collections.abc import Iterable, Sequence

from msgspec import Struct
from msgspec.json import decode, encode

from gateway.commands import Resolution
from gateway.engine.progress import Progress
from gateway.errors import NotFound
from gateway.events import Done, Reason, ToolRequest
from gateway.store import nodes
from gateway.store.base import Add, Change, Equals, Guard, Set, Store, Unset, Write
from gateway.store.plan import Plan

PREFIX = "run:"


class Ending(Struct, frozen=True):
    reason: Reason
    cost: float | None = None


class Pending(Struct, frozen=True):
    event: ToolRequest
    deadline: float


class Record:
    """A run's fields, as read at one moment. `last` is the `seq` of its `done`."""

    def __init__(self, run: str, fields: dict[str, bytes]) -> None:
        if "plan" not in fields:
            raise NotFound("run", run)
        self.run = run
        self._fields = fields
        self.node = fields["node"].decode() if "node" in fields else None
        self.last = int(fields["last"]) if "last" in fields else None
        self.is_cancelled = "cancel" in fields
        self.is_stuck = "node" in fields and fields.get("stuck") == fields["node"]
        self.heard = int(fields.get("heard", 0))
        self.crashes = int(fields.get("crashes", 0))

    @classmethod
    async def load(cls, store: Store, run: str) -> "Record":
        return cls(run, *await store.get([key_of(run)]))

    @classmethod
    async def each(cls, store: Store, runs: Sequence[str]) -> "list[Record]":
        """Those that are still there."""
        found = zip(runs, await store.get([key_of(run) for run in runs]), strict=True)
        return [cls(run, fields) for run, fields in found if "plan" in fields]

    def ending(self) -> Ending | None:
        ending: Ending | None = decode(self._fields.get("ending", b"null"), type=Ending | None)
        return ending

    def unanswered(self) -> list[Pending]:
        waiting = self.requests() if self.node else {}
        return [
            pending for call, pending in waiting.items() if f"answer:{call}" not in self._fields
        ]

    def plan(self) -> Plan:
        return decode(self._fields["plan"], type=Plan)

    def progress(self) -> Progress:
        return decode(self._fields.get("progress", b"{}"), type=Progress)

    def requests(self) -> dict[str, Pending]:
        found = (decode(value, type=Pending) for _, value in self._under("request:"))
        return {p.event.call: p for p in sorted(found, key=lambda pending: pending.event.seq)}

    def answers(self) -> dict[str, Resolution | None]:
        """`None` for a request that has expired."""
        return {call: decode(v, type=Resolution | None) for call, v in self._under("answer:")}

    def steering(self) -> list[str]:
        numbered = sorted((int(number), text) for number, text in self._under("steer:"))
        return [text.decode() for _, text in numbered]

    def _under(self, prefix: str) -> Iterable[tuple[str, bytes]]:
        return ((f[len(prefix) :], v) for f, v in self._fields.items() if f.startswith(prefix))


def key_of(run: str) -> str:
    return PREFIX + run


def held_by(run: str, node: str | None) -> Guard:
    """On every write of a run, so that a node which was taken for dead can add nothing."""
    return Equals(key_of(run), "node", node.encode() if node else None)


def handing_over(run: str, old: str | None, new: str, due: float = 0) -> list[Write]:
    held = [Set(key_of(run), "node", new.encode()), *nodes.holding(new, run, due)]
    return [nodes.letting_go(old, run), *held] if old else held


def taking_over(run: str, old: str, new: str) -> Change:
    crash = [] if old == nodes.PARKED else [Add(key_of(run), "crashes", 1)]
    return Change([*handing_over(run, old, new), *crash], [held_by(run, old)], even_if_full=True)


def parking(run: str, node: str, due: float, awaited: list[str]) -> Change:
    """Unless it has just been cancelled, or one of these calls answered."""
    commands = [cancelling(run), *(answering(run, call, None) for call in awaited)]
    guards = [held_by(run, node), *(Equals(c.key, c.field, None) for c in commands)]
    return Change(handing_over(run, node, nodes.PARKED, due), guards, even_if_full=True)


def marking_stuck(run: str, node: str) -> Change:
    """Tells every node that the run can be erased, though its record is still open."""
    mark = Set(key_of(run), "stuck", node.encode())
    return Change([mark], [held_by(run, node)], even_if_full=True)


def planning(plan: Plan) -> Write:
    return Set(key_of(plan.id), "plan", encode(plan))


def progressing(run: str, progress: Progress) -> Write:
    return Set(key_of(run), "progress", encode(progress))


def ending(done: Done) -> list[Write]:
    key = key_of(done.run)
    ended = [
        Set(key, "last", b"%d" % done.seq),
        Set(key, "ending", encode(Ending(done.reason, done.cost))),
    ]
    return [*ended, Unset(key, "node"), Unset(key, "progress")]


def requesting(pending: Pending) -> Write:
    return Set(key_of(pending.event.run), f"request:{pending.event.call}", encode(pending))


def answering(run: str, call: str, resolution: Resolution | None) -> Set:
    return Set(key_of(run), f"answer:{call}", encode(resolution))


def steering(run: str, number: int, message: str) -> Set:
    return Set(key_of(run), f"steer:{number}", message.encode())


def hearing(run: str, count: int) -> Write:
    return Set(key_of(run), "heard", b"%d" % count)


def cancelling(run: str) -> Set:
    return Set(key_of(run), "cancel", b"")


def commanding(run: str, node: str, command: Set) -> Change:
    """Only the first counts. The run's node is told at once, since the writer may die next."""
    guards = [held_by(run, node), Equals(command.key, command.field, None)]
    writes = [command, *nodes.telling(node, nodes.Note(run, command.field))]
    return Change(writes, guards, sync=True, even_if_full=command == cancelling(run))
