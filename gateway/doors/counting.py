"""Counting a request's tokens without running it."""

from starlette.responses import Response

from gateway.dialects import anthropic
from gateway.dialects.drop_in import GatewayFields
from gateway.doors.auth import Gate
from gateway.doors.delivery import json_response, while_connected
from gateway.doors.endpoint import JSON, Operation, Visit, sender_of
from gateway.runs.counting import count_tokens
from gateway.runs.manager import Runs
from gateway.runs.services import Services
from gateway.upstream.counting import TokenCount


class CountingDoors:
    def __init__(self, services: Services, runs: Runs, gate: Gate) -> None:
        self._services = services
        self._runs = runs
        self._gate = gate

    @Operation(
        "POST /v1/messages/count_tokens",
        "Count the tokens of a Messages request",
        [GatewayFields],
        {JSON: TokenCount},
        anthropic.DOOR.error,
    )
    async def _count(self, visit: Visit) -> Response:
        door, body = anthropic.DOOR, await visit.json()
        sender = sender_of(self._gate, visit.caller, door.name, visit.headers, None, body)
        plan, tools = await self._runs.plan(door.parse(body, visit.headers)[0], sender)
        counting = count_tokens(self._services, plan, tools, sender.upstream_key)
        count = await while_connected(visit.request.scope, visit.request.receive, counting)
        return json_response(TokenCount(count or 0))
