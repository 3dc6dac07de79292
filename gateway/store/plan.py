"""A run as data: what it was asked, and how far it has come. Both are stored as they are."""

import secrets
import time

from msgspec import Struct
from msgspec.structs import replace

from gateway.callers import Caller
from gateway.commands import RunRequest
from gateway.messages import Message, Prompt


class Plan(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """`history` is the request's messages, with what the gateway knows to come before them."""

    id: str
    caller: Caller
    door: str
    model: str
    request: RunRequest
    history: list[Message] = []
    conversation_size: int = 0
    idempotency: str | None = None

    def brief(self) -> "Plan":
        """Enough to close the run after a crash, though not to go on with it."""
        turn = self.request.prompt.messages if self.request.conversation else []
        request = replace(self.request, prompt=Prompt(messages=turn))
        return replace(self, request=request, history=[])


def new_run_id() -> str:
    """Ids rise with time, which keeps the store's indexes compact."""
    return f"run_{time.time_ns() // 1_000_000:011x}{secrets.token_hex(10)}"


def new_node_id() -> str:
    return f"node_{secrets.token_hex(8)}"
