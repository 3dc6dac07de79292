"""What a store must do. It knows nothing of runs: their rules are written once, above it.

A key holds either fields or a log. A log's entries are ordered by a number that the writer chooses.
"""

from collections.abc import Sequence
from typing import Protocol

from msgspec import Struct

FORMAT = 1
"""The version of everything that is stored, the layout in `gateway.runs` included."""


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


class Expire(Struct, frozen=True, gc=False):
    """Delete an existing key this much later; with `None`, keep it."""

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


Write = Set | Unset | Add | Append | Expire | Delete
Guard = Equals | Below | Fewer
Entry = tuple[int, bytes]


class Change(Struct, frozen=True):
    """All of `writes` if all of `guards` hold, or none. With `sync`, it outlasts a power cut."""

    writes: Sequence[Write]
    guards: Sequence[Guard] = ()
    sync: bool = False


class Store(Protocol):
    """Every method raises `StoreError` while the store is full or unreachable."""

    async def open(self, node: str) -> None:
        """Join as a live node. Raises `ConfigError` for a store that cannot be used."""

    async def close(self) -> None:
        """Leave, so that this node no longer counts as live."""

    async def commit(self, changes: Sequence[Change]) -> list[Guard | None]:
        """Apply the changes in order. For each, the first guard that did not hold."""

    async def get(self, keys: Sequence[str]) -> list[dict[str, bytes]]:
        """The fields of each key."""

    async def read(self, cursors: Sequence[tuple[str, int]], limit: int) -> list[list[Entry]]:
        """For each log, its first `limit` entries above the number."""

    async def beat(self) -> set[str]:
        """Called about once a second: stay live, do upkeep, and list the live nodes."""
