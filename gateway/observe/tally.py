"""Counts a run as it goes, and fills in its line of log."""

import time
from collections.abc import Sequence
from time import monotonic

from gateway.errors import Failure
from gateway.events import Done, ToolResult
from gateway.observe.metrics import OTHER, Metrics, ModelLabels
from gateway.observe.run_log import Line, RunLog
from gateway.runs.trace import Trace
from gateway.store.plan import Plan
from gateway.streaming.assembler import Assembler
from gateway.tools.registry import Registry

_MOST_TOKENS = 2**32


class Tally(Trace):
    def __init__(
        self, plan: Plan, log: RunLog, metrics: Metrics, models: ModelLabels, tools: Registry
    ) -> None:
        caller = plan.caller
        self.line = Line(time.time(), plan.id, plan.door, caller.lineage[-1].id, plan.model)
        if caller.parent:
            self.line.user = caller.id
        self._log = log
        self._metrics = metrics
        self._models = models
        self._tools = tools
        self._upstream = self._model = ""
        self._running: tuple[str, ...] = ()
        self._began = self._called = monotonic()

    def model_called(self, upstream: str, model: str) -> None:
        self._called = monotonic()
        self._upstream = self.line.upstream = upstream
        self._model = self._models[model]
        self.line.model_calls += 1

    def hints_dropped(self, names: Sequence[str]) -> None:
        if names:
            self.line.dropped = list(dict.fromkeys((*(self.line.dropped or ()), *names)))

    def model_spoke(self) -> None:
        now = monotonic()
        series = ("time_to_first_token_seconds", self._upstream, self._model)
        self._metrics.time(series, now - self._called)
        if self.line.first_token_ms is None:
            self.line.first_token_ms = int((now - self._began) * 1000)

    def model_ended(self, reply: Assembler, failure: Failure | None) -> None:
        counters, upstream, model = self._metrics.counters, self._upstream, self._model
        status = str(failure.status) if failure else "ok" if reply.finish else "cancelled"
        counters["model_calls", upstream, model, status] += 1
        usage = reply.usage or {}
        read, written = usage.get("prompt_tokens", -1), usage.get("completion_tokens", -1)
        if 0 <= read < _MOST_TOKENS and 0 <= written < _MOST_TOKENS:  # a counter must never fall
            counters["tokens", upstream, model, "input"] += read
            counters["tokens", upstream, model, "output"] += written
            self.line.input_tokens += read
            self.line.output_tokens += written
        if reply.cost is not None:
            counters["cost_usd", upstream, model] += reply.cost

    def tool_started(self, call: str, name: str) -> None:
        self._running += (call,)

    def tool_ended(self, result: ToolResult) -> None:
        line, outcome = self.line, outcome_of(result)
        name = result.name if result.name in self._tools.tools else OTHER
        self._metrics.counters["tool_calls", name, outcome] += 1
        if result.call in self._running:
            self._running = tuple(call for call in self._running if call != result.call)
            self._metrics.time(("tool_duration_seconds", name), result.duration_ms / 1000)
        line.tools = line.tools or {}
        line.tools[name] = line.tools.get(name, 0) + 1
        line.tool_errors += outcome == "error"

    def run_ended(self, done: Done | None) -> None:
        line, seconds = self.line, monotonic() - self._began
        if done:
            self._metrics.counters["runs", line.door, done.reason] += 1
            self._metrics.time(("run_duration_seconds", line.door), seconds)
            line.cost = done.cost
            if done.error:
                line.status, line.error = done.error.status, code_of(done.error)
        line.reason, line.duration_ms = done.reason if done else "moved", int(seconds * 1000)
        self._log.add(line)


def outcome_of(result: ToolResult) -> str:
    if result.denied or result.superseded:
        return "denied" if result.denied else "superseded"
    return "error" if result.is_error else "ok"


def code_of(failure: Failure) -> str:
    """An upstream may put any text where a code belongs."""
    code = failure.code
    return code if len(code) <= 64 and code.isidentifier() else "upstream_error"
