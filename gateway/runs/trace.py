"""What a run reports about itself."""

from collections.abc import Callable

from gateway.commands import Sender
from gateway.errors import Failure
from gateway.events import Done, ToolResult
from gateway.store.plan import Plan
from gateway.streaming.assembler import Assembler


class Trace:
    """Follows one run. Its methods neither block nor raise, and none is called per token."""

    def model_called(self, upstream: str, model: str) -> None: ...

    def model_spoke(self) -> None:
        """The first output of the current model call has come."""

    def model_ended(self, reply: Assembler, failure: Failure | None) -> None: ...

    def tool_started(self, call: str, name: str) -> None: ...

    def tool_ended(self, result: ToolResult) -> None:
        """Also for calls that never started, whose name may be anything the model wrote."""

    def run_ended(self, done: Done | None) -> None:
        """With `None`, the run has left this node and goes on elsewhere or later."""


Observer = Callable[[Plan, Sender], Trace]
