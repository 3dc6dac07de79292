"""How a commit is put to `commit_changes` in postgres.sql."""

import hashlib
from collections.abc import Iterator, Sequence
from typing import Any

from gateway.store.base import (
    LONGEST,
    Add,
    Append,
    Below,
    Change,
    Delete,
    Equals,
    Expire,
    Fewer,
    Guard,
    Index,
    Set,
    Unappend,
    Unindex,
    Unset,
    Write,
)

Step = tuple[Any, ...]

KEPT = 400
"""Bytes of a name that are kept as they are."""
_END = ("end", *[None] * 7)


def short(name: str) -> bytes:
    """Fit for an index, and still different for different names."""
    data = name.encode()
    return data if len(data) <= KEPT else data[:KEPT] + hashlib.sha256(data).digest()


def columns(changes: Sequence[Change]) -> list[Step]:
    return list(zip(*_steps(changes), strict=True)) or [()] * len(_END)


def _steps(changes: Sequence[Change]) -> Iterator[Step]:
    for change in changes:
        yield from map(_step_of, change.guards)
        yield from map(_step_of, change.writes)
        yield _END


def _step_of(part: Guard | Write) -> Step:
    match part:
        case Set(key, field, value):
            return _step("set", key, field, payload=value)
        case Equals(key, field, value):
            return _step("equals", key, field, payload=value)
        case Append(key, seq, data):
            return _step("append", key, payload=data, number=seq)
        case Expire(key, seconds):
            return _step("keep" if seconds is None else "expire", key, life=seconds)
        case Unset(key, field):
            return _step("unset", key, field)
        case Index(key, member, at, seconds):
            return _step("index", key, member, number=at, life=seconds)
        case Unindex(key, member):
            return _step("unindex", key, member)
        case Add(key, field, amount):
            return _step("add", key, field, number=amount)
        case Unappend(key, seq):
            return _step("unappend", key, number=seq)
        case Delete(key):
            return _step("delete", key)
        case Below(key, field, limit):
            return _step("below", key, field, number=limit)
        case Fewer(key, limit):
            return _step("fewer", key, number=limit)


def _step(
    kind: str,
    key: str,
    name: str = "",
    *,
    payload: bytes | None = None,
    number: int | None = None,
    life: float | None = None,
) -> Step:
    short_key, short_name = short(key), short(name)
    whole_key = key.encode() if len(short_key) > KEPT else None
    whole_name = name.encode() if len(short_name) > KEPT else None
    life = life and min(life, LONGEST)
    return kind, short_key, short_name, payload, number, life, whole_key, whole_name
