"""What a store must do. It knows nothing of runs: their rules are written once, above it.

A key holds fields, a log or an index. A log's entries are ordered by a number that the writer
chooses. An index's members are ordered by a time, and each can be moved, removed or left to expire.
"""

from collections.abc import AsyncIterator, Sequence
from typing import Protocol

from msgspec import Struct

from gateway.errors import StoreError

FORMAT = 2
"""The version of everything that is stored, the layout of the records included."""

UPGRADE = "upgrade"
"""While records of an earlier format remain, this key's field `from` names that format."""

LONGEST = 1e10
"""The longest expiry or lease, in seconds. A server would refuse one that overflows."""

EXPIRY_SECONDS = 0.25
"""How much of a beat may go to removing what has expired."""


class Set(Struct, frozen=True, gc=False):
    key: str
    field: str
    value: bytes


class Unset(Struct, frozen=True, gc=False):
    key: str
    field: str


class Add(Struct, frozen=True, gc=False):
    """Add to a field that holds a decimal number, or nothing yet."""

    key: str
    field: str
    amount: int


class Append(Struct, frozen=True, gc=False):
    """Repeating one does nothing, so that a write whose outcome is unknown can be tried again."""

    key: str
    seq: int
    data: bytes


class Unappend(Struct, frozen=True, gc=False):
    """Remove one entry. Later ones must still be numbered above every one that the log has had."""

    key: str
    seq: int


class Index(Struct, frozen=True, gc=False):
    """Put a member in an index, or move it. It leaves this much later; with `None`, it stays.

    `at` is from 0 to below 2**53, and fine enough that few members share one.
    """

    key: str
    member: str
    at: int
    seconds: float | None = None


class Unindex(Struct, frozen=True, gc=False):
    key: str
    member: str


class Expire(Struct, frozen=True, gc=False):
    """Delete existing fields or a log this much later; with `None`, keep it."""

    key: str
    seconds: float | None


class Delete(Struct, frozen=True, gc=False):
    key: str


class Equals(Struct, frozen=True, gc=False):
    """With `None`: the field is not set."""

    key: str
    field: str
    value: bytes | None


class Below(Struct, frozen=True, gc=False):
    """The number in the field, or 0, is below `limit`."""

    key: str
    field: str
    limit: int


class Fewer(Struct, frozen=True, gc=False):
    """The key has fewer fields than `limit`."""

    key: str
    limit: int


Write = Set | Unset | Add | Append | Unappend | Index | Unindex | Expire | Delete
Guard = Equals | Below | Fewer
Entry = tuple[int, bytes]
Place = tuple[int, str]
"""In an index: a member's `at`, and the member."""
NEWEST: Place = (2**53, "")


class Change(Struct, frozen=True):
    """All of `writes` if all of `guards` hold, or none. With `sync`, it outlasts a power cut.

    `even_if_full` is for the few bytes that must be written before something can be removed.
    """

    writes: Sequence[Write]
    guards: Sequence[Guard] = ()
    sync: bool = False
    even_if_full: bool = False


def is_taken_when_full(changes: Sequence[Change]) -> bool:
    """A full store still takes a commit that removes, since that is how room is made."""
    return any(change.writes for change in changes) and all(
        change.even_if_full or isinstance(write, Delete | Unset | Unappend | Unindex)
        for change in changes
        for write in change.writes
    )


def failed_guards(changes: Sequence[Change], places: Sequence[int]) -> list[Guard | None]:
    """From a server's answer: for each change, the place from 1 of its failed guard, or 0."""
    return [c.guards[at - 1] if at else None for c, at in zip(changes, places, strict=True)]


def check_format(found: int) -> None:
    if found > FORMAT:
        raise StoreError(f"its format, {found}, is from a later release")


class Store(Protocol):
    """Every method raises `StoreError` while the store is unreachable."""

    async def open(self, node: str) -> None:
        """Join as a live node. Raises `ConfigError` for a store that cannot be used.

        A store of an earlier format is marked as `FORMAT`, and gets the key `UPGRADE`.
        """

    async def close(self) -> None:
        """Leave, so that this node no longer counts as live."""

    async def commit(self, changes: Sequence[Change]) -> list[Guard | None]:
        """Apply the changes in order. For each, the first guard that did not hold.

        A full store refuses any commit, even an empty one, unless it `is_taken_when_full`.
        """

    async def get(self, keys: Sequence[str], only: Sequence[str] = ()) -> list[dict[str, bytes]]:
        """The fields of each key: all of them, or `only` those named."""

    async def read(self, cursors: Sequence[tuple[str, int]], limit: int) -> list[list[Entry]]:
        """For each log, its first `limit` entries above the number."""

    async def page(self, key: str, after: Place | None, limit: int) -> list[Place]:
        """An index's members, newest first. `after` need not be in it any more."""

    def walk(self, prefix: str) -> AsyncIterator[dict[str, float | None]]:
        """Scans for the keys with fields that start so, and their seconds left. Some may repeat."""

    async def beat(self) -> set[str]:
        """About once a second: stay live, remove what has expired, and list the live nodes."""
