"""How far a run has come: all that the engine needs in order to go on after a restart."""

from msgspec import Struct

from gateway.events import Usage
from gateway.messages import Message


class Progress(Struct, omit_defaults=True):
    """`messages` are those that the run has added, and `text` is all that it has said.

    `searches` are the rounds that only searched for tools, and do not count for `max_rounds`.
    """

    round: int = 0
    messages: list[Message] = []
    text: str = ""
    refusal: str = ""
    usage: Usage | None = None
    tokens_spent: int = 0
    handed_over: list[str] = []
    had_side_effect: bool = False
    searches: int = 0

    @property
    def counted_rounds(self) -> int:
        return self.round - self.searches
