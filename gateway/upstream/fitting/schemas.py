"""JSON schemas in a form that every provider takes. What one cannot say goes in its description."""

from collections.abc import Callable
from typing import Any

from msgspec.json import encode

from gateway.dialects.json_schema import pointed_at, with_inner
from gateway.messages import Json

_CHOICES = ("anyOf", "oneOf")
_NOT_AT_ROOT = ("enum", "const", "not")
_BOUNDS = (
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    *("minItems", "maxItems", "uniqueItems", "minProperties", "maxProperties"),
)
_INNER = ("items", "prefixItems", "additionalProperties", "allOf", *_CHOICES)


def portable(schema: Json) -> Json:
    """A tool's parameters as one plain object, in which every array says what it holds."""
    return _each(_flattened(schema, schema, set()), _with_items)


def without_bounds(schema: Json) -> Json:
    """For a provider that enforces a schema, but cannot count while it does."""

    def unbounded(node: Json) -> Json:
        bounds = [name for name in _BOUNDS if name in node]
        if node.get("minItems") in (0, 1):
            bounds.remove("minItems")
        return _described(node, bounds)

    return _each(schema, unbounded)


def closed(schema: Json) -> Json:
    """Objects take only the properties that they name."""

    def close(node: Json) -> Json:
        return {"additionalProperties": False} | node if "properties" in node else node

    return _each(schema, close)


def _each(schema: Json, change: Callable[[Json], Json]) -> Json:
    """Conditions such as `if` and `not` are left alone: a change there could invert their sense."""
    return change(with_inner(schema, lambda inner: _each(inner, change), _INNER))


def _with_items(node: Json) -> Json:
    kind = node.get("type")
    is_array = kind == "array" or (isinstance(kind, list) and "array" in kind)
    return node | {"items": {}} if is_array and "items" not in node else node


def _described(node: Json, names: list[str]) -> Json:
    if not names:
        return node
    rest = {name: value for name, value in node.items() if name not in names}
    return _noted(rest, encode({name: node[name] for name in names}).decode())


def _noted(node: Json, note: str) -> Json:
    return node | {"description": f"{node.get('description') or ''} {note}".strip()}


def _flattened(node: Json, root: Json, followed: set[str]) -> Json:
    """The properties of all branches together. Only what every choice requires stays required."""

    def branches(listed: object) -> list[Json]:
        nodes = listed if isinstance(listed, list) else ()
        return [_flattened(item, root, followed) for item in nodes if isinstance(item, dict)]

    flat = _described(node, [name for name in _NOT_AT_ROOT if name in node])
    if not flat.keys() & {"$ref", "allOf", *_CHOICES}:
        return flat if flat.get("type") == "object" else flat | {"type": "object"}
    flat = dict(flat)
    parts = branches([_target(flat.pop("$ref", None), root, followed)])
    parts += branches(flat.pop("allOf", None))
    required = [name for part in (flat, *parts) for name in _required(part)]
    for keyword in _CHOICES:
        if choices := branches(flat.pop(keyword, None)):
            needs = list(map(_required, choices))
            required += [name for name in needs[0] if all(name in other for other in needs)]
            sets = (", ".join(n or _properties(c)) for n, c in zip(needs, choices, strict=True))
            flat = _noted(flat, f"Give one of these: ({') or ('.join(sets)}).")
            parts += choices
    forms: dict[str, dict[bytes, Any]] = {}
    for part in (flat, *parts):
        for name, form in _properties(part).items():
            forms.setdefault(name, {})[encode(form)] = form
    properties = {
        name: {"anyOf": list(found.values())} if len(found) > 1 else found.popitem()[1]
        for name, found in forms.items()
    }
    return flat | {
        "type": "object",
        "properties": properties,
        "required": [*dict.fromkeys(required)],
    }


def _target(reference: object, root: Json, followed: set[str]) -> object:
    """Each is followed once, so a schema that refers to itself comes to an end."""
    if not isinstance(reference, str) or reference in followed or len(followed) > 100:
        return None
    followed.add(reference)
    return pointed_at(root, reference)


def _required(node: Json) -> list[str]:
    names = node.get("required")
    return [name for name in names if isinstance(name, str)] if isinstance(names, list) else []


def _properties(node: Json) -> Json:
    properties = node.get("properties")
    return properties if isinstance(properties, dict) else {}
