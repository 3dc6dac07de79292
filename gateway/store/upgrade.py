"""Brings the records of an earlier format up to date, before a node serves.

There is no lock to wait for or to leave behind. Each node that finds work does it, and the first
to finish a step shuts the others out of it, so none writes old data over what has happened since.
"""

from collections.abc import AsyncIterator, Callable, Mapping

from gateway.store.base import FORMAT, UPGRADE, Change, Delete, Equals, Set, Store

Step = Callable[[Store], AsyncIterator[list[Change]]]
"""Reads one format, and yields the changes that make it the next, a commit at a time.

It must do no harm to what it has converted already: after a crash it starts again.
"""


async def upgrade(store: Store, steps: Mapping[int, Step]) -> None:
    """`steps` are by the format that they read."""
    while found := (await store.get([UPGRADE]))[0].get("from"):
        unfinished, reached = Equals(UPGRADE, "from", found), int(found) + 1
        async for changes in steps[int(found)](store):
            guarded = [Change(change.writes, [unfinished, *change.guards]) for change in changes]
            if unfinished in await store.commit(guarded):
                break
        done = Delete(UPGRADE) if reached == FORMAT else Set(UPGRADE, "from", b"%d" % reached)
        await store.commit([Change([done], [unfinished], sync=True)])
