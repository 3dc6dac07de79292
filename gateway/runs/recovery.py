"""Takes over a run that is parked, or whose node has died."""

import time
from contextlib import suppress

from gateway.commands import Sender
from gateway.errors import GatewayError
from gateway.events import Event, Token, ToolRequest, ToolResult, ToolStart
from gateway.messages import Json
from gateway.runs.run import Run
from gateway.runs.services import Services
from gateway.store import run_changes
from gateway.store.base import Add, Change, Equals
from gateway.store.run_record import PARKED, Record, all_events
from gateway.store.writer import Unsaved
from gateway.streaming import history
from gateway.streaming.assembler import Call, CallIds
from gateway.tools.registry import Toolset

SEQ_GAP = 10_000_000
"""Clients may have seen events that were never stored, but fewer than this many."""


async def recover(services: Services, record: Record) -> tuple[Run, list[Call]] | None:
    """The run, ready to begin, and its round's calls. `None` if it is parked or was taken first.

    A run that waits is parked rather than held, so that the node which gets its answer runs it.
    """
    store, id, old, me = services.store, record.run, record.node or "", services.node
    writes = run_changes.handing_over(id, old, me)
    if old != PARKED:
        writes.append(Add(f"run:{id}", "crashes", 1))
    if any(await store.commit([Change(writes, [run_changes.held_by(id, old)])])):
        return None
    # The old node can write no more, so only what is read from here on is final.
    events = await all_events(store, id)
    awaited = [call for call, event in _open_calls(events).items() if type(event) is ToolRequest]
    requests = (await Record.load(store, id)).requests()
    deadline = min((requests[call].deadline for call in awaited), default=0)
    if deadline > time.time():
        news = ["cancel", *(f"answer:{call}" for call in awaited)]
        guards = [run_changes.held_by(id, me), *(Equals(f"run:{id}", new, None) for new in news)]
        parking = Change(run_changes.handing_over(id, me, PARKED, deadline), guards)
        if (await store.commit([parking]))[0] in (None, guards[0]):
            return None
    return _rebuild(services, await Record.load(store, id), events)


def _open_calls(events: list[Event]) -> dict[str, ToolRequest | ToolStart]:
    calls: dict[str, ToolRequest | ToolStart] = {}
    for event in events:
        if isinstance(event, ToolRequest | ToolStart):
            calls[event.call] = event
        elif isinstance(event, ToolResult):
            calls.pop(event.call, None)
    return calls


def _rebuild(services: Services, record: Record, events: list[Event]) -> tuple[Run, list[Call]]:
    plan, progress = record.plan(), record.progress()
    unsaved = Unsaved(f"events:{plan.id}", events[-1].seq if events else 0)
    unsaved.guards = [run_changes.held_by(plan.id, services.node)]
    tools = Toolset()
    with suppress(GatewayError):  # a tool that it named is gone, so its calls will be unknown
        tools = services.registry.select(plan.request, plan.caller)

    run = Run(services, plan, Sender(plan.caller, plan.door), tools, unsaved)
    run.progress = progress
    run.call_ids = CallIds({call["id"] for message in progress.messages for call in message.calls})
    run.journal.accepted = run.journal.is_known = True
    # A node may die before storing any event of its own, so each crash counts.
    run.journal.seq += SEQ_GAP * int(record.fields.get("crashes", 0))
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
    call.arguments = history.arguments_of(entry)
    return call
