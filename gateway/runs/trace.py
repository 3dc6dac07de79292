"""What a run reports about itself."""

from collections.abc import Callable

from gateway.commands import Sender
from gateway.events import Done, ToolResult
from gateway.store.plan import Plan
from gateway.upstream.model import CallWatcher


class Trace(CallWatcher):
    """Follows one run: its model calls, its tools and its end."""

    def tool_started(self, call: str, name: str) -> None: ...

    def tool_ended(self, result: ToolResult) -> None:
        """Also for calls that never started, whose name may be anything the model wrote."""

    def run_ended(self, done: Done | None) -> None:
        """With `None`, the run has left this node and goes on elsewhere or later."""


Observer = Callable[[Plan, Sender], Trace]
