"""Histories that the gateway keeps, one turn to a run.

conversation:ACCOUNT:ID   fields: size, system, and run while one is going
turns:ACCOUNT:ID          a log of turns, each numbered by the size of all that was said up to its
                          end, so that the newest within a budget are read without the older ones
conversations:ACCOUNT     an index of their ids, by the time of the last turn
"""

from collections.abc import Container
from contextlib import suppress

import msgspec
from msgspec import Struct
from msgspec.json import decode, encode
from msgspec.structs import replace

from gateway.errors import BadRequest, GatewayError, NotFound
from gateway.messages import Json, Message
from gateway.store import lists, owners
from gateway.store.base import (
    Append,
    Change,
    Delete,
    Equals,
    Expire,
    Index,
    Place,
    Set,
    Store,
    Unappend,
    Unindex,
    Unset,
    Write,
)
from gateway.store.plan import Plan
from gateway.store.run_record import Record
from gateway.streaming import history

PREFIX = "conversation:"

_TITLE_CHARS = 100


class _StoredTurn(Struct, frozen=True):
    run: str
    start: int
    messages: list[Message]


class Turn(Struct, frozen=True):
    """`first` is the place of its first message in the conversation's `messages`."""

    run: str
    first: int


class Conversation(Struct, frozen=True):
    """While `run` is going, the last turn is what that run was sent."""

    id: str
    messages: list[Json]
    run: str | None
    turns: list[Turn]


class ConversationSummary(Struct, frozen=True):
    """`title` is the start of the first question. `updated` is in Unix milliseconds."""

    id: str
    title: str
    updated: int


_decode_turn = msgspec.json.Decoder(_StoredTurn).decode


def index_of(account: str) -> str:
    return f"conversations:{account}"


def busy(name: str) -> GatewayError:
    message = f"Conversation {name!r} has a run going. Wait for it, or cancel it."
    return GatewayError(409, "conversation_busy", message, param="conversation")


