"""Runs one run's calls at the same time, and sees to it that each gets exactly one result."""

import asyncio
import copy
from collections.abc import Callable, Coroutine, Iterable
from contextlib import nullcontext
from dataclasses import dataclass
from time import monotonic
from typing import TYPE_CHECKING, Any

from msgspec import UNSET

from gateway.events import Needs, ToolProgress, ToolResult, ToolStart
from gateway.messages import Json
from gateway.streaming.assembler import Call
from gateway.streaming.history import NOT_RUN
from gateway.tools.base import Tool, ToolContext
from gateway.tools.invoke import Outcome, invoke, presentable
from gateway.tools.registry import Schema

if TYPE_CHECKING:
    from gateway.runs.run import Run

OUTCOME_UNKNOWN = "Error: The call was interrupted, outcome unknown: it may have taken effect."
_MAX_REPORTS = 10_000


@dataclass(slots=True)
class _Job:
    """A call that has no result yet. One with no `tool` is the client's."""

    id: str
    name: str
    arguments: Json
    tool: Tool | None = None
    task: asyncio.Task[None] | None = None
    started_at: float | None = None
    acting: bool = False
    tentative: bool = False
    outcome: Outcome | None = None
    duration: float | None = None
    reports: int = 0


class Executor:
    def __init__(self, run: "Run") -> None:
        self._run = run
        self._settings = run.services.settings.tools
        self._slots = asyncio.Semaphore(self._settings.max_parallel)
        self._jobs: dict[str, _Job] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._considered: set[Call] = set()
        self.results: dict[str, ToolResult] = {}

    @property
    def is_working(self) -> bool:
        return any(job.started_at for job in self._jobs.values())

    def start_early(self, call: Call) -> None:
        """Start a harmless call while the model still writes. Its result waits for `confirm`."""
        registered = self._run.tools.get(call.name)
        if not registered or not call.written.looks_whole or call in self._considered:
            return
        self._considered.add(call)
        tool = registered.tool
        reading = call.written.read() if tool.read_only and not tool.approval else None
        if reading and not registered.schema.complaint(reading[1]):
            call.id = call.id or self._run.call_ids.claim()
            job = self._jobs[call.id] = _Job(call.id, call.name, reading[1], tool, tentative=True)
            job.task = self._spawn(self._perform(job, tool))

    def confirm(self, calls: Iterable[Call]) -> None:
        """Compare the calls that were started early with what the model finally wrote."""
        self._considered.clear()
        for call in calls:
            if job := self._jobs.get(call.id):
                job.tentative = False
                if (job.name, job.arguments) != (call.name, call.arguments):
                    call.id = self._run.call_ids.claim()
                    assert job.task
                    job.task.cancel()
                    outcome = job.outcome or ("Error: The model changed the arguments.", True)
                    self._report(job, outcome, superseded=True)
                elif job.outcome:
                    self._report(job, job.outcome)

    def refuse_faulty(self, calls: Iterable[Call]) -> None:
        for call in calls:
            is_new = call.id not in self._jobs and call.id not in self.results
            if is_new and (fault := self._fault(call)):
                self._report(_Job(call.id, call.name, {}), (f"Error: {fault}", True))

    def _fault(self, call: Call) -> str | None:
        registered = self._run.tools.get(call.name)
        if not registered and call.name not in self._run.client_tools:
            return f'Unknown tool "{call.name}"'
        if call.arguments is None:
            return f"The arguments are not a valid JSON object: {call.text[:2000]}"
        schema = registered.schema if registered else self._client_schema(call.name)
        complaint = schema and schema.complaint(call.arguments)
        return f"Invalid arguments: {complaint}" if complaint else None

    def _client_schema(self, name: str) -> Schema | None:
        """An end user's schema is not evaluated: one can be written to take for ever."""
        plan = self._run.plan
        functions = (tool.get("function") or {} for tool in plan.request.prompt.tools)
        parameters = next(f.get("parameters") for f in functions if f.get("name") == name)
        try:
            return Schema(parameters) if parameters and plan.caller.trusted else None
        except ValueError:
            return None

    async def execute(self, calls: list[Call]) -> None:
        """Returns when every call has its result."""
        self.refuse_faulty(calls)
        run = self._run
        to_ask: list[tuple[str, str, Json, Needs]] = []
        for call in calls:
            if call.id in self.results or call.id in self._jobs or call.arguments is None:
                continue
            tool = registered.tool if (registered := run.tools.get(call.name)) else None
            job = self._jobs[call.id] = _Job(call.id, call.name, call.arguments, tool)
            asked = run.requests.was_sent(call.id)
            if tool and not tool.approval and not asked:
                job.task = self._spawn(self._perform(job, tool))
                continue
            if not asked:
                run.requests.expect(call.id)
                to_ask.append(
                    (call.id, call.name, call.arguments, "approval" if tool else "result")
                )
            job.task = self._spawn(self._follow_answer(job))
        if to_ask:
            self._spawn(run.requests.send(to_ask))
        run.journal.publish()
        if self._tasks:
            finished, _ = await asyncio.wait(self._tasks, return_when=asyncio.FIRST_EXCEPTION)
            self._tasks -= finished
            for error in [task.exception() for task in finished if not task.cancelled()]:
                if error:
                    raise error

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        self._tasks.add(task := asyncio.create_task(work, context=self._run.context.copy()))
        return task

    async def _follow_answer(self, job: _Job) -> None:
        answer = await self._run.requests.answer(job.id)
        if answer and answer.approved and job.tool:
            await self._perform(job, job.tool)
            return
        async with self._run.stored_first():  # or a crash would have the answer acted on again
            if answer is None:
                expired = "Error: The request expired with no answer from the user."
                self._report(job, (expired, True))
            elif answer.content is not None:
                self._report(job, (answer.content, answer.is_error))
            else:
                reason = f" Reason: {answer.reason}" if answer.reason else ""
                self._report(job, (f"Error: The user denied this call.{reason}", True), denied=True)

    async def _perform(self, job: _Job, tool: Tool) -> None:
        run = self._run
        barrier = nullcontext if tool.read_only and not tool.approval else run.stored_first
        async with self._slots:
            job.started_at = monotonic()
            async with barrier():
                run.journal.emit(ToolStart, job.id, job.name, job.arguments, run.progress.round)
                run.trace.tool_started(job.id, job.name)
            if not tool.read_only:
                job.acting = run.progress.had_side_effect = True
            context = ToolContext(run.plan.caller, run.id, job.id, self._reporter(job))
            arguments = copy.deepcopy(job.arguments)  # the original is in events not yet stored
            timeout = tool.timeout or self._settings.timeout
            job.outcome = await invoke(tool, arguments, context, timeout, run.services.redact)
            job.duration = monotonic() - job.started_at
        if not job.tentative:
            async with barrier():
                self._report(job, job.outcome)

    def _reporter(self, job: _Job) -> Callable[..., None]:
        loop = asyncio.get_running_loop()

        def emit(message: str | None, progress: float | None, total: float | None) -> None:
            job.reports += 1
            is_seen = self._run.plan.request.interactive and job.id in self._jobs
            if is_seen and job.reports <= _MAX_REPORTS:
                text = None if message is None else self._presentable(message)
                self._run.journal.emit(ToolProgress, job.id, text, progress, total)

        def report(message: object, progress: float | None, total: float | None) -> None:
            progress, total = (None if n is None else float(n) for n in (progress, total))
            text = None if message is None else str(message)
            if not loop.is_closed():
                loop.call_soon_threadsafe(emit, text, progress, total)

        return report

    def _presentable(self, text: str) -> str:
        return presentable(text, self._settings.max_result_chars, self._run.services.redact)

    def _report(
        self, job: _Job, outcome: Outcome, *, superseded: bool = False, denied: bool = False
    ) -> None:
        self._jobs.pop(job.id, None)
        seconds = job.duration or (monotonic() - job.started_at if job.started_at else 0)
        result = self._run.journal.emit(
            ToolResult,
            *(job.id, job.name, self._presentable(outcome[0]), outcome[1], round(seconds * 1000)),
            *(superseded or UNSET, denied or UNSET),
        )
        assert isinstance(result, ToolResult)
        self.results[job.id] = result
        self._run.trace.tool_ended(result)

    def close_lost(self, id: str, name: str, *, started: bool) -> None:
        """Give a result to a call that a dead process left open."""
        text = OUTCOME_UNKNOWN if started else NOT_RUN
        self._report(_Job(id, name, {}), (text, True))

    def abort(self) -> None:
        for task in self._tasks:
            task.cancel()

    async def wind_down(self) -> None:
        """Stop all calls but those in the midst of a side effect, which are left to finish."""
        acting = {job.task for job in self._jobs.values() if job.acting}
        for task in self._tasks - acting:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        self._tasks.clear()

    def close_open_calls(self) -> None:
        for job in list(self._jobs.values()):
            stopped = OUTCOME_UNKNOWN if job.acting else "Error: The call was cancelled."
            self._report(job, job.outcome or (stopped, True))
