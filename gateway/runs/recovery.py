"""Takes over a run that is parked, or whose node has died."""

import time
from contextlib import suppress

from gateway.commands import Sender
from gateway.engine.executor import OUTCOME_UNKNOWN
from gateway.errors import GatewayError
from gateway.events import Event, Token, ToolDelta, ToolRequest, ToolResult, ToolStart
from gateway.runs.offer import offer
from gateway.runs.run import Run
from gateway.runs.services import Services
from gateway.store.event_log import all_events
from gateway.store.run_record import Record, held_by, parking, taking_over
from gateway.store.writer import Unsaved
from gateway.tools.toolset import Toolset

SEQ_GAP = 10_000_000
"""Clients may have seen events that were never stored, but fewer than this many."""


async def claim(services: Services, record: Record) -> tuple[Record, list[Event]] | None:
    """What is stored of a run that is now this node's. `None` if it is parked or was taken first.

    A run that only waits is parked rather than held, so that the node which gets its answer runs
    it. Its other calls cannot wait for that: a page asks its user only once they have results.
    """
    store, id, old, me = services.store, record.run, record.node or "", services.node
    if any(await store.commit([taking_over(id, old, me)])):
        return None
    # The old node can write no more, so only what is read from here on is final.
    events = await all_events(store, id)
    awaited = [call for call, event in _open_calls(events).items() if type(event) is ToolRequest]
    requests = (await Record.load(store, id)).requests()
    deadline = min((requests[call].deadline for call in awaited), default=0)
    written = {event.call for event in events if type(event) is ToolDelta}
    ended = {event.call for event in events if type(event) is ToolResult}
    only_waits = written <= {*ended, *awaited}
    # Taken up without its tool, a request would end as a call of an unknown one.
    asked = (requests[call].event for call in awaited)
    is_early = any(e.needs == "approval" and services.registry.is_late(e.name) for e in asked)
    may_park = (only_waits or is_early) and not record.plan().request.needs_parent
    if may_park and deadline > time.time():
        [refusal] = await store.commit([parking(id, me, deadline, awaited)])
        if refusal in (None, held_by(id, me)):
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
    unsaved = Unsaved(plan.id, events[-1].seq if events else 0)
    unsaved.guards = [held_by(plan.id, services.node)]
    tools = Toolset()
    with suppress(GatewayError):  # a tool that it named is gone, so its calls will be unknown
        _, tools = offer(services, plan.request, plan.caller, plan.model)
    said = "".join(event.text for event in events if type(event) is Token)
    progress.text, progress.unnoted = said, said[len(progress.text) :]
    progress.had_side_effect |= any(type(event) is ToolStart for event in events)
    run = Run(services, plan, Sender(plan.caller, plan.door), tools, unsaved, progress)
    run.journal.accepted = run.journal.is_known = True
    # A node may die before storing any event of its own, so each crash counts.
    run.journal.seq += SEQ_GAP * record.crashes
    executor = run.engine.executor
    executor.results = {event.call: event for event in events if type(event) is ToolResult}
    for call in executor.results:  # a superseded call is in no message
        executor.call_ids.claim(call)
    open_calls, requests = _open_calls(events).values(), record.requests()
    is_wanted = not (record.is_cancelled or plan.request.needs_parent)
    goes_on = is_wanted and ToolRequest in map(type, open_calls)
    for event in open_calls:
        if type(event) is ToolStart:
            executor.close(event.call, event.name, OUTCOME_UNKNOWN)
        elif goes_on:
            run.requests.expect(event.call, requests[event.call].deadline)
        else:
            executor.close(event.call, event.name)
    run.requests.take(record.answers())
    run.hear(record.steering())
    if not goes_on:
        run.stop("cancelled" if record.is_cancelled else "interrupted")
    return run
