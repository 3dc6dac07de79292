"""Turns format 1 into format 2, which adds the indexes and each finished run's ending."""

from collections.abc import AsyncIterator
from contextlib import suppress

from msgspec import ValidationError
from msgspec.json import decode, encode

from gateway.errors import NotFound
from gateway.events import Done
from gateway.messages import Json
from gateway.store import conversations, owners, responses, rounds, run_changes, run_lists, tokens
from gateway.store.base import Change, Set, Store, Write
from gateway.store.event_log import all_events
from gateway.store.plan import started_at
from gateway.store.run_record import PREFIX, Record, held_by


async def to_format_2(store: Store) -> AsyncIterator[list[Change]]:
    for prefix, convert in (
        (PREFIX, _caller),
        (PREFIX, _run),
        (conversations.PREFIX, _conversation),
        (tokens.PREFIX, _token),
        (responses.PREFIX, _owned),
        (rounds.PREFIX, _owned),
    ):
        async for keys in store.walk(prefix):
            changes = []
            for key, seconds in keys.items():
                # It has just expired, or is a token that 0.1.0 could not read back either.
                with suppress(NotFound, ValidationError):
                    changes.append(await convert(store, prefix, key.removeprefix(prefix), seconds))
            yield changes
    left = [max(s or 0 for s in keys.values()) async for keys in store.walk(rounds.PREFIX) if keys]
    if left:
        yield [Change(rounds.noting_ownerless_digests(max(left)))]


async def _caller(store: Store, prefix: str, id: str, seconds: float | None) -> Change:
    """0.1.0 stored a caller of any shape, such as one with `approve=1`."""
    record = await Record.load(store, id)
    with suppress(ValidationError):
        record.plan()
        return Change([])
    plan = decode((await store.get([prefix + id]))[0]["plan"])
    plan["caller"] = _well_typed(plan["caller"])
    return Change([Set(prefix + id, "plan", encode(plan))], [held_by(id, record.node)])


def _well_typed(caller: Json) -> Json:
    """It can do without its quota, which is checked only when a run starts."""
    listed = {name: [caller[name]] for name in ("models", "tools") if type(caller[name]) is str}
    flags = {name: bool(caller[name]) for name in ("approve", "trusted")}
    parent = caller["parent"] and _well_typed(caller["parent"])
    return caller | listed | flags | {"quota": None, "parent": parent}


async def _run(store: Store, prefix: str, id: str, seconds: float | None) -> Change:
    record = await Record.load(store, id)
    plan = record.plan()
    writes: list[Write] = [*owners.enrolling(plan.caller), *run_lists.listing(plan, seconds)]
    for pending in record.unanswered():
        writes += run_lists.listing_request(plan.caller, pending, started_at(id) * 1000)
    if record.last is not None:
        ends = [e for e in await all_events(store, id, record.last - 1) if type(e) is Done]
        writes += run_changes.finishing(plan, ends[-1], seconds, True) if ends else []
    return Change(writes, [held_by(id, record.node)])


async def _conversation(store: Store, prefix: str, rest: str, seconds: float | None) -> Change:
    caller, name = owners.caller_in(rest)
    stored = conversations.StoredConversation(caller.account, name)
    updated = started_at((await stored.describe(store)).turns[-1].run) * 1000
    return Change([stored.listing(updated, seconds), *owners.enrolling(caller)])


async def _token(store: Store, prefix: str, digest: str, seconds: float | None) -> Change:
    grant = await tokens.load(store, digest)
    return Change(owners.keeping(prefix + digest, seconds, grant.caller) if grant else [])


async def _owned(store: Store, prefix: str, rest: str, seconds: float | None) -> Change:
    """Rounds under a bare digest name no owner, so only their expiry removes them."""
    owner = owners.caller_in(rest)[0] if ":" in rest else None
    return Change(owners.keeping(prefix + rest, seconds, owner) if owner else [])
