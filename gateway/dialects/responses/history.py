"""A Responses request's `input` in the common shape."""

from typing import Any, Literal

from msgspec import Struct

from gateway.dialects import documents
from gateway.dialects.common_shape import (
    Piece,
    Typed,
    checked_at,
    common_message,
    lacking,
    opaque_part,
)
from gateway.dialects.responses import tools
from gateway.dialects.responses.items import NAME, is_own_id, origin, run_in
from gateway.messages import Json, Message, present
from gateway.streaming.history import function_call
from gateway.streaming.jsontext import checked
from gateway.streaming.marks import split


class _Item(Struct, gc=False):
    """The fields of the kinds that a long history is made of, so that one pass checks them all."""

    type: str | None = None
    id: str | None = None
    approval_request_id: str | None = None
    role: Literal["user", "assistant", "system", "developer"] | None = None
    call_id: str | None = None
    name: str | None = None
    content: Any = None
    arguments: Any = None
    input: Any = None
    output: Any = None


class _Input(Struct, gc=False):
    input: list[_Item]


class _Found(Struct, gc=False):
    tools: list[tools.Tool]


class _Refusal(Struct, gc=False):
    refusal: str


class _Media(Struct, gc=False):
    image_url: str | None = None
    detail: str | None = None
    file_data: str | None = None
    file_id: str | None = None
    filename: str | None = None


class _Row(Struct, gc=False):
    """The items that make one message."""

    role: str
    run: str | None
    parts: list[Piece]
    calls: list[Json]
    native: list[Json]
    call_id: str | None


_MODELS_OWN = ("_call", "item_reference", "compaction", "mcp_list_tools", "mcp_approval_request")


def messages_of(items: list[Json]) -> list[Message]:
    """The model's items that stand in a row make one message, unless two runs gave them."""
    rows: list[_Row] = []
    answer: _Row | None = None
    listed = checked({"input": items}, _Input).input
    keeps_marks = any(split(fields.id)[1] for fields in listed if fields.id and fields.role)
    for position, fields in enumerate(listed):
        item, run, is_ours = items[position], None, fields.id and "_gw" in fields.id
        if is_ours:
            item, run = origin(item)
        if fields.approval_request_id:
            item = item | {"approval_request_id": split(fields.approval_request_id)[0]}
        role, parts, calls = _read(position, fields, item)
        native = _without_own_id(item) if is_ours else [item]
        if role != "assistant":
            rows.append(_Row(role, None, parts, calls, native, fields.call_id))
            answer = None
        elif (
            not answer
            or (run and answer.run and run != answer.run)
            or (keeps_marks and _is_apart(answer, listed[position - 1], fields, run))
        ):
            rows.append(answer := _Row(role, run, parts, calls, native, None))
        else:
            answer.parts += parts
            answer.calls += calls
            answer.native += native
            answer.run = answer.run or run
    return [_message(row) for row in rows]


def _is_apart(answer: _Row, last: _Item, item: _Item, run: str | None) -> bool:
    """A marked answer gives way to its record, and must take no other words with it.

    The client sends our messages back with their ids, so one that has none is its own.
    """
    if answer.calls:  # their results must come next
        return False
    if not (last.id and item.id):
        return bool(item.role if last.id else item.id and last.role)
    earlier, later = run_in(last.id), run or run_in(item.id)
    return bool(answer.run and not run) or bool(earlier and later and earlier != later)


def _without_own_id(item: Json) -> list[Json]:
    """No upstream knows an id that the gateway made, nor reasoning that has one."""
    if not is_own_id(item["id"]) or item.get("type") == "item_reference":
        return [item]
    if item.get("type") == "reasoning":
        return []
    return [{name: value for name, value in item.items() if name != "id"}]


def _message(row: _Row) -> Message:
    role = "system" if row.role == "developer" else row.role
    chat, opaque = common_message(role, row.parts, row.calls)
    if role == "tool":
        chat["tool_call_id"] = row.call_id
    return Message(chat, NAME, row.native or None, "", opaque, False, row.run)


def _read(position: int, fields: _Item, item: Json) -> tuple[str, list[Piece], list[Json]]:
    """Whose an item is, what it says, and what it calls."""
    id = fields.call_id
    kind = fields.type or ("item_reference" if fields.id and not fields.role else "message")
    match kind:
        case "message":
            if not fields.role:
                raise lacking(f"input[{position}]", "role", "content")
            return fields.role, _parts(position, "content", fields.content), []
        case "function_call_output" | "custom_tool_call_output":
            if id is None:
                raise lacking(f"input[{position}]", "call_id", "output")
            return "tool", _parts(position, "output", fields.output), []
        case "function_call" | "custom_tool_call":
            field = "arguments" if kind == "function_call" else "input"
            if id is None or fields.name is None or type(item.get(field)) is not str:
                raise lacking(f"input[{position}]", "call_id", "name", field)
            return "assistant", [], [_call(id, item)]
        case "reasoning":
            return "assistant", [], []
        case "tool_search_call" if id:
            return "assistant", [], [_call(id, item)]
        case "tool_search_output" if id:
            found = tools.Declared()
            found.add(checked_at(f"input[{position}]", item, _Found).tools)
            names = ", ".join(found.functions) or "none"
            return "tool", [f"Tools that can now be called: {names}."], []
        case (
            "additional_tools" | "configuration_update" | "tool_search_call" | "tool_search_output"
        ):
            return "developer", [], []  # elsewhere, these bear on the request's settings
    parts: list[Piece] = [opaque_part(item | {"type": kind})]
    if id and kind.endswith("_output"):
        return "tool", parts, []
    if id:
        return "assistant", parts, [{"id": id, "type": kind}]
    # What is not known to be the model's may well instruct it, which not every caller may do.
    return "assistant" if kind.endswith(_MODELS_OWN) else "developer", parts, []


def _call(id: str, item: Json) -> Json:
    return function_call(id, tools.called(item), tools.arguments_of(item))


def _parts(position: int, field: str, content: object) -> list[Piece]:
    if isinstance(content, str):
        return [content]
    place = f"input[{position}].{field}"
    parts = checked_at(place, content, list[Json])
    return [_part(f"{place}[{number}]", part) for number, part in enumerate(parts)]


def _part(place: str, part: Json) -> Piece:
    if part.get("type") in ("input_text", "output_text", "text"):
        if not isinstance(text := part.get("text"), str):
            raise lacking(place, "text")
        return text
    kind = checked_at(place, part, Typed).type
    if kind == "refusal":
        return checked_at(place, part, _Refusal).refusal
    if kind in ("input_image", "input_file"):
        media = checked_at(place, part, _Media)
        if kind == "input_image" and media.image_url:
            image = present(url=media.image_url, detail=media.detail)
            return {"type": "image_url", "image_url": image}
        if (text := documents.text_in(media.file_data, media.filename)) is not None:
            return text
        if kind == "input_file" and (media.file_data or media.file_id):
            file = present(
                file_data=media.file_data, file_id=media.file_id, filename=media.filename
            )
            return {"type": "file", "file": file}
    return opaque_part(part)
