"""What a client can ask of the gateway, whichever door it comes through."""

from typing import Annotated

from msgspec import Meta, Struct

from gateway.callers import Caller
from gateway.messages import Json, Message, Prompt

Name = Annotated[str, Meta(min_length=1, max_length=256)]
Cursor = Annotated[int, Meta(ge=0, le=2**53)]
Ref = Annotated[str, Meta(max_length=256)] | int | None


class RunRequest(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Start a run."""

    prompt: Prompt
    server_tools: list[str] | None = None
    max_rounds: int | None = None
    conversation: str | None = None
    rewind: int = 0
    detach: bool = False
    ref: Ref = None
    stream: bool = True

    interactive: bool = False
    """The door can put a `tool_request` to its client, and the client can come back to the run."""

    drop_in: bool = False
    """The door imitates a provider: a call of a client's tool ends the response."""

    remember: bool = False
    """The client sends back only the answers it saw, so the tool rounds behind them are kept."""

    read_only: bool = False
    """A read-only tool asks, which may be run again or thrown away: offer only its like."""

    keep: bool = False
    """Keep the turn under the run's id, for a later request to name as `previous`."""
    previous: str | None = None

    parent: str | None = None
    """The run whose tool or hook asks."""
    parents_user: str | None = None
    """The account of that run's end user, whose erasure takes this run too."""

    alias: str | None = None
    """A name of the client's under which its latest run can be found."""

    @property
    def needs_parent(self) -> bool:
        """Only a tool or hook waits for its answer, and none outlives its process."""
        return bool(self.parent) and not self.detach


class Sender(Struct, frozen=True):
    """What a door knows of a request besides its body. Only `caller` is ever stored."""

    caller: Caller
    door: str
    idempotency_key: str | None = None
    fingerprint: str = ""
    upstream_key: str | None = None
    trace_headers: dict[str, str] | None = None

    attempt: int | None = None
    """From an SDK that retries by itself: how often it has sent this request before."""
    timeout: float = 0
    """How long that SDK waits for an answer."""

    size: int = 0
    """Of the request as it came, in bytes."""
    earlier: list[Message] = []
    """History that the door itself holds, to go before the request's messages."""


class NoFields(Struct, forbid_unknown_fields=True):
    """The body of a command that takes none."""


class Resolution(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """The answer to a `tool_request`: `approved` for an approval, `content` for a result.

    An approval may give `arguments` to run in place of the model's.
    """

    call: Name
    approved: bool | None = None
    reason: str | None = None
    content: str | None = None
    is_error: bool = False
    arguments: Json | None = None


class Steering(Struct, frozen=True, forbid_unknown_fields=True):
    """A message for a run that is going. It joins the history before the next model call."""

    message: Annotated[str, Meta(min_length=1, max_length=100_000)]
