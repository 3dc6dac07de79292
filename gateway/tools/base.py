"""What the loop knows of a tool, wherever it lives."""

from collections.abc import Awaitable, Callable, Generator, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from gateway.callers import Caller
from gateway.tools.output import ToolOutput


class ToolError(Exception):
    """A failure whose message is written for the model. Any other's goes only to the log."""


class _Reported:
    """Lets `ctx.progress()` be called with or without `await`."""

    def __await__(self) -> Generator[None, None, None]:
        yield from ()


@dataclass(frozen=True, slots=True)
class ToolContext:
    """Given to a tool that declares a parameter of this type. The model never sees it.

    `call_id` is unique within its run, so `run_id` and `call_id` together identify a call.
    """

    caller: Caller
    run_id: str
    call_id: str
    report: Callable[[str | None, float | None, float | None], None] = field(repr=False)
    conversation: str | None = None

    def progress(
        self, message: str | None = None, progress: float | None = None, total: float | None = None
    ) -> _Reported:
        """Send a `tool_progress` event. Safe from any thread; it never blocks."""
        self.report(message, progress, total)
        return _Reported()


ApprovalRule = Callable[[dict[str, Any], ToolContext], bool | Awaitable[bool]]
"""Says whether a call with these arguments needs approval."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Tool:
    """`run` gets arguments that passed `parameters`, and returns the text the model is told.

    It fails by raising, and is cancelled when its time is up. A `read_only` tool may be started
    early, cancelled at any moment, and have its result thrown away. `instructions` join the
    system prompt wherever it is offered.
    """

    name: str
    description: str
    parameters: dict[str, Any]
    run: Callable[[dict[str, Any], ToolContext], Awaitable[str | ToolOutput]]
    read_only: bool = False
    approval: bool | ApprovalRule = False
    timeout: float | None = None
    instructions: str = ""

    @property
    def is_harmless(self) -> bool:
        return self.read_only and not self.approval


@dataclass(slots=True)
class ToolCall:
    """A call that is about to run. One with no `tool` is the client's."""

    id: str
    name: str
    arguments: dict[str, Any]
    tool: Tool | None = field(default=None, repr=False)
    was_approved: bool = False


class ToolSource(Protocol):
    """Tools that come from one place, and whatever has to stay open for them."""

    @property
    def name(self) -> str:
        """Where the tools come from, as the operator would say it: `mcp.files`."""

    @property
    def tools(self) -> Sequence[Tool]: ...

    @property
    def problem(self) -> str | None:
        """Why the source is not working right now, and what to check."""

    @property
    def skipped(self) -> Sequence[str]:
        """Each thing in it that cannot be a tool, with the reason."""

    async def start(self, changed: Callable[[], None]) -> None:
        """Return once `tools` is listed or `problem` is set. Call `changed` on later changes."""

    async def close(self) -> None: ...
