"""The routes that ask an upstream without a run: its models, embeddings and token counts."""

from collections.abc import Coroutine
from typing import Any, TypeVar

import msgspec
from starlette.responses import Response

from gateway.dialects import anthropic, chat
from gateway.dialects.drop_in import GatewayFields
from gateway.doors.delivery import json_response, while_connected
from gateway.doors.endpoint import JSON, Operation, Visit
from gateway.doors.routes.base import Routes
from gateway.doors.senders import sender_of
from gateway.errors import NotFound
from gateway.messages import Json
from gateway.runs.rights import check_model, check_price
from gateway.store import quotas
from gateway.store.plan import new_run_id
from gateway.streaming.jsontext import checked
from gateway.upstream.cost import cost_of
from gateway.upstream.counting import TokenCount
from gateway.upstream.embeddings import EmbeddingsRequest, embed, tokens_used
from gateway.upstream.model_list import merged_models

T = TypeVar("T")


class ModelRoutes(Routes):
    async def _listed_models(self, visit: Visit) -> list[Json]:
        key = self._gate.upstream_key(visit.headers)
        models = await merged_models(self._services.router, self._settings, key)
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
        "POST /v1/embeddings", "OpenAI embeddings", [EmbeddingsRequest], error=chat.DOOR.error
    )
    async def _embeddings(self, visit: Visit) -> Response:
        services, caller, body = self._services, visit.caller, await visit.json()
        check_model(caller, model := checked(body, EmbeddingsRequest).model)
        key, id, router = self._gate.upstream_key(visit.headers), new_run_id(), services.router
        tokens, rates = 0, None
        if limited := quotas.is_limited(caller):
            await check_price(caller, model, router)
            rates = await router.rates(router.first_choice(model))
            await quotas.admit(services.store, caller, id, services.node)
        try:
            asking = embed(router, self._settings, body, key)
            answer = await _unless_left(visit, asking) or b""
            if limited:  # if the client left, no usage is reported, but the call is not free
                tokens = tokens_used(answer) or len(msgspec.json.encode(body)) // 4
        finally:
            usage = {"prompt_tokens": tokens, "completion_tokens": 0, "total_tokens": tokens}
            services.writer.post(quotas.release(caller, id, tokens, cost_of(usage, rates) or 0))
        return json_response(answer)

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
        request, _ = door.parse(body, visit.headers)
        counting = self._runs.count_tokens(request, sender)
        return json_response(TokenCount(await _unless_left(visit, counting) or 0))


async def _unless_left(visit: Visit, work: Coroutine[Any, Any, T]) -> T | None:
    return await while_connected(visit.request.scope, visit.request.receive, work)
