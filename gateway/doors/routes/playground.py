"""Serves the playground's static files."""

from pathlib import Path

from starlette.responses import Response

from gateway.doors.endpoint import Operation, Visit
from gateway.doors.routes.base import Routes
from gateway.errors import GatewayError

_FOLDER = Path(__file__).parents[2] / "playground"
_TYPES = {
    ".html": "text/html",
    ".js": "text/javascript",
    ".ts": "text/plain",
    ".css": "text/css",
    ".svg": "image/svg+xml",
}
_HEADERS = {
    "content-security-policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "connect-src 'self'; img-src 'self' data:; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
    "referrer-policy": "no-referrer",
    "cache-control": "no-cache",
}


class PlaygroundRoutes(Routes):
    @Operation("GET /", public=True)
    async def _page(self, visit: Visit) -> Response:
        return _file("index.html")

    @Operation("GET /playground/{id}", public=True)
    async def _part(self, visit: Visit) -> Response:
        return _file(visit.id)


def _file(name: str) -> Response:
    for path in _FOLDER.iterdir():
        if path.name == name and path.suffix in _TYPES:
            return Response(path.read_bytes(), headers=_HEADERS, media_type=_TYPES[path.suffix])
    raise GatewayError(404, "not_found", "The playground has no such file.")
