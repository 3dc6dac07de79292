"""What a protocol has to provide: a `Dialect` to be an upstream, a `Door` to be a door."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache

import msgspec
from msgspec import Struct

from gateway.commands import RunRequest
from gateway.config.settings import UpstreamSettings
from gateway.dialects.failures import reported_error
from gateway.errors import Failure, UpstreamError
from gateway.events import Done, Event
from gateway.messages import Json, Message, Prompt
from gateway.streaming.assembler import Assembler, Finish
from gateway.streaming.jsontext import Mender
from gateway.streaming.sse import ErrorData

_PLAIN_ID = re.compile(r"[a-zA-Z0-9_-]{1,64}")
_FINISHES: tuple[tuple[Finish, re.Pattern[str]], ...] = (
    # A pause means that the provider's own tools are not done, and only a client can go on.
    ("length", re.compile("length|max_|window|limit|truncat|pause|enforcement")),
    ("content_filter", re.compile("filter|safety|sensitive|recitation|prohibited|block|refusal")),
    ("stop", re.compile("stop|tool|function|eos|end")),
)
_LOOKS_LIKE_ERROR = re.compile(rb"[{}]|error|fail|exception|time.?out|unavailable|overload", re.I)


class ModelCall(Struct, frozen=True, kw_only=True):
    """One model call. `messages` is the whole history, instructions first, fitted to the upstream.

    `server_tools` is the comma-joined JSON of the gateway's tools, to be put in a list as one item.
    """

    prompt: Prompt
    model: str
    messages: list[Message]
    server_tools: msgspec.Raw | None
    first_round: bool
    stream: bool
    upstream: UpstreamSettings


class Reader(ABC):
    """Reads one upstream response into an assembler.

    `door` is the client's prompt if its door speaks this dialect, and frames are to be forwarded.
    """

    wants_json = False
    """The reply's text is to be parsed, so remarks on the way to the answer are no part of it."""

    may_move = False
    """The next turn may go to an upstream that does not know this one's ids."""

    def __init__(self, reply: Assembler, door: Prompt | None) -> None:
        self.reply = reply
        self.door = door
        self.ended = False
        self.has_own_output = False
        """The reply has output that only `native` can hold, such as a provider's own tool call."""
        self._mender = Mender()

    @abstractmethod
    def read(self, data: bytes) -> bool:
        """Take one event's data; return `False` if it is a mere keep-alive.

        Sets `ended` at the protocol's last event. Decodes with msgspec before doing anything
        else, since data that fails to decode is mended and read again.
        """

    @abstractmethod
    def native(self) -> list[Json] | None:
        """The settled reply as the provider needs it back, with the calls' final ids."""

    def reworded(self, native: list[Json]) -> list[Json] | None:
        """`native` with the text that a filter left, where the common shape would lose a call."""
        return None

    @property
    def has_answer(self) -> bool:
        """Nothing that may still come belongs to the reply."""
        return self.ended or self.reply.is_stopped

    def finish_for(self, reason: str) -> Finish:
        """An unknown reason counts as `length` if a call is unfinished, so that it does not run."""
        is_whole = all(call.written.closed for call in self.reply.calls)
        self.reply.filled_window = "window" in reason or "model_length" in reason
        return finish_of(reason) or ("stop" if is_whole else "length")

    def feed(self, events: list[bytes]) -> bool:
        progress = False
        for data in events:
            if self.ended:
                break
            if type(data) is ErrorData:
                raise reported_error(data)
            try:
                progress |= self.read(data)
            except (ValueError, msgspec.DecodeError, RecursionError):
                progress |= self._read_mended(data)
        return progress

    def _read_mended(self, data: bytes) -> bool:
        if not data.startswith((b"{", b"[")):
            if _LOOKS_LIKE_ERROR.search(data):
                raise reported_error(data)
            return False
        try:
            return self.read(self._mender.mend(data))
        except (ValueError, msgspec.DecodeError, RecursionError) as error:
            raise UpstreamError(f"It sent an event that cannot be read: {error}") from None


class TokenCounter(Struct, frozen=True):
    """Where an upstream counts a request's tokens, and the fields that it takes there."""

    path: str
    fields: Sequence[str]


class Dialect(Struct, frozen=True, kw_only=True):
    """How to ask an upstream."""

    name: str
    path: str
    headers: Callable[[str | None], dict[str, str]]
    tool: Callable[[Json], Json]
    """Declares a function, given its name, description and parameters."""
    request: Callable[[ModelCall], Json]
    reader: Callable[[Assembler, Prompt | None], Reader]
    options: frozenset[str] | None = None
    """The common shape's options that it takes, if not all."""
    translated: Callable[[Prompt], Json] | None = None
    """Those options, and the client's tools, as fields of its own."""
    counter: TokenCounter | None = None
    legal_id: re.Pattern[str] | None = _PLAIN_ID
    """A call id that does not match is replaced."""
    foreign_id: re.Pattern[str] = _PLAIN_ID
    """The same, for an id that another upstream made."""


class Output:
    on_whole: Callable[[Json], None] | None = None
    """Called at the end, with the whole answer, by a protocol in which that can be fetched."""


class Writer(Output, ABC):
    """Turns one run's events into one streamed response."""

    heartbeat = b": ping\n\n"
    headers: Mapping[str, str] = {}
    finished = False
    """Set by a protocol whose response can end before the run does."""

    @abstractmethod
    def write(self, events: Sequence[Event]) -> bytes: ...


class Collector(Output, ABC):
    """Turns one run's events into one JSON response. A run that fails never gets to `result`."""

    @abstractmethod
    def collect(self, events: Sequence[Event]) -> None: ...

    @abstractmethod
    def result(self) -> bytes: ...


class Door(Struct, frozen=True, kw_only=True):
    """A protocol in which one POST starts one run. `parse` gets the body and the headers."""

    name: str
    parse: Callable[[Json, Mapping[str, str]], tuple[RunRequest, Writer | Collector]]
    error: Callable[[Failure], Json]


def bearer(key: str | None) -> dict[str, str]:
    return {"authorization": f"Bearer {key}"} if key else {}


@lru_cache(64)
def finish_of(reason: str) -> Finish | None:
    """Providers have many words for each reason to stop."""
    return next((finish for finish, words in _FINISHES if words.search(reason)), None)


def text_of(value: object) -> str:
    """For a field in which providers also put null, numbers or lists."""
    return value if isinstance(value, str) else ""


def failure_of(done: Done) -> Failure | None:
    """For protocols in which a run that did not reach its answer can only be an error."""
    if done.reason == "cancelled":
        return Failure("cancelled", "The run was cancelled.", 400)
    return done.error
