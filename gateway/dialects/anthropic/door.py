"""A Messages request as a prompt."""

from collections.abc import Mapping
from functools import partial
from typing import Annotated, Literal

from msgspec import Meta, Struct

from gateway.commands import RunRequest
from gateway.config.headers import fits_header
from gateway.dialects import translation
from gateway.dialects.anthropic.blocks import NAME
from gateway.dialects.anthropic.history import instructions_of, messages_of
from gateway.dialects.anthropic.writer import MessageWriter
from gateway.dialects.base import Collector, Writer
from gateway.dialects.block_writer import BlockCollector
from gateway.dialects.drop_in import drop_in_request
from gateway.errors import BadRequest
from gateway.messages import Json, Message, Prompt, present
from gateway.streaming.jsontext import checked

_HARMLESS = ("speed", "diagnostics", "context_management")
_CHOICES = {"auto": "auto", "none": "none", "any": "required"}


class _Tool(Struct, gc=False):
    type: str | None = None
    name: str | None = None
    description: str | None = None
    input_schema: Json | None = None
    strict: bool | None = None
    input_examples: list[Json] | None = None

    def __post_init__(self) -> None:
        if self.type in (None, "custom") and (not self.name or self.input_schema is None):
            raise ValueError("a tool needs `name` and `input_schema`")


class _Choice(Struct, gc=False):
    type: Literal["auto", "any", "tool", "none"]
    name: str | None = None
    disable_parallel_tool_use: bool | None = None

    def __post_init__(self) -> None:
        if self.type == "tool" and not self.name:
            raise ValueError("a choice of one tool needs `name`")


class _Thinking(Struct, gc=False):
    type: str
    budget_tokens: int = 0


class _Format(Struct, gc=False):
    schema: Json


class _Output(Struct, gc=False):
    effort: str | None = None
    format: _Format | None = None


class _Metadata(Struct, gc=False):
    user_id: str | None = None


class _Request(Struct, gc=False):
    """The fields that can cross to another dialect."""

    messages: Annotated[list[Json], Meta(min_length=1)]
    model: Annotated[str, Meta(max_length=256)] | None = None
    system: str | list[Json] | None = None
    stream: bool | None = None
    max_tokens: Annotated[int, Meta(ge=0)] | None = None
    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    stop_sequences: list[str] | None = None
    tools: list[_Tool] | None = None
    tool_choice: _Choice | None = None
    thinking: _Thinking | None = None
    output_config: _Output | None = None
    metadata: _Metadata | None = None


def parse(body: Json, headers: Mapping[str, str]) -> tuple[RunRequest, Writer | Collector]:
    fields = checked(body, _Request)
    prompt_of = partial(_prompt_of, fields, headers.get("anthropic-beta"))
    request = drop_in_request(body, headers, prompt_of, stream=bool(fields.stream))
    writer = MessageWriter(show_thinking=not fields.thinking or fields.thinking.type != "disabled")
    return request, writer if fields.stream else BlockCollector(writer)


def _prompt_of(fields: _Request, beta: str | None, body: Json) -> Prompt:
    if beta and not fits_header(beta := beta.strip()):
        raise BadRequest("The `anthropic-beta` header must be plain ASCII.", "anthropic-beta")
    messages = [
        message
        for position, entry in enumerate(fields.messages)
        for message in messages_of(f"messages[{position}]", entry)
    ]
    apart = ("model", "system", "messages", "stream")
    return Prompt(
        model=fields.model or "",
        instructions=instructions_of(fields.system),
        messages=messages,
        tools=[_function(tool) for tool in fields.tools or () if tool.name],
        options=_options(fields),
        dialect=NAME,
        native={name: v for name, v in body.items() if name not in apart and v is not None},
        headers={"anthropic-beta": beta} if beta else {},
        opaque=_opaque(fields, body, messages[-1]),
    )


def _opaque(fields: _Request, body: Json, last: Message) -> str | None:
    for tool in fields.tools or ():
        if tool.type not in (None, "custom"):
            return f"tools.{tool.type[:100]}"
    if last.role == "assistant":  # other models would start anew instead of going on with it
        return "assistant prefill"
    if name := translation.stray_field(body.get("output_config") or {}, _Output.__struct_fields__):
        return f"output_config.{name}"
    return translation.stray_field(
        body, _Request.__struct_fields__, translation.ACCOUNTING, _HARMLESS
    )


def _function(tool: _Tool) -> Json:
    examples = {"examples": tool.input_examples} if tool.input_examples else {}
    function = present(
        name=tool.name,
        description=tool.description,
        parameters=(tool.input_schema or {}) | examples,
        strict=tool.strict,
    )
    return {"type": "function", "function": function}


def _options(fields: _Request) -> Json:
    output = fields.output_config or _Output()
    options = present(
        max_tokens=fields.max_tokens,
        temperature=fields.temperature,
        top_p=fields.top_p,
        top_k=fields.top_k,
        stop=fields.stop_sequences or None,
        reasoning_effort=output.effort or _effort(fields.thinking),
        user=fields.metadata.user_id if fields.metadata else None,
    )
    if output.format:
        schema = {"name": "answer", "schema": output.format.schema, "strict": True}
        options["response_format"] = {"type": "json_schema", "json_schema": schema}
    if choice := fields.tool_choice:
        named = {"type": "function", "function": {"name": choice.name}}
        options["tool_choice"] = _CHOICES.get(choice.type, named)
        if choice.disable_parallel_tool_use:
            options["parallel_tool_calls"] = False
    return options


def _effort(thinking: _Thinking | None) -> str | None:
    if not thinking or thinking.type != "enabled":
        return None
    budget = thinking.budget_tokens
    return "low" if budget < 4096 else "medium" if budget < 16384 else "high"
