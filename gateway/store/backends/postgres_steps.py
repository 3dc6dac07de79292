"""How a commit is put to `commit_changes` in postgres.sql."""

import hashlib
from collections.abc import Sequence
from typing import Any

from msgspec.structs import asdict

from gateway.store.base import LONGEST, Change, Guard, Write

Step = tuple[Any, ...]

NAME_BYTES = 400
"""A longer name is cut here and ends in its hash, since Postgres limits what it indexes."""
_END = ("end", *[None] * 7)


def shortened(name: str) -> bytes:
    data = name.encode()
    return data if len(data) <= NAME_BYTES else data[:NAME_BYTES] + hashlib.sha256(data).digest()


def columns(changes: Sequence[Change]) -> list[Step]:
    """One array for each parameter. A row is a guard, a write, or the end of a change."""
    steps = [step for c in changes for step in (*map(_step, c.guards), *map(_step, c.writes), _END)]
    return list(zip(*steps, strict=True)) or [()] * len(_END)


def _step(part: Guard | Write) -> Step:
    """Each kind has at most one name, one payload and one number."""
    given = asdict(part).get
    name = given("field", given("member", ""))
    short_key, short_name, life = shortened(part.key), shortened(name), given("seconds")
    return (
        type(part).__name__,
        short_key,
        short_name,
        given("value", given("data")),
        given("seq") or given("at") or given("amount") or given("limit", 0),
        life and min(life, LONGEST),
        part.key.encode() if len(short_key) > NAME_BYTES else None,
        name.encode() if len(short_name) > NAME_BYTES else None,
    )
