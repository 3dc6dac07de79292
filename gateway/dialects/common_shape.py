"""Into the common shape: what the doors of other dialects read a request with."""

import hashlib
import re
from typing import TypeVar

from msgspec import Struct

from gateway.errors import BadRequest
from gateway.messages import Json
from gateway.streaming.jsontext import checked

T = TypeVar("T")
Piece = str | Json
"""Text, or any other part of a message in the common shape."""

_PORTABLE = re.compile(r"[a-zA-Z0-9_-]{0,64}")


class Typed(Struct, gc=False):
    type: str


def checked_at(place: str, value: object, shape: type[T]) -> T:
    """`checked`, for a value that lies at `place` in its request."""
    try:
        return checked(value, shape)
    except BadRequest as error:
        inner = error.failure.param
        raise BadRequest(f"In `{place}`: {error}", f"{place}.{inner}" if inner else place) from None


def lacking(place: str, *fields: str) -> BadRequest:
    return BadRequest(f"`{place}` needs {', '.join(f'`{name}`' for name in fields)}.", place)


def portable_name(name: str) -> str:
    """A tool's name in a form that every provider takes."""
    if _PORTABLE.fullmatch(name):
        return name
    plain = re.sub(r"[^\w-]", "_", name[-54:], flags=re.ASCII)
    return f"t{hashlib.sha256(name.encode()).hexdigest()[:8]}_{plain}"


def choice_of(name: str) -> Json:
    return {"type": "function", "function": {"name": name}}


def text_part(text: str) -> Json:
    return {"type": "text", "text": text}


def opaque_part(original: Json) -> Json:
    """Stands for what the common shape lacks, so that histories which differ in it still differ."""
    return {"type": "opaque", "opaque": original}


def common_message(role: str, parts: list[Piece], calls: list[Json]) -> tuple[Json, str | None]:
    """The message in the common shape, and the name of a part of it that cannot cross."""
    content: object
    try:  # all text is joined, since not every server takes a list
        content, opaque = ("" if role == "assistant" else "\n\n").join(parts), None  # type: ignore[arg-type]
    except TypeError:
        content = listed = [text_part(part) if isinstance(part, str) else part for part in parts]
        opaque = next((part["opaque"]["type"][:100] for part in listed if "opaque" in part), None)
    if calls:
        return {"role": role, "content": content or None, "tool_calls": calls}, opaque
    return {"role": role, "content": content}, opaque
