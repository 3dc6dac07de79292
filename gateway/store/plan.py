"""A run as data: what it was asked, and how far it has come. Both are stored as they are."""

import re
import secrets
import time

from msgspec import Struct
from msgspec.structs import replace

from gateway.callers import Caller
from gateway.commands import RunRequest
from gateway.messages import Message, Prompt
from gateway.store.attempts import Attempt

_TIMED_ID = re.compile("run_([0-9a-f]{11})")


class Plan(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """`history` is the request's messages, with what the gateway knows to come before them."""

    id: str
    caller: Caller
    door: str
    model: str
    request: RunRequest
    history: list[Message] = []
    idempotency: str | None = None
    attempt: Attempt | None = None

    conversation_size: int = 0
    replaced: list[int] = []
    """The numbers of the turns that a `rewind` replaces."""
    restored_system: list[Message] | None = None
    """The system messages from before those turns, if they had any of their own."""

    input: list[Message] = []
    """For a response that is stored: the part of `history` that is its own."""
    chain: dict[str, str | None] = {}
    """The stored responses before that, each with the user that it named."""

    @property
    def user(self) -> str | None:
        """The end user that a drop-in request names."""
        prompt = self.request.prompt
        fields = (prompt.options, prompt.native or {}) if self.request.drop_in else ()
        names = (each.get(name) for name in ("user", "safety_identifier") for each in fields)
        return next((name for name in names if name and isinstance(name, str)), None)

    @property
    def owner(self) -> Caller:
        """Whose erasure removes what the run leaves."""
        return Caller(user, parent=self.caller) if (user := self.user) else self.caller

    def brief(self) -> "Plan":
        """Enough to close the run after a crash, though not to go on with it."""
        turn = self.request.prompt.messages if self.request.conversation else []
        request = replace(self.request, prompt=Prompt(messages=turn))
        return replace(self, request=request, history=[], input=[], chain={})


def new_run_id() -> str:
    """Ids rise with time, which keeps the store's indexes compact."""
    return f"run_{time.time_ns() // 1_000_000:011x}{secrets.token_hex(10)}"


def started_at(run: str) -> int:
    """In Unix milliseconds, or 0 for an id that does not say."""
    found = _TIMED_ID.match(run)
    return int(found[1], 16) if found else 0


def new_node_id() -> str:
    return f"node_{secrets.token_hex(8)}"
