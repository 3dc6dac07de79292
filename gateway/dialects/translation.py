"""Out of the common shape, into another dialect: what can cross, and what is refused by name."""

from collections.abc import Container, Iterator
from typing import Any, Literal

from msgspec import Struct

from gateway.dialects import documents, free_text, hints
from gateway.dialects.common_shape import checked_at
from gateway.errors import BadRequest
from gateway.messages import Json, Prompt, present
from gateway.streaming.jsontext import checked


class Named(Struct, gc=False):
    name: str


class Image(Struct, gc=False):
    url: str
    detail: str | None = None


class File(Struct, gc=False):
    file_data: str | None = None
    file_id: str | None = None
    filename: str | None = None


class Part(Struct, gc=False):
    type: str
    text: str | None = None
    refusal: str | None = None
    image_url: Image | str | None = None
    file: File | None = None
    cache_control: Any = None
    prompt_cache_breakpoint: Any = None

    @property
    def image(self) -> Image | None:
        return Image(self.image_url) if isinstance(self.image_url, str) else self.image_url


class _Choice(Struct, gc=False):
    type: str
    function: Named | None = None
    custom: Named | None = None


class _Format(Struct, gc=False):
    type: str
    json_schema: Json | None = None
    schema: Json | None = None


class _Custom(Struct, gc=False):
    name: str
    description: str | None = None
    format: Json | None = None
    input: str = ""


class _Reasoning(Struct, gc=False):
    effort: str | None = None


class Options(Struct, gc=False):
    """The common shape's options that both other dialects have."""

    max_tokens: int | None = None
    max_completion_tokens: int | None = None
    temperature: float | None = None
    top_p: float | None = None
    tool_choice: Literal["auto", "none", "required"] | _Choice | None = None
    parallel_tool_calls: bool | None = None
    response_format: _Format | None = None
    reasoning_effort: str | None = None
    reasoning: _Reasoning | None = None
    user: str | None = None

    @property
    def effort(self) -> str | None:
        return (self.reasoning and self.reasoning.effort) or self.reasoning_effort


def options_for(dialect: str, prompt: Prompt, taken: Container[str]) -> Options:
    if name := hints.first_binding(hints.stray_fields(prompt.options, taken)):
        raise inexpressible(name, dialect)
    return checked(prompt.options, Options)


def choice_for(dialect: str, options: Options) -> str | Named | None:
    choice = options.tool_choice
    if choice is None or isinstance(choice, str):
        return choice
    if named := choice.function or choice.custom:
        return named
    raise inexpressible("tool_choice", dialect)


def format_for(dialect: str, options: Options) -> Json | None:
    """The answer's format: its `type`, and for a schema also `name` and `schema`."""
    if not (shape := options.response_format):
        return None
    fields = shape.json_schema or {}
    if fields and "schema" not in fields and "type" in fields:  # servers differ on where it goes
        fields = {"schema": {name: value for name, value in fields.items() if name != "name"}}
    if schema := fields.get("schema") or shape.schema:
        name = fields.get("name") or "answer"
        return fields | {"type": "json_schema", "name": name, "schema": schema}
    if shape.type not in ("text", "json_object", "json_schema"):
        raise inexpressible("response_format", dialect)
    return {"type": "text" if shape.type == "text" else "json_object"}


def functions_for(prompt: Prompt) -> Iterator[Json]:
    for position, tool in enumerate(prompt.tools):
        if function := tool.get("function"):
            schema = function.get("arguments")  # what some servers call the parameters
            known = present(parameters=schema if isinstance(schema, dict) else None)
            yield known | function | present(cache_control=tool.get("cache_control"))
        elif tool.get("type") == "custom":
            custom = checked_at(f"tools[{position}]", tool.get("custom"), _Custom)
            grammar = checked_at("grammar", (custom.format or {}).get("grammar") or {}, Json)
            yield free_text.function(custom.name, custom.description, grammar)


def call_for(call: Json) -> Json:
    """A past call's `name` and `arguments`."""
    function: Json | None = call.get("function")
    if function:
        return function
    custom = checked_at("tool_calls.custom", call.get("custom"), _Custom)
    return {"name": custom.name, "arguments": free_text.arguments(custom.input)}


def content_for(dialect: str, chat: Json) -> str | list[Part]:
    """A message's content, once it is known that the rest of the message can cross."""
    if chat["role"] == "function" or chat.get("function_call"):
        raise inexpressible("function_call", dialect)
    if chat.get("audio"):
        raise inexpressible("audio", dialect)
    content = chat.get("content") or chat.get("refusal") or ""
    speaker = chat["role"] == "user" and chat.get("name")  # neither dialect has a field for that
    if not isinstance(content, str):
        given = checked_at("messages.content", content, list[Part])
        parts = [_as_text(part) or part for part in given if part.type != "thinking"]
    elif speaker:
        parts = [Part("text", content)]
    else:
        return content
    return [Part("text", f"{speaker}: "), *parts] if speaker else parts


def _as_text(part: Part) -> Part | None:
    text = documents.text_in(part.file.file_data, part.file.filename) if part.file else part.refusal
    return None if text is None else Part("text", text, cache_control=part.cache_control)


def inexpressible(what: str, dialect: str) -> BadRequest:
    return BadRequest(f"`{what}` cannot be expressed to this model's {dialect} upstream.", what)
