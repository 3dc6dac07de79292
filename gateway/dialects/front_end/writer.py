"""Follows a run's steps, texts and calls, and ends the response when only the user can go on."""

from abc import abstractmethod
from collections.abc import Container, Mapping, Sequence

from msgspec import UNSET
from msgspec.json import encode

from gateway.commands import Resolution
from gateway.dialects.base import Writer
from gateway.events import (
    Done,
    Event,
    Needs,
    Reasoning,
    Steered,
    Token,
    ToolDelta,
    ToolProgress,
    ToolRequest,
    ToolResult,
    ToolStart,
)
from gateway.messages import Json, present
from gateway.streaming.history import NOT_RUN, reason_in
from gateway.streaming.sse import frame

STEERED = "-steered-"
"""In the id under which a client keeps a steering message."""
SUPERSEDED = "Error: The model changed the arguments, and this call was dropped."


def split_id(shown_id: str) -> tuple[str, str]:
    """The run and the call. Clients need ids that are unique in a chat, not only in a run."""
    run, colon, call = shown_id.partition(":")
    return (run, call) if colon and call and run.startswith("run_") else ("", shown_id)


class ShownCall:
    __slots__ = ("arguments", "awaits", "fragments", "id", "is_whole", "name", "needs_verdict")

    def __init__(self, id: str, name: str) -> None:
        self.id, self.name = id, name
        self.fragments: list[str] = []
        self.is_whole = self.needs_verdict = False
        self.arguments: Json | None = None
        """Final, whatever the fragments said. A call that could never run has none."""
        self.awaits: Needs | None = None

    @property
    def label(self) -> Json:
        return {"toolCallId": self.id, "toolName": self.name}


