"""A Responses request as a prompt."""

from collections.abc import Mapping
from functools import partial
from typing import Annotated, Literal

from msgspec import Meta, Raw, Struct
from msgspec.json import encode
from msgspec.structs import replace

from gateway.callers import Positive
from gateway.commands import RunRequest
from gateway.dialects import hints
from gateway.dialects.base import Collector, Writer
from gateway.dialects.block_writer import BlockCollector
from gateway.dialects.drop_in import drop_in_request
from gateway.dialects.responses.history import messages_of
from gateway.dialects.responses.items import NAME, run_of
from gateway.dialects.responses.settings import Choice, Reasoning, Text, configured
from gateway.dialects.responses.tools import Tool
from gateway.dialects.responses.writer import ResponseWriter
from gateway.errors import BadRequest
from gateway.events import ClientCall, Done, Event, Start, Token
from gateway.messages import Json, Message, Prompt, present
from gateway.streaming.jsontext import checked

_HARMLESS = ("truncation", "max_tool_calls", "client_metadata", "background")
_ECHOED: Json = {
    **dict.fromkeys(("instructions", "previous_response_id", "max_output_tokens", "reasoning")),
    **dict.fromkeys(("temperature", "top_p", "user")),
    "tools": [],
    "tool_choice": "auto",
    "parallel_tool_calls": True,
    "text": {"format": {"type": "text"}},
    "metadata": {},
    "store": True,
}


class _Request(Struct, gc=False):
    """The fields that can cross to another dialect."""

    input: str | list[Json] | None = None
    model: Annotated[str, Meta(max_length=256)] | None = None
    instructions: str | None = None
    previous_response_id: str | None = None
    store: bool | None = None
    stream: bool | None = None
    include: list[str] | None = None
    max_output_tokens: Positive | None = None
    temperature: float | None = None
    top_p: float | None = None
    tools: list[Tool] | None = None
    tool_choice: Literal["auto", "none", "required"] | Choice | None = None
    parallel_tool_calls: bool | None = None
    text: Text | None = None
    reasoning: Reasoning | None = None
    user: str | None = None


def parse(body: Json, headers: Mapping[str, str]) -> tuple[RunRequest, Writer | Collector]:
    fields = checked(body, _Request)
    for name in ("background", "conversation"):  # state at the upstream, which all callers share
        if body.get(name):
            raise BadRequest(f"This gateway has no `{name}`; see `previous_response_id`.", name)
    if not (fields.input or fields.previous_response_id or body.get("prompt")):
        raise BadRequest("`input` is missing or empty.", "input")
    request = drop_in_request(
        body, headers, partial(_prompt_of, fields), stream=bool(fields.stream)
    )
    previous = run_of(fields.previous_response_id) if fields.previous_response_id else None
    request = replace(request, keep=fields.store is not False, previous=previous)
    echoed = _ECHOED | present(**{name: body.get(name) for name in _ECHOED})
    writer = ResponseWriter(echoed | {"tools": Raw(encode(echoed["tools"]))})  # sent three times
    return request, writer if fields.stream else BlockCollector(writer)


def rebuilt(run: str, answer: list[Message]) -> Json:
    """A stored response whose body is missing, from the text and calls of its last message."""
    writer, last = ResponseWriter(dict(_ECHOED)), answer[-1:]
    events: list[Event] = [Start(run, 0, ""), *(Token(run, 0, m.text) for m in last if m.text)]
    for call in (call for message in last for call in message.calls if "function" in call):
        function = call["function"]
        events.append(ClientCall(run, 0, call["id"], function["name"], function["arguments"]))
    writer.write([*events, Done(run, 0, "stop", "", None, None)])
    return writer.whole()


def _prompt_of(fields: _Request, body: Json) -> Prompt:
    items = fields.input or []
    system = {"role": "system", "content": fields.instructions}
    apart = ("model", "instructions", "input", "previous_response_id", "stream")
    strays = hints.stray_fields(body, _Request.__struct_fields__, _HARMLESS)
    wants_logprobs = "message.output_text.logprobs" in (fields.include or ())
    prompt = Prompt(
        model=fields.model or "",
        instructions=[Message(system)] if fields.instructions else [],
        messages=messages_of(
            [{"role": "user", "content": items}] if isinstance(items, str) else items
        ),
        options=present(
            max_tokens=fields.max_output_tokens,
            temperature=fields.temperature,
            top_p=fields.top_p,
            parallel_tool_calls=fields.parallel_tool_calls,
            user=fields.user,
        ),
        dialect=NAME,
        native={name: v for name, v in body.items() if name not in apart and v is not None},
        opaque="include" if wants_logprobs else hints.first_binding(strays),
        hints=strays,
    )
    return configured(prompt, prompt.messages)
