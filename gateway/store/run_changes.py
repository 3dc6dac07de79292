"""What is written when a run opens and closes. Each is one atomic change.

idempotency:DIGEST    the run that a caller's key started, and a digest of its request
alias:ACCOUNT:NAME    the latest run under a name of the client's
"""

from hashlib import sha256

from gateway.config.settings import RunSettings
from gateway.engine.progress import Progress
from gateway.errors import GatewayError
from gateway.events import Done
from gateway.store import conversations, nodes, quotas, remembered, run_record
from gateway.store.base import Change, Delete, Equals, Expire, Guard, Set, Store, Unset, Write
from gateway.store.event_log import log_of
from gateway.store.plan import Plan


def idempotency_key(account: str, given: str) -> str:
    return f"idempotency:{sha256(f'{account}:{given}'.encode()).hexdigest()}"


async def started_with(store: Store, key: str, fingerprint: str) -> str | None:
    [fields] = await store.get([key])
    if fields and fields["request"].decode() != fingerprint:
        message = "This Idempotency-Key was already used with a different request."
        raise GatewayError(422, "idempotency_key_reused", message)
    return fields["run"].decode() if fields else None


async def latest_under(store: Store, account: str, alias: str) -> str:
    return (await store.get([f"alias:{account}:{alias}"]))[0].get("run", b"").decode()


def opening(settings: RunSettings, node: str, plan: Plan, fingerprint: str) -> Change:
    run, request = plan.id.encode(), plan.request
    guards: list[Guard] = []
    writes = [run_record.planning(plan.brief()), *run_record.handing_over(plan.id, None, node)]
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
        writes += [Set(alias, "run", run), Expire(alias, settings.retention)]
    return Change(writes, guards)


def closing(
    settings: RunSettings, node: str | None, plan: Plan, progress: Progress, done: Done
) -> list[Write]:
    """`node` holds the run, if it is recorded."""
    request, key = plan.request, run_record.key_of(plan.id)
    writes = quotas.release(plan.caller, plan.id, progress.tokens_spent)
    answered = not done.error and done.reason != "cancelled"
    writes += remembered.writes(plan, progress, settings.memory_retention, answered)
    if not node:
        return writes

    writes += [
        Unset(key, "node"),
        nodes.letting_go(node, plan.id),
        Set(key, "last", b"%d" % done.seq),
        Expire(key, settings.retention),
        Expire(log_of(plan.id), settings.retention),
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
