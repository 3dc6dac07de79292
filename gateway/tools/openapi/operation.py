"""One operation of an API: the arguments that a model gives it, and where each of them goes."""

import re
from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from gateway.dialects.json_schema import pointed_at
from gateway.messages import Json, present
from gateway.tools.endpoint import BLANK, FORM, JSON, Parameter
from gateway.tools.names import Names
from gateway.tools.schema import compact, modern

T = TypeVar("T")

_METHODS = ("get", "put", "post", "delete", "patch", "head", "options")
_STYLES = ("form", "simple", "spaceDelimited", "pipeDelimited", "deepObject")
_RESERVED_HEADER = re.compile(
    "host|accept|authorization|cookie|connection|upgrade|te|forwarded|idempotency-key"
    "|content-(type|length)|transfer-encoding|(proxy|x-gateway|x-forwarded|x-original|x-rewrite)-.*"
    "|x-(http-)?method(-override)?"
)
_PLAIN_OBJECT = {"type", "properties", "required", "description", "title", "example", "examples"}
_LEGAL_ARGUMENT = re.compile(r"[\w.-]{1,64}", re.ASCII)
_MAX_DESCRIPTION = 1024


class _Media(Struct):
    schema: Json | bool = {}
    encoding: dict[str, Json] = {}


class _Parameter(Struct):
    name: str
    place: str = msgspec.field(name="in")
    description: str | None = None
    required: bool = False
    schema: Json | bool = {}
    content: dict[str, _Media] = {}
    style: str | None = None
    explode: bool | None = None


class _Body(Struct):
    content: dict[str, _Media | None] = {}
    description: str | None = None
    required: bool = False


class _Details(Struct):
    summary: str | None = None
    description: str | None = None
    parameters: list[Json] | None = None
    body: Json | None = msgspec.field(name="requestBody", default=None)


