"""A run as OpenTelemetry GenAI spans. The convention's names are unstable, and live only here."""

from collections.abc import Sequence

from opentelemetry import context, trace
from opentelemetry.trace import Span, SpanKind, StatusCode, Tracer
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from gateway.commands import Sender
from gateway.errors import Failure
from gateway.events import Done, ToolResult, Usage
from gateway.observe.tally import Tally, code_of, outcome_of
from gateway.runs.trace import Trace
from gateway.store.plan import Plan
from gateway.streaming.assembler import Assembler


class Spans(Trace):
    """Passes everything on to `tally`. Like that, it records no content."""

    def __init__(self, tracer: Tracer, plan: Plan, sender: Sender, tally: Tally) -> None:
        self._tracer = tracer
        self._tally = tally
        parent = None  # where the app has a span for the request, that continues the trace
        if sender.trace_headers and not trace.get_current_span().get_span_context().is_valid:
            parent = TraceContextTextMapPropagator().extract(sender.trace_headers)
        attributes = {
            "gen_ai.operation.name": "invoke_agent",
            "gen_ai.agent.name": "gateway",
            "gen_ai.request.model": plan.model,
            "gateway.run.id": plan.id,
            "gateway.door": plan.door,
        }
        if conversation := plan.request.conversation or plan.request.alias:
            attributes["gen_ai.conversation.id"] = conversation
        self._run = tracer.start_span("invoke_agent gateway", parent, attributes=attributes)
        self._inside = trace.set_span_in_context(self._run)
        self._model: Span = trace.INVALID_SPAN
        self._tools: dict[str, Span] = {}
        tally.line.trace_id = trace.format_trace_id(self._run.get_span_context().trace_id)

    def model_called(self, upstream: str, model: str) -> None:
        self._tally.model_called(upstream, model)
        attributes = {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": upstream,
            "gen_ai.request.model": model,
        }
        self._model = self._tracer.start_span(
            f"chat {model}", self._inside, SpanKind.CLIENT, attributes
        )

    def hints_dropped(self, names: Sequence[str]) -> None:
        self._tally.hints_dropped(names)

    def model_spoke(self) -> None:
        self._tally.model_spoke()
        self._model.add_event("first_token")

    def model_ended(self, reply: Assembler, failure: Failure | None) -> None:
        self._tally.model_ended(reply, failure)
        finish = "tool_calls" if reply.calls and reply.finish == "stop" else reply.finish
        _end(self._model, code_of(failure) if failure else None, finish, reply.usage)

    def tool_started(self, call: str, name: str) -> None:
        self._tally.tool_started(call, name)
        attributes = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": name,
            "gen_ai.tool.call.id": call,
        }
        span = self._tracer.start_span(f"execute_tool {name}", self._inside, attributes=attributes)
        self._tools[call] = span
        # The tool's own spans go under this one. The context ends with the call's task.
        context.attach(trace.set_span_in_context(span))

    def tool_ended(self, result: ToolResult) -> None:
        self._tally.tool_ended(result)
        if span := self._tools.pop(result.call, None):
            _end(span, "tool_error" if outcome_of(result) == "error" else None)

    def run_ended(self, done: Done | None) -> None:
        self._tally.run_ended(done)
        for span in self._tools.values():
            span.end()
        if done:
            _end(self._run, code_of(done.error) if done.error else None, done.reason, done.usage)
        else:
            self._run.end()


def _end(
    span: Span, error: str | None, finish: str | None = None, usage: Usage | None = None
) -> None:
    if finish:
        span.set_attribute("gen_ai.response.finish_reasons", [finish])
    if usage:
        span.set_attribute("gen_ai.usage.input_tokens", usage["prompt_tokens"])
        span.set_attribute("gen_ai.usage.output_tokens", usage["completion_tokens"])
    if error:
        span.set_attribute("error.type", error)
        span.set_status(StatusCode.ERROR)
    span.end()
