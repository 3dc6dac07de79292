"""Calls that wait on the client: for its approval, or for a result."""

import asyncio
import time
from collections.abc import Mapping

from gateway.commands import Resolution
from gateway.engine.seams import CallTool
from gateway.events import ToolRequest
from gateway.runs.recorder import Recorder
from gateway.runs.services import Services
from gateway.store import lists, run_lists, run_record
from gateway.store.plan import Plan
from gateway.store.run_record import Pending, Record
from gateway.store.writer import Refused
from gateway.tools.base import ToolCall, ToolContext
from gateway.tools.invoke import Outcome


class Requests:
    """The store decides which answer counts, so that it is the same one on every node."""

    __slots__ = ("_open", "_plan", "_recorder", "_services", "_unsent")

    def __init__(self, services: Services, plan: Plan, recorder: Recorder) -> None:
        self._services = services
        self._plan = plan
        self._recorder = recorder
        self._open: dict[str, tuple[float, asyncio.Future[Resolution | None]]] = {}
        self._unsent: list[ToolCall] = []

    @property
    def is_waiting(self) -> bool:
        return any(not answer.done() for _, answer in self._open.values())

    async def ask_first(self, call: ToolCall, context: ToolContext, run: CallTool) -> Outcome:
        """Wraps the tool seam. What runs is what the gateway holds and the client approved."""
        if call.id not in self._open:
            if call.tool and not call.tool.approval:
                return await run(call, context)
            await self._send(call)
        answer = await self._answer(call.id)
        if answer is None:
            return Outcome("Error: The request expired with no answer from the user.", True)
        if answer.content is not None:
            return Outcome(answer.content, answer.is_error)
        if answer.approved and call.tool:
            return await run(call, context)
        reason = f" Reason: {answer.reason}" if answer.reason else ""
        return Outcome(f"Error: The user denied this call.{reason}", True, denied=True)

    def expect(self, call: str, deadline: float) -> None:
        self._open[call] = deadline, asyncio.get_running_loop().create_future()

    async def _send(self, call: ToolCall) -> None:
        """The first call of a round sends for all, with what is needed to go on after a restart."""
        self.expect(call.id, time.time() + self._services.settings.runs.request_timeout)
        self._unsent.append(call)
        if len(self._unsent) > 1:
            return
        await asyncio.sleep(0)  # the others' tasks were started with this one
        calls, self._unsent = self._unsent, []
        async with self._recorder.stored_first() as writes:
            writes.append(run_record.planning(self._plan))
            for call in calls:
                needs = "approval" if call.tool else "result"
                event = self._recorder.add(ToolRequest, call.id, call.name, call.arguments, needs)
                writes.append(
                    run_record.requesting(pending := Pending(event, self._open[call.id][0]))
                )
                writes += run_lists.listing_request(self._plan.caller, pending, lists.now())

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
                raise Refused(held)
            self.take((await Record.load(store, run)).answers())
        self._recorder.journal.check_audience()
        return answer.result()
