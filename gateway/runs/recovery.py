"""Takes over a run that is parked, or whose node has died."""

import time
from contextlib import suppress

from gateway.commands import Sender
from gateway.engine.executor import OUTCOME_UNKNOWN
from gateway.errors import GatewayError
from gateway.events import Event, Token, ToolRequest, ToolResult, ToolStart
from gateway.runs.run import Run
from gateway.runs.services import Services
from gateway.store import run_changes
from gateway.store.base import Add, Change, Equals
from gateway.store.run_record import PARKED, Record, all_events
from gateway.store.writer import Unsaved
from gateway.tools.registry import Toolset

SEQ_GAP = 10_000_000
"""Clients may have seen events that were never stored, but fewer than this many."""


async def claim(services: Services, record: Record) -> tuple[Record, list[Event]] | None:
    """What is stored of a run that is now this node's. `None` if it is parked or was taken first.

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
    return await Record.load(store, id), events


def _open_calls(events: list[Event]) -> dict[str, ToolRequest | ToolStart]:
    calls: dict[str, ToolRequest | ToolStart] = {}
    for event in events:
        if isinstance(event, ToolRequest | ToolStart):
            calls[event.call] = event
        elif isinstance(event, ToolResult):
            calls.pop(event.call, None)
    return calls


def rebuild(services: Services, record: Record, events: list[Event]) -> Run:
    """The run, ready to begin."""
    plan, progress = record.plan(), record.progress()
    unsaved = Unsaved(f"events:{plan.id}", events[-1].seq if events else 0)
    unsaved.guards = [run_changes.held_by(plan.id, services.node)]
    tools = Toolset()
    with suppress(GatewayError):  # a tool that it named is gone, so its calls will be unknown
        tools = services.registry.select(plan.request, plan.caller)
    progress.text = "".join(event.text for event in events if type(event) is Token)
    progress.had_side_effect |= any(type(event) is ToolStart for event in events)
    run = Run(services, plan, Sender(plan.caller, plan.door), tools, unsaved, progress)
    run.journal.accepted = run.journal.is_known = True
    # A node may die before storing any event of its own, so each crash counts.
    run.journal.seq += SEQ_GAP * int(record.fields.get("crashes", 0))
    executor = run.engine.executor
    executor.results = {event.call: event for event in events if type(event) is ToolResult}
    open_calls, requests = _open_calls(events).values(), record.requests()
    goes_on = ToolRequest in map(type, open_calls) and "cancel" not in record.fields
    for event in open_calls:
        if type(event) is ToolStart:
            executor.close(event.call, event.name, OUTCOME_UNKNOWN)
        elif goes_on:
            run.requests.expect(event.call, requests[event.call].deadline)
        else:
            executor.close(event.call, event.name)
    run.requests.take(record.answers())
    if not goes_on:
        run.stop("cancelled" if "cancel" in record.fields else "interrupted")
    return run
