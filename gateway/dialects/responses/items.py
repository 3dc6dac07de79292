"""What reading and writing both know of a response: its kinds of text, and the gateway's ids."""

import re
from typing import NamedTuple

from gateway.events import Reasoning, Token
from gateway.messages import Json
from gateway.streaming import marks

NAME = "responses"


class Prose(NamedTuple):
    """A kind of part that is streamed: where in which item it lies, and its events' names."""

    name: str
    item: str
    holder: str
    part_events: str
    text_events: str
    field: str
    event: type[Token] | type[Reasoning] | None

    @property
    def index_name(self) -> str:
        return f"{self.holder}_index"


_CONTENT = ("content", "response.content_part")
_SUMMARY = ("summary", "response.reasoning_summary_part")

TEXT = Prose("output_text", "message", *_CONTENT, "response.output_text", "text", Token)
REFUSAL = Prose("refusal", "message", *_CONTENT, "response.refusal", "refusal", None)
THOUGHT = Prose(
    "reasoning_text", "reasoning", *_CONTENT, "response.reasoning_text", "text", Reasoning
)
SUMMARY = Prose(
    "summary_text", "reasoning", *_SUMMARY, "response.reasoning_summary_text", "text", Reasoning
)
PROSE = {prose.name: prose for prose in (TEXT, REFUSAL, THOUGHT, SUMMARY)}
PROSE_OF_DELTA = {f"{prose.text_events}.delta": prose for prose in PROSE.values()}

_PREFIXES = {
    "message": "msg",
    "reasoning": "rs",
    "function_call": "fc",
    "custom_tool_call": "ctc",
    "tool_search_call": "tsc",
}


def response_id(run: str) -> str:
    return f"resp_{run.removeprefix('run_')}"


def run_of(response: str) -> str:
    """Any other id names a run that cannot exist."""
    found = re.fullmatch(r"resp_([0-9a-f]{1,64})", response)
    return f"run_{found[1] if found else ''}"


def item_id(kind: str, response: str, index: int) -> str:
    return f"{_PREFIXES.get(kind, 'item')}_gw_{response.removeprefix('resp_')}_{index}"


def marked_id(id: str, run: str) -> str:
    """For an item of a run that hides something. The mark names the run, so our own id need not."""
    return id.replace(f"{run.removeprefix('run_')}_", "", 1) + marks.mark_of(run)


def origin(item: Json) -> tuple[Json, str | None]:
    """The item without a mark, and the run whose record may stand in for it."""
    id, run = marks.split(item["id"]) if isinstance(item.get("id"), str) else ("", None)
    if run:
        return item | {"id": id}, run
    is_reference = item.get("type", None if "role" in item else marks.REFERENCE) == marks.REFERENCE
    return item, run_in(id) if is_reference else None


def run_in(id: str) -> str | None:
    """The run that an unmarked `item_id` names."""
    found = re.fullmatch(r"[a-z]+_gw_([0-9a-f]{31})_\d+", id)
    return f"run_{found[1]}" if found else None


def is_own_id(id: object) -> bool:
    """No upstream has heard of such an item."""
    return isinstance(id, str) and "_gw_" in id[:8]
