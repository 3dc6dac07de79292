"""Puts all the doors behind one ASGI callable."""

from functools import partial
from typing import NoReturn

from starlette.middleware.cors import CORSMiddleware
from starlette.responses import Response
from starlette.routing import BaseRoute, Route, Router, WebSocketRoute
from starlette.types import ASGIApp, Receive, Scope, Send

from gateway.doors import openapi
from gateway.doors.auth import Gate
from gateway.doors.delivery import SERVER_SEND, json_response
from gateway.doors.endpoint import Endpoint, Visit
from gateway.doors.front_ends import FrontEndDoors
from gateway.doors.http import HttpDoors
from gateway.doors.playground import serve_file
from gateway.doors.websocket import WebSocketDoor
from gateway.errors import GatewayError
from gateway.observe.monitor import Monitor
from gateway.runs.manager import Runs
from gateway.runs.services import Services

_HINT = "The base URL ends in /v1 for OpenAI's SDKs, and has no /v1 for any other client."


async def _describe(visit: Visit) -> Response:
    return json_response(openapi.document())


async def _scrape(monitor: Monitor, visit: Visit) -> Response:
    if visit.caller.parent or not visit.caller.trusted:
        raise GatewayError(403, "forbidden", "The metrics need a key, not an end user's token.")
    return Response(monitor.scrape(), media_type="text/plain; version=0.0.4")


class Doors:
    def __init__(self, services: Services, runs: Runs, gate: Gate, monitor: Monitor) -> None:
        settings = services.settings
        public = partial(Endpoint, gate, settings.limits.body_bytes, public=True)
        sockets = WebSocketDoor(settings, runs, gate)
        monitor.metrics.gauges["open_websockets"] = lambda: sockets.open_sockets
        metrics = Endpoint(gate, settings.limits.body_bytes, partial(_scrape, monitor))
        self.routes: list[BaseRoute] = [
            *HttpDoors(services, runs, gate).routes(),
            *FrontEndDoors(settings, runs, gate).routes(),
            WebSocketRoute("/v1/ws", sockets),
            Route("/metrics", metrics, methods=["GET"]),
            Route("/openapi.json", public(_describe), methods=["GET"]),
            Route("/", public(serve_file), methods=["GET"]),
            Route("/playground/{name}", public(serve_file), methods=["GET"]),
        ]
        self._gate = gate
        # Most requests are for these, and need not pay for the router's patterns and frames.
        self._plain_routes: dict[tuple[str | None, str], ASGIApp] = {
            ("POST", route.path): route.app
            for route in self.routes
            if isinstance(route, Route) and route.methods == {"POST"} and "{" not in route.path
        }
        self._router = Router([*self.routes, Route("/{rest:path}", public(self._no_route))], False)
        self._cors = CORSMiddleware(
            self._router,
            allow_origin_regex=".*",  # only origins that the gate allows get this far
            allow_methods=["GET", "POST", "DELETE"],
            allow_headers=["*"],
            allow_credentials="*" not in settings.allowed_origins,
            expose_headers=["x-run-id", "retry-after", "x-should-retry"],
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope["path"].removeprefix(scope.get("root_path", ""))
        app = self._plain_routes.get((scope.get("method"), path), self._router)
        for name, value in scope["headers"]:
            if name == b"origin" and self._gate.allows_origin(value.decode("latin-1")):
                app, scope[SERVER_SEND] = self._cors, send
        await app(scope, receive, send)

    async def _no_route(self, visit: Visit) -> NoReturn:
        request = visit.request
        if any(route.matches(request.scope)[0].value for route in self.routes):
            raise GatewayError(405, "method_not_allowed", f"{request.method} is not allowed here.")
        raise GatewayError(404, "not_found", f"No route {request.url.path[:200]}. {_HINT}")
