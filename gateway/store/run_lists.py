"""Runs and approvals, listed for their caller and each of its ancestors.

runs:ACCOUNT          an index of runs, by their start
runs:ACCOUNT:ID       the same for one conversation, failed and replaced turns included
children:RUN          the same for the runs that one run's tools and hooks started
children:ACCOUNT      the same for all of one end user's runs, whoever's the children are
approvals:ACCOUNT     an index of RUN:CALL, each until it is decided or expires
"""

import time
from typing import Literal

from msgspec import Struct

from gateway.callers import Caller
from gateway.events import Reason
from gateway.messages import Json
from gateway.store import lists
from gateway.store.base import Index, Place, Store, Unindex, Write
from gateway.store.plan import Plan, started_at
from gateway.store.run_record import Pending, Record

Status = Literal["running", "waiting", "done"]


class RunSummary(Struct, frozen=True):
    """`started` is in Unix milliseconds, and `cost` in US dollars."""

    id: str
    status: Status
    user: str | None
    model: str
    conversation: str | None
    started: int
    reason: Reason | None
    cost: float | None


class Approval(Struct, frozen=True):
    """`expires` is in Unix milliseconds."""

    run: str
    call: str
    name: str
    arguments: Json
    user: str | None
    expires: int


def index_of(account: str, conversation: str | None = None) -> str:
    return f"runs:{account}:{conversation}" if conversation else f"runs:{account}"


def children_of(run_or_account: str) -> str:
    return f"children:{run_or_account}"


def _indexes(plan: Plan) -> list[str]:
    if plan.request.drop_in:  # it is recorded only for its client to join
        return []
    conversation = plan.request.conversation
    own = [index_of(plan.caller.account, conversation)] if conversation else []
    own += map(children_of, filter(None, (plan.request.parent, plan.request.parents_user)))
    return own + [index_of(holder.account) for holder in plan.caller.lineage]


def listing(plan: Plan, seconds: float | None) -> list[Write]:
    return [Index(index, plan.id, started_at(plan.id) * 1000, seconds) for index in _indexes(plan)]


def unlisting(plan: Plan) -> list[Write]:
    return [Unindex(index, plan.id) for index in _indexes(plan)]


def listing_request(caller: Caller, pending: Pending, at: int) -> list[Write]:
    event, seconds = pending.event, pending.deadline - time.time()
    if event.needs != "approval" or seconds <= 0:
        return []
    member = f"{event.run}:{event.call}"
    return [Index(f"approvals:{holder.account}", member, at, seconds) for holder in caller.lineage]


def unlisting_requests(caller: Caller, run: str, calls: list[str]) -> list[Write]:
    indexes = [f"approvals:{holder.account}" for holder in caller.lineage] if calls else []
    return [Unindex(index, f"{run}:{call}") for index in indexes for call in calls]


async def runs(store: Store, caller: Caller, paging: lists.Paging) -> lists.Page[RunSummary]:
    async def rows(places: list[Place]) -> list[RunSummary]:
        return [_summary(record) for record in await Record.each(store, [id for _, id in places])]

    return await lists.page(store, index_of(caller.account), paging, rows)


def _summary(record: Record) -> RunSummary:
    plan, ending = record.plan(), record.ending()
    return RunSummary(
        id=plan.id,
        status="done" if ending else "waiting" if record.unanswered() else "running",
        user=_user(plan),
        model=plan.model,
        conversation=plan.request.conversation,
        started=started_at(plan.id),
        reason=ending.reason if ending else None,
        cost=ending.cost if ending else None,
    )


async def approvals(store: Store, caller: Caller, paging: lists.Paging) -> lists.Page[Approval]:
    async def rows(places: list[Place]) -> list[Approval]:
        ids, waiting = {member.partition(":")[0] for _, member in places}, {}
        for record in await Record.each(store, [*ids]):
            user = _user(record.plan())
            for pending in record.unanswered():
                asked, expires = pending.event, int(pending.deadline * 1000)
                if pending.deadline > time.time() and not record.is_cancelled:
                    row = Approval(
                        asked.run, asked.call, asked.name, asked.arguments, user, expires
                    )
                    waiting[f"{asked.run}:{asked.call}"] = row
        return [waiting[member] for _, member in places if member in waiting]

    if not caller.approve:
        return lists.Page([], None)
    return await lists.page(store, f"approvals:{caller.account}", paging, rows)


def _user(plan: Plan) -> str | None:
    return plan.caller.id if plan.caller.parent else None
