"""A request for a model's reply: as the engine makes it, and as written for one upstream."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Protocol

from msgspec import Raw, Struct

from gateway.dialects.base import Dialect
from gateway.messages import Message, Prompt


class ServerTools(Protocol):
    is_withheld: bool

    def __len__(self) -> int: ...

    def values(self) -> Iterable[Any]: ...

    def declarations(self, dialect: Dialect) -> Raw | None: ...


class ModelRequest(Struct, frozen=True, kw_only=True):
    """What the engine asks, of whichever upstream. `messages` is the whole history.

    With `forward`, an upstream of the prompt's dialect has its frames passed on as they are.
    `goes_on` says that a later round or turn may send this history again, with more after it.
    """

    model: str
    prompt: Prompt
    messages: list[Message]
    server_tools: ServerTools
    first_round: bool
    stream: bool
    forward: bool
    goes_on: bool = False
    is_amended: bool = False

    @property
    def is_relayed(self) -> bool:
        """A drop-in client's request, to which the gateway has done nothing."""
        given = len(self.prompt.instructions) + len(self.prompt.messages)
        has_tools = self.server_tools or self.server_tools.is_withheld
        return self.forward and not (has_tools or self.is_amended) and len(self.messages) == given

    @property
    def may_call(self) -> bool:
        has_tools = bool(self.server_tools or self.prompt.tools)
        return has_tools and self.prompt.options.get("tool_choice") != "none"


class Written(Struct):
    """`dropped` names the hints that were left out, and `preamble` comes from `caching`."""

    dialect: Dialect
    body: bytes
    headers: Mapping[str, str]
    stream: bool
    forwards: bool
    dropped: Sequence[str] = ()
    preamble: int | None = None
