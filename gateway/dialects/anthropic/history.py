"""A Messages request's `system` and `messages` in the common shape."""

from typing import Any, Literal

from msgspec import Struct
from msgspec.json import encode

from gateway.dialects.anthropic.blocks import NAME
from gateway.dialects.documents import titled
from gateway.dialects.translation import (
    Typed,
    checked_at,
    common_message,
    opaque_part,
    portable_name,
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
    content: str | list[Json] = ""


class _Media(Struct, gc=False):
    source: _Source
    title: str | None = None
    context: str | None = None
    citations: dict[str, Any] | None = None


class _Found(Struct, gc=False):
    source: str = ""
    title: str = ""
    content: list[Json] = []
    citations: dict[str, Any] | None = None


class _Reference(Struct, gc=False):
    tool_name: str


class _Use(Struct, gc=False):
    id: str
    name: str
    input: Json


class _Result(Struct, gc=False):
    tool_use_id: str
    content: str | list[Json] | None = None
    is_error: bool | None = None


_BILLING = "x-anthropic-billing-header:"
"""A system block for the provider, not the model. It varies, which would spoil another's cache."""

_ROLE_OF = {"tool_use": "assistant", "tool_result": "user"}


def instructions_of(system: str | list[Json] | None) -> list[Message]:
    if not system:
        return []
    parts = _parts("system", system)
    if any(part["type"] != "text" for part in parts):
        raise BadRequest("`system` can hold only text blocks.", "system")
    parts = [
        part for part in parts if not part["text"].startswith(_BILLING) or "\n" in part["text"]
    ]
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
            calls.append(function_call(use.id, portable_name(use.name), encode(use.input).decode()))
        elif kind not in ("thinking", "redacted_thinking"):
            parts += _block_parts(at, block)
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
    blocks = enumerate(content)
    return [part for at, block in blocks for part in _block_parts(f"{place}[{at}]", block)]


def _block_parts(place: str, block: Json) -> list[Json]:
    parts: list[Json] = []
    match checked_at(place, block, Typed).type:
        case "text":
            parts = [text_part(checked_at(place, block, _Text).text)]
        case "tool_reference":  # elsewhere, a deferred tool is on offer from the start
            name = portable_name(checked_at(place, block, _Reference).tool_name)
            parts = [text_part(f"The tool {name} is loaded, and can be called.")]
        case "search_result":
            found = checked_at(place, block, _Found)
            if found.content and not (found.citations or {}).get("enabled"):
                heading = text_part(titled(found.title, found.source))
                parts = [heading, *_parts(f"{place}.content", found.content)]
        case "image":
            source = checked_at(place, block, _Media).source
            if url := _data_url(source) or source.url:
                parts = [{"type": "image_url", "image_url": {"url": url}}]
        case "document":
            parts = _document(place, checked_at(place, block, _Media))
    return parts or [opaque_part(block)]


def _document(place: str, media: _Media) -> list[Json]:
    source = media.source
    if (media.citations or {}).get("enabled"):
        return []
    if source.type == "text":
        return [text_part(titled(media.title, media.context, source.data))]
    if source.type == "content":
        heading, parts = titled(media.title, media.context), _parts(place, source.content)
    elif url := _data_url(source):
        file = {"filename": media.title or "document.pdf", "file_data": url}
        heading, parts = titled(media.context), [{"type": "file", "file": file}]
    else:
        return []
    return [text_part(heading), *parts] if heading else parts


def _data_url(source: _Source) -> str | None:
    return f"data:{source.media_type};base64,{source.data}" if source.type == "base64" else None
