"""Follows a JSON Schema down into a value, in time that grows only with the size of the two."""

import math
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import unquote

from gateway.messages import Json

Step = str | int
"""A key of an object, or an index of an array."""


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


def steps(value: object) -> Iterable[tuple[Step, Any]]:
    if isinstance(value, dict):
        return value.items()
    return enumerate(value) if isinstance(value, list) else ()


class Place:
    """All the parts of a schema that may apply at one place in a value, and the types they take."""

    def __init__(self, root: Json, schemas: Iterable[object]) -> None:
        self._root = root
        self._parts: dict[int, Json] = {}
        self._inner: dict[tuple[int, ...], Place] = {}
        waiting = list(schemas)
        while waiting:
            if isinstance(part := waiting.pop(), dict) and id(part) not in self._parts:
                self._parts[id(part)] = part
                waiting += _beside(root, part)
        self.types = {name for part in self._parts.values() for name in _types(part)}

    def has(self, key: str, *values: object) -> bool:
        return any(part.get(key) in values for part in self._parts.values())

    def at(self, step: Step) -> "Place":
        schemas = [_below(part, step) for part in self._parts.values()]
        if (key := tuple(map(id, schemas))) not in self._inner:
            self._inner[key] = Place(self._root, schemas)
        return self._inner[key]

    def takes(self, value: object) -> bool:
        kind = _KINDS.get(type(value), "number")
        numeric = kind in ("integer", "number") and self.types & {"integer", "number"}
        return bool(not self.types or kind in self.types or numeric)


_KINDS: dict[type, str] = {
    str: "string",
    bool: "boolean",
    int: "integer",
    list: "array",
    dict: "object",
    type(None): "null",
}


def _types(part: Json) -> list[str]:
    if named := part.get("type"):
        return [named] if isinstance(named, str) else named
    choices = [part["const"]] if "const" in part else part.get("enum", ())
    return [_KINDS.get(type(choice), "number") for choice in choices]


def _beside(root: Json, part: Json) -> Iterator[object]:
    """The schemas that `part` applies to the same value."""
    yield pointed_at(root, part.get("$ref"))
    for key in ("anyOf", "oneOf", "allOf"):
        yield from part.get(key, ())
    yield from (part.get("then"), part.get("else"))


def _below(part: Json, step: Step) -> object:
    if isinstance(step, str):
        return part.get("properties", {}).get(step, part.get("additionalProperties"))
    items = part.get("items")
    first = items if isinstance(items, list) else part.get("prefixItems", ())
    return first[step] if step < len(first) else items


def size(value: object) -> int:
    return 1 + sum(size(inner) for _, inner in steps(value))


def effort(root: Json, value: object) -> float:
    """The steps that a validator takes if it tries every alternative and remembers nothing.

    Where alternatives nest, this doubles with each level. A `discriminator` leaves only one.
    """
    known: dict[tuple[int, int], float] = {}

    def count(part: object, value: object) -> float:
        if not isinstance(part, dict):
            return 0
        if (key := (id(part), id(value))) not in known:
            known[key] = 1  # for a schema that leads back to itself
            below = [count(_below(part, step), inner) for step, inner in steps(value)]
            beside = [count(other, value) for other in _beside(root, part)]
            known[key] += sum(below) + (max(beside) if "discriminator" in part else sum(beside))
        return known[key]

    try:
        return count(root, value)
    except RecursionError:
        return math.inf
