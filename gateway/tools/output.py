"""What a tool returns. The tool has done its work by now, so no value is a failure."""

import builtins
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields, is_dataclass
from typing import Any

import msgspec
from pydantic import BaseModel
from pydantic_core import to_json

_CYCLE = '"…"'


@dataclass(frozen=True, slots=True)
class Image:
    """The contents of a PNG, JPEG, GIF or WebP file, and its type, such as `image/png`."""

    bytes: builtins.bytes = field(repr=False)
    media_type: str


@dataclass(frozen=True, slots=True)
class ToolOutput:
    """A result with more than text.

    The model is told `content`, like any other result, and is shown `images`. `data` is anything
    that can be written as JSON; it goes to the client, and never to the model.
    """

    content: object
    data: object = None
    images: Sequence[Image] = ()


def with_strings(value: Any, change: Callable[[str], str]) -> Any:
    """A copy of a JSON value, with each string changed."""
    if isinstance(value, dict):
        return {change(key): with_strings(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [with_strings(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def as_json(value: object) -> str:
    return _json(value, set())


def as_text(value: object) -> str:
    """Text as it is, and anything else as JSON."""
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value).decode(errors="backslashreplace")
    return value if isinstance(value, str) else as_json(value)


def _json(value: object, inside: set[int]) -> str:
    """What cannot be written whole is taken apart, so that one odd part does not lose the rest."""
    if id(value) in inside:
        return _CYCLE
    with suppress(Exception):
        return to_json(value, fallback=_unknown, inf_nan_mode="strings").decode()
    inside.add(id(value))
    text = f'"<{type(value).__name__}>"'
    with suppress(Exception):
        text = _in_parts(value, inside) or text
    if _CYCLE not in text:  # a value in a cycle is written once, or the text could grow without end
        inside.remove(id(value))
    return text


def _in_parts(value: Any, inside: set[int]) -> str | None:
    if isinstance(value, str | bytes | bytearray):
        return to_json(as_text(value).encode(errors="replace")).decode()
    if isinstance(value, list | tuple | set | frozenset):
        return f"[{','.join(_json(item, inside) for item in value)}]"
    if isinstance(value, BaseModel):
        value = value.model_dump()
    elif is_dataclass(value):
        value = {part.name: getattr(value, part.name) for part in fields(value)}
    if isinstance(value, Mapping):
        pairs = (f"{_json(_key(k), inside)}:{_json(v, inside)}" for k, v in value.items())
        return f"{{{','.join(pairs)}}}"
    return None


def _key(key: object) -> object:
    return key if isinstance(key, str | bytes) else str(key)


def _unknown(value: object) -> object:
    return msgspec.structs.asdict(value) if isinstance(value, msgspec.Struct) else str(value)
