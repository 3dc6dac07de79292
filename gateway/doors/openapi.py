"""The OpenAPI document and the events' JSON Schema, generated from the types."""

import re

import msgspec

from gateway.commands import Resolution
from gateway.dialects.chat.door import ChatRequest
from gateway.dialects.drop_in import GatewayFields
from gateway.dialects.native import RunFields
from gateway.doors.auth import TokenRequest
from gateway.errors import Failure
from gateway.events import PublicEvent
from gateway.messages import Json
from gateway.runs.conversations import Conversation
from gateway.runs.manager import RunState
from gateway.upstream.relay import EmbeddingsRequest
from gateway.version import __version__

_JSON, _SSE, _TEXT = "application/json", "text/event-stream", "text/plain"
_RUN = (
    RunFields,
    msgspec.defstruct(
        "RunOptions",
        [(field.name, field.type | None, None) for field in msgspec.structs.fields(ChatRequest)],
    ),
)


class Error(msgspec.Struct):
    error: Failure


class Reply(msgspec.Struct):
    reply: str


# Route: summary, the types that the body must all match, and the answer's type by media type.
_OPERATIONS: dict[str, tuple[str, tuple[object, ...], dict[str, object]]] = {
    "POST /chat": ("Ask, and get the whole reply", _RUN, {_JSON: Reply}),
    "POST /v1/runs": ("Start a run and stream its events", _RUN, {_SSE: PublicEvent}),
    "GET /v1/runs/{id}": ("A run's state", (), {_JSON: RunState}),
    "DELETE /v1/runs/{id}": ("Cancel a run and delete it", (), {}),
    "GET /v1/runs/{id}/events": ("Events after Last-Event-ID or ?after=", (), {_SSE: PublicEvent}),
    "POST /v1/runs/{id}/cancel": ("Cancel a run", (), {_JSON: dict}),
    "POST /v1/runs/{id}/resolve": ("Answer a tool_request", (Resolution,), {_JSON: dict}),
    "GET /v1/conversations/{id}": ("A conversation's history", (), {_JSON: Conversation}),
    "DELETE /v1/conversations/{id}": ("Delete a conversation and its runs", (), {}),
    "POST /v1/chat/completions": (
        "OpenAI Chat Completions",
        (ChatRequest, GatewayFields),
        {_JSON: dict, _SSE: dict},
    ),
    "POST /v1/responses": ("OpenAI Responses", (GatewayFields,), {_JSON: dict, _SSE: dict}),
    "POST /v1/messages": ("Anthropic Messages", (GatewayFields,), {_JSON: dict, _SSE: dict}),
    "POST /v1/ag-ui": ("AG-UI", (dict,), {_SSE: dict}),
    "POST /v1/ai-sdk": ("AI SDK UI message stream", (dict,), {_SSE: dict}),
    "GET /v1/ai-sdk/{id}/stream": ("Resume an AI SDK chat", (), {_SSE: dict}),
    "POST /v1/embeddings": ("OpenAI embeddings, relayed", (EmbeddingsRequest,), {_JSON: dict}),
    "GET /v1/models": ("The models of all upstreams", (), {_JSON: dict}),
    "GET /v1/models/{id}": ("One model", (), {_JSON: dict}),
    "GET /v1/tools": ("The tools that the caller may use", (), {_JSON: dict}),
    "POST /v1/tokens": ("Mint a token for one end user", (TokenRequest,), {_JSON: dict}),
    "GET /healthz": ("200 while runs can be started", (), {_JSON: dict}),
    "GET /metrics": ("Prometheus metrics", (), {_TEXT: str}),
}


def events_schema() -> Json:
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": "Event"}
    return dialect | msgspec.json.schema(PublicEvent)


def document() -> Json:
    components: Json = {}

    def schema(shape: object) -> Json:
        [reference], found = msgspec.json.schema_components(
            [shape], ref_template="#/components/schemas/{name}"
        )
        components.update(found)
        return reference

    paths: Json = {}
    for route, (summary, shapes, answers) in _OPERATIONS.items():
        method, path = route.split()
        content = {media: {"schema": schema(shape)} for media, shape in answers.items()}
        success = {"200": {"description": "Success", "content": content}}
        failure = {"description": "Failure", "content": {_JSON: {"schema": schema(Error)}}}
        if GatewayFields in shapes or "models" in path or EmbeddingsRequest in shapes:
            failure = {"description": "Failure, in the shape of that protocol"}
        operation: Json = {
            "summary": summary,
            "operationId": "_".join(re.findall(r"\w+", route.lower())),
            "responses": (success if answers else {"204": {"description": "Done"}})
            | {"default": failure},
        }
        if "{id}" in path:
            id = {"name": "id", "in": "path", "required": True, "schema": {"type": "string"}}
            operation["parameters"] = [id]
        if shapes:
            body = {_JSON: {"schema": {"allOf": [schema(shape) for shape in shapes]}}}
            operation["requestBody"] = {"required": True, "content": body}
        paths.setdefault(path, {})[method.lower()] = operation
    return {
        "openapi": "3.1.0",
        "info": {"title": "streaming-tool-gateway", "version": __version__},
        "paths": paths,
        "security": [{"key": []}, {}],
        "components": {
            "schemas": components,
            "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}},
        },
    }
