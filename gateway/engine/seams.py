"""What the engine is given: a way to call the model, a way to call a tool, and a sink."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from typing import Any, Protocol

from gateway.events import E, Event
from gateway.streaming.assembler import Assembler
from gateway.tools.base import ToolCall, ToolContext
from gateway.tools.invoke import Outcome
from gateway.upstream.request import ModelRequest

CallModel = Callable[[ModelRequest, Assembler], Awaitable[None]]
"""Writes the model's reply into the assembler. Returns at a clean end, and raises otherwise."""

CallTool = Callable[[ToolCall, ToolContext], Awaitable[Outcome]]
"""Runs a call. A tool's failure is an outcome; whatever is raised ends the run."""

AskFirst = Callable[[ToolCall, ToolContext, CallTool], Awaitable[Outcome]]
"""Stands before each call: passes it on, at once or once approved, or gives its outcome."""


class Sink(Protocol):
    """Where events and checkpoints go. An event is its class and its fields after `seq`.

    In a run, it is the `Recorder`.
    """

    @property
    def add(self) -> Callable[..., Event]:
        """Adds an event to the batch that the next `publish` sends."""

    def publish(self) -> object: ...

    def emit(self, kind: Callable[..., E], *fields: Any) -> E:
        """Adds an event and publishes it."""

    def checkpoint(self) -> None:
        """The run's progress is worth keeping as it is now."""

    def stored_first(self) -> AbstractAsyncContextManager[object]:
        """Nobody sees the events added within, and the block does not end, until they are safe."""
