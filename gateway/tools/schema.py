"""Shortens Pydantic's JSON Schema to the part that all providers read."""

from typing import Any

Schema = dict[str, Any]

_NOISE = ("title", "discriminator", "$defs")
_HOLD_SCHEMAS = ("items", "prefixItems", "additionalProperties", "propertyNames", "anyOf", "oneOf")


def compact(schema: Schema) -> Schema:
    """Drop titles, and write references out, since some providers lose them. Cycles keep theirs."""
    definitions: Schema = schema.get("$defs", {})
    cyclic: list[str] = []

    def visit(node: Any, inside: tuple[str, ...]) -> Any:
        if isinstance(node, list):
            return [visit(item, inside) for item in node]
        if not isinstance(node, dict):
            return node
        node = {key: value for key, value in node.items() if key not in _NOISE}
        name = node.get("$ref", "").removeprefix("#/$defs/")
        if name in inside:
            if name not in cyclic:
                cyclic.append(name)
        elif name in definitions:
            del node["$ref"]
            return visit(definitions[name] | node, (*inside, name))
        if node.get("default", ...) is None:
            del node["default"]
        for key in node.keys() & _HOLD_SCHEMAS:
            node[key] = visit(node[key], inside)
        for key in node.keys() & ("properties", "patternProperties"):
            node[key] = {field: visit(value, inside) for field, value in node[key].items()}
        return node

    result: Schema = visit(schema, ())
    for name in cyclic:  # grows while it is read
        result.setdefault("$defs", {})[name] = visit(definitions[name], (name,))
    return result
