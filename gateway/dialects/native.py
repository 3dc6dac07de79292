"""The gateway's own protocol: run requests in, typed events out."""

from collections.abc import Mapping, Sequence
from typing import Annotated

from msgspec import Meta
from msgspec.json import encode
from msgspec.structs import replace

from gateway.commands import Name, Ref, RunRequest
from gateway.dialects.base import Collector, Door, Writer
from gateway.dialects.chat.door import ChatRequest, prompt_of
from gateway.dialects.drop_in import GatewayFields
from gateway.errors import BadRequest, Failure
from gateway.events import Done, Event, Token
from gateway.messages import Json
from gateway.streaming.jsontext import checked


class RunFields(GatewayFields, gc=False):
    message: str | None = None
    conversation: Name | None = None
    rewind: Annotated[int, Meta(ge=0, le=2**31)] = 0
    detach: bool = False
    ref: Ref = None


def run_request(body: Json) -> RunRequest:
    fields = checked(body, RunFields)
    for name in RunFields.__struct_fields__:
        body.pop(name, None)
    if (fields.message is None) == (body.get("messages") is None):
        raise BadRequest("Send either `message` or `messages`.", "message")
    if fields.message is not None:
        if not fields.message:
            raise BadRequest("`message` is empty.", "message")
        body["messages"] = [{"role": "user", "content": fields.message}]
    checked(body, ChatRequest)
    return RunRequest(
        prompt=prompt_of(body),
        server_tools=fields.server_tools,
        max_rounds=fields.max_rounds,
        conversation=fields.conversation,
        rewind=fields.rewind,
        detach=fields.detach,
        ref=fields.ref,
        interactive=True,
    )


def error_body(failure: Failure) -> Json:
    return {"error": failure}


class EventWriter(Writer):
    # With a blank line after it, some SDKs dispatch an empty event once they have seen an id.
    heartbeat = b": ping\n"

    def write(self, events: Sequence[Event]) -> bytes:
        frames = []
        for event in events:
            kind = b"token" if type(event) is Token else str(event.__struct_config__.tag).encode()
            frames.append(b"event: %b\nid: %d\ndata: %b\n\n" % (kind, event.seq, encode(event)))
        return b"".join(frames)


class ReplyCollector(Collector):
    _reply = ""

    def collect(self, events: Sequence[Event]) -> None:
        if type(done := events[-1]) is Done:
            self._reply = done.text or done.refusal or ""

    def result(self) -> bytes:
        return encode({"reply": self._reply})


def _parse_run(body: Json, headers: Mapping[str, str]) -> tuple[RunRequest, Writer]:
    return run_request(body), EventWriter()


def _parse_chat(body: Json, headers: Mapping[str, str]) -> tuple[RunRequest, Collector]:
    request = run_request(body)
    if request.prompt.tools:
        raise BadRequest("/chat cannot call a client's `tools`; use /v1/runs.", "tools")
    return replace(request, interactive=False), ReplyCollector()


RUNS_DOOR = Door(name="runs", parse=_parse_run, error=error_body)
CHAT_DOOR = Door(name="simple", parse=_parse_chat, error=error_body)
