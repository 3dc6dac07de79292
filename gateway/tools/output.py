"""What a tool returns. The tool has done its work by now, so no value is a failure."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import fields, is_dataclass
from typing import Any

import msgspec
from pydantic import BaseModel
from pydantic_core import to_json

_AGAIN = '"…"'


def as_text(value: object) -> str:
    """Text as it is, and anything else as JSON."""
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value).decode(errors="backslashreplace")
    return value if isinstance(value, str) else _json(value, set())


def _json(value: object, cyclic: set[int]) -> str:
    """What cannot be written whole is taken apart, so that one odd part does not lose the rest."""
    if id(value) in cyclic:
        return _AGAIN
    with suppress(Exception):
        return to_json(value, fallback=_unknown, inf_nan_mode="strings").decode()
    cyclic.add(id(value))
    text = f'"<{type(value).__name__}>"'
    with suppress(Exception):
        text = _in_parts(value, cyclic) or text
    if _AGAIN not in text:
        cyclic.remove(id(value))
    return text


def _in_parts(value: Any, cyclic: set[int]) -> str | None:
    if isinstance(value, str | bytes | bytearray):
        return to_json(as_text(value).encode(errors="replace")).decode()
    if isinstance(value, list | tuple | set | frozenset):
        return f"[{','.join(_json(item, cyclic) for item in value)}]"
    if isinstance(value, BaseModel):
        value = value.model_dump()
    elif is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in fields(value)}
    if isinstance(value, Mapping):
        pairs = (f"{_json(_key(k), cyclic)}:{_json(v, cyclic)}" for k, v in value.items())
        return f"{{{','.join(pairs)}}}"
    return None


def _key(key: object) -> object:
    return key if isinstance(key, str | bytes) else str(key)


def _unknown(value: object) -> object:
    return msgspec.structs.asdict(value) if isinstance(value, msgspec.Struct) else str(value)
