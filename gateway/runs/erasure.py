"""Erases all that came of a run, of a conversation or of an end user."""

import asyncio
from contextlib import suppress

from gateway.callers import Caller
from gateway.errors import NotFound
from gateway.runs.manager import Runs
from gateway.runs.node import TICK
from gateway.runs.services import Services
from gateway.runs.starter import stopping
from gateway.store import conversations, lists, nodes, owners, quotas, run_changes, run_lists
from gateway.store.base import Change, Write
from gateway.store.conversations import StoredConversation
from gateway.store.run_record import Record


class Eraser:
    """Its commits only remove, so that a full store takes them."""

    def __init__(self, services: Services, runs: Runs) -> None:
        self._services = services
        self._store = services.store
        self._runs = runs

    async def run(self, caller: Caller, id: str) -> None:
        """One that is going is cancelled first. Its rounds and its response outlive its record."""
        store = self._store
        found = [r for r in await Record.each(store, [id]) if caller.owns(r.plan().caller.account)]
        if not found and not await run_changes.has_left_something(store, caller.account, id):
            raise NotFound("run", id)
        writes = run_changes.erasing_what_it_left(caller.account, id)
        for record in await self._ended(found):
            plan = record.plan()
            if name := plan.request.conversation:
                await StoredConversation(plan.caller.account, name).erase_turn(store, id)
            writes = await run_changes.erasing(store, record)
        await store.commit([Change(writes)])

    async def conversation(self, caller: Caller, name: str) -> None:
        """Its runs go with it, those of failed turns too, since they hold the same words."""
        store, writes = self._store, list[Write]()
        change = await StoredConversation(caller.account, name).erasing(store)
        async for ids in lists.batches(store, run_lists.index_of(caller.account, name)):
            for record in await Record.each(store, ids):
                if record.node:
                    raise conversations.busy(name)
                writes += await run_changes.erasing(store, record)
        if not (change or writes):
            raise NotFound("conversation", name)
        change = change or Change([])
        if any(await store.commit([Change([*change.writes, *writes], change.guards)])):
            raise conversations.busy(name)

    async def user(self, caller: Caller, id: str) -> None:
        """With its own users, if it has any. Their tokens go first, so that nothing new starts."""
        store, user = self._store, Caller(id, parent=caller)
        everyone = await owners.with_its_users(store, user)
        found = sum([await owners.erase(store, each) for each in everyone])
        await self._stop_everywhere(user)
        async for ids in lists.batches(store, run_lists.index_of(user.account)):
            records = await self._ended(await Record.each(store, ids))
            found += len(records)
            erasures = [await run_changes.erasing(store, r) for r in records]
            await store.commit([*map(Change, erasures)])
        for each in everyone:
            async for names in lists.batches(store, conversations.index_of(each.account)):
                found += len(names)
                for name in names:
                    with suppress(NotFound):
                        await self.conversation(each, name)
            found += await owners.erase(store, each)
            await store.commit(
                [Change([*quotas.erasing(each.account), *owners.striking_off(each)])]
            )
        if not found:
            raise NotFound("user", id)

    async def _stop_everywhere(self, user: Caller) -> None:
        """No record tells where a drop-in run is, so every node is asked."""
        store, note = self._store, nodes.stopping_all_of(user.account)
        if others := await store.beat() - {self._services.node}:
            await store.commit([Change(nodes.telling(node, note), erases=True) for node in others])
        while self._runs.node.stop_all_of(user.account) or others:
            await self._pause()
            others &= await store.beat()
            others = {node for node in others if note in await nodes.inbox(store, node)}

    async def _ended(self, records: list[Record]) -> list[Record]:
        for record in records:
            if record.node:
                await self._runs.cancel_record(record)
        while any(record.node for record in records):
            await self._pause()
            records = await Record.each(self._store, [record.run for record in records])
        return records

    async def _pause(self) -> None:
        if self._runs.node.drained:
            raise stopping()
        await asyncio.sleep(TICK / 2)
