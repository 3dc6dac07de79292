"""What all the runs of one gateway share."""

from contextvars import ContextVar
from dataclasses import dataclass, field

from gateway.config.redaction import Redactor
from gateway.config.settings import Settings
from gateway.runs.family import Family
from gateway.runs.hooks.calling import Hooks
from gateway.runs.trace import Observer
from gateway.runs.windows import Windows
from gateway.store.base import Store
from gateway.store.writer import StoreWriter
from gateway.tools.base import ToolCall, ToolContext
from gateway.tools.invoke import Outcome, invoke
from gateway.tools.registry import Registry
from gateway.upstream.router import Router


@dataclass(frozen=True, slots=True)
class Services:
    node: str
    settings: Settings
    router: Router
    registry: Registry
    store: Store
    writer: StoreWriter
    redact: Redactor
    observe: Observer
    hooks: Hooks
    windows: Windows = field(default_factory=Windows)
    family: ContextVar[Family] = field(default_factory=lambda: ContextVar("family"))
    """The family of the run that the current tool or hook works for."""
    read_only: ContextVar[bool] = field(default_factory=lambda: ContextVar("read_only"))
    """Whether the current tool is read-only."""

    async def call_tool(self, call: ToolCall, context: ToolContext) -> Outcome:
        self.read_only.set(bool(call.tool and call.tool.read_only))  # each call has its own task
        return await invoke(call, context, self.settings.tools.timeout, self.redact)
