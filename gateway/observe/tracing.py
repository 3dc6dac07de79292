"""Decides whether spans are made, and where they go. OpenTelemetry is imported only if so."""

import os
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from gateway.errors import ConfigError
from gateway.version import __version__

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.trace import Tracer

_NAME = "streaming-tool-gateway"


class Tracing(NamedTuple):
    """`close` blocks until the last spans are sent."""

    tracer: "Tracer"
    close: Callable[[], object]


def find_tracing() -> Tracing | None:
    """The app's own provider if it has set one, or else the one that `OTEL_` variables ask for."""
    if _variable("SDK_DISABLED") == "true":
        return None
    if api := sys.modules.get("opentelemetry.trace"):
        provider = api.get_tracer_provider()
        if not isinstance(provider, api.ProxyTracerProvider | api.NoOpTracerProvider):
            return Tracing(provider.get_tracer(_NAME, __version__), lambda: None)
    endpoint = _variable("EXPORTER_OTLP_TRACES_ENDPOINT") or _variable("EXPORTER_OTLP_ENDPOINT")
    exporter = _variable("TRACES_EXPORTER") or ("otlp" if endpoint else "none")
    if exporter == "none":
        return None
    protocol = _variable("EXPORTER_OTLP_TRACES_PROTOCOL") or _variable("EXPORTER_OTLP_PROTOCOL")
    if exporter != "otlp" or protocol not in ("", "http/protobuf"):
        raise ConfigError(
            "Spans are off: they can be sent only with OTEL_TRACES_EXPORTER=otlp and "
            "OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf, or through an app's own tracer provider."
        )
    try:
        own = _own_provider()
    except ModuleNotFoundError:
        raise ConfigError("Spans are off: they need the extra: pip install '.[otel]'") from None
    return Tracing(own.get_tracer(_NAME, __version__), own.shutdown)


def _variable(name: str) -> str:
    return os.environ.get(f"OTEL_{name}", "").strip().lower()


def _own_provider() -> "TracerProvider":
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.resources import OTELResourceDetector, Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    resource = Resource.create({"service.name": _NAME}).merge(OTELResourceDetector().detect())
    provider = TracerProvider(resource=resource, shutdown_on_exit=False)
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    return provider
