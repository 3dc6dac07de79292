"""End users' tokens, each a field `grant` of token:DIGEST."""

import msgspec

from gateway.callers import Caller
from gateway.store.base import Change, Set, Store
from gateway.store.owners import keeping

PREFIX = "token:"


class Grant(msgspec.Struct):
    """`seal` ties it to its key's secret, so that changing the key revokes its tokens."""

    caller: Caller
    expires_at: float
    seal: str | None


def saving(digest: str, grant: Grant, seconds: float) -> Change:
    key = PREFIX + digest
    return Change(
        [Set(key, "grant", msgspec.json.encode(grant)), *keeping(key, seconds, grant.caller)]
    )


async def load(store: Store, digest: str) -> Grant | None:
    [fields] = await store.get([PREFIX + digest])
    return msgspec.json.decode(fields["grant"], type=Grant) if fields else None
