"""Marks on the ids that a drop-in client is given, by which its history names our runs.

A provider's id may be the same for everyone, as `call_0` is. A run's id cannot be guessed.
"""

import re
from typing import Any

from msgspec.structs import replace

from gateway.messages import Message

REFERENCE = "item_reference"
"""What is `opaque` in an answer that was sent back by the ids of its parts alone."""

_MARK = re.compile(r"(.*)_gw([0-9a-f]{31})", re.S)


def mark_of(run: str) -> str:
    """To be put at the end of an id."""
    return f"_gw{run.removeprefix('run_')}"


def split(id: str) -> tuple[str, str | None]:
    """The id as it was, and the run that its mark names."""
    found = _MARK.fullmatch(id) if "_gw" in id else None
    return (found[1], f"run_{found[2]}") if found else (id, None)


def unmarked(message: Message) -> Message:
    """With the provider's own call ids. An answer gets the `run` that they named."""
    chat = message.chat
    calls, marked = chat.get("tool_calls"), {}
    for call in calls or ({"id": chat.get("tool_call_id") or ""},):
        if "_gw" in (id := call["id"]) and (parts := split(id))[1]:
            marked[id] = parts
    if not marked:
        return message
    plain = {id: parts[0] for id, parts in marked.items()}
    run = marked.popitem()[1][1] if calls else None
    return replace(
        message, chat=_renamed(chat, plain), native=_renamed(message.native, plain), run=run
    )


def _renamed(value: Any, ids: dict[str, str], depth: int = 4) -> Any:
    """Each dialect has its own places for an id, and none is deeper than this."""
    if isinstance(value, str):
        return ids.get(value, value)
    if depth and isinstance(value, dict):
        return {name: _renamed(part, ids, depth - 1) for name, part in value.items()}
    if depth and isinstance(value, list):
        return [_renamed(part, ids, depth - 1) for part in value]
    return value
