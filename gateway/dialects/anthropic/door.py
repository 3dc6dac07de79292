"""A Messages request as a prompt."""

from collections.abc import Mapping
from functools import partial
from typing import Annotated, Literal

from msgspec import Meta, Struct

from gateway.commands import RunRequest
from gateway.config.headers import fits_header
from gateway.dialects import hints, web_search
from gateway.dialects.anthropic.blocks import NAME
from gateway.dialects.anthropic.history import Turn, instructions_of, messages_of
from gateway.dialects.anthropic.writer import MessageWriter
from gateway.dialects.base import Collector, Writer
from gateway.dialects.block_writer import BlockCollector
from gateway.dialects.common_shape import choice_of, portable_name
from gateway.dialects.drop_in import drop_in_request
from gateway.errors import BadRequest
from gateway.messages import Json, Message, Prompt, present
from gateway.streaming.jsontext import checked

_HARMLESS = ("speed", "diagnostics", "context_management")
_RUN_BY_CLIENTS = ("bash", "text_editor", "computer", "memory", "browser")
"""Tools that only the provider's own models know, and that an agent cannot do without."""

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

    messages: Annotated[list[Turn], Meta(min_length=1)]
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
    output_format: _Format | None = None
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
    messages = messages_of(body["messages"], fields.messages)
    tools = fields.tools or []
    functions = [_function(tool) for tool in tools if tool.type in (None, "custom")]
    others = [tool for tool in body.get("tools") or () if tool.get("type") not in (None, "custom")]
    forced = _forced(fields.tool_choice, others, has_functions=bool(functions))
    search = web_search.among(forced or others, forced=bool(forced))
    options = _options(fields)
    if search and forced:
        options["tool_choice"] = choice_of(web_search.TOOL)
    strays = hints.stray_fields(body, _Request.__struct_fields__, _HARMLESS)
    within = hints.stray_fields(body.get("output_config") or {}, _Output.__struct_fields__)
    apart = ("model", "system", "messages", "stream")
    return Prompt(
        model=fields.model or "",
        instructions=instructions_of(fields.system),
        messages=messages,
        tools=functions,
        options=options,
        dialect=NAME,
        native={name: v for name, v in body.items() if name not in apart and v is not None},
        headers={"anthropic-beta": beta} if beta else {},
        opaque=_opaque(others, messages[-1], strays) or ("tool_choice" if forced else None),
        hints=[
            *(hints.tool_hint(tool["type"]) for tool in others),
            *(f"output_config.{name}" for name in within),
            *strays,
        ],
        call_forms=_forms(tools),
        web_search=search,
    )


def _forms(tools: list[_Tool]) -> dict[str, Json]:
    """A tool that is not a function of its own name keeps that name in this dialect."""
    forms: dict[str, Json] = {}
    for tool in tools:
        name = tool.name or ""
        if (portable := portable_name(name)) != name or tool.type not in (None, "custom"):
            forms |= {portable: {NAME: {"name": name}}, name: {}}
    return forms


def _forced(choice: _Choice | None, others: list[Json], *, has_functions: bool) -> list[Json]:
    """Those of the provider's tools of which the model must call one."""
    if choice and choice.type == "tool":
        return [tool for tool in others if tool.get("name") == choice.name]
    return others if choice and choice.type == "any" and not has_functions else []


def _opaque(others: list[Json], last: Message, strays: list[str]) -> str | None:
    for tool in others:
        if tool["type"].startswith(_RUN_BY_CLIENTS):
            return hints.tool_hint(tool["type"])
    if last.role == "assistant":  # other models would start anew instead of going on with it
        return "assistant prefill"
    return hints.first_binding(strays)


def _function(tool: _Tool) -> Json:
    examples = {"examples": tool.input_examples} if tool.input_examples else {}
    function = present(
        name=portable_name(tool.name or ""),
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
    if shape := output.format or fields.output_format:
        schema = {"name": "answer", "schema": shape.schema, "strict": True}
        options["response_format"] = {"type": "json_schema", "json_schema": schema}
    if choice := fields.tool_choice:
        options["tool_choice"] = _CHOICES.get(choice.type) or choice_of(
            portable_name(choice.name or "")
        )
        if choice.disable_parallel_tool_use:
            options["parallel_tool_calls"] = False
    return options


def _effort(thinking: _Thinking | None) -> str | None:
    if not thinking or thinking.type != "enabled":
        return None
    budget = thinking.budget_tokens
    return "low" if budget < 4096 else "medium" if budget < 16384 else "high"
