"""A Responses request as a prompt."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Annotated, Literal

from msgspec import Meta, Struct
from msgspec.structs import replace

from gateway.callers import Positive
from gateway.commands import RunRequest
from gateway.dialects import translation
from gateway.dialects.base import Collector, Writer
from gateway.dialects.block_writer import BlockCollector
from gateway.dialects.drop_in import drop_in_request
from gateway.dialects.responses.history import messages_of
from gateway.dialects.responses.items import NAME, run_of
from gateway.dialects.responses.writer import ResponseWriter
from gateway.errors import BadRequest
from gateway.messages import Json, Message, Prompt, present
from gateway.streaming.jsontext import checked

_HARMLESS = ("truncation", "max_tool_calls", "client_metadata", "background")
_SUMMARIES = ("summary", "generate_summary")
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


class _Tool(Struct, gc=False):
    type: str
    name: str | None = None
    description: str | None = None
    parameters: Json | None = None
    strict: bool | None = None
    tools: "list[_Tool] | None" = None

    def __post_init__(self) -> None:
        if self.type == "function" and not self.name:
            raise ValueError("a function tool needs `name`")


class _Choice(Struct, gc=False):
    type: str
    name: str | None = None

    def __post_init__(self) -> None:
        if self.type == "function" and not self.name:
            raise ValueError("a choice of one function needs `name`")


class _Text(Struct, gc=False):
    format: Json | None = None
    verbosity: str | None = None


class _Reasoning(Struct, gc=False):
    effort: str | None = None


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
    tools: list[_Tool] | None = None
    tool_choice: Literal["auto", "none", "required"] | _Choice | None = None
    parallel_tool_calls: bool | None = None
    text: _Text | None = None
    reasoning: _Reasoning | None = None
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
    writer = ResponseWriter(_ECHOED | present(**{name: body.get(name) for name in _ECHOED}))
    return request, writer if fields.stream else BlockCollector(writer)


def _prompt_of(fields: _Request, body: Json) -> Prompt:
    items = fields.input or []
    system = {"role": "system", "content": fields.instructions}
    apart = ("model", "instructions", "input", "previous_response_id", "stream")
    return Prompt(
        model=fields.model or "",
        instructions=[Message(system)] if fields.instructions else [],
        messages=messages_of(
            [{"role": "user", "content": items}] if isinstance(items, str) else items
        ),
        tools=list(_functions(fields.tools)),
        options=_options(fields),
        dialect=NAME,
        native={name: v for name, v in body.items() if name not in apart and v is not None},
        opaque=_opaque(fields, body),
    )


def _opaque(fields: _Request, body: Json) -> str | None:
    for tool in fields.tools or ():
        if tool.type != "function":
            return f"tools.{tool.type[:100]}"
    if isinstance(fields.tool_choice, _Choice) and fields.tool_choice.type != "function":
        return "tool_choice"
    if "message.output_text.logprobs" in (fields.include or ()):
        return "include"
    for holder, shape in (("text", _Text), ("reasoning", _Reasoning)):
        given = body.get(holder) or {}
        if name := translation.stray_field(given, shape.__struct_fields__, _SUMMARIES):
            return f"{holder}.{name}"
    return translation.stray_field(
        body, _Request.__struct_fields__, translation.ACCOUNTING, _HARMLESS
    )


def _functions(tools: list[_Tool] | None) -> Iterator[Json]:
    for tool in tools or ():
        yield from _functions(tool.tools)  # a namespace
        if tool.type == "function":
            function = present(
                name=tool.name,
                description=tool.description,
                parameters=tool.parameters,
                strict=tool.strict,
            )
            yield {"type": "function", "function": function}


def _options(fields: _Request) -> Json:
    text, choice = fields.text or _Text(), fields.tool_choice
    return present(
        max_tokens=fields.max_output_tokens,
        temperature=fields.temperature,
        top_p=fields.top_p,
        tool_choice=(
            {"type": "function", "function": {"name": choice.name}}
            if isinstance(choice, _Choice)
            else choice
        ),
        parallel_tool_calls=fields.parallel_tool_calls,
        response_format=_response_format(text.format) if text.format else None,
        verbosity=text.verbosity,
        reasoning_effort=fields.reasoning.effort if fields.reasoning else None,
        user=fields.user,
    )


def _response_format(shape: Json) -> Json:
    kind = translation.checked_at("text.format", shape, translation.Typed).type
    rest = {name: value for name, value in shape.items() if name != "type"}
    return {"type": kind, "json_schema": rest} if kind == "json_schema" else {"type": kind}
