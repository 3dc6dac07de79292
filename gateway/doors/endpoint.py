"""An HTTP route: how it is declared, and what is done before and after its handler."""

import hashlib
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

import msgspec
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Receive, Scope, Send

from gateway.callers import Caller
from gateway.commands import NoFields, Sender
from gateway.dialects import native
from gateway.doors.auth import Gate
from gateway.doors.body import read_body
from gateway.doors.delivery import ErrorBody, error_response
from gateway.doors.uploads import Uploads
from gateway.errors import BadRequest, GatewayError
from gateway.messages import Json
from gateway.streaming.jsontext import checked, decode_request

JSON, SSE = "application/json", "text/event-stream"

_NOBODY = Caller("", models=(), tools=(), approve=False, trusted=False)


def headers_of(scope: Scope) -> dict[str, str]:
    return {name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]}


def sender_of(
    gate: Gate,
    caller: Caller,
    door: str,
    headers: dict[str, str],
    key: str | None,
    body: Json,
    size: int = 0,
) -> Sender:
    fingerprint = ""
    if key:
        if len(key) > 256:
            raise BadRequest("The idempotency key is longer than 256 characters.")
        digest = hashlib.sha256(f"{door}\n{headers.get('x-gateway-tools')}\n".encode())
        digest.update(msgspec.json.encode(body, order="sorted"))
        fingerprint = digest.hexdigest()
    trace: dict[str, str] | None = None
    if "traceparent" in headers:
        trace = {name: headers[name] for name in ("traceparent", "tracestate") if name in headers}
    upstream_key = gate.upstream_key(headers)
    return Sender(caller, door, key, fingerprint, upstream_key, trace, *_retrying(headers), size)


def _retrying(headers: dict[str, str]) -> tuple[int | None, float]:
    """OpenAI's and Anthropic's SDKs count their attempts. By default each waits 600 s."""
    count = headers.get("x-stainless-retry-count", "")[:9]
    if not count.isdecimal():
        return None, 0
    timeout = headers.get("x-stainless-read-timeout") or headers.get("x-stainless-timeout", "")
    seconds = timeout.partition(".")[0][:9]
    return int(count), int(seconds) if seconds.isdecimal() else 600


class Visit:
    """A request that has been let in."""

    __slots__ = ("_uploads", "caller", "headers", "request", "size")

    def __init__(self, request: Request, headers: dict[str, str], caller: Caller, uploads: Uploads):
        self.request = request
        self.headers = headers
        self.caller = caller
        self.size = 0
        self._uploads = uploads

    @property
    def id(self) -> str:
        return str(self.request.path_params["id"])

    async def json(self, *exact: str) -> Json:
        """No body at all counts as one with no fields."""
        declared, uploads = self.headers.get("content-length", ""), self._uploads
        body = await read_body(self.request.receive, declared, uploads)
        self.size = len(body)
        return decode_request(body or b"{}", uploads.limits.json_values, *exact)


Handler = Callable[[Any, Visit], Awaitable[ASGIApp]]


class Operation(msgspec.Struct):
    """As a decorator, declares a method as a route, for both the router and OpenAPI.

    `takes` has the types that the body must all match, and `gives` the answer's type by media type.
    `query` names its parameters. A `public` route needs no key, but is still closed to foreign
    hosts and origins. One with no `summary` is left out of OpenAPI.
    """

    route: str
    summary: str = ""
    takes: Sequence[object] = ()
    gives: Mapping[str, object] = msgspec.field(default_factory=lambda: {JSON: dict})
    error: ErrorBody = native.error_body
    public: bool = False
    query: Sequence[str] = ()
    handler: Handler | None = None

    def __call__(self, handler: Handler) -> "Operation":
        return msgspec.structs.replace(self, handler=handler)


def operations(group: type) -> list[Operation]:
    return [member for member in vars(group).values() if isinstance(member, Operation)]


async def _refuse_extras(visit: Visit, query: Sequence[str]) -> None:
    """A misspelt `?user=` would delete the wrong conversation."""
    checked(await visit.json(), NoFields)
    for name in visit.request.query_params:
        if name not in (*query, "token"):
            raise BadRequest(f"Unknown query parameter `{name[:200]}`.", name[:200])


class Endpoint:
    def __init__(self, gate: Gate, uploads: Uploads, operation: Operation, group: object) -> None:
        self._gate = gate
        self._uploads = uploads
        self._operation = operation
        self._group = group
        self._is_bare_command = (
            operation.route.startswith(("POST", "DELETE")) and not operation.takes
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if response := await self._respond(Request(scope, receive)):
            await response(scope, receive, send)

    async def _respond(self, request: Request) -> ASGIApp | None:
        operation, headers = self._operation, headers_of(request.scope)
        assert operation.handler
        try:
            self._gate.check_source(request, headers)
            caller = _NOBODY if operation.public else await self._gate.identify(request, headers)
            visit = Visit(request, headers, caller, self._uploads)
            if self._is_bare_command:
                await _refuse_extras(visit, operation.query)
            return await operation.handler(self._group, visit)
        except GatewayError as error:
            return error_response(error.handled(), operation.error)
        except ClientDisconnect:
            return None
