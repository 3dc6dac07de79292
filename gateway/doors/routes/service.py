"""The routes about the gateway itself: its tools, its tokens and its health."""

from starlette.responses import Response

from gateway.doors.auth import TokenRequest
from gateway.doors.delivery import json_response
from gateway.doors.endpoint import Operation, Visit
from gateway.doors.routes.base import Routes
from gateway.streaming.jsontext import checked


class ServiceRoutes(Routes):
    @Operation("GET /v1/tools", "The tools that the caller may use", query=["model"])
    async def _tools(self, visit: Visit) -> Response:
        caller, model = visit.caller, visit.request.query_params.get("model", "")
        if caller.may_use_model(model) and (agent := self._services.router.agents.get(model)):
            caller = agent.narrowing(caller)
        tools = [
            registered.function
            | {"read_only": tool.read_only, "approval": bool(tool.approval)}
            | {"source": registered.source}
            for registered in self._services.registry.tools.values()
            if caller.may_use_tool((tool := registered.tool).name)
        ]
        return json_response({"object": "list", "data": tools})

    @Operation("POST /v1/tokens", "Mint a token for one end user", [TokenRequest])
    async def _mint(self, visit: Visit) -> Response:
        wish = checked(await visit.json(), TokenRequest)
        return json_response(await self._gate.mint(visit.caller, wish))

    @Operation("GET /healthz", "200 while runs can be started", public=True)
    async def _health(self, visit: Visit) -> Response:
        node = self._runs.node
        is_down = node.store_problem or self._services.writer.is_failing
        status = "stopping" if node.draining else "store_unavailable" if is_down else "ok"
        return json_response({"status": status}, 200 if status == "ok" else 503)
