"""Changes that every provider of a dialect accepts, and that are therefore made unasked."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from itertools import takewhile

from msgspec import Raw
from msgspec.json import decode, encode
from msgspec.structs import replace

from gateway.dialects.common_shape import text_part
from gateway.messages import Json, Message
from gateway.upstream.connection import Connection
from gateway.upstream.fitting import schemas
from gateway.upstream.fitting.outgoing import Outgoing, decoded

_LEAST_OUTPUT_TOKENS = 16
_LONGEST = {"user": 64, "safety_identifier": 64, "prompt_cache_key": 64, "metadata.user_id": 256}


def one_system_message(messages: list[Message], dialect: str) -> list[Message]:
    """Some chat servers refuse any other, and some silently keep only one.

    A later one stays in its place, in the user's voice: moved up, it would change the start of
    the prompt, to which the cache and the model's past thinking are bound.
    """
    if dialect == "responses":
        return messages
    leading = list(takewhile(lambda message: message.is_system, messages))
    rest = []
    for message in messages[len(leading) :]:
        if not message.is_system or (message.native and message.dialect == dialect):
            rest.append(message)
        elif message.chat.get("content"):  # else it held only settings, for its own dialect
            rest.append(replace(message, chat=as_reminder(message.chat), native=None))
    if dialect == "chat" and not any(m.chat.get("content") for m in leading):
        leading = []
    elif dialect == "chat" and (leading[1:] or leading[0].role != "system"):
        opaque = [message for message in leading if message.opaque]  # to be refused by name
        leading = opaque or [Message({"role": "system", "content": _joined(leading)})]
    return leading + rest


def as_reminder(message: Json) -> Json:
    content = message.get("content") or ""
    if isinstance(content, list):
        content = [text_part("<system>"), *content, text_part("</system>")]
    else:
        content = f"<system>\n{content}\n</system>"
    return message | {"role": "user", "content": content}


def _joined(messages: list[Message]) -> str | list[Json]:
    contents = [message.chat.get("content") or "" for message in messages]
    parts = [p for c in contents if c for p in (c if isinstance(c, list) else [text_part(c)])]
    if all(part.keys() == {"type", "text"} for part in parts):
        return "\n\n".join(part["text"] or "" for part in parts)
    return parts  # with their cache marks


def without_tool_images(message: Message) -> Message:
    parts = message.chat.get("content")
    if message.role != "tool" or not isinstance(parts, list):
        return message
    if not any(part.get("type") == "image_url" for part in parts):
        return message
    text = f"{message.text}\n[An image, which this model cannot be shown.]"
    return replace(message, chat=message.chat | {"content": text}, native=None)


def has_blank(stops: object) -> bool:
    return any(not str(stop).strip() for stop in (stops if isinstance(stops, list) else [stops]))


def fit_fields(request: Outgoing) -> None:
    body, is_anthropic = request.body, request.dialect.name == "anthropic"
    for path, longest in _LONGEST.items():
        name = path.partition(".")[0] in body and request.get(path)
        if isinstance(name, str) and (len(name) > longest or (is_anthropic and "@" in name)):
            request.put(path, hashlib.sha256(name.encode()).hexdigest())
    if type(limit := body.get("max_output_tokens")) is int and 0 < limit < _LEAST_OUTPUT_TOKENS:
        body["max_output_tokens"] = _LEAST_OUTPUT_TOKENS
    if is_anthropic:
        if isinstance(temperature := body.get("temperature"), int | float) and 1 < temperature <= 2:
            body["temperature"] = 1  # the top of this dialect's range
        change_output_schema(request, schemas.without_bounds)


def change_output_schema(request: Outgoing, change: Callable[[Json], Json]) -> None:
    if isinstance(schema := request.get("output_config.format.schema"), dict):
        request.put("output_config.format.schema", change(schema))


def portable_tools(connection: Connection, listed: bytes) -> tuple[Raw, ...]:
    """From and to JSON, and kept: an agent sends the same tools with every request."""
    tools: tuple[Raw, ...] | None = connection.tool_lists.get(listed)
    if tools is None:
        tools = tuple(Raw(encode(_portable(tool))) for tool in decode(listed))
        with suppress(ValueError):  # too large to keep
            connection.tool_lists[listed] = tools
    return tools


def _portable(tool: Json) -> Json:
    if isinstance(function := tool.get("function"), dict):
        return tool | {"function": _portable(function)}
    if isinstance(schema := tool.get("parameters"), dict) and schema:
        return tool | {"parameters": schemas.portable(schema)}
    if isinstance(schema := tool.get("input_schema"), dict):
        schema = schemas.portable(schema)
        return tool | {
            "input_schema": schemas.without_bounds(schema) if tool.get("strict") else schema
        }
    return tool


def limit_tools(request: Outgoing, most: int) -> None:
    """The gateway's own go before any of the client's, and one that is forced stays."""
    tools = request.body.get("tools") or ()
    if len(tools) <= most:
        return
    forced, own = request.get("tool_choice.function.name"), request.server_tools
    places = sorted(
        range(len(tools)),
        key=lambda n: (not forced or _name(tools[n]) != forced, n < own, n),
    )
    request.body["tools"] = [tools[n] for n in sorted(places[:most])]
    request.server_tools = sum(n < own for n in places[:most])
    request.dropped.append("tools")


def _name(tool: Json | Raw) -> object:
    return (decoded(tool).get("function") or {}).get("name")
