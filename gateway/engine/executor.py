"""Runs one run's calls at the same time, and sees to it that each gets exactly one result."""

import asyncio
import copy
from collections.abc import Callable, Iterable
from contextlib import AbstractAsyncContextManager, nullcontext
from contextvars import Context
from dataclasses import dataclass, replace
from functools import cached_property, partial
from time import monotonic

from msgspec import UNSET

from gateway.engine.config import RunConfig
from gateway.engine.progress import Progress
from gateway.engine.reading import read_call
from gateway.engine.seams import AskFirst, CallTool, Sink
from gateway.errors import Refuse
from gateway.events import ToolProgress, ToolResult, ToolStart
from gateway.streaming.assembler import Call, CallIds
from gateway.streaming.history import NOT_RUN
from gateway.tools.base import ToolCall, ToolContext, ToolError
from gateway.tools.invoke import Outcome
from gateway.tools.presenting import presentable, presented

OUTCOME_UNKNOWN = "Error: The call was interrupted, outcome unknown: it may have taken effect."

_MAX_REPORTS = 10_000


@dataclass(slots=True)
class _Job:
    """A call that has no result yet. It is `tentative` while the model may still change it."""

    call: ToolCall
    tentative: bool = False
    task: asyncio.Task[None] | None = None
    started_at: float | None = None
    acting: bool = False
    outcome: Outcome | None = None
    duration: float | None = None
    reports: int = 0


