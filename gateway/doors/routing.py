"""Puts all the doors behind one ASGI callable."""

from collections.abc import Awaitable
from typing import NoReturn

from starlette.middleware.cors import CORSMiddleware
from starlette.responses import Response
from starlette.routing import BaseRoute, Route, Router, WebSocketRoute
from starlette.types import ASGIApp, Receive, Scope, Send

from gateway.doors import openapi
from gateway.doors.auth import Gate
from gateway.doors.delivery import json_response
from gateway.doors.endpoint import Endpoint, Operation, Visit, operations
from gateway.doors.routes.front_ends import FrontEndRoutes
from gateway.doors.routes.models import ModelRoutes
from gateway.doors.routes.playground import PlaygroundRoutes
from gateway.doors.routes.records import RecordRoutes
from gateway.doors.routes.runs import RunRoutes
from gateway.doors.routes.service import ServiceRoutes
from gateway.doors.sockets.base import SocketDoor, Sockets
from gateway.doors.sockets.native import NativeSocket
from gateway.doors.sockets.responses import ResponsesSocket
from gateway.doors.uploads import Uploads
from gateway.errors import GatewayError
from gateway.messages import Json
from gateway.observe.monitor import Monitor
from gateway.runs.manager import Runs
from gateway.runs.services import Services

_HINT = "The base URL ends in /v1 for OpenAI's SDKs, and has no /v1 for any other client."
_GROUPS = (RunRoutes, ModelRoutes, ServiceRoutes, FrontEndRoutes, RecordRoutes, PlaygroundRoutes)
"""The classes whose methods are routes. The first route that matches is taken."""


def document() -> Json:
    return openapi.document(each for group in (*_GROUPS, Doors) for each in operations(group))


class Doors:
    def __init__(self, services: Services, runs: Runs, gate: Gate, monitor: Monitor) -> None:
        settings = services.settings
        self.uploads = Uploads(settings.limits)
        sockets = Sockets(services, runs, gate)
        monitor.metrics.gauges["open_websockets"] = lambda: sockets.open
        self.routes: list[BaseRoute] = [
            WebSocketRoute("/v1/ws", SocketDoor(sockets, NativeSocket)),
            WebSocketRoute("/v1/responses", SocketDoor(sockets, ResponsesSocket)),
        ]
        for group in [*(group(services, runs, gate) for group in _GROUPS), self]:
            for operation in operations(type(group)):
                method, path = operation.route.split()
                endpoint = Endpoint(gate, self.uploads, operation, group)
                self.routes.append(Route(path, endpoint, methods=[method]))
        self._monitor = monitor
        self._gate = gate
        # Most requests are for these, and need not pay for the router's patterns and frames.
        self._plain_routes: dict[tuple[str | None, str], ASGIApp] = {
            ("POST", route.path): route.app
            for route in self.routes
            if isinstance(route, Route) and route.methods == {"POST"} and "{" not in route.path
        }
        no_route = Operation("", public=True, handler=Doors._no_route)
        rest = Route("/{rest:path}", Endpoint(gate, self.uploads, no_route, self))
        self._router = Router([*self.routes, rest], False)
        self._cors = CORSMiddleware(
            self._router,
            allow_origin_regex=".*",  # only origins that the gate allows get this far
            allow_methods=["GET", "POST", "DELETE"],
            allow_headers=["*"],
            allow_credentials="*" not in settings.allowed_origins,
            expose_headers=["x-run-id", "retry-after", "x-should-retry", "x-gateway-dropped"],
        )

    def __call__(self, scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        """Not a coroutine, whose frame each open stream would hold."""
        path = scope["path"].removeprefix(scope.get("root_path", ""))
        app = self._plain_routes.get((scope.get("method"), path), self._router)
        for name, value in scope["headers"]:
            if name == b"origin" and self._gate.allows_origin(value.decode("latin-1")):
                app = self._cors
        return app(scope, receive, send)

    @Operation("GET /openapi.json", public=True)
    async def _describe(self, visit: Visit) -> Response:
        return json_response(document())

    @Operation("GET /metrics", "Prometheus metrics", gives={"text/plain": str})
    async def _scrape(self, visit: Visit) -> Response:
        if visit.caller.parent or not visit.caller.trusted:
            raise GatewayError(403, "forbidden", "The metrics need a key, not an end user's token.")
        return Response(self._monitor.scrape(), media_type="text/plain; version=0.0.4")

    async def _no_route(self, visit: Visit) -> NoReturn:
        request = visit.request
        if any(route.matches(request.scope)[0].value for route in self.routes):
            raise GatewayError(405, "method_not_allowed", f"{request.method} is not allowed here.")
        raise GatewayError(404, "not_found", f"No route {request.url.path[:200]}. {_HINT}")
