"""Responses that a later request can name. Each holds one turn, so a chain grows with its length.

kept:ACCOUNT:RUN   fields: messages (what it was sent), answer, earlier (the nearest runs before it
                   in its chain), user, and body (as its client got it). In a record from format 1,
                   `messages` is the whole history, answer included.
"""

import asyncio

from msgspec import Struct
from msgspec.json import decode, encode

from gateway.callers import Caller
from gateway.messages import Json, Message
from gateway.store import owners
from gateway.store.base import Equals, Set, Store, Write
from gateway.store.plan import Plan
from gateway.store.writer import StoreWriter

PREFIX = "kept:"

_LINKS = 16
"""So many turns of a chain are read at a time."""


class Response(Struct, frozen=True):
    messages: list[Message]
    answer: list[Message]
    earlier: list[str]
    user: str | None


def key_of(account: str, run: str) -> str:
    return f"{PREFIX}{account}:{run}"


def saving(plan: Plan, answer: list[Message], seconds: float) -> list[Write]:
    """The turns before it are kept for as long as it is."""
    caller, key = plan.caller, key_of(plan.caller.account, plan.id)
    response = Response(plan.input, answer, [*plan.chain][-_LINKS:], plan.user)
    writes: list[Write] = [
        Set(key, name, encode(getattr(response, name))) for name in Response.__struct_fields__
    ]
    writes.append(Set(key, "body", b""))
    for run, user in (plan.chain | {plan.id: plan.user}).items():
        owner = Caller(user, parent=caller) if user else caller
        writes += owners.keeping(key_of(caller.account, run), seconds, owner)
    return writes


def complete(writer: StoreWriter, account: str, run: str, body: Json) -> None:
    """Only a door knows the body, once the run has ended. A response that is gone stays gone."""
    key = key_of(account, run)
    writer.post([Set(key, "body", encode(body))], [Equals(key, "body", b"")])


async def body(store: Store, account: str, run: str) -> bytes | None:
    """Waits a moment for one that another node is still writing."""
    for _ in range(10):
        if (found := (await store.get([key_of(account, run)], ["body"]))[0].get("body")) != b"":
            return found
        await asyncio.sleep(0.05)
    return None


async def load(store: Store, account: str, runs: list[str]) -> dict[str, Response]:
    """Those that are still there."""
    keys = [key_of(account, run) for run in runs]
    records = await store.get(keys, Response.__struct_fields__) if runs else []
    return {run: _decoded(fields) for run, fields in zip(runs, records, strict=True) if fields}


def _decoded(fields: dict[str, bytes]) -> Response:
    messages = decode(fields["messages"], type=list[Message])
    if "answer" not in fields:
        return Response(messages[:-1], messages[-1:], [], None)
    answer = decode(fields["answer"], type=list[Message])
    return Response(messages, answer, decode(fields["earlier"]), decode(fields["user"]))


async def chain(store: Store, account: str, last: str) -> dict[str, Response]:
    """Oldest first, without those that were deleted."""
    newest_first: dict[str, Response] = {}
    wanted = [last]
    while found := await load(store, account, wanted[::-1]):
        newest_first |= found
        wanted = found.popitem()[1].earlier
    return dict(reversed(newest_first.items()))
