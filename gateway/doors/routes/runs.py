"""The routes that start a run, in any dialect, and those that follow or command one."""

from functools import partial

import msgspec
from msgspec.structs import replace
from starlette.responses import Response
from starlette.types import ASGIApp

from gateway.commands import Cursor, Resolution, Steering
from gateway.dialects import anthropic, chat, native, responses
from gateway.dialects.base import Door, Writer
from gateway.dialects.chat.door import ChatRequest
from gateway.dialects.drop_in import GatewayFields
from gateway.doors.delivery import RunResult, RunStream, json_response
from gateway.doors.endpoint import JSON, SSE, Operation, Visit
from gateway.doors.routes.base import Routes
from gateway.doors.senders import sender_of
from gateway.errors import BadRequest
from gateway.events import PublicEvent
from gateway.runs.manager import RunState
from gateway.streaming.jsontext import checked

_EVENTS = {SSE: PublicEvent}
_RUN = (
    native.RunFields,
    msgspec.defstruct(
        "RunOptions",
        [(field.name, field.type | None, None) for field in msgspec.structs.fields(ChatRequest)],
    ),
)


class Reply(msgspec.Struct):
    reply: str


def _starts_run(door: Door, operation: Operation) -> Operation:
    return replace(operation, error=door.error)(lambda self, visit: self._start(door, visit))


def _drop_in(door: Door, route: str, summary: str, *takes: object) -> Operation:
    gives = {JSON: dict, SSE: dict}
    return _starts_run(door, Operation(route, summary, [*takes, GatewayFields], gives))


class RunRoutes(Routes):
    _ask = _starts_run(
        native.CHAT_DOOR,
        Operation("POST /chat", "Ask, and get the whole reply", _RUN, {JSON: Reply}),
    )
    _stream = _starts_run(
        native.RUNS_DOOR,
        Operation("POST /v1/runs", "Start a run and stream its events", _RUN, _EVENTS),
    )
    _chat = _drop_in(chat.DOOR, "POST /v1/chat/completions", "OpenAI Chat Completions", ChatRequest)
    _responses = _drop_in(responses.DOOR, "POST /v1/responses", "OpenAI Responses")
    _messages = _drop_in(anthropic.DOOR, "POST /v1/messages", "Anthropic Messages")

    async def _start(self, door: Door, visit: Visit) -> ASGIApp:
        body, headers = await visit.json(), visit.headers
        key = headers.get("idempotency-key")
        sender = sender_of(self._gate, visit.caller, door.name, headers, key, body, visit.size)
        request, output = door.parse(body, headers)
        subscription = await self._runs.start(request, sender)
        if request.keep:
            output.on_whole = partial(self._runs.complete, visit.caller, subscription.run)
        if isinstance(output, Writer):
            return RunStream(subscription, output, door.error, self._settings.runs)
        return RunResult(subscription, output, door.error)

    @Operation(
        "GET /v1/runs/{id}/events", "Events after Last-Event-ID", gives=_EVENTS, query=["after"]
    )
    async def _events(self, visit: Visit) -> ASGIApp:
        # EventSource reconnects to the same URL, so its header is newer than the query.
        cursor = visit.headers.get("last-event-id") or visit.request.query_params.get("after", "0")
        try:
            after = msgspec.convert(cursor, Cursor, strict=False)
        except msgspec.ValidationError:
            raise BadRequest("`after` and Last-Event-ID must be an event's seq.", "after") from None
        subscription = await self._runs.subscribe(visit.caller, visit.id, after)
        if subscription is None:
            return Response(status_code=204)
        return RunStream(
            subscription, native.EventWriter(), native.error_body, self._settings.runs, resumed=True
        )

    @Operation("POST /v1/runs/{id}/cancel", "Cancel a run")
    async def _cancel(self, visit: Visit) -> Response:
        await self._runs.cancel(visit.caller, visit.id)
        return json_response({"id": visit.id})

    @Operation("POST /v1/runs/{id}/resolve", "Answer a tool_request", [Resolution])
    async def _resolve(self, visit: Visit) -> Response:
        resolution = checked(await visit.json("arguments"), Resolution)
        await self._runs.resolve(visit.caller, visit.id, resolution)
        return json_response({"id": visit.id, "call": resolution.call})

    @Operation("POST /v1/runs/{id}/steer", "Add a message to a run that is going", [Steering])
    async def _steer(self, visit: Visit) -> Response:
        message = checked(await visit.json(), Steering).message
        await self._runs.steer(visit.caller, visit.id, message)
        return json_response({"id": visit.id})

    @Operation("GET /v1/runs/{id}", "A run's state", gives={JSON: RunState})
    async def _run(self, visit: Visit) -> Response:
        return json_response(await self._runs.describe(visit.caller, visit.id))
