"""Rewrites the JSON Schemas that tools come with: shorter, self-contained and in today's draft."""

from contextlib import suppress

import jsonschema_rs

from gateway.dialects.json_schema import pointed_at, with_inner
from gateway.messages import Json
from gateway.tools.names import Names

_NOISE = ("title", "discriminator", "$defs", "xml", "externalDocs")
_MAX_WRITTEN_OUT = 200  # references; writing out those that share others grows exponentially


class _TooLong(Exception):
    pass


def compact(schema: Json, document: Json | None = None) -> Json:
    """Drop titles, and write references out, since some providers lose them.

    Cycles keep theirs, and so does a schema that would grow too long. `document` is what the
    references point into, if not the schema itself. Raises `ValueError` if one leads nowhere.
    """
    with suppress(_TooLong, RecursionError):
        return _compact(schema, document or schema, write_out=True)
    return _compact(schema, document or schema, write_out=False)


def _compact(schema: Json, document: Json, write_out: bool) -> Json:
    kept: dict[str, str] = {}
    waiting: list[str] = []
    names, room = Names(()), _MAX_WRITTEN_OUT

    def target(reference: str) -> Json:
        if not isinstance(found := pointed_at(document, reference), dict):
            raise ValueError(f"the reference {reference!r} is not to a schema in the same file")
        return found

    def visit(node: Json, inside: tuple[str, ...]) -> Json:
        nonlocal room
        node = {k: v for k, v in node.items() if k not in _NOISE and (k, v) != ("default", None)}
        if not isinstance(reference := node.get("$ref"), str):
            return with_inner(node, lambda inner: visit(inner, inside))
        if write_out and reference not in inside:
            if (room := room - 1) < 0:
                raise _TooLong
            del node["$ref"]
            return visit(target(reference) | node, (*inside, reference))
        if reference not in kept:
            folder, _, name = reference.rpartition("/")
            kept[reference] = names.assign(folder, [name])[name]
            waiting.append(reference)
        node["$ref"] = f"#/$defs/{kept[reference]}"
        return with_inner(node, lambda inner: visit(inner, inside))

    result = visit(schema, ())
    for reference in waiting:  # grows while it is read
        result.setdefault("$defs", {})[kept[reference]] = visit(target(reference), (reference,))
    return result


def modern(node: Json) -> Json:
    """From an older draft or OpenAPI 3.0. A pattern that cannot be read is left to the service."""
    node = with_inner(node, modern)
    node.pop("$schema", None)
    if isinstance(node.get("items"), list):
        node["prefixItems"], node["items"] = node["items"], node.pop("additionalItems", {})
    for bound in ("minimum", "maximum"):
        if isinstance(node.get(exclusive := f"exclusive{bound.title()}"), bool):
            is_exclusive = node.pop(exclusive)
            if is_exclusive and bound in node:
                node[exclusive] = node.pop(bound)
    if "oneOf" in node and "anyOf" not in node:  # written for alternatives that overlap, too
        node["anyOf"] = node.pop("oneOf")
    if isinstance(node.get("required"), bool):
        del node["required"]
    if isinstance(node.get("required"), list) and isinstance(node.get("properties"), dict):
        read_only = {
            n for n, p in node["properties"].items() if isinstance(p, dict) and p.get("readOnly")
        }
        node["required"] = [name for name in node["required"] if name not in read_only]
    if "pattern" in node and not _is_readable(node["pattern"]):
        del node["pattern"]
    if node.pop("nullable", False) is True:
        if isinstance(node.get("type"), str) and "enum" not in node:
            node["type"] = [node["type"], "null"]
        else:
            return {"anyOf": [node, {"type": "null"}]}
    return node


def _is_readable(pattern: object) -> bool:
    try:
        jsonschema_rs.validator_for({"pattern": pattern})
    except ValueError:
        return False
    return True
