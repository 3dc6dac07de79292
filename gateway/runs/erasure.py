"""Erases all that came of a run, of a conversation or of an end user."""

import asyncio

from gateway.callers import Caller
from gateway.errors import GatewayError, NotFound
from gateway.runs.manager import Runs
from gateway.runs.node import TICK, stopping
from gateway.runs.services import Services
from gateway.store import conversations, lists, nodes, owners, quotas, run_changes, run_lists
from gateway.store.base import Change
from gateway.store.conversations import StoredConversation
from gateway.store.plan import Plan
from gateway.store.run_record import Record


class Eraser:
    """It works on a full store. An erasure that was broken off can be asked for again."""

    def __init__(self, services: Services, runs: Runs) -> None:
        self._services = services
        self._store = services.store
        self._runs = runs

    async def run(self, caller: Caller, id: str) -> None:
        """Its rounds and its response outlive its record, and a drop-in run has none."""
        store, left = self._store, run_changes.erasing_what_it_left(caller.account, id)
        if any(plan.id == id for plan in self._asking()):
            raise _from_within()
        records = await Record.each(store, [id])
        if records and caller.owns(records[0].plan().caller.account):
            await self._erase_runs([id])
            return
        if not any(await store.get([write.key for write in left])):
            raise NotFound("run", id)
        await self._erase_listed(run_lists.children_of(id))
        await store.commit([Change(left)])

    async def conversation(self, caller: Caller, name: str) -> None:
        """Its runs go with it, those of failed turns too, since they hold the same words."""
        runs = await lists.members(self._store, run_lists.index_of(caller.account, name))
        stored = StoredConversation(caller.account, name)
        if run := await stored.open_run(self._store):
            await self._close_stuck(await Record.each(self._store, [run]))
        existed = await stored.erase(self._store)
        if not (await self._erase_runs(runs) or existed):
            raise NotFound("conversation", name)

    async def user(self, caller: Caller, id: str) -> None:
        """With its own users, if it has any. Their tokens go first, so that nothing new starts."""
        store, user = self._store, Caller(id, parent=caller)
        if any(user.owns(plan.owner.account) for plan in self._asking()):
            raise _from_within()
        everyone = await owners.with_its_users(store, user)
        found = sum([await owners.erase(store, each) for each in everyone])
        await self._stop_everywhere(user)
        found += await self._erase_listed(run_lists.index_of(user.account))
        for each in everyone:
            found += await self._erase_listed(run_lists.children_of(each.account))
            for name in await lists.members(store, conversations.index_of(each.account)):
                found += await StoredConversation(each.account, name).erase(store)
            found += await owners.erase(store, each)
            rest = [*quotas.erasing(each.account), *owners.striking_off(each)]
            await store.commit([Change(rest)])
        if not found:
            raise NotFound("user", id)

    def _asking(self) -> tuple[Plan, ...]:
        """The run whose tool or hook asks for this erasure, if it is going, and its ancestors."""
        family = self._services.family.get(None)
        if family and family.plan.id in self._runs.node.runs:
            return (*family.above, family.plan)
        return ()

    async def _erase_listed(self, index: str) -> int:
        return await self._erase_runs(await lists.members(self._store, index))

    async def _erase_runs(self, ids: list[str]) -> int:
        """Each once it has ended, with its children. Returns how many there were."""
        store, count = self._store, 0
        for batch in lists.in_batches(ids):
            records = await self._ended(await Record.each(store, batch))
            plans, count = [record.plan() for record in records], count + len(records)
            for plan in plans:
                await self._erase_listed(run_lists.children_of(plan.id))
            for account, name in {(p.caller.account, p.request.conversation) for p in plans}:
                if name:
                    await StoredConversation(account, name).erase_turns(store, set(batch))
            if changes := [Change(await run_changes.erasing(store, each)) for each in records]:
                await store.commit(changes)
        return count

    async def _stop_everywhere(self, user: Caller) -> None:
        """No record tells where a drop-in run is, so every node is asked."""
        store, note = self._store, nodes.stopping_all_of(user.account)
        if others := await store.beat() - {self._services.node}:
            await store.commit(
                [Change(nodes.telling(node, note), even_if_full=True) for node in others]
            )
        while self._runs.node.stop_all_of(user.account) or others:
            await self._pause()
            others &= await store.beat()
            others = {node for node in others if note in await nodes.inbox(store, node)}

    async def _ended(self, records: list[Record]) -> list[Record]:
        """Cancels those that are open, and gives their records once all are closed."""
        for record in records:
            if record.node:
                await self._runs.cancel_record(record)
        while any(record.node for record in records):
            await self._close_stuck(records)
            await self._pause()
            records = await Record.each(self._store, [record.run for record in records])
        return records

    async def _close_stuck(self, records: list[Record]) -> None:
        """Their ends wait for room in the store, which perhaps only erasing will make."""
        for record in (each for each in records if each.is_stuck):
            change = run_changes.closing_stuck(self._services.settings.runs, record)
            if not any(await self._store.commit([change])):
                self._runs.node.recorded.pop(record.run, None)

    async def _pause(self) -> None:
        if self._runs.node.drained:
            raise stopping()
        await asyncio.sleep(TICK / 2)


def _from_within() -> GatewayError:
    message = "A run cannot erase itself or its user while it is going. Do that in `after_run`."
    return GatewayError(409, "run_going", message)
