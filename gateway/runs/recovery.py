"""Takes over a run whose node has died."""

import time
from contextlib import suppress

from gateway import transcript
from gateway.assembler import Call, CallIds
from gateway.commands import Sender
from gateway.errors import GatewayError
from gateway.events import Event, Token, ToolRequest, ToolResult, ToolStart
from gateway.messages import Json
from gateway.runs import bookkeeping
from gateway.runs.record import PARKED, Record, all_events
from gateway.runs.run import Run
from gateway.runs.scribe import Draft
from gateway.runs.services import Services
from gateway.store.base import Change
from gateway.tools.registry import Toolset

SEQ_GAP = 10_000_000
"""Clients may have seen events that were never stored, but fewer than this many."""


async def recover(services: Services, record: Record) -> tuple[Run, list[Call]] | None:
    """The run, ready to begin, and its round's calls. `None` if it is parked or was taken first.

    A run that waits is parked rather than held, so that the node which gets its answer runs it.
    """
    store, id, old = services.store, record.run, record.node or ""
    open_calls = _open_calls(await all_events(store, id))
    awaited = {call: p for call, p in record.requests().items() if open_calls.get(call) == p.event}
    deadline = min((pending.deadline for pending in awaited.values()), default=0)
    is_due = deadline <= time.time() or "cancel" in record.fields
    new = services.node if is_due or awaited.keys() & record.answers() else PARKED
    writes = bookkeeping.handing_over(id, old, new, deadline)
    [refusal] = await store.commit([Change(writes, [bookkeeping.held_by(id, old)])])
    if refusal:
        return None
    # The old node can write no more, so only what is read from here on is final.
    record = await Record.load(store, id)
    if new == PARKED:
        is_answered = awaited.keys() & record.answers() or "cancel" in record.fields
        return await recover(services, record) if is_answered and record.node == PARKED else None
    return await _rebuild(services, record)


def _open_calls(events: list[Event]) -> dict[str, ToolRequest | ToolStart]:
    calls: dict[str, ToolRequest | ToolStart] = {}
    for event in events:
        if isinstance(event, ToolRequest | ToolStart):
            calls[event.call] = event
        elif isinstance(event, ToolResult):
            calls.pop(event.call, None)
    return calls


async def _rebuild(services: Services, record: Record) -> tuple[Run, list[Call]]:
    plan, progress = record.plan(), record.progress()
    events = await all_events(services.store, plan.id)
    draft = Draft(f"events:{plan.id}", events[-1].seq if events else 0)
    draft.guards = [bookkeeping.held_by(plan.id, services.node)]
    tools = Toolset()
    with suppress(GatewayError):  # a tool that it named is gone, so its calls will be unknown
        tools = services.registry.select(plan.request, plan.caller)

    run = Run(services, plan, Sender(plan.caller, plan.door), tools, draft)
    run.progress = progress
    run.call_ids = CallIds({call["id"] for message in progress.messages for call in message.calls})
    run.journal.accepted = run.journal.is_known = True
    run.journal.seq += SEQ_GAP
    progress.text = "".join(event.text for event in events if type(event) is Token)
    progress.had_side_effect |= any(type(event) is ToolStart for event in events)
    run.executor.results = {event.call: event for event in events if type(event) is ToolResult}

    open_calls = _open_calls(events)
    awaited = [event.call for event in open_calls.values() if type(event) is ToolRequest]
    goes_on = bool(awaited) and "cancel" not in record.fields
    for event in open_calls.values():
        if type(event) is ToolStart or not goes_on:
            run.executor.close_lost(event.call, event.name, started=type(event) is ToolStart)
    if not goes_on:
        run.stop("cancelled" if "cancel" in record.fields else "interrupted")
        return run, []

    requests = record.requests()
    for call in awaited:
        run.requests.expect(call, requests[call].deadline)
    run.requests.take(record.answers())
    return run, [_call(entry) for entry in progress.messages[-1].calls]


def _call(entry: Json) -> Call:
    call = Call()
    call.id, call.name = entry["id"], entry["function"]["name"]
    call.arguments = transcript.arguments_of(entry)
    return call
