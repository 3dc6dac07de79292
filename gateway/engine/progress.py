"""How far a run has come: all that the engine needs in order to go on after a restart."""

from msgspec import Struct

from gateway.events import RoundReport, Usage
from gateway.messages import Message


class Progress(Struct, omit_defaults=True):
    """`messages` are those that the run has added, and `text` is all that it has said.

    `unnoted` is the end of that text which is in no message. `steered` counts the user's messages
    that have joined. `searches` are the rounds that only searched for tools, and do not count for
    `max_rounds`. What is `_spent` includes estimates, for rounds that reported no usage.
    """

    round: int = 0
    messages: list[Message] = []
    text: str = ""
    unnoted: str = ""
    refusal: str = ""
    usage: Usage | None = None
    rounds: list[RoundReport] = []
    tokens_spent: int = 0
    handed_over: list[str] = []
    had_side_effect: bool = False
    was_forwarded: bool = False
    searches: int = 0
    steered: int = 0
    usd_spent: float = 0

    @property
    def cost(self) -> float | None:
        """One round at an unknown price leaves the whole unknown."""
        costs = [report.cost for report in self.rounds if report.usage]
        return round(sum(filter(None, costs)), 10) if costs and None not in costs else None

    @property
    def parting(self) -> str:
        """What goes before a new round's text, to part it from the last by a blank line."""
        if not self.text.strip() or self.text.endswith("\n\n"):
            return ""
        return "\n" if self.text.endswith("\n") else "\n\n"

    @property
    def counted_rounds(self) -> int:
        return self.round - self.searches
