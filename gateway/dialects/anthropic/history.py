"""A Messages request's `system` and `messages` in the common shape."""

from typing import Any, Literal

from msgspec import Struct
from msgspec.json import encode

from gateway.dialects.anthropic.blocks import NAME
from gateway.dialects.translation import (
    Typed,
    checked_at,
    common_message,
    opaque_part,
    text_part,
)
from gateway.errors import BadRequest
from gateway.messages import Json, Message
from gateway.streaming.history import function_call


class _Turn(Struct, gc=False):
    role: Literal["user", "assistant", "system"]
    content: str | list[Json]


class _Text(Struct, gc=False):
    text: str


class _Source(Struct, gc=False):
    type: str
    url: str = ""
    media_type: str = ""
    data: str = ""


class _Media(Struct, gc=False):
    source: _Source
    title: str | None = None
    context: str | None = None
    citations: dict[str, Any] | None = None


class _Use(Struct, gc=False):
    id: str
    name: str
    input: Json


class _Result(Struct, gc=False):
    tool_use_id: str
    content: str | list[Json] | None = None
    is_error: bool | None = None


_ROLE_OF = {"tool_use": "assistant", "tool_result": "user"}


def instructions_of(system: str | list[Json] | None) -> list[Message]:
    if not system:
        return []
    parts = _parts("system", system)
    if any(part["type"] != "text" for part in parts):
        raise BadRequest("`system` can hold only text blocks.", "system")
    return [_message("system", parts, {"role": "system", "content": system})]


def messages_of(place: str, entry: Json) -> list[Message]:
    """Each tool result becomes a message of its own, before the rest of what the user said."""
    turn = checked_at(place, entry, _Turn)
    if isinstance(turn.content, str):
        return [_message(turn.role, [text_part(turn.content)], entry)]
    results, calls, parts, rest = [], [], [], []
    for position, block in enumerate(turn.content):
        at = f"{place}.content[{position}]"
        kind = checked_at(at, block, Typed).type
        if _ROLE_OF.get(kind, turn.role) != turn.role:
            raise BadRequest(f"`{at}`: only the {_ROLE_OF[kind]} can send a {kind} block.", at)
        if kind == "tool_result":
            results.append(_result(at, block, entry | {"content": [block]}))
            continue
        rest.append(block)
        if kind == "tool_use":
            use = checked_at(at, block, _Use)
            calls.append(function_call(use.id, use.name, encode(use.input).decode()))
        elif kind not in ("thinking", "redacted_thinking"):
            parts.append(_part(at, block))
    if results and not rest:
        return results
    return [*results, _message(turn.role, parts, entry | {"content": rest}, tool_calls=calls)]


def _message(
    role: str, parts: list[Json], native: Json, is_error: bool = False, **fields: Any
) -> Message:
    chat, opaque = common_message(role, parts, **fields)
    return Message(chat, NAME, [native], opaque=opaque, is_error=is_error)


def _result(place: str, block: Json, native: Json) -> Message:
    result = checked_at(place, block, _Result)
    parts = _parts(f"{place}.content", result.content or "")
    if result.is_error:  # the other dialects have no such flag
        said = parts.pop(0)["text"] if parts[0]["type"] == "text" else ""
        parts.insert(0, text_part(said if said.startswith("Error") else f"Error: {said}"))
    return _message("tool", parts, native, bool(result.is_error), tool_call_id=result.tool_use_id)


def _parts(place: str, content: str | list[Json]) -> list[Json]:
    if isinstance(content, str):
        return [text_part(content)]
    return [_part(f"{place}[{position}]", block) for position, block in enumerate(content)]


def _part(place: str, block: Json) -> Json:
    kind = checked_at(place, block, Typed).type
    if kind == "text":
        return text_part(checked_at(place, block, _Text).text)
    if kind not in ("image", "document"):
        return opaque_part(block)
    media = checked_at(place, block, _Media)
    source = media.source
    url = f"data:{source.media_type};base64,{source.data}" if source.type == "base64" else None
    if kind == "image" and (url := url or source.url):
        return {"type": "image_url", "image_url": {"url": url}}
    if kind == "document" and not (media.citations or {}).get("enabled"):
        if source.type == "text":
            return text_part("\n\n".join(filter(None, (media.title, media.context, source.data))))
        if url and not media.context:
            file = {"filename": media.title or "document.pdf", "file_data": url}
            return {"type": "file", "file": file}
    return opaque_part(block)
