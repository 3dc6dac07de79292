"""A Messages request's `system` and `messages` in the common shape."""

from typing import Any, Literal

from msgspec import Struct
from msgspec.json import encode

from gateway.dialects.anthropic.blocks import NAME
from gateway.dialects.common_shape import (
    Piece,
    Typed,
    checked_at,
    common_message,
    lacking,
    opaque_part,
    portable_name,
)
from gateway.dialects.documents import titled
from gateway.errors import BadRequest
from gateway.messages import Json, Message
from gateway.streaming.history import function_call


class _Block(Struct, gc=False):
    """The fields of the kinds that a long history is made of, so that one pass checks them all."""

    type: str
    text: str | None = None
    id: str | None = None
    name: str | None = None
    input: Any = None
    tool_use_id: str | None = None
    content: Any = None
    is_error: bool | None = None


class Turn(Struct, gc=False):
    role: Literal["user", "assistant", "system"]
    content: str | list[_Block]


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


_BILLING = "x-anthropic-billing-header:"
"""A system block for the provider, not the model. It varies, which would spoil another's cache."""


def instructions_of(system: str | list[Json] | None) -> list[Message]:
    if not system:
        return []
    parts = _parts("system", system)
    texts = [part for part in parts if isinstance(part, str)]
    if len(texts) != len(parts):
        raise BadRequest("`system` can hold only text blocks.", "system")
    read = "\n\n".join(text for text in texts if not text.startswith(_BILLING) or "\n" in text)
    return [
        Message({"role": "system", "content": read}, NAME, [{"role": "system", "content": system}])
    ]


def messages_of(entries: list[Json], turns: list[Turn]) -> list[Message]:
    """`turns` are the entries, checked. Each tool result becomes a message of its own, before the
    rest of what the user said.
    """
    messages = []
    for number, turn in enumerate(turns):
        entry, role, blocks = entries[number], turn.role, turn.content
        if isinstance(blocks, str):
            messages.append(Message({"role": role, "content": blocks}, NAME, [entry]))
            continue
        given = entry["content"]
        parts: list[Piece] = []
        calls, rest = [], []
        for position, block in enumerate(blocks):
            kind = block.type
            if kind == "tool_result":
                own = entry | {"content": [given[position]]} if len(blocks) > 1 else entry
                messages.append(_result(block, role, own, number, position))
                continue
            rest.append(given[position])
            if kind == "text" and block.text is not None:
                parts.append(block.text)
            elif kind == "tool_use":
                calls.append(_call(block, role, number, position))
            elif kind not in ("thinking", "redacted_thinking"):
                parts += _block_parts(_place(number, position), given[position])
        if rest or not blocks:
            chat, opaque = common_message(role, parts, calls)
            own = entry if len(rest) == len(blocks) else entry | {"content": rest}
            messages.append(Message(chat, NAME, [own], "", opaque))
    return messages


def _place(number: int, position: int) -> str:
    return f"messages[{number}].content[{position}]"


def _call(block: _Block, role: str, number: int, position: int) -> Json:
    if role != "assistant":
        raise _misplaced(_place(number, position), "assistant", block)
    if block.id is None or block.name is None or type(block.input) is not dict:
        raise lacking(_place(number, position), "id", "name", "input")
    return function_call(block.id, portable_name(block.name), encode(block.input).decode())


def _result(block: _Block, role: str, native: Json, number: int, position: int) -> Message:
    if role != "user":
        raise _misplaced(_place(number, position), "user", block)
    if block.tool_use_id is None:
        raise lacking(_place(number, position), "tool_use_id")
    parts = [content := block.content or ""]
    if type(content) is not str:
        place = f"{_place(number, position)}.content"
        parts = _parts(place, checked_at(place, content, list[Json]))
    if block.is_error:  # the other dialects have no such flag
        said = parts.pop(0) if isinstance(parts[0], str) else ""
        parts.insert(0, said if said.startswith("Error") else f"Error: {said}")
    chat, opaque = common_message("tool", parts, [])
    chat["tool_call_id"] = block.tool_use_id
    return Message(chat, NAME, [native], "", opaque, bool(block.is_error))


def _misplaced(place: str, role: str, block: _Block) -> BadRequest:
    return BadRequest(f"`{place}`: only the {role} can send a {block.type} block.", place)


def _parts(place: str, content: str | list[Json]) -> list[Piece]:
    if isinstance(content, str):
        return [content]
    blocks = enumerate(content)
    return [part for at, block in blocks for part in _block_parts(f"{place}[{at}]", block)]


def _block_parts(place: str, block: Json) -> list[Piece]:
    parts: list[Piece] = []
    match checked_at(place, block, Typed).type:
        case "text":
            parts = [checked_at(place, block, _Text).text]
        case "tool_reference":  # elsewhere, a deferred tool is on offer from the start
            name = portable_name(checked_at(place, block, _Reference).tool_name)
            parts = [f"The tool {name} is loaded, and can be called."]
        case "search_result":
            found = checked_at(place, block, _Found)
            if found.content and not (found.citations or {}).get("enabled"):
                heading = titled(found.title, found.source)
                parts = [heading, *_parts(f"{place}.content", found.content)]
        case "image":
            source = checked_at(place, block, _Media).source
            if url := _data_url(source) or source.url:
                parts = [{"type": "image_url", "image_url": {"url": url}}]
        case "document":
            parts = _document(place, checked_at(place, block, _Media))
    return parts or [opaque_part(block)]


def _document(place: str, media: _Media) -> list[Piece]:
    source = media.source
    if (media.citations or {}).get("enabled"):
        return []
    if source.type == "text":
        return [titled(media.title, media.context, source.data)]
    if source.type == "content":
        heading, parts = titled(media.title, media.context), _parts(place, source.content)
    elif url := _data_url(source):
        file = {"filename": media.title or "document.pdf", "file_data": url}
        heading, parts = titled(media.context), [{"type": "file", "file": file}]
    else:
        return []
    return [heading, *parts] if heading else parts


def _data_url(source: _Source) -> str | None:
    return f"data:{source.media_type};base64,{source.data}" if source.type == "base64" else None
