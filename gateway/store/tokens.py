"""End users' tokens, each a field `grant` of token:DIGEST."""

import msgspec

from gateway.callers import Caller
from gateway.store.base import Change, Expire, Set, Store


class Grant(msgspec.Struct):
    """`seal` ties it to its key's secret, so that changing the key revokes its tokens."""

    caller: Caller
    expires_at: float
    seal: str | None


def saving(digest: str, grant: Grant, seconds: float) -> Change:
    key = f"token:{digest}"
    return Change([Set(key, "grant", msgspec.json.encode(grant)), Expire(key, seconds)])


async def load(store: Store, digest: str) -> Grant | None:
    [fields] = await store.get([f"token:{digest}"])
    return msgspec.json.decode(fields["grant"], type=Grant) if fields else None
