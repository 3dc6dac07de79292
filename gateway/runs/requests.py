"""Calls that wait on the client: for its approval, or for a result."""

import asyncio
import time
from collections.abc import Mapping
from dataclasses import replace

from gateway.commands import Resolution
from gateway.engine.seams import CallTool
from gateway.events import ToolRequest
from gateway.runs.hooks.calling import context_of
from gateway.runs.recorder import Recorder
from gateway.runs.services import Services
from gateway.store import lists, run_lists, run_record
from gateway.store.plan import Plan
from gateway.store.run_record import Pending, Record
from gateway.store.writer import GuardFailed
from gateway.streaming.history import denial
from gateway.tools.base import ToolCall, ToolContext
from gateway.tools.invoke import Outcome
from gateway.tools.output import as_json


class Requests:
    """The store decides which answer counts, so that it is the same one on every node."""

    __slots__ = ("_open", "_plan", "_recorder", "_services", "_unsent")

    def __init__(self, services: Services, plan: Plan, recorder: Recorder) -> None:
        self._services = services
        self._plan = plan
        self._recorder = recorder
        self._open: dict[str, tuple[float, asyncio.Future[Resolution | None]]] = {}
        """By call: the request's deadline, and its answer."""
        self._unsent: dict[str, ToolCall] = {}

    @property
    def is_waiting(self) -> bool:
        sent = (answer for call, (_, answer) in self._open.items() if call not in self._unsent)
        return not all(answer.done() for answer in sent)

    async def ask_first(self, call: ToolCall, context: ToolContext, run: CallTool) -> Outcome:
        """Wraps the tool seam. What runs is what the gateway holds and the client approved."""
        is_free = call.tool and not call.tool.approval
        was_asked = call.id in self._open  # before a restart
        if not was_asked and (is_free or not await self._ask_if_needed(call, context)):
            while self._recorder.journal.is_abandoned and not (call.tool and call.tool.read_only):
                await asyncio.sleep(0.05)  # for the grace at most
            return await run(call, context)
        answer = await self._answer(call.id)
        if answer is None:
            return Outcome("Error: The request expired with no answer from the user.", True)
        if answer.content is not None:
            return Outcome(answer.content, answer.is_error)
        if not (answer.approved and call.tool):
            return Outcome(denial(answer.reason), True, denied=True)
        arguments = call.arguments if answer.arguments is None else answer.arguments
        outcome = await run(replace(call, arguments=arguments, was_approved=True), context)
        if arguments == call.arguments:
            return outcome
        note = f"The user changed the arguments to {as_json(arguments)} before it ran."
        return outcome._replace(content=f"{note}\n{outcome.content}")

    def expect(self, call: str, deadline: float) -> None:
        """Await an answer to a request that is about to be sent, or was before a restart."""
        self._open[call] = deadline, asyncio.get_running_loop().create_future()

    async def _ask_if_needed(self, call: ToolCall, context: ToolContext) -> bool:
        """Returns whether it asks. A round's requests go together, once all are decided."""
        self._unsent[call.id] = call
        await asyncio.sleep(0)  # the others' tasks were started with this one
        if must_ask := await self._services.hooks.needs_approval(call, context):
            self.expect(call.id, time.time() + self._services.settings.runs.request_timeout)
        else:
            del self._unsent[call.id]
        if self._unsent and self._unsent.keys() <= self._open.keys():
            await self._send()
        return must_ask

    async def _send(self) -> None:
        """Stores all that is needed to go on after a restart, and then tells the client."""
        calls, self._unsent, plan, events = self._unsent, {}, self._plan, []
        journal, hooks = self._recorder.journal, self._services.hooks
        async with self._recorder.stored_first() as writes:
            writes.append(run_record.planning(plan))
            for call in calls.values():
                needs = "approval" if call.tool else "result"
                event = journal.add_timed(ToolRequest, call.id, call.name, call.arguments, needs)
                events.append(event)
                pending = Pending(event, self._open[call.id][0])
                writes.append(run_record.requesting(pending))
                writes += run_lists.listing_request(plan.caller, pending, lists.now())
        for event in events if hooks.on_request else ():
            hooks.tell(hooks.on_request, event, context_of(plan))

    def take(self, answers: Mapping[str, Resolution | None]) -> None:
        for call, resolution in answers.items():
            if call in self._open and not (answer := self._open[call][1]).done():
                answer.set_result(resolution)

    async def _answer(self, call: str) -> Resolution | None:
        """`None` if the request expired."""
        deadline, answer = self._open[call]
        if not answer.done():
            await asyncio.wait([answer], timeout=deadline - time.time())
        if not answer.done():
            run, store, node = self._plan.id, self._services.store, self._services.node
            expiry = run_record.commanding(run, node, run_record.answering(run, call, None))
            if await store.commit([expiry]) == [held := run_record.held_by(run, node)]:
                raise GuardFailed(held)
            self.take((await Record.load(store, run)).answers())
        self._recorder.journal.check_audience()
        return answer.result()
