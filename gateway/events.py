"""What a run tells its subscribers. Every wire format is derived from these.

Every run ends in exactly one `Done`, and every `ToolStart` gets exactly one `ToolResult`.
"""

import time
from typing import Annotated, Any, Literal, TypeVar

from msgspec import UNSET, Meta, Struct, UnsetType

from gateway.errors import Failure

Reason = Literal[
    "stop", "length", "content_filter", "max_rounds", "cancelled", "interrupted", "error"
]
Needs = Literal["approval", "result"]
Usage = dict[str, Any]
"""Token counts in the Chat Completions shape: `prompt_tokens`, `completion_tokens` and so on."""


class BaseEvent(Struct, frozen=True, gc=False, tag_field="type"):
    run: str
    seq: int


class TimedEvent(BaseEvent, frozen=True, kw_only=True):
    at: Annotated[int | None, Meta(description="Unix milliseconds on the gateway.")] = None


def now() -> int:
    return time.time_ns() // 1_000_000


class Start(TimedEvent, frozen=True, tag="start"):
    """The run has begun."""

    model: str
    ref: str | int | None = None


class Token(BaseEvent, frozen=True, tag="token"):
    """A piece of the answer."""

    text: str


class Reasoning(BaseEvent, frozen=True, tag="reasoning"):
    """A piece of the model's reasoning."""

    text: str


class ToolDelta(BaseEvent, frozen=True, tag="tool_delta"):
    """A piece of a call's arguments, as the model writes them."""

    call: str
    name: str
    arguments: str


class ToolRequest(TimedEvent, frozen=True, tag="tool_request"):
    """The call waits for the client to approve it, or to supply its result."""

    call: str
    name: str
    arguments: dict[str, Any]
    needs: Needs


class ToolStart(TimedEvent, frozen=True, tag="tool_start"):
    """A tool is running. Rounds count from 1."""

    call: str
    name: str
    arguments: dict[str, Any]
    round: int


class ToolProgress(TimedEvent, frozen=True, tag="tool_progress"):
    """News from a running tool."""

    call: str
    message: str | None
    progress: float | None
    total: float | None


class ToolResult(TimedEvent, frozen=True, tag="tool_result"):
    """How a call ended. `content` is what the model is told, unless the call was superseded.

    `data` is for the client alone. `images` are data URLs, which the model is shown too.
    """

    call: str
    name: str
    content: str
    is_error: bool
    duration_ms: int
    superseded: bool | UnsetType = UNSET
    denied: bool | UnsetType = UNSET
    data: Any = UNSET
    images: list[str] | UnsetType = UNSET


class Steered(TimedEvent, frozen=True, tag="steered"):
    """A message that was sent during the run has joined its history."""

    text: str


class RoundReport(Struct, frozen=True, gc=False):
    """One model call, with its retries. `model` is the one that answered; `cost` is in USD."""

    model: str
    at: int
    first_token_ms: int | None
    duration_ms: int
    usage: Usage | None
    cost: float | None = None


class Done(TimedEvent, frozen=True, tag="done"):
    """The last event. `text` is the whole reply; `usage` and `cost` sum the rounds'."""

    reason: Reason
    text: str
    usage: Usage | None
    error: Failure | None
    refusal: str | UnsetType = UNSET
    rounds: list[RoundReport] = []
    cost: float | None = None


class Frame(BaseEvent, frozen=True, tag="frame"):
    """Drop-in runs only: an upstream frame that is already in the door's dialect.

    It stands in for the `Token` or `Reasoning` it holds, so that unknown fields survive.
    `label` is whatever that dialect's writer needs in order to pass it on without parsing it.
    """

    data: bytes
    label: str


class ClientCall(BaseEvent, frozen=True, tag="client_call"):
    """Drop-in runs only: a piece of a call that the client runs.

    Calls come one after another, never interleaved, and the pieces join to the exact arguments.
    `extra` holds provider fields that the client should send back with the call.
    """

    call: str
    name: str
    arguments: str
    extra: dict[str, Any] | None = None


PublicEvent = (
    Start
    | Token
    | Reasoning
    | ToolDelta
    | ToolRequest
    | ToolStart
    | ToolProgress
    | ToolResult
    | Steered
    | Done
)
Event = PublicEvent | Frame | ClientCall
E = TypeVar("E", bound=Event)
