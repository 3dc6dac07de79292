"""Reads an index a page at a time."""

import time
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Awaitable, Callable, Iterator
from typing import Annotated, Generic, TypeVar

import msgspec
from msgspec import Meta, Struct

from gateway.errors import BadRequest
from gateway.store.base import Place, Store

T = TypeVar("T")

_BATCH = 200
_Cursor = tuple[Annotated[int, Meta(ge=0, lt=2**53)], str]


class Paging(Struct, frozen=True):
    """`after` is the `next` of the page before."""

    limit: Annotated[int, Meta(ge=1, le=1000)] = 50
    after: str | None = None


class Page(Struct, Generic[T], frozen=True):
    """Newest first. Only a `next` of null says that there is no more."""

    data: list[T]
    next: str | None


def now() -> int:
    """An index's times are in microseconds."""
    return time.time_ns() // 1000


async def page(
    store: Store, index: str, paging: Paging, rows: Callable[[list[Place]], Awaitable[list[T]]]
) -> Page[T]:
    """`rows` leaves out the members whose records are gone."""
    places = await store.page(index, _place(paging.after), paging.limit + 1)
    shown = places[: paging.limit]
    cursor = cursor_of(shown[-1]) if len(places) > paging.limit else None
    return Page(await rows(shown) if shown else [], cursor)


async def members(store: Store, index: str) -> list[str]:
    places = await store.page(index, None, _BATCH)
    while places and (more := await store.page(index, places[-1], _BATCH)):
        places += more
    return [member for _, member in places]


def in_batches(names: list[str]) -> Iterator[list[str]]:
    return (names[at : at + _BATCH] for at in range(0, len(names), _BATCH))


def cursor_of(place: Place) -> str:
    return urlsafe_b64encode(msgspec.msgpack.encode(place)).decode().rstrip("=")


def _place(cursor: str | None) -> Place | None:
    if not cursor:
        return None
    try:
        place: Place = msgspec.msgpack.decode(urlsafe_b64decode(cursor + "=="), type=_Cursor)
    except (ValueError, msgspec.DecodeError):
        raise BadRequest("`after` must be the `next` of an earlier page.", "after") from None
    return place
