"""Which runs each node has, and what the others want of it.

open:NODE    the runs that a node must end; for `PARKED`, each with the time when it is due
inbox:NODE   fields named RUN:WHY, for the runs that another node wants this one to look at
nodes        every node that may have open runs
"""

from typing import NamedTuple

from gateway.store.base import Change, Expire, Fewer, Set, Store, Unset, Write

PARKED = "parked"
"""Stands in for the node of a run that waits on a `tool_request` while no process holds it."""
WATCH = "watch"
"""Says that a subscriber on another node still follows the run."""


class Note(NamedTuple):
    """`why` is the field that was written, such as `cancel`, or `WATCH`."""

    run: str
    why: str


def stopping_all_of(account: str) -> Note:
    """A note with no run. It stays in the inbox until all of that account's runs have ended."""
    return Note("", account)


def holding(node: str, run: str, due: float = 0) -> list[Write]:
    known = [] if node == PARKED else [Set("nodes", node, b"")]
    return [Set(f"open:{node}", run, b"%f" % due), *known]


def letting_go(node: str, run: str) -> Write:
    return Unset(f"open:{node}", run)


def forgetting(node: str) -> Change:
    return Change([Unset("nodes", node)], [Fewer(f"open:{node}", 1)])


def telling(node: str, note: Note) -> list[Write]:
    """Has the node look at the run; for a parked run, any node."""
    if node == PARKED:
        return holding(PARKED, note.run)
    return [Set(f"inbox:{node}", ":".join(note), b""), Expire(f"inbox:{node}", 600)]


def having_read(node: str, notes: list[Note]) -> Change:
    return Change([Unset(f"inbox:{node}", ":".join(note)) for note in notes])


async def inbox(store: Store, node: str) -> list[Note]:
    return [Note(*field.split(":", 1)) for field in (await store.get([f"inbox:{node}"]))[0]]


async def open_runs(store: Store, node: str) -> dict[str, float]:
    return {run: float(due) for run, due in (await store.get([f"open:{node}"]))[0].items()}


async def known(store: Store) -> set[str]:
    return set((await store.get(["nodes"]))[0])
