"""Finding the way around a JSON Schema."""

from collections.abc import Callable, Container
from typing import Any
from urllib.parse import unquote

from gateway.messages import Json

_HOLD_SCHEMAS = {
    *("items", "prefixItems", "additionalItems", "contains", "additionalProperties"),
    *("propertyNames", "anyOf", "oneOf", "allOf", "not", "if", "then", "else"),
}
_NAME_SCHEMAS = {"properties", "patternProperties", "$defs", "definitions"}


def pointed_at(root: Json, reference: object) -> Any:
    """What a `$ref` within the same document names, or `None`."""
    if not isinstance(reference, str) or reference.partition("/")[0] != "#":
        return None
    node: Any = root
    try:
        for word in reference.split("/")[1:]:
            word = unquote(word).replace("~1", "/").replace("~0", "~")
            node = node[int(word) if isinstance(node, list) else word]
    except (LookupError, TypeError, ValueError):
        return None
    return node


def with_inner(
    node: Json, change: Callable[[Json], Json], keywords: Container[str] = _HOLD_SCHEMAS
) -> Json:
    """A copy with `change` made to each property, definition, and schema under `keywords`."""

    def changed(inner: object) -> object:
        return change(inner) if isinstance(inner, dict) else inner

    copy = dict(node)
    for key, value in node.items():
        if key in keywords:
            copy[key] = [*map(changed, value)] if isinstance(value, list) else changed(value)
        elif key in _NAME_SCHEMAS and isinstance(value, dict):
            copy[key] = {name: changed(inner) for name, inner in value.items()}
    return copy
