"""Adds deltas up to the message that they spell, including fields that we do not know."""

from io import StringIO
from typing import Any

from gateway.messages import Json

_STREAMED = frozenset(
    {"content", "refusal", "reasoning", "reasoning_content", "reasoning_text"}
    | {"text", "summary", "thinking", "signature", "transcript", "data", "arguments", "input"}
)


def merge(total: Json, delta: Json) -> None:
    """Text is gathered in buffers, so pass `total` through `finalised` at the end."""
    for name, value in delta.items():
        earlier = total.get(name)
        if isinstance(value, str) and name in _STREAMED:
            if not isinstance(earlier, StringIO):
                earlier = total[name] = StringIO()
            earlier.write(value)
        elif isinstance(value, dict):
            if not isinstance(earlier, dict):
                earlier = total[name] = {}
            merge(earlier, value)
        elif isinstance(value, list):
            if not isinstance(earlier, list):
                earlier = total[name] = []
            for item in value:
                _merge_item(earlier, item)
        elif value or earlier is None:
            total[name] = value


def _merge_item(items: list[Any], item: object) -> None:
    if not isinstance(item, dict):
        items.append(item)
        return
    if not (items and isinstance(items[-1], dict) and _continues(items[-1], item)):
        items.append({})
    merge(items[-1], item)


def _continues(last: Json, item: Json) -> bool:
    if item.get("index") != last.get("index") or "data" in item:  # encrypted blocks come whole
        return False
    if any(last.get(key) and item.get(key) not in (None, "", last[key]) for key in ("type", "id")):
        return False
    signature = last.get("signature")
    if item.get("text") and isinstance(signature, StringIO) and signature.tell():
        return False  # a signature seals its block
    return "index" in item or bool(item.keys() & {"text", "summary", "thinking", "signature"})


def finalised(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: finalised(item) for name, item in value.items()}
    if isinstance(value, list):
        return [finalised(item) for item in value]
    return value.getvalue() if isinstance(value, StringIO) else value


def has_content(delta: Json) -> bool:
    """Anything but the role, which servers repeat."""
    return sum(map(bool, delta.values())) > bool(delta.get("role"))
