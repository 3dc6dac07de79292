"""The routes that fetch and delete a stored response."""

from starlette.responses import Response

from gateway.dialects.responses import DOOR
from gateway.dialects.responses.door import rebuilt
from gateway.dialects.responses.items import run_of
from gateway.doors.auth import Gate
from gateway.doors.delivery import json_response
from gateway.doors.endpoint import Operation, Visit
from gateway.errors import BadRequest, NotFound
from gateway.messages import Message
from gateway.runs.erasure import Eraser
from gateway.runs.manager import Runs
from gateway.runs.services import Services
from gateway.store import responses


class StoredResponseDoors:
    def __init__(self, services: Services, runs: Runs, gate: Gate) -> None:
        self._store = services.store
        self._erase = Eraser(services, runs)

    @Operation("GET /v1/responses/{id}", "A stored response", error=DOOR.error)
    async def _retrieve(self, visit: Visit) -> Response:
        if visit.request.query_params.get("stream", "false").lower() != "false":
            raise BadRequest("A stored response cannot be streamed again.", "stream")
        run = run_of(visit.id)
        body = await responses.body(self._store, visit.caller.account, run)
        return json_response(body or rebuilt(run, await self._answer(visit)))

    @Operation("DELETE /v1/responses/{id}", "Erase a stored response", error=DOOR.error)
    async def _delete(self, visit: Visit) -> Response:
        await self._answer(visit)
        await self._erase.run(visit.caller, run_of(visit.id))
        return json_response({"id": visit.id, "object": "response", "deleted": True})

    async def _answer(self, visit: Visit) -> list[Message]:
        found = await responses.load(self._store, visit.caller.account, [run_of(visit.id)])
        if not found:
            raise NotFound("response", visit.id)
        return found.popitem()[1].answer