class Executor:
    def __init__(
        self,
        config: RunConfig,
        progress: Progress,
        sink: Sink,
        call_tool: CallTool,
        ask_first: AskFirst,
    ) -> None:
        self._config = config
        self._progress = progress
        self._sink = sink
        self._call_tool = call_tool
        self._ask_first = ask_first
        self._jobs: dict[str, _Job] = {}
        self._tasks: list[asyncio.Task[None]] = []
        self._considered: dict[Call, None] = {}
        self.call_ids = CallIds({call["id"] for m in progress.messages for call in m.calls})
        self.results: dict[str, ToolResult] = {}
        self.context: Context
        """The run's own. A pooled connection calls back in that of whoever opened it."""

    @cached_property
    def _slots(self) -> asyncio.Semaphore:
        return asyncio.Semaphore(self._config.settings.tools.max_parallel)

    @property
    def is_working(self) -> bool:
        return any(job.started_at for job in self._jobs.values())

    def start_early(self, call: Call) -> None:
        """Start a harmless call while the model still writes. Its result waits for `confirm`."""
        registered = self._config.tools.get(call.name)
        if not registered or not call.written.looks_whole or call in self._considered:
            return
        self._considered[call] = None
        reading = call.written.read() if registered.tool.is_harmless else None
        if reading and registered.schema.is_as_written(*reading):
            call.id = call.id or self.call_ids.claim()
            self._start(_Job(ToolCall(call.id, call.name, reading[1], registered.tool), True))

    def confirm(self, calls: Iterable[Call]) -> None:
        """Compare the calls that were started early with what the model finally wrote."""
        self._considered.clear()
        for call in calls:
            if job := self._jobs.get(call.id):
                job.tentative = False
                if (job.call.name, job.call.arguments) != (call.name, call.arguments):
                    call.id = self.call_ids.claim()
                    assert job.task
                    job.task.cancel()
                    changed = Outcome("Error: The model changed the arguments.", True)
                    self._report(job, job.outcome or changed, superseded=True)
                elif job.outcome:
                    self._report(job, job.outcome)

    def refuse_faulty(self, calls: Iterable[Call]) -> list[ToolCall]:
        """Returns the other new calls, as the model meant them."""
        sound = []
        for call in calls:
            if call.id not in self._jobs and call.id not in self.results:
                try:
                    sound.append(read_call(call, self._config))
                except ToolError as error:
                    self.close(call.id, call.name, f"Error: {error}")
        return sound

    async def execute(self, calls: list[Call]) -> None:
        """Returns when every call has its result."""
        for call in self.refuse_faulty(calls):
            self._start(_Job(call))
        self._sink.publish()
        if self._tasks:
            finished, _ = await asyncio.wait(self._tasks, return_when=asyncio.FIRST_EXCEPTION)
            self._tasks = [task for task in self._tasks if task not in finished]
            for error in [task.exception() for task in finished if not task.cancelled()]:
                if error:
                    raise error

    def _start(self, job: _Job) -> None:
        self._jobs[job.call.id] = job
        job.task = asyncio.create_task(self._see_through(job), context=self.context.copy())
        self._tasks.append(job.task)

    async def _see_through(self, job: _Job) -> None:
        config = self._config
        report, conversation = self._progress_sender(job), config.request.conversation
        context = ToolContext(config.caller, config.run, job.call.id, report, conversation)
        try:
            job.outcome = await self._ask_first(job.call, context, partial(self._perform, job))
        except Refuse as refusal:
            job.outcome = Outcome(f"Error: The run was stopped here: {refusal}", True)
            raise
        if not job.tentative:
            async with self._barrier(job):
                self._report(job, job.outcome)

    async def _perform(self, job: _Job, call: ToolCall, context: ToolContext) -> Outcome:
        async with self._slots:
            job.started_at = monotonic()
            async with self._barrier(job):
                self._sink.emit(ToolStart, call.id, call.name, call.arguments, self._progress.round)
            if not (call.tool and call.tool.read_only):
                job.acting = self._progress.had_side_effect = True
            # The original arguments are in events that are not yet stored.
            own = replace(call, arguments=copy.deepcopy(call.arguments))
            outcome = await self._call_tool(own, context)
            job.duration = monotonic() - job.started_at
        return outcome

    def _barrier(self, job: _Job) -> AbstractAsyncContextManager[object]:
        """Without it, a crash could have a side effect repeated, or an answer acted on again."""
        tool = job.call.tool
        return nullcontext() if tool and tool.is_harmless else self._sink.stored_first()

    def _progress_sender(self, job: _Job) -> Callable[..., None]:
        loop = asyncio.get_running_loop()
        settings, redact = self._config.settings.tools, self._config.redact

        def emit(message: str | None, progress: float | None, total: float | None) -> None:
            job.reports += 1
            is_seen = self._config.request.interactive and job.call.id in self._jobs
            if is_seen and job.reports <= _MAX_REPORTS:
                text = None if message is None else presentable(message, settings, redact)
                self._sink.emit(ToolProgress, job.call.id, text, progress, total)

        def report(message: object, progress: float | None, total: float | None) -> None:
            progress, total = (None if n is None else float(n) for n in (progress, total))
            text = None if message is None else str(message)
            if not loop.is_closed():
                loop.call_soon_threadsafe(emit, text, progress, total)

        return report

    def _report(self, job: _Job, outcome: Outcome, *, superseded: bool = False) -> None:
        call, config = job.call, self._config
        content, data, images = presented(outcome, config.settings.tools, config.redact)
        self._jobs.pop(call.id, None)
        seconds = job.duration or (monotonic() - job.started_at if job.started_at else 0)
        self.results[call.id] = self._sink.emit(
            ToolResult,
            *(call.id, call.name, content, outcome.is_error, round(seconds * 1000)),
            *(superseded or UNSET, outcome.denied or UNSET, data, images),
        )

    def close(self, id: str, name: str, error: str = NOT_RUN) -> None:
        """Give a result to a call that is not running."""
        self._report(_Job(ToolCall(id, name, {})), Outcome(error, True))

    def abort(self) -> None:
        for task in self._tasks:
            task.cancel()

    async def wind_down(self) -> None:
        """Stop all calls but those in the midst of a side effect, which are left to finish."""
        if self._tasks:
            acting = {job.task for job in self._jobs.values() if job.acting}
            for task in set(self._tasks) - acting:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)
            self._tasks.clear()

    def close_open_calls(self) -> None:
        for job in list(self._jobs.values()):
            stopped = OUTCOME_UNKNOWN if job.acting else "Error: The call was cancelled."
            self._report(job, job.outcome or Outcome(stopped, True))