class StoredConversation:
    """One conversation's place in the store, whether or not it exists."""

    def __init__(self, account: str, name: str) -> None:
        self._name = name
        self._key, self._log = f"{PREFIX}{account}:{name}", f"turns:{account}:{name}"
        self._index = index_of(account)

    async def with_history(self, store: Store, plan: Plan, budget: int) -> Plan:
        """Puts the stored turns before the plan's own messages, up to `budget` characters.

        The latest system messages and the last turn are sent whatever the budget.
        """
        [fields] = await store.get([self._key])
        size, new, rewind = int(fields.get("size", 0)), plan.history, plan.request.rewind
        room = max(budget - history.size(new), 1)
        turns, replaced = await self._latest(store, size, room, rewind)
        if len(replaced) < rewind:
            raise BadRequest(f"The conversation has {len(replaced)} turns to rewind.", "rewind")
        system, restored = decode(fields.get("system", b"[]"), type=list[Message]), None
        if _latest_system(replaced):
            system = restored = _latest_system(_without(await self.turns(store), [*replaced]))
        earlier = [
            m for turn in _within(turns, room, budget) for m in turn.messages if not m.is_system
        ]
        system = [m for m in new if m.is_system] or system
        return replace(
            plan,
            history=[*system, *earlier, *(m for m in new if not m.is_system)],
            conversation_size=size,
            replaced=[*replaced],
            restored_system=restored,
        )

    async def _latest(
        self, store: Store, size: int, room: int, rewind: int
    ) -> tuple[dict[int, _StoredTurn], dict[int, _StoredTurn]]:
        """Enough of the latest turns to fill `room`, and apart from them the last `rewind` turns.

        Removed turns leave gaps in the numbers, so it may have to reach further back.
        """
        reach = room + 1
        while True:
            turns = await self.turns(store, max(size - reach, 0)) if size else {}
            replaced = dict(turns.popitem() for _ in range(min(rewind, len(turns))))
            if reach >= size or sum(end - turn.start for end, turn in turns.items()) > room:
                return turns, replaced
            reach *= 2

    async def turns(self, store: Store, after: int = 0) -> dict[int, _StoredTurn]:
        """By their numbers, oldest first."""
        page, turns = 1000, dict[int, _StoredTurn]()
        while True:
            [entries] = await store.read([(self._log, after)], page)
            turns |= {end: _decode_turn(data) for end, data in entries}
            if len(entries) < page:
                return turns
            after = entries[-1][0]

    def claiming(self, plan: Plan) -> Change:
        """Fails if a run is going, or a turn was added since the plan's history was read."""
        key = self._key
        size = b"%d" % plan.conversation_size if plan.conversation_size else None
        writes = [Set(key, "run", plan.id.encode()), *self._keeping(None)]
        guards = [Equals(key, "run", None), Equals(key, "size", size)]
        return Change([*writes, *owners.enrolling(plan.caller)], guards)

    def releasing(self, plan: Plan, turn: list[Message], seconds: float | None) -> list[Write]:
        """Ends the claim, and adds the run's turn if it has one."""
        key, log, start = self._key, self._log, plan.conversation_size
        writes: list[Write] = [Unset(key, "run")]
        if not (turn or start):
            return [*writes, Unindex(self._index, self._name)]
        if turn:
            end = start + history.size(turn)
            writes += [Unappend(log, number) for number in plan.replaced]
            writes += [Append(log, end, encode(_StoredTurn(plan.id, start, turn)))]
            writes += [Set(key, "size", b"%d" % end)]
            if (system := [m for m in turn if m.is_system] or plan.restored_system) is not None:
                writes.append(Set(key, "system", encode(system)))
        return writes + (self._keeping(seconds) if seconds else [self.listing(lists.now(), None)])

    def _keeping(self, seconds: float | None) -> list[Write]:
        listed = self.listing(lists.now(), seconds)
        return [Expire(self._key, seconds), Expire(self._log, seconds), listed]

    def listing(self, at: int, seconds: float | None) -> Write:
        return Index(self._index, self._name, at, seconds)

    async def open_run(self, store: Store) -> str:
        return (await store.get([self._key], ["run"]))[0].get("run", b"").decode()

    async def describe(self, store: Store) -> Conversation:
        [fields] = await store.get([self._key], ["size", "run"])
        if not fields:
            raise NotFound("conversation", self._name)
        stored, run = await self.turns(store), fields.get("run", b"").decode() or None
        if any(turn.run == run for turn in stored.values()):  # it ended between the two reads
            run = None
        turns = [*stored.values()]
        if run:
            plan = (await Record.load(store, run)).plan()
            going = _StoredTurn(run, 0, plan.request.prompt.messages)
            turns = [*_without(stored, plan.replaced).values(), going]
        conversation = Conversation(self._name, [], run, [])
        for turn in turns:
            conversation.turns.append(Turn(turn.run, len(conversation.messages)))
            conversation.messages.extend(message.chat for message in turn.messages)
        return conversation

    async def erase(self, store: Store) -> bool:
        """Says whether it existed."""
        [fields] = await store.get([self._key], ["size", "run"])
        writes: list[Write] = [
            Delete(self._key),
            Delete(self._log),
            Unindex(self._index, self._name),
        ]
        if any(await store.commit([Change(writes, [Equals(self._key, "run", None)])])):
            raise busy(self._name)
        return bool(fields)

    async def erase_turns(self, store: Store, runs: Container[str]) -> None:
        key = self._key
        while True:
            [fields], turns = await store.get([key], ["size"]), await self.turns(store)
            doomed = [number for number, turn in turns.items() if turn.run in runs]
            writes: list[Write] = [Unappend(self._log, number) for number in doomed]
            if (system := _latest_system(_without(turns, doomed))) != _latest_system(turns):
                writes.append(
                    Set(key, "system", encode(system)) if system else Unset(key, "system")
                )
            change = Change(writes, [Equals(key, "size", fields.get("size"))], even_if_full=True)
            if not writes or not any(await store.commit([change])):
                return


async def summaries(
    store: Store, account: str, paging: lists.Paging
) -> lists.Page[ConversationSummary]:
    async def rows(places: list[Place]) -> list[ConversationSummary]:
        stored = [StoredConversation(account, name) for _, name in places]
        firsts = await store.read([(conversation._log, 0) for conversation in stored], 1)
        found = []
        for (at, name), conversation, first in zip(places, stored, firsts, strict=True):
            with suppress(NotFound):
                if first:
                    messages = _decode_turn(first[0][1]).messages
                else:  # its first run is still going
                    messages = [Message(m) for m in (await conversation.describe(store)).messages]
                question = next((m.text for m in messages if m.role == "user"), "")
                title = " ".join(question[: 10 * _TITLE_CHARS].split())[:_TITLE_CHARS]
                found.append(ConversationSummary(name, title, at // 1000))
        return found

    return await lists.page(store, index_of(account), paging, rows)


def _without(turns: dict[int, _StoredTurn], numbers: list[int]) -> dict[int, _StoredTurn]:
    return {number: turn for number, turn in turns.items() if number not in numbers}


def _latest_system(turns: dict[int, _StoredTurn]) -> list[Message]:
    each = ([m for m in turn.messages if m.is_system] for turn in reversed(turns.values()))
    return next(filter(None, each), [])


def _within(turns: dict[int, _StoredTurn], room: int, budget: int) -> list[_StoredTurn]:
    """Old turns are left out a quarter of the budget at a time, so that a cached prompt lasts."""
    step, cut = budget // 4 + 1, 0
    for end, turn in reversed(turns.items()):
        if (room := room - (end - turn.start)) < 0:
            cut = -(-end // step) * step
            break
    return [turn for end, turn in turns.items() if end > cut] or [*turns.values()][-1:]
