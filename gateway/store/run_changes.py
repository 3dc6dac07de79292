"""What is written when a run opens, changes hands and closes. Each is one atomic change.

idempotency:DIGEST    the run that a caller's key started, and a digest of its request
alias:ACCOUNT:NAME    the latest run under a name of the client's
"""

import msgspec

from gateway.engine.progress import Progress
from gateway.events import Done
from gateway.runs import conversations, quotas, remembered
from gateway.runs.services import Services
from gateway.store.base import Change, Delete, Equals, Expire, Guard, Set, Unset, Write
from gateway.store.plan import Plan
from gateway.store.run_record import PARKED


def opening(services: Services, plan: Plan, fingerprint: str) -> Change:
    run, key, request = plan.id.encode(), f"run:{plan.id}", plan.request
    guards: list[Guard] = []
    writes: list[Write] = [
        Set(key, "plan", msgspec.json.encode(plan.brief())),
        *_holding(plan.id, services.node),
    ]
    if plan.idempotency:
        guards.append(Equals(plan.idempotency, "run", None))
        writes.append(Set(plan.idempotency, "run", run))
        writes.append(Set(plan.idempotency, "request", fingerprint.encode()))
    if request.conversation:
        claim = conversations.claim(plan, request.conversation)
        guards += claim.guards
        writes += claim.writes
    if request.alias:
        alias = f"alias:{plan.caller.account}:{request.alias}"
        writes += [Set(alias, "run", run), Expire(alias, services.settings.runs.retention)]
    return Change(writes, guards)


def held_by(run: str, node: str) -> Guard:
    """On every write of a run, so that a node which was taken for dead can add nothing."""
    return Equals(f"run:{run}", "node", node.encode())


def _holding(run: str, node: str, deadline: float = 0) -> list[Write]:
    return [
        Set(f"run:{run}", "node", node.encode()),
        Set(f"open:{node}", run, b"%f" % deadline),
        *([] if node == PARKED else [Set("nodes", node, b"")]),
    ]


def handing_over(run: str, old: str, new: str, deadline: float = 0) -> list[Write]:
    return [Unset(f"open:{old}", run), *_holding(run, new, deadline)]


def poking(run: str, node: str, why: str) -> list[Write]:
    """Has the run's node look at it; for a parked run, any node."""
    if node == PARKED:
        return _holding(run, PARKED)
    return [Set(f"inbox:{node}", f"{run}:{why}", b""), Expire(f"inbox:{node}", 600)]


def closing(
    services: Services, plan: Plan, progress: Progress, done: Done, recorded: bool
) -> list[Write]:
    settings, request, key = services.settings.runs, plan.request, f"run:{plan.id}"
    writes = quotas.release(plan.caller, plan.id, progress.tokens_spent)
    answered = not done.error and done.reason != "cancelled"
    writes += remembered.writes(plan, progress, settings.memory_retention, answered)
    if not recorded:
        return writes

    writes += [
        Unset(key, "node"),
        Unset(f"open:{services.node}", plan.id),
        Set(key, "last", b"%d" % done.seq),
        Expire(key, settings.retention),
        Expire(f"events:{plan.id}", settings.retention),
    ]
    # What failed without a trace is forgotten, so that the client can simply send it again.
    fruitless = done.reason == "error" and not progress.messages
    if request.conversation:
        turn = [] if fruitless else request.prompt.messages + progress.messages
        writes += conversations.release(
            plan, request.conversation, turn, settings.conversation_retention
        )
    if plan.idempotency:
        harmless = not (answered or request.interactive or request.conversation)
        forget = fruitless or (harmless and not progress.had_side_effect)
        key = plan.idempotency
        writes.append(Delete(key) if forget else Expire(key, settings.retention))
    return writes
