import asyncio
import json
import logging
import sys

import pytest
from opentelemetry import trace
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route

from gateway import tool
from tests.support.dialects import answer
from tests.support.model import calls, json_reply, says
from tests.support.servers import serving

TRACE, PARENT = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
TRACEPARENT = {"traceparent": f"00-{TRACE}-{PARENT}-01"}


@pytest.fixture
def exported(monkeypatch):
    """The app has a provider. A process can set one only once, so its getter is replaced."""
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)
    return exporter.get_finished_spans


@tool
async def look(word: str) -> str:
    with trace.get_tracer("app").start_as_current_span("query"):
        return "a private result"


async def test_spans_continue_the_callers_trace(model, start, exported):
    model.script(calls(("look", {"word": "private"})), says("private"))
    await (await start(look)).run("private", headers=TRACEPARENT, conversation="c1")

    first, query, execution, second, run = spans = exported()
    names = ["chat mock", "query", "execute_tool look", "chat mock", "invoke_agent gateway"]
    assert [span.name for span in spans] == names
    assert {span.context.trace_id for span in spans} == {int(TRACE, 16)}
    assert run.parent.span_id == int(PARENT, 16)
    assert {span.parent.span_id for span in (first, execution, second)} == {run.context.span_id}
    assert query.parent.span_id == execution.context.span_id
    assert first.attributes["gen_ai.response.finish_reasons"] == ("tool_calls",)
    assert execution.attributes["gen_ai.tool.call.id"] == "call_0"
    assert run.attributes["gen_ai.usage.input_tokens"] == 20
    assert run.attributes["gen_ai.conversation.id"] == "c1"
    assert not any("private" in span.to_json() for span in spans)


async def test_a_failure_marks_its_spans(model, start, exported):
    model.script(json_reply({"error": {"message": "private", "code": "overloaded"}}, 503))
    gateway = await start()
    await gateway.http.post("/chat", json={"message": "hi"}, headers={"traceparent": "nonsense"})
    marks = [(span.status.is_ok, span.attributes["error.type"]) for span in exported()]
    assert marks == [(False, "overloaded")] * 2


async def test_the_log_line_is_as_full_with_spans(model, start, exported, caplog, cleanup):
    caplog.set_level(logging.INFO, "gateway")
    model.script(answer("anthropic", "ok"))
    await (await start(upstream={"dialect": "anthropic"})).run(seed=1, headers=TRACEPARENT)
    await cleanup.aclose()
    line = json.loads(caplog.records[-1].getMessage())
    assert (line["trace_id"], line["dropped"]) == (TRACE, ["seed"])


async def test_the_standard_variables_send_spans_to_a_collector(start, monkeypatch):
    received = []

    async def collect(request):
        received.extend(ExportTraceServiceRequest.FromString(await request.body()).resource_spans)
        return Response()

    async with serving(Starlette(routes=[Route("/v1/traces", collect, methods=["POST"])])) as otlp:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", otlp.url)
        monkeypatch.setenv("OTEL_SERVICE_NAME", "shop")
        for disabled in ("true", "false"):
            monkeypatch.setenv("OTEL_SDK_DISABLED", disabled)
            gateway = await start()
            await gateway.run(headers=TRACEPARENT)
            await gateway.app.close()

    [batch] = received
    resource = {entry.key: entry.value.string_value for entry in batch.resource.attributes}
    assert resource["service.name"] == "shop"
    assert [span.trace_id.hex() for span in batch.scope_spans[0].spans] == [TRACE] * 2


async def test_nothing_heavy_is_imported_unless_it_is_used():
    program = (
        "import asyncio, sys, gateway\n"
        "async def main():\n"
        "    async with gateway.Gateway(demo=True, store='memory'):\n"
        "        print([name for name in sys.modules if name.startswith(('opentel', 'prometh'))])\n"
        "asyncio.run(main())"
    )
    process = await asyncio.create_subprocess_exec(sys.executable, "-c", program, stdout=-1)
    assert (await process.communicate())[0].strip() == b"[]"
