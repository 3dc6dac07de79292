"""Histories that the gateway keeps, one turn to a run.

    conversation:ACCOUNT:ID   fields: size, system, and run while one is going
    turns:ACCOUNT:ID          a log of turns, each numbered by the conversation's size at its end

That numbering lets the newest turns within a budget be read without touching the older ones.
"""

import msgspec
from msgspec import Struct

from gateway.errors import GatewayError, NotFound
from gateway.messages import Json, Message
from gateway.store.base import Append, Change, Delete, Equals, Expire, Set, Store, Unset, Write
from gateway.store.event_log import log_of
from gateway.store.plan import Plan
from gateway.store.run_record import Record, key_of
from gateway.streaming import history


class Turn(Struct, frozen=True):
    run: str
    start: int
    messages: list[Message]


class Conversation(Struct, frozen=True):
    """While `run` is going, `messages` ends with what that run was sent."""

    id: str
    messages: list[Json]
    run: str | None


_decode_turn = msgspec.json.Decoder(Turn).decode


def _keys(account: str, name: str) -> tuple[str, str]:
    return f"conversation:{account}:{name}", f"turns:{account}:{name}"


def busy(name: str) -> GatewayError:
    message = f"Conversation {name!r} has a run going. Wait for it, or cancel it."
    return GatewayError(409, "conversation_busy", message, param="conversation")


async def recent(
    store: Store, account: str, name: str, turn: list[Message], budget: int
) -> tuple[list[Message], int]:
    """The history with the new turn, and the stored size that it rests on.

    The latest system messages and the last turn are sent whatever the budget.
    """
    key, log = _keys(account, name)
    [fields] = await store.get([key])
    size = int(fields.get("size", 0))
    floor = min(max(size - budget + history.size(turn), 0), size - 1)
    turns = await _turns(store, log, floor) if size else []
    if len(turns) > 1 and turns[0].start < floor:
        del turns[0]
    earlier = [message for past in turns for message in past.messages if not message.is_system]
    system = [message for message in turn if message.is_system] or msgspec.json.decode(
        fields.get("system", b"[]"), type=list[Message]
    )
    return [*system, *earlier, *(message for message in turn if not message.is_system)], size


def claim(plan: Plan, name: str) -> Change:
    key, log = _keys(plan.caller.account, name)
    size = b"%d" % plan.conversation_size if plan.conversation_size else None
    return Change(
        [Set(key, "run", plan.id.encode()), Expire(key, None), Expire(log, None)],
        [Equals(key, "run", None), Equals(key, "size", size)],
    )


def release(plan: Plan, name: str, turn: list[Message], retention: float | None) -> list[Write]:
    key, log = _keys(plan.caller.account, name)
    writes: list[Write] = [Unset(key, "run")]
    if turn:
        size = plan.conversation_size + history.size(turn)
        entry = msgspec.json.encode(Turn(plan.id, plan.conversation_size, turn))
        writes += [Append(log, size, entry), Set(key, "size", b"%d" % size)]
        if system := [message for message in turn if message.is_system]:
            writes.append(Set(key, "system", msgspec.json.encode(system)))
    if retention:
        writes += [Expire(key, retention), Expire(log, retention)]
    return writes


async def describe(store: Store, account: str, name: str) -> Conversation:
    key, log = _keys(account, name)
    [fields] = await store.get([key])
    if not fields:
        raise NotFound("conversation", name)
    turns = await _turns(store, log, 0)
    messages = [message for turn in turns for message in turn.messages]
    run = fields.get("run", b"").decode() or None
    if run and turns and turns[-1].run == run:  # it ended between the two reads
        run = None
    if run:
        messages += (await Record.load(store, run)).plan().request.prompt.messages
    return Conversation(name, [message.chat for message in messages], run)


async def delete(store: Store, account: str, name: str) -> None:
    """Its runs go with it, since their events hold the same words."""
    key, log = _keys(account, name)
    [fields] = await store.get([key])
    if not fields:
        raise NotFound("conversation", name)
    runs = [turn.run for turn in await _turns(store, log, 0)]
    keys = [key, log, *map(key_of, runs), *map(log_of, runs)]
    guards = [Equals(key, "run", None), Equals(key, "size", fields.get("size"))]
    if any(await store.commit([Change([Delete(doomed) for doomed in keys], guards)])):
        raise busy(name)


async def _turns(store: Store, log: str, after: int) -> list[Turn]:
    page = 1000
    turns: list[Turn] = []
    while True:
        [entries] = await store.read([(log, after)], page)
        turns += [_decode_turn(data) for _, data in entries]
        if len(entries) < page:
            return turns
        after = entries[-1][0]
