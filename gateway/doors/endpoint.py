"""An HTTP route: how it is declared, and what is done before and after its handler."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

import msgspec
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Receive, Scope, Send

from gateway.callers import Caller
from gateway.commands import NoFields
from gateway.dialects import native
from gateway.doors.auth import Gate
from gateway.doors.body import read_body
from gateway.doors.delivery import ErrorBody, error_response
from gateway.doors.senders import headers_of
from gateway.doors.uploads import Uploads
from gateway.errors import BadRequest, GatewayError
from gateway.messages import Json
from gateway.streaming.jsontext import checked, decode_request

JSON, SSE = "application/json", "text/event-stream"

_NOBODY = Caller("", models=(), tools=(), approve=False, trusted=False)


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
        """An empty body counts as `{}`. Numbers under the `exact` fields keep all their digits."""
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
    """For a command with no body. A misspelt `?user=` would delete the wrong conversation."""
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
