"""A Responses request's `input` in the common shape."""

from typing import Literal, NamedTuple

from msgspec import Struct

from gateway.dialects import documents
from gateway.dialects.responses import tools
from gateway.dialects.responses.items import NAME, is_own_id, origin
from gateway.dialects.translation import (
    Typed,
    checked_at,
    common_message,
    opaque_part,
    text_part,
)
from gateway.messages import Json, Message, present
from gateway.streaming.history import function_call


class _Head(Struct, gc=False):
    type: str | None = None
    id: str | None = None
    role: Literal["user", "assistant", "system", "developer"] | None = None
    call_id: str | None = None


class _Said(Struct, gc=False):
    role: str
    content: str | list[Json]


class _Call(Struct, gc=False):
    call_id: str
    name: str
    arguments: str


class _CustomCall(Struct, gc=False):
    call_id: str
    name: str
    input: str


class _Found(Struct, gc=False):
    tools: list[tools.Tool]


class _Output(Struct, gc=False):
    call_id: str
    output: str | list[Json]


class _Text(Struct, gc=False):
    text: str


class _Refusal(Struct, gc=False):
    refusal: str


class _Media(Struct, gc=False):
    image_url: str | None = None
    detail: str | None = None
    file_data: str | None = None
    file_id: str | None = None
    filename: str | None = None


class _Entry(NamedTuple):
    """One item, read."""

    role: str
    item: Json
    parts: list[Json]
    call: Json | None = None


_MODELS_OWN = ("_call", "item_reference", "compaction", "mcp_list_tools", "mcp_approval_request")


def messages_of(items: list[Json]) -> list[Message]:
    """The model's items that stand in a row make one message, unless two runs gave them."""
    rows: list[list[_Entry]] = []
    runs: list[str | None] = []
    for position, given in enumerate(items):
        item, run = origin(given)
        entry = _entry(f"input[{position}]", item)
        goes_on = rows and entry.role == rows[-1][0].role == "assistant"
        if goes_on and not (run and runs[-1] and run != runs[-1]):
            rows[-1].append(entry)
            runs[-1] = runs[-1] or run
        else:
            rows.append([entry])
            runs.append(run if entry.role == "assistant" else None)
    return [_message(row, run) for row, run in zip(rows, runs, strict=True)]


def _message(entries: list[_Entry], run: str | None) -> Message:
    role, first = entries[0].role, entries[0].item
    parts = [part for entry in entries for part in entry.parts]
    fields: Json = {"tool_calls": [entry.call for entry in entries if entry.call]}
    if role == "tool":
        fields["tool_call_id"] = first["call_id"]
    chat, opaque = common_message("system" if role == "developer" else role, parts, **fields)
    native = []
    for item in (entry.item for entry in entries):
        if not is_own_id(item.get("id")) or item.get("type") == "item_reference":
            native.append(item)
        elif item.get("type") != "reasoning":
            native.append({name: value for name, value in item.items() if name != "id"})
    return Message(chat, NAME, native or None, opaque=opaque, run=run)


def _entry(place: str, item: Json) -> _Entry:
    head = checked_at(place, item, _Head)
    kind = head.type or ("item_reference" if head.id and not head.role else "message")
    match kind:
        case "message":
            said = checked_at(place, item, _Said)
            return _Entry(said.role, item, _parts(f"{place}.content", said.content))
        case "function_call" | "custom_tool_call":
            checked_at(place, item, _Call if kind == "function_call" else _CustomCall)
            return _call(item)
        case "function_call_output" | "custom_tool_call_output":
            output = checked_at(place, item, _Output).output
            return _Entry("tool", item, _parts(f"{place}.output", output))
        case "reasoning":
            return _Entry("assistant", item, [])
        case "tool_search_call" if head.call_id:
            return _call(item)
        case "tool_search_output" if head.call_id:
            found = tools.Declared()
            found.add(checked_at(place, item, _Found).tools)
            told = f"Tools that can now be called: {', '.join(found.functions) or 'none'}."
            return _Entry("tool", item, [text_part(told)])
        case (
            "additional_tools" | "configuration_update" | "tool_search_call" | "tool_search_output"
        ):
            return _Entry("developer", item, [])  # elsewhere, these bear on the request's settings
    parts = [opaque_part(item | {"type": kind})]
    if kind.endswith("_output") and head.call_id:
        return _Entry("tool", item, parts)
    if head.call_id:
        return _Entry("assistant", item, parts, {"id": head.call_id, "type": kind})
    # What is not known to be the model's may well instruct it, which not every caller may do.
    return _Entry("assistant" if kind.endswith(_MODELS_OWN) else "developer", item, parts)


def _call(item: Json) -> _Entry:
    call = function_call(item["call_id"], tools.called(item), tools.arguments_of(item))
    return _Entry("assistant", item, [], call)


def _parts(place: str, content: str | list[Json]) -> list[Json]:
    if isinstance(content, str):
        return [text_part(content)]
    return [_part(f"{place}[{position}]", part) for position, part in enumerate(content)]


def _part(place: str, part: Json) -> Json:
    kind = checked_at(place, part, Typed).type
    if kind in ("input_text", "output_text", "text"):
        return text_part(checked_at(place, part, _Text).text)
    if kind == "refusal":
        return text_part(checked_at(place, part, _Refusal).refusal)
    if kind in ("input_image", "input_file"):
        media = checked_at(place, part, _Media)
        if kind == "input_image" and media.image_url:
            image = present(url=media.image_url, detail=media.detail)
            return {"type": "image_url", "image_url": image}
        if (text := documents.text_in(media.file_data, media.filename)) is not None:
            return text_part(text)
        if kind == "input_file" and (media.file_data or media.file_id):
            file = present(
                file_data=media.file_data, file_id=media.file_id, filename=media.filename
            )
            return {"type": "file", "file": file}
    return opaque_part(part)
