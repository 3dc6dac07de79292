"""Builds one model reply from its deltas, whichever dialect they came in."""

import secrets
import string
from collections.abc import Callable, Container, Iterable, Sequence, Set
from typing import Literal, Protocol

from gateway.errors import UpstreamError
from gateway.events import Frame, Reasoning, Token, Usage
from gateway.messages import Json, Message
from gateway.streaming.arguments import Arguments, opens, split_values
from gateway.streaming.stages import TextStage

Finish = Literal["stop", "length", "content_filter"]
Emit = Callable[..., object]
"""Takes an event's class and its fields after `run` and `seq`."""


_NONE: Set[str] = frozenset()


class Call:
    """A tool call. `text` and `arguments` are set at the end; broken arguments stay `None`."""

    __slots__ = ("arguments", "extra", "id", "name", "named_at", "sent_id", "text", "written")

    def __init__(self) -> None:
        self.id = self.sent_id = self.name = self.text = ""
        self.written = Arguments()
        self.arguments: Json | None = None
        self.extra: Json = {}
        self.named_at: set[int] = set()


class CallIds:
    """Keeps ids unique within a run, also where the provider repeats or omits them."""

    __slots__ = ("_taken",)

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = dict.fromkeys(taken)  # smaller than a set, while it is empty

    def claim(self, wanted: str = "") -> str:
        while not wanted or wanted in self._taken:
            # Nine letters or digits is the one form that every provider accepts.
            wanted = "".join(secrets.choice(string.ascii_letters + string.digits) for _ in range(9))
        self._taken[wanted] = None
        return wanted


class Author(Protocol):
    """The upstream that writes a reply."""

    @property
    def forwards(self) -> bool:
        """Its frames reach the client as they are, signatures and all."""

    @property
    def model(self) -> str: ...

    @property
    def has_own_output(self) -> bool:
        """The reply has output that only the upstream's own form of it can hold."""

    def signed(self, entry: Json) -> Message:
        """The settled reply as history, with what that upstream needs back."""

    def cost(self, usage: Usage | None) -> float | None:
        """In US dollars, if that can be known."""


