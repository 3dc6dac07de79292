"""Follows a JSON Schema down into a value, in time that grows only with the size of the two."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

from gateway.dialects.json_schema import pointed_at
from gateway.messages import Json

Step = str | int
"""A key of an object, or an index of an array."""


def _steps(value: object) -> Iterable[tuple[Step, Any]]:
    if isinstance(value, dict):
        return value.items()
    return enumerate(value) if isinstance(value, list) else ()


class Place:
    """All the parts of a schema that may apply at one place in a value, and the types they take."""

    is_field = False
    """Whether the schema names it, unlike an item of a list or an entry of a map."""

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
        parts = self._parts.values()
        schemas = [schema for part in parts for schema in _below(part, step)]
        if (key := tuple(map(id, schemas))) not in self._inner:
            self._inner[key] = inner = Place(self._root, schemas)
            inner.is_field = any(step in part.get("properties", ()) for part in parts)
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
    yield from map(part.get, ("then", "else"))
    yield from (part.get("dependentSchemas") or part.get("dependencies") or {}).values()


def _below(part: Json, step: Step) -> list[object]:
    """Those that it may apply to what is at `step`."""
    if isinstance(step, int):
        items = part.get("items", part.get("unevaluatedItems"))
        first = items if isinstance(items, list) else part.get("prefixItems", ())
        return [first[step] if step < len(first) else items]
    others = part.get("additionalProperties", part.get("unevaluatedProperties"))
    return [
        part.get("properties", {}).get(step, others),
        *part.get("patternProperties", {}).values(),
    ]


def _cannot_be_followed(root: Json, part: Json) -> bool:
    is_lost = "$ref" in part and pointed_at(root, part["$ref"]) is None
    return is_lost or "$dynamicRef" in part or "$recursiveRef" in part


def size(value: object) -> int:
    return 1 + sum(size(inner) for _, inner in _steps(value))


def effort(root: Json, value: object) -> float:
    """The steps that a validator takes if it tries every alternative and remembers nothing.

    Where alternatives nest, this doubles with each level. A `discriminator` leaves only one.
    """
    known: dict[tuple[int, int], float] = {}

    def count(part: object, value: object) -> float:
        if not isinstance(part, dict):
            return 0
        if _cannot_be_followed(root, part) and isinstance(value, dict | list):
            return math.inf
        if (key := (id(part), id(value))) not in known:
            known[key] = 1  # for a schema that leads back to itself
            below = [count(s, inner) for step, inner in _steps(value) for s in _below(part, step)]
            beside = [count(other, value) for other in _beside(root, part)]
            known[key] += sum(below) + (max(beside) if "discriminator" in part else sum(beside))
        return known[key]

    try:
        return count(root, value)
    except RecursionError:
        return math.inf
