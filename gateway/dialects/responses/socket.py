"""Responses over a WebSocket: what a client sends, and the events that only a socket has."""

import re
import secrets
from itertools import takewhile
from typing import Annotated, Literal

from msgspec import Meta, Struct, field
from msgspec.json import encode

from gateway.dialects.failures import openai_error
from gateway.dialects.responses.history import messages_of
from gateway.errors import Failure
from gateway.messages import Json, present
from gateway.streaming.jsontext import checked

_UNCLOSED_EVENTS = re.compile(rb"\ndata: (.*)\}\n").findall


class _Caching(Struct):
    prewarm: bool | None = None


class Create(Struct):
    """The fields of `response.create` that concern the socket. The rest is a request's body."""

    stream_id: Annotated[str, Meta(min_length=1, max_length=256)] | None = None
    generate: bool | None = None
    prompt_cache_options: _Caching | None = None
    previous_response_id: str | None = None
    input: str | list[Json] | None = None

    @property
    def only_prepares(self) -> bool:
        caching = self.prompt_cache_options
        return self.generate is False or bool(caching and caching.prewarm)


class _Said(Struct):
    role: Literal["user"]
    type: Literal["message"] = "message"


class _SteerFields(Struct, forbid_unknown_fields=True):
    type: str
    previous_response_id: str
    input: Annotated[str, Meta(min_length=1)] | Annotated[list[_Said], Meta(min_length=1)]


class Steer(Struct):
    """A user's input for the successor of `response`."""

    response: str
    input: str | list[Json]
    id: str = field(default_factory=lambda: f"steer_{secrets.token_hex(12)}")

    @classmethod
    def of(cls, command: Json) -> "Steer":
        steer = cls(checked(command, _SteerFields).previous_response_id, command["input"])
        messages_of(_items_of(steer.input))
        return steer

    def event(self, stage: str, **fields: object) -> Json:
        steer = {"id": self.id, "previous_response_id": self.response}
        return {"type": f"response.steer.{stage}", "steer": steer, **fields}

    def pending(self, output: list[Json]) -> Json:
        stubs = [_stub(item) for item in output if item.get("call_id")]
        return self.event("pending", reason="waiting_for_required_input", required_input=stubs)

    def failed(self, code: str, message: str) -> Json:
        return steer_failed(self.event("failed")["steer"] | {"input": self.input}, code, message)


def steer_failed(steer: Json, code: str, message: str) -> Json:
    error = {"type": "invalid_request_error", "code": code, "message": message}
    return {"type": "response.steer.failed", "steer": steer, "error": error, "sequence_number": 0}


def _stub(call: Json) -> Json:
    """The result that a call is owed, less its content."""
    stub = {"type": f"{call['type']}_output", "call_id": call["call_id"]}
    if call["type"] == "tool_search_call":
        return stub | {"type": "tool_search_output", "execution": "client"}
    return stub | ({"name": call["name"]} if call["type"] == "function_call" else {})


def _items_of(given: str | list[Json] | None) -> list[Json]:
    if given and isinstance(given, str):
        return [{"role": "user", "content": given}]
    return given if isinstance(given, list) else []


def steered(given: str | list[Json] | None, steers: list[Steer]) -> list[Json]:
    """Steering goes first, but for the results, which providers want right after their calls."""
    items = _items_of(given)
    results = [*takewhile(lambda item: str(item.get("type")).endswith("_output"), items)]
    said = [item for steer in steers for item in _items_of(steer.input)]
    return results + said + items[len(results) :]


def error_event(failure: Failure) -> Json:
    headers = (failure.headers or {}) | present(**{"retry-after": failure.retry_after})
    error = openai_error(failure)["error"] | present(headers=headers or None)
    return {"type": "error", "status": failure.status, "error": error}


def ending_for(lane: str | None) -> bytes:
    return b',"stream_id":%b}' % encode(lane) if lane else b"}"


def texts_of(frames: bytes, ending: bytes) -> list[bytes]:
    """Server-sent events as the texts of a socket, each with its lane's `ending`."""
    return [event + ending for event in _UNCLOSED_EVENTS(frames)]