class Assembler:
    """A dialect's reader reports what it finds here.

    `on_text` gets each token, piece of reasoning or forwarded frame as an event's class and fields,
    and `on_call` hears of every change to a call.
    """

    def __init__(
        self,
        on_text: Emit,
        on_call: Callable[[Call], None],
        ids: CallIds,
        tools: Container[str],
        max_calls: int,
    ) -> None:
        self.on_text = on_text
        self.on_call = on_call
        self._ids = ids
        self._tools = tools
        self._max_calls = max_calls
        self._text = bytearray()
        self._reasoning = bytearray()
        self._refusal = bytearray()
        self._size_at_finish = -1
        self._by_index: dict[object, Call] = {}
        self._by_id: dict[str, Call] = {}
        self._latest: Call | None = None
        self.calls: list[Call] = []
        self.finish: Finish | None = None
        self.usage: Usage | None = None
        self.cost: float | None = None
        self.author: Author | None = None
        self.spoke_at: int | None = None
        self.withheld = _NONE
        """Tools of the run that are not to be used in this reply."""
        self.was_rewritten = self.filled_window = False
        self._stages: list[TextStage] = []
        self.has_other_output = self.is_settled = self.is_stopped = self._was_staged = False

    def begin(self, author: Author, stages: Sequence[TextStage] = ()) -> None:
        """Before each try. An earlier one has at most reasoned. Frames cannot pass `stages`."""
        self._stages, self._was_staged, self.filled_window = list(stages), False, False
        self.author, self.finish, self.usage, self._size_at_finish = author, None, None, -1

    @property
    def text(self) -> str:
        return self._text.decode()

    @property
    def reasoning(self) -> str:
        return self._reasoning.decode()

    @property
    def refusal(self) -> str:
        return self._refusal.decode()

    @property
    def has_text(self) -> bool:
        """Whether any came, even if a stage holds it."""
        return bool(self._text) or self._was_staged

    def offers(self, tool: str) -> bool:
        return tool in self._tools

    @property
    def is_concluded(self) -> bool:
        """Whether the last thing that came was a finish reason, by itself."""
        return self._size_at_finish == self.size

    @property
    def size(self) -> int:
        calls = sum(1 + call.written.size for call in self.calls)
        return len(self._text) + len(self._reasoning) + calls

    @property
    def has_output(self) -> bool:
        """Whether asking again could repeat something that a client has seen."""
        said = self._text or self._reasoning or self._refusal
        return bool(said or self.calls or self.has_other_output)

    def add_text(self, text: str, frame: bytes | None = None, label: str = "") -> None:
        """With `frame`, that is passed on in place of an event; with an empty one, nothing is."""
        if self._stages and text:
            text = self._staged(text)
        self._text += text.encode()
        on_text = self.on_text  # CPython does not specialise the call of an attribute
        if frame:
            on_text(Frame, frame, label)
        elif frame is None and text:
            on_text(Token, text)

    def _staged(self, text: str) -> str:
        self._was_staged = True
        for stage in self._stages:
            text = stage.feed(text)
        if self._stages[0].is_over:
            del self._stages[0]
        return text

    def _drain(self, *, for_good: bool) -> None:
        """Have each stage let go of what it holds, through those after it."""
        stages, self._stages = self._stages, []
        for position, stage in enumerate(stages, 1):
            text = stage.close() if for_good else stage.flush()
            for later in stages[position:]:
                text = later.feed(text)
            self.add_text(text)
        self._stages = [] if for_good else stages

    def stop(self) -> None:
        """The reply ends here. Of what the upstream still sends, only the usage counts."""
        self.finish, self.is_stopped = "stop", True

    def add_reasoning(self, text: str, frame: bytes | None = None, label: str = "") -> None:
        if self.is_stopped:
            return
        self._reasoning += text.encode()
        if frame:
            self.on_text(Frame, frame, label)
        elif frame is None and text:
            self.on_text(Reasoning, text)

    def add_refusal(self, text: str) -> None:
        self._refusal += text.encode()

    def forward(self, frame: bytes, label: str = "") -> None:
        self.on_text(Frame, frame, label)

    def add_finish(self, finish: Finish, *, alone: bool = True) -> None:
        """More may follow a finish reason, but a reply that was cut short stays so."""
        if self.finish in (None, "stop") and not self.is_stopped:
            self.finish = finish
        if alone:
            self._size_at_finish = self.size

    def add_call(
        self, index: object, id: str = "", name: str = "", fragment: str = ""
    ) -> Call | None:
        """Add a piece of a call. Any of the four may be missing, repeated or wrong."""
        call = self._continued(index, id, name, fragment)
        if call is None:
            if self.is_stopped or not (id or name or fragment):
                return None
            call = self._new_call()
        self._latest = self._by_index[index] = call
        if id and not call.sent_id:
            call.sent_id = id
            call.id = call.id or self._ids.claim(id)
            self._by_id[id] = call
        if name == call.name:
            if name and call.written.closed:
                call.named_at.add(call.written.size)
        elif name:
            call.name = name if name.startswith(call.name) else call.name + name
        if fragment:
            call.written.add(fragment)
        self.on_call(call)
        return call

    def add_whole_call(self, name: str, arguments: str) -> None:
        call = self._new_call()
        call.id, call.name = self._ids.claim(), name
        call.written.add(arguments)
        self.on_call(call)

    def _new_call(self) -> Call:
        self._drain(for_good=False)
        self.calls.append(call := Call())
        self._check_count()
        return call

    def _continued(self, index: object, id: str, name: str, fragment: str) -> Call | None:
        """The call that a piece belongs to, or `None` if it begins one."""
        call = self._latest if index is None else self._by_index.get(index)
        if call and id and id != call.sent_id:
            call = self._by_id.get(id, call)
        if call is None:  # a new index, which some providers count up with every piece
            call = self._latest
            if not call or name or not fragment or call.written.closed:
                return None
            is_first = not call.written.size and id in ("", call.sent_id)
            return call if is_first or not opens(fragment) else None

        written = call.written
        has_new_id = bool(id and call.sent_id) and id != call.sent_id
        if not name or not call.name:
            is_next = has_new_id and written.looks_whole and opens(fragment)
            return None if is_next and not written.is_restated_by(fragment) else call
        if has_new_id:
            goes_on = not written.size or (not written.closed and not opens(fragment))
            return call if name == call.name and fragment and goes_on else None
        if name == call.name or call.name + name in self._tools:
            return call
        both_whole = call.name in self._tools and name in self._tools
        return None if both_whole or written.closed else call

    def end_text(self) -> None:
        self._drain(for_good=True)

    def rewrite(self, text: str, reasoning: str, refusal: str) -> None:
        """Put what clients were shown in place of what the model wrote."""
        shown = [bytearray(words.encode()) for words in (text, reasoning, refusal)]
        self.was_rewritten = shown != [self._text, self._reasoning, self._refusal]
        self._text, self._reasoning, self._refusal = shown

    def settle(self) -> None:
        """The reply is complete: give every call its id and final arguments."""
        self.end_text()
        self.finish, self.is_settled = self.finish or "stop", True
        if self.calls:
            self.calls = [part for call in self.calls for part in self._settled(call)]
            self._check_count()

    def _settled(self, call: Call) -> list[Call]:
        call.id = call.id or self._ids.claim()
        call.text = call.written.joined()
        cut_before_arguments = self.finish != "stop" and not call.text.strip()
        if not cut_before_arguments and (reading := call.written.read()):
            call.text, call.arguments = reading
            return [call]

        # Several objects are several calls only if the name was sent anew before each.
        values = split_values(call.text) if call.named_at else []
        if not values or any(start not in call.named_at for start, _, _ in values[1:]):
            return [call]
        parts = [call, *(Call() for _ in values[1:])]
        for part, (_, text, _) in zip(parts, values, strict=True):
            written = Arguments()
            written.add(text)
            part.id, part.name = part.id or self._ids.claim(), call.name
            part.text, part.arguments = written.read() or (text, None)
        return parts

    def release(self) -> None:
        """Drop the references that point back here, so that all is freed without the collector."""
        del self.on_text, self.on_call, self._stages, self.author

    def _check_count(self) -> None:
        if len(self.calls) > self._max_calls:
            raise UpstreamError(
                f"The model made more than {self._max_calls} tool calls in one round "
                "(limits.calls_per_round).",
                code="too_many_tool_calls",
            )
