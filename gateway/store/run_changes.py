"""What is written when a run opens, closes and is erased. Each is one atomic change."""

from msgspec.structs import replace

from gateway.config.settings import RunSettings
from gateway.engine.executor import OUTCOME_UNKNOWN
from gateway.engine.progress import Progress
from gateway.errors import NotFound
from gateway.events import Done
from gateway.store import nodes, owners, quotas, responses, rounds, run_lists, run_names, run_record
from gateway.store.attempts import Attempt
from gateway.store.base import Change, Delete, Equals, Expire, Guard, Set, Store, Write
from gateway.store.conversations import StoredConversation
from gateway.store.event_log import log_of
from gateway.store.plan import Plan


def opening(settings: RunSettings, node: str, plan: Plan, fingerprint: str) -> Change:
    run, request, account = plan.id.encode(), plan.request, plan.caller.account
    guards: list[Guard] = []
    writes = [run_record.planning(plan.brief()), *run_record.handing_over(plan.id, None, node)]
    writes += [*run_lists.listing(plan, None), *owners.enrolling(plan.caller)]
    if plan.idempotency:
        guards.append(Equals(plan.idempotency, "run", None))
        writes.append(Set(plan.idempotency, "run", run))
        writes.append(Set(plan.idempotency, "request", fingerprint.encode()))
    if request.conversation:
        claim = StoredConversation(account, request.conversation).claiming(plan)
        guards += claim.guards
        writes += claim.writes
    if request.alias:
        alias = run_names.alias_key(account, request.alias)
        writes += [Set(alias, "run", run), Expire(alias, settings.retention)]
    return Change(writes, guards)


def closing(
    settings: RunSettings, node: str | None, plan: Plan, progress: Progress, done: Done
) -> list[Write]:
    """`node` is the one that holds the run, or `None` if the run is not recorded."""
    request = plan.request
    writes = quotas.release(plan.caller, plan.id, progress.tokens_spent, progress.usd_spent)
    answered = not done.error and done.reason != "cancelled"
    writes += rounds.saving(plan, progress, answered, settings.memory_retention)
    if request.keep and answered:
        writes += responses.saving(plan, progress.messages, settings.memory_retention)
    if plan.attempt:
        writes += _attempt_ending(plan.attempt, plan, progress, done, answered)
    if not node:
        return writes

    asked = any(message.calls for message in progress.messages)
    writes += [nodes.letting_go(node, plan.id), *finishing(plan, done, settings.retention, asked)]
    # What failed or was refused without a trace is forgotten, so that it can be sent again.
    fruitless = done.reason in ("error", "content_filter") and not progress.messages
    if request.conversation:
        is_dropped = fruitless or (request.rewind and not (answered or progress.messages))
        if not (done.reason == "stop" or any(m.role == "assistant" for m in progress.messages)):
            plan = replace(plan, replaced=[], restored_system=None)  # the model never spoke
        turn = [] if is_dropped else request.prompt.messages + progress.messages
        stored = StoredConversation(plan.caller.account, request.conversation)
        writes += stored.releasing(plan, turn, settings.conversation_retention)
    if key := plan.idempotency:
        harmless = not (answered or request.interactive or request.conversation)
        forget = fruitless or (harmless and not progress.had_side_effect)
        writes += [Delete(key)] if forget else owners.keeping(key, settings.retention, plan.owner)
    return writes


def closing_stuck(settings: RunSettings, record: run_record.Record) -> Change:
    """Closes a stuck run, so that it can be erased. Its words, which did not fit, are left out."""
    wordless = replace(record.progress(), messages=[])
    done = Done(record.run, 0, "error", "", None, NotFound("run", record.run).failure)
    writes = closing(settings, record.node, record.plan(), wordless, done)
    return Change(writes, [run_record.held_by(record.run, record.node)], even_if_full=True)


def _attempt_ending(
    attempt: Attempt, plan: Plan, progress: Progress, done: Done, answered: bool
) -> list[Write]:
    """Says whether a retry may go on from this run's rounds.

    An answer that was sent has most likely arrived, so a retry may well be another end user's.
    """
    is_wanted = done.reason == "cancelled" or (answered and plan.owner.parent)
    is_known = all(message.text != OUTCOME_UNKNOWN for message in progress.messages)
    left = plan.id if is_wanted and is_known else None
    return attempt.ending(has_acted=progress.had_side_effect, is_answered=answered, rounds=left)


def finishing(plan: Plan, done: Done, seconds: float | None, has_asked: bool) -> list[Write]:
    """Ends a run's record, and keeps it for so many seconds."""
    writes = [*run_record.ending(done), *run_lists.listing(plan, seconds)]
    # Such a plan has other runs' words, which must not outlast their erasure.
    if has_asked or plan.restored_system:
        writes.append(run_record.planning(replace(plan.brief(), restored_system=None)))
    for key in run_record.key_of(plan.id), log_of(plan.id):
        if plan.request.drop_in:  # it is in no list, so erasure must find it by its owner
            writes += owners.keeping(key, seconds, plan.owner)
        else:
            writes.append(Expire(key, seconds))
    return writes


async def erasing(store: Store, record: run_record.Record) -> list[Write]:
    """All of a run that has ended, but for its turn in a conversation and its idempotency key."""
    plan, run = record.plan(), record.run
    account, alias = plan.caller.account, plan.request.alias
    writes = [*erasing_what_it_left(account, run), *run_lists.unlisting(plan)]
    writes += run_lists.unlisting_requests(plan.caller, run, [*record.requests()])
    if alias and await run_names.latest_under(store, account, alias) == run:
        writes.append(Delete(run_names.alias_key(account, alias)))
    return [*writes, Delete(run_record.key_of(run)), Delete(log_of(run))]


def erasing_what_it_left(account: str, run: str) -> list[Write]:
    return [Delete(rounds.key_of(account, run)), Delete(responses.key_of(account, run))]