@dataclass
class Operation:
    """`shared` are its path's parameters. `read` fills in the fields after `details`."""

    id: str
    method: str
    path: str
    shared: Any
    details: Any
    description: str = ""
    schema: Json = field(default_factory=dict)
    parameters: dict[str, Parameter] = field(default_factory=dict)
    body_type: str | None = None
    needs_body: bool = False
    form_styles: dict[str, str] = field(default_factory=dict)

    def read(self, document: Json, fixed: Container[tuple[str, str]]) -> None:
        """Raises `ValueError` with the reason why it cannot be a tool.

        `fixed` has the place and name of each parameter that the configuration supplies.
        """
        details = _resolved(document, self.details, _Details)
        about = "\n\n".join(dict.fromkeys(filter(None, (details.summary, details.description))))
        self.description = about.strip()[:_MAX_DESCRIPTION] or f"{self.method} {self.path}"
        self.schema = {"type": "object", "properties": {}, "required": []}
        listed = [*msgspec.convert(self.shared or [], list[Json]), *(details.parameters or ())]
        declared = (_resolved(document, parameter, _Parameter) for parameter in listed)
        names = Names(())
        for (place, name), parameter in {(p.place, p.name): p for p in declared}.items():
            if not _is_supplied(place, name, fixed):
                self._add_parameter(parameter, names.assign(place, [name])[name])
        filled = {p.name for p in self.parameters.values() if p.place == "path"}
        if "{" in BLANK.sub(lambda blank: "" if blank[1] in filled else "{", self.path):
            raise ValueError("its path has a part that no parameter fills")
        if not self.path.startswith("/"):
            raise ValueError("its path does not start with /")
        if details.body:
            body = _resolved(document, details.body, _Body)
            self._add_body(document, body, names.assign("request", ["body"])["body"])
        self.schema.setdefault("additionalProperties", False)
        self.schema = modern(compact(self.schema, document))

    def _add(self, argument: str, schema: object, about: str | None, required: bool) -> None:
        known = schema if isinstance(schema, dict) else {}
        self.schema["properties"][argument] = known | present(description=about)
        self.schema["required"] += [argument] if required else []

    def _add_parameter(self, given: _Parameter, argument: str) -> None:
        style = given.style or ("form" if given.place == "query" else "simple")
        required = given.required or given.place == "path"
        if given.place not in ("path", "query", "header") or style not in _STYLES:
            if required:
                kind = given.place if style in _STYLES else style
                raise ValueError(f"it needs the {kind} parameter {given.name!r}")
            return
        schema = next((media.schema for media in given.content.values()), given.schema)
        explode = style in ("form", "deepObject") if given.explode is None else given.explode
        style = "json" if any("json" in kind for kind in given.content) else style
        self.parameters[argument] = Parameter(given.name, given.place, style, explode)
        renamed = "" if argument == given.name else f"`{given.name}` in the {given.place}."
        about = " ".join(filter(None, (renamed, given.description)))
        self._add(argument, schema, about or None, required)

    def _add_body(self, document: Json, body: _Body, argument: str) -> None:
        """An object's fields stand beside the parameters, unless that would change its meaning."""
        if not body.content:
            return
        kind = min(body.content, key=_awkwardness)
        if _awkwardness(kind) > 2:
            raise ValueError(f"its body is {kind}")
        media = body.content[kind] or _Media()
        self.body_type = JSON if "*" in kind else kind.partition(";")[0]
        self.needs_body = body.required
        self.form_styles = {n: how["style"] for n, how in media.encoding.items() if "style" in how}
        schema = _resolved(document, media.schema if isinstance(media.schema, dict) else {}, dict)
        fields = schema.get("properties")
        is_closed = schema.get("additionalProperties") is False
        others = schema.keys() - _PLAIN_OBJECT - ({"additionalProperties"} if is_closed else set())
        if (
            isinstance(fields, dict)
            and (fields or is_closed)
            and all(key.startswith("x-") or key in ("xml", "nullable") for key in others)
            and all(map(_LEGAL_ARGUMENT.fullmatch, fields))
            and not fields.keys() & self.parameters.keys()
            and fields.keys() >= set(required := schema.get("required") or ())
        ):
            for name, inner in fields.items():
                self._add(name, inner, None, body.required and name in required)
        else:
            self.parameters[argument] = Parameter(argument, "body")
            self._add(argument, media.schema, body.description, body.required)


def operations(document: Json) -> Iterator[Operation]:
    """One with no `operationId` of its own is named after its method and path."""
    taken: set[str] = set()
    for path, item in document["paths"].items():
        if isinstance(item, dict) and not path.startswith("x-"):
            item = pointed_at(document, item.get("$ref")) or item
            if "$ref" in item:
                yield Operation(path, "", path, None, item)
            for method in filter(item.__contains__, _METHODS):
                id = isinstance(item[method], dict) and item[method].get("operationId")
                if not isinstance(id, str) or not id or id in taken:
                    id = "_".join([method, *re.findall(r"\w+", path)])
                taken.add(id := f"{id}_{len(taken)}" if id in taken else id)
                yield Operation(id, method.upper(), path, item.get("parameters"), item[method])


def _is_supplied(place: str, name: str, fixed: Container[tuple[str, str]]) -> bool:
    """Whether the gateway sets this parameter, so that the model may not."""
    if place == "header":
        return (place, name.lower()) in fixed or bool(_RESERVED_HEADER.fullmatch(name.lower()))
    return ("header", "cookie") in fixed if place == "cookie" else (place, name) in fixed


def _awkwardness(media_type: str) -> int:
    """0 for JSON, 1 for a form, 2 for text, and 3 for what a model cannot write."""
    ways = ("json" in media_type or "*/*" in media_type, FORM in media_type, "text/" in media_type)
    return (*ways, True).index(True)


def _resolved(document: Json, node: Any, shape: type[T]) -> T:
    seen = []
    while isinstance(node, dict) and (reference := node.get("$ref")):
        if reference in seen or (node := pointed_at(document, reference)) is None:
            raise ValueError(f"the reference {reference!r} leads to nothing in the same file")
        seen.append(reference)
    return msgspec.convert(node, shape, strict=False)
