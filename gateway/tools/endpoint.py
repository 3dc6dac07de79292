"""A call's arguments as one HTTP request, for HTTP tools and OpenAPI operations alike."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Any, NamedTuple
from urllib.parse import parse_qs, quote, unquote, urlencode, urlsplit

import msgspec

from gateway.config.headers import fits_header
from gateway.messages import Json
from gateway.tools.base import ToolContext, ToolError
from gateway.tools.web import Web

JSON, FORM = "application/json", "application/x-www-form-urlencoded"
BLANK = re.compile(r"\{([\w.:$-]+)\}")
_CLIMBS = re.compile(r"(^|[/\\])\.\.?($|[/\\;])")
_JOINERS = {"spaceDelimited": " ", "pipeDelimited": "|"}


class Parameter(NamedTuple):
    """Where an argument goes: `path`, `query`, `header`, or `body` if it is the whole of it.

    `style` and `explode` are OpenAPI's. With no style, an object is written as JSON.
    """

    name: str
    place: str
    style: str | None = None
    explode: bool = True


@dataclass(frozen=True, kw_only=True)
class Endpoint:
    """Arguments that are not among `parameters` go in the body, or with no `body_type` the query.

    `is_elsewhere` tells whether a path, once a server has decoded it, is another operation's.
    """

    web: Web
    max_chars: int
    method: str
    url: str
    headers: Mapping[str, str]
    parameters: Mapping[str, Parameter]
    body_type: str | None
    needs_body: bool = True
    form_styles: Mapping[str, str] = field(default_factory=dict)
    is_elsewhere: Callable[[str], bool] = lambda path: False

    async def call(self, arguments: Json, ctx: ToolContext) -> str:
        rest = {name: value for name, value in arguments.items() if name not in self.parameters}
        placed = [(self.parameters[n], v) for n, v in arguments.items() if n in self.parameters]
        if not self.body_type:
            placed += [(Parameter(name, "query"), value) for name, value in rest.items()]
        placed = [(parameter, value) for parameter, value in placed if value is not None]
        headers = {p.name: _header(p, value) for p, value in placed if p.place == "header"}
        body = next((v for p, v in placed if p.place == "body"), rest or None)
        content = None
        if self.body_type and (body is not None or self.needs_body):
            headers["Content-Type"] = self.body_type
            content = _encoded({} if body is None else body, self.body_type, self.form_styles)
        own = {**self.headers, **_identity(ctx)}
        reply = await self.web.fetch(
            "The service",
            self.method,
            _with_query(self._filled(placed), placed),
            content=content,
            headers={name.lower(): value for name, value in (headers | own).items()},
            max_bytes=4 * (self.max_chars + 1),  # enough, in any script, to be marked as cut
        )
        reply.check()
        if "\0" in reply.text:
            return f"The service answered {reply.status} with a binary file, which is not shown."
        return reply.text or f"The service answered {reply.status} with no content."

    def _filled(self, placed: list[tuple[Parameter, Any]]) -> str:
        values = {p.name: _joined(p, value) for p, value in placed if p.place == "path"}

        def fill(blank: re.Match[str]) -> str:
            if not values.get(blank[1]):
                raise ToolError(f"Invalid arguments: {blank[1]} cannot be empty.")
            return quote(values[blank[1]], safe=",")

        url = BLANK.sub(fill, self.url)
        # Many servers decode `%2F` before they route, so quoting alone does not keep a value in.
        path = unquote(urlsplit(url).path)
        if values and (_CLIMBS.search(path) or self.is_elsewhere(path)):
            raise ToolError(f"Invalid arguments: {' or '.join(values)} leads to another path.")
        return url


def _identity(ctx: ToolContext) -> dict[str, str]:
    """Ids come from users and models, so none is put in a header as it is."""
    headers = {
        "Idempotency-Key": sha256(f"{ctx.run_id}/{ctx.call_id}".encode()).hexdigest()[:32],
        "X-Gateway-Run": quote(ctx.run_id),
        "X-Gateway-Caller": quote(ctx.caller.id, safe="@:"),
    }
    if ctx.caller.parent:
        headers["X-Gateway-Caller-Parent"] = quote(ctx.caller.parent.id, safe="@:")
    return headers


def _text(value: object) -> str:
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()


def _joined(parameter: Parameter, value: object) -> str:
    if parameter.style == "json":
        return msgspec.json.encode(value).decode()
    if isinstance(value, dict) and parameter.style:
        between = "=" if parameter.explode else ","
        value = [f"{key}{between}{_text(item)}" for key, item in value.items()]
    if isinstance(value, list):
        return _JOINERS.get(parameter.style or "", ",").join(map(_text, value))
    return _text(value)


def _header(parameter: Parameter, value: object) -> str:
    if not fits_header(text := _joined(parameter, value)):
        raise ToolError(f"Invalid arguments: {parameter.name} must be one line of ASCII.")
    return text


def _pairs(parameter: Parameter, value: object) -> Iterator[tuple[str, str]]:
    name, _, style, explode = parameter
    if value is None:
        return
    if style == "deepObject" and isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _pairs(parameter._replace(name=f"{name}[{key}]"), item)
    elif style == "json" or not explode:
        yield name, _joined(parameter, value)
    elif style and isinstance(value, dict):
        yield from ((key, _text(item)) for key, item in value.items() if item is not None)
    else:
        items = value if isinstance(value, list) else [value]
        yield from ((name, _text(item)) for item in items if item is not None)


def _with_query(url: str, placed: list[tuple[Parameter, Any]]) -> str:
    parts = urlsplit(url)
    pairs = [pair for p, value in placed if p.place == "query" for pair in _pairs(p, value)]
    if fixed := dict(pairs).keys() & parse_qs(parts.query, keep_blank_values=True):
        raise ToolError(f"These arguments cannot be set: {', '.join(sorted(fixed))}.")
    return parts._replace(query="&".join(filter(None, (parts.query, urlencode(pairs))))).geturl()


def _encoded(body: object, media_type: str, styles: Mapping[str, str]) -> bytes:
    if media_type == FORM and isinstance(body, dict):
        fields = ((Parameter(name, "body", styles.get(name)), v) for name, v in body.items())
        return urlencode([pair for one in fields for pair in _pairs(*one)]).encode()
    return _text(body).encode() if media_type.startswith("text/") else msgspec.json.encode(body)
