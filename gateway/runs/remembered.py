"""Completes a client's own history with what it never saw, or did not send again."""

from collections.abc import Container

from msgspec.structs import replace

from gateway.dialects.responses.items import is_own_id
from gateway.errors import GatewayError
from gateway.messages import Message
from gateway.store import responses, rounds
from gateway.store.base import Store
from gateway.store.plan import Plan
from gateway.streaming import history
from gateway.streaming.marks import REFERENCE


async def with_rounds(store: Store, plan: Plan, *, is_relayed: bool) -> Plan:
    """Replaces each answer with its stored rounds, where those cannot be another end user's.

    An answer is found by the run that its call ids name, or else by a digest of the history.
    `is_relayed` says that calls without a mark can have nothing behind them.
    """
    messages, account = plan.history, plan.caller.account
    trail, names, is_private = rounds.Trail(plan), [m.run for m in messages], dict[str, bool]()
    for position, message in enumerate(messages):
        trail.add(message)
        may_have_record = not is_relayed if message.calls else trail.is_private
        if may_have_record and not message.run and message.role == "assistant":
            if not is_private and not await rounds.may_have_digests(store, plan):
                break
            names[position] = name = trail.digest()
            is_private[name] = trail.is_private
    if not any(names):
        return plan
    records = await rounds.of_runs(store, account, [*{m.run for m in messages if m.run}])
    for digest, record in (await rounds.of_digests(store, account, [*is_private])).items():
        if is_private[digest] or len(record) == 1:
            records[digest] = record
    referred = {m.run for m in messages if m.run and m.opaque == REFERENCE} - records.keys()
    for run, response in (await responses.load(store, account, [*referred])).items():
        records[run] = response.answer
    messages = _put_back(messages, names, records) if records else messages
    if any(_is_lost(message, records, plan) for message in messages if message.run):
        problem = "An item was not stored, has expired or was deleted, or its call has no result."
        raise GatewayError(400, "item_not_found", problem, param="input")
    return replace(plan, history=messages)


def _is_lost(message: Message, found: Container[str | None], plan: Plan) -> bool:
    """Where our copy does not fit what the client kept, an upstream still knows its own ids."""
    if message.opaque != REFERENCE:
        return False
    has_our_ids = any(is_own_id(item.get("id")) for item in message.native or ())
    return has_our_ids or message.run not in found or not plan.caller.trusted


def _put_back(
    messages: list[Message], names: list[str | None], records: dict[str, list[Message]]
) -> list[Message]:
    """`names` has, for each message, the key in `records` of the answer that it is part of.

    A client may have split an answer, and put each of its results after its own call.
    """
    results: dict[str | None, list[Message]] = {name: [] for name in names}
    belongs_to: list[str | None] = []
    for message, name in zip(messages, names, strict=True):
        if message.role == "tool" and belongs_to:
            results[name := belongs_to[-1]].append(message)
        belongs_to.append(name)
    # Where the client has left out a call or a result, its own account is the valid one.
    wholes = {name: [*record, *results[name]] for name, record in records.items()}
    valid = {name: whole for name, whole in wholes.items() if not history.unpaired_call(whole)}
    restored: list[Message] = []
    for message, name in zip(messages, belongs_to, strict=True):
        if name and name in valid:
            restored += valid[name]
            valid[name] = []
        else:
            restored.append(message)
    return history.in_call_order(restored)


async def with_previous(store: Store, plan: Plan, previous: str) -> Plan:
    """The stored responses that the request follows come before its own messages."""
    if not (chain := await responses.chain(store, plan.caller.account, previous)):
        message = "Previous response not found: it was not stored, has expired or was deleted."
        param = "previous_response_id"
        raise GatewayError(400, "previous_response_not_found", message, param=param)
    messages = [m for turn in chain.values() for m in (*turn.messages, *turn.answer)] + plan.history
    if any(run not in chain for turn in chain.values() for run in turn.earlier):
        messages = history.paired(messages)  # a deleted turn took a call or a result with it
    users = {run: turn.user for run, turn in chain.items()}
    return replace(plan, history=history.in_call_order(messages), chain=users)
