"""All that the engine is told about one run."""

from collections.abc import Collection

from msgspec import Struct

from gateway.callers import Caller
from gateway.commands import RunRequest
from gateway.config.redaction import Redactor
from gateway.config.settings import Settings
from gateway.messages import Message
from gateway.tools.toolset import Toolset


class RunConfig(Struct, frozen=True, kw_only=True):
    """The settings, the caller's rights and the request, merged once.

    `history` is what the model reads before the run's own messages, instructions first. `tools`
    are the server's that this run may use, out of `known_tools`.
    """

    run: str
    caller: Caller
    request: RunRequest
    model: str
    history: list[Message]
    tools: Toolset
    known_tools: Toolset
    client_tools: Collection[str]
    max_rounds: int
    settings: Settings
    redact: Redactor

    def __contains__(self, name: object) -> bool:
        """Whether the run has a tool of this name, the server's or the client's."""
        return name in self.tools or name in self.client_tools