class FrontEndWriter(Writer):
    """Always reads a run from its first event. A protocol says what to `send` at each point."""

    def __init__(self) -> None:
        self.run = ""
        self.frames: list[bytes] = []
        self._calls: dict[str, ShownCall] = {}
        self._open: dict[str, ShownCall] = {}
        self.step = self._block = ""
        self._step_has_calls = False
        self._block_kind: type[Token | Reasoning] | None = None
        self._template = b""
        self._seen = 0
        self._settled: Container[str] = ()
        self._answers: Mapping[str, Resolution | None] = {}
        self._may_pause = True

    def rejoin(
        self,
        answers: Mapping[str, Resolution | None],
        *,
        may_pause: bool = True,
        seen: int = 0,
        settled: Container[str] = (),
    ) -> None:
        """The client has the events up to `seen`, and the results of the `settled` calls."""
        self._answers, self._may_pause = answers, may_pause
        self._seen, self._settled = seen, settled

    def write(self, events: Sequence[Event]) -> bytes:
        frames = self.frames
        for event in events:
            if type(event) is self._block_kind:
                frames.append(self._template % encode(event.text))
                continue
            self._follow(event)
            if event.seq <= max(self._seen, 1):
                frames.clear()
                if event.seq < self._seen:
                    continue
                self.begin()
            if isinstance(event, ToolRequest | ToolResult):
                self._pause_if_waiting()
            if self.finished:
                break
        body = b"".join(frames) if events[-1].seq >= self._seen else b""
        frames.clear()
        return body

    def send(self, kind: str, **fields: object) -> None:
        """Both protocols refuse a null where a field may be left out."""
        self.frames.append(frame(encode(present(type=kind, **fields))))

    def _follow(self, event: Event) -> None:
        self.run = event.run
        match event:
            case Token() if self._step_has_calls and not self._open:  # a step needs no blank line
                self._say(Token(event.run, event.seq, event.text.lstrip("\n")))
            case Token() | Reasoning():
                self._say(event)
            case ToolDelta():
                if not (call := self._call(event)).is_whole:
                    call.fragments.append(event.arguments)
                    self.add_arguments(call, event.arguments)
            case ToolStart():
                self._complete(call := self._call(event), event.arguments, for_user=False)
                call.awaits = None
                if call.needs_verdict and call.id not in self._settled:
                    self.show_verdict(call, True, None)
                call.needs_verdict = False
            case ToolRequest():
                self._end_block()  # a response may end here, and the next cannot go on with it
                is_open = event.call not in self._answers
                self._complete(call := self._call(event), event.arguments, for_user=is_open)
                call.awaits = event.needs if is_open else None
                if event.needs == "approval":
                    call.needs_verdict = True
                    self.ask(call)
                    if answer := self._answers.get(event.call):  # in a replay
                        self.show_verdict(call, bool(answer.approved), answer.reason)
            case ToolProgress() if (call := self._call(event)).id not in self._settled:
                news = {"message": event.message, "progress": event.progress, "total": event.total}
                self.show_beside(call, "progress", news)
            case ToolResult():
                self._show_extras(self._call(event), event)
                content = SUPERSEDED if event.superseded else event.content
                failed = event.is_error or bool(event.superseded)
                self._settle(event.call, content, failed)
            case Steered():
                self._end_block()
                self.show_steering(f"{self.run}{STEERED}{event.seq}", event.text)
                self._step_has_calls = True  # so what the model says next is a new step
            case Done():
                if event.refusal:
                    self._say(Token(event.run, event.seq, event.refusal))
                for id in list(self._open):
                    self._settle(id, NOT_RUN, True)
                if self._answers and self._step_has_calls:
                    # A message that ends in the client's results would be sent again and again.
                    self._say(Token(event.run, event.seq, ""))
                self._end_block()
                self.end(event)
                self.finished = True

    def _show_extras(self, call: ShownCall, result: ToolResult) -> None:
        """Beside the result and not in it, since a client sends results back for the model."""
        data, images = None if result.data is UNSET else result.data, result.images or None
        if (data is not None or images) and not result.superseded and call.id not in self._settled:
            self.show_beside(call, "output", present(data=data, images=images))

    def _say(self, event: Token | Reasoning) -> None:
        self._enter_step(event.seq)
        self._block, self._block_kind = f"{self.run}-{event.seq}", type(event)
        is_reasoning = self._block_kind is Reasoning
        delta = self.begin_block(self._block, is_reasoning)
        self._template = b'data: %b,"delta":%%b}\n\n' % encode(delta)[:-1]
        if event.text:
            self.frames.append(self._template % encode(event.text))

    def _end_block(self) -> None:
        if self._block_kind:
            self.end_block(self._block, self._block_kind is Reasoning)
            self._block_kind = None

    def _enter_step(self, seq: int) -> None:
        """A model that speaks after all its calls have results is in a new round."""
        self._end_block()
        if not self.step or (self._step_has_calls and not self._open):
            self.begin_step()
            self.step, self._step_has_calls = f"{self.run}-step-{seq}", False

    def _call(
        self, event: ToolDelta | ToolStart | ToolRequest | ToolProgress | ToolResult
    ) -> ShownCall:
        if not (call := self._calls.get(event.call)):
            self._enter_step(event.seq)
            call = ShownCall(f"{self.run}:{event.call}", getattr(event, "name", "") or "unnamed")
            self._calls[event.call] = self._open[event.call] = call
            self._step_has_calls = True
            self.begin_call(call)
        return call

    def _complete(self, call: ShownCall, arguments: Json | None, *, for_user: bool) -> None:
        is_edited = arguments is not None and arguments != call.arguments
        if is_edited or not call.is_whole:
            call.is_whole, call.arguments = True, arguments
            if call.id not in self._settled:  # the client would lose the result that it has
                self.complete_call(call, for_user)

    def _settle(self, id: str, content: str, is_error: bool) -> None:
        if call := self._open.pop(id, None):
            self._complete(call, None, for_user=False)
            if call.id not in self._settled:
                if call.needs_verdict:  # it was denied, or has expired or been cancelled
                    self.show_verdict(call, False, reason_in(content))
                self.show_result(call, content, is_error)

    def _pause_if_waiting(self) -> None:
        waiting = list(self._open.values())
        if self._may_pause and waiting and all(call.awaits for call in waiting):
            self._end_block()
            self.pause(waiting)
            self.finished = True

    @abstractmethod
    def begin(self) -> None: ...

    def begin_step(self) -> None:
        """`step` is still the one before, if there was one."""

    @abstractmethod
    def begin_block(self, id: str, is_reasoning: bool) -> Json:
        """Returns the fields that go with each `delta`."""

    @abstractmethod
    def end_block(self, id: str, is_reasoning: bool) -> None: ...

    @abstractmethod
    def begin_call(self, call: ShownCall) -> None: ...

    @abstractmethod
    def add_arguments(self, call: ShownCall, fragment: str) -> None: ...

    @abstractmethod
    def complete_call(self, call: ShownCall, for_user: bool) -> None:
        """`for_user` says that the call now waits on the user.

        The call may have begun in an earlier response. One that is edited is completed again.
        """

    def ask(self, call: ShownCall) -> None:
        """The call needs approval."""

    def show_verdict(self, call: ShownCall, approved: bool, reason: str | None) -> None:
        """The one that counted, which may not be the page's."""

    @abstractmethod
    def show_beside(self, call: ShownCall, kind: str, news: Json) -> None:
        """For the page alone. It replaces the call's last of the same `kind`."""

    @abstractmethod
    def show_result(self, call: ShownCall, content: str, is_error: bool) -> None: ...

    @abstractmethod
    def show_steering(self, id: str, text: str) -> None:
        """In a form that the client sends back with its history."""

    @abstractmethod
    def pause(self, waiting: list[ShownCall]) -> None: ...

    @abstractmethod
    def end(self, done: Done) -> None: ...
