"""The HTTP routes."""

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
from gateway.doors.auth import Gate, TokenRequest
from gateway.doors.delivery import RunResult, RunStream, json_response, while_connected
from gateway.doors.endpoint import JSON, SSE, Operation, Visit, sender_of
from gateway.errors import BadRequest, NotFound
from gateway.events import PublicEvent
from gateway.messages import Json
from gateway.runs.manager import Runs, RunState
from gateway.runs.rights import check_model, check_price
from gateway.runs.services import Services
from gateway.store import quotas
from gateway.store.plan import new_run_id
from gateway.streaming.jsontext import checked
from gateway.upstream import relay
from gateway.upstream.cost import cost_of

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


class HttpDoors:
    def __init__(self, services: Services, runs: Runs, gate: Gate) -> None:
        self._services = services
        self._settings = services.settings
        self._runs = runs
        self._gate = gate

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

    async def _listed_models(self, visit: Visit) -> list[Json]:
        key = self._gate.upstream_key(visit.headers)
        models = await relay.merged_models(self._services.router, self._settings, key)
        return [model for model in models if visit.caller.may_use_model(model["id"])]

    @Operation("GET /v1/models", "The models of all upstreams", error=chat.DOOR.error)
    async def _models(self, visit: Visit) -> Response:
        return json_response({"object": "list", "data": await self._listed_models(visit)})

    @Operation("GET /v1/models/{id:path}", "One model", error=chat.DOOR.error)
    async def _model(self, visit: Visit) -> Response:
        for model in await self._listed_models(visit):
            if model["id"] == visit.id:
                return json_response(model)
        raise NotFound("model", visit.id)

    @Operation(
        "POST /v1/embeddings", "OpenAI embeddings", [relay.EmbeddingsRequest], error=chat.DOOR.error
    )
    async def _embeddings(self, visit: Visit) -> Response:
        services, caller, body = self._services, visit.caller, await visit.json()
        check_model(caller, model := checked(body, relay.EmbeddingsRequest).model)
        key, id, router = self._gate.upstream_key(visit.headers), new_run_id(), services.router
        tokens, rates = 0, None
        if limited := quotas.is_limited(caller):
            await check_price(caller, model, router)
            rates = await router.rates(router.first_choice(model))
            await quotas.admit(services.store, caller, id, services.node)
        try:
            asking = relay.embeddings(router, self._settings, body, key)
            answer = (
                await while_connected(visit.request.scope, visit.request.receive, asking) or b""
            )
            if limited:  # one that its client left reports nothing, but is not free
                tokens = relay.tokens_used(answer) or len(msgspec.json.encode(body)) // 4
        finally:
            usage = {"prompt_tokens": tokens, "completion_tokens": 0, "total_tokens": tokens}
            services.writer.post(quotas.release(caller, id, tokens, cost_of(usage, rates) or 0))
        return json_response(answer)

    @Operation("GET /v1/tools", "The tools that the caller may use")
    async def _tools(self, visit: Visit) -> Response:
        tools = [
            registered.function
            | {"read_only": tool.read_only, "approval": bool(tool.approval)}
            | {"source": registered.source}
            for registered in self._services.registry.tools.values()
            if visit.caller.may_use_tool((tool := registered.tool).name)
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
