"""Carrying a request from one dialect to another: what can cross, and what is refused by name."""

from collections.abc import Container, Iterator, Mapping
from typing import Any, Literal, TypeVar

from msgspec import Struct

from gateway.errors import BadRequest
from gateway.messages import Json, Message, Prompt, present
from gateway.streaming.history import inexpressible
from gateway.streaming.jsontext import checked

T = TypeVar("T")

ACCOUNTING = frozenset(
    {"metadata", "store", "service_tier", "stream_options", "safety_identifier", "cache_control"}
    | {"prompt_cache_key", "prompt_cache_retention", "prompt_cache_options", "prediction"}
)
"""Fields that bear on cost, speed or records, but not on the answer."""

_NEUTRAL: Json = {
    "n": 1,
    "frequency_penalty": 0,
    "presence_penalty": 0,
    "logprobs": False,
    "top_logprobs": 0,
    "modalities": ["text"],
    "verbosity": "medium",
}


class Named(Struct, gc=False):
    name: str


class Typed(Struct, gc=False):
    type: str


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
    image_url: Image | None = None
    file: File | None = None
    cache_control: Any = None
    prompt_cache_breakpoint: Any = None


class _Choice(Struct, gc=False):
    type: str
    function: Named | None = None


class _Format(Struct, gc=False):
    type: str
    json_schema: Json = {}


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
    user: str | None = None


def checked_at(place: str, value: object, shape: type[T]) -> T:
    """`checked`, for a value that lies at `place` in its request."""
    try:
        return checked(value, shape)
    except BadRequest as error:
        inner = error.failure.param
        raise BadRequest(f"In `{place}`: {error}", f"{place}.{inner}" if inner else place) from None


def stray_field(fields: Mapping[str, Any], *known: Container[str]) -> str | None:
    """The first field that asks for something and is not among the known ones."""
    for name, value in fields.items():
        asks = value not in (None, [], {}, _NEUTRAL.get(name))
        if asks and not any(name in names for names in known):
            return name[:100]
    return None


def options_for(dialect: str, prompt: Prompt, also: Container[str]) -> Options:
    if name := stray_field(prompt.options, Options.__struct_fields__, ACCOUNTING, also):
        raise inexpressible(name, dialect)
    return checked(prompt.options, Options)


def functions_for(dialect: str, prompt: Prompt) -> Iterator[Json]:
    for position, tool in enumerate(prompt.tools):
        if not tool.get("function"):
            raise inexpressible(f"tools[{position}]", dialect)
        yield tool["function"] | present(cache_control=tool.get("cache_control"))


def parts_for(dialect: str, message: Message) -> list[Part]:
    """A message's content, once it is known that the rest of the message can cross."""
    chat = message.chat
    if message.role == "function" or chat.get("function_call"):
        raise inexpressible("function_call", dialect)
    if chat.get("audio"):
        raise inexpressible("audio", dialect)
    if not all(call.get("function") for call in message.calls):
        raise inexpressible("tool_calls.custom", dialect)
    content = chat.get("content") or chat.get("refusal") or []
    if isinstance(content, str):
        parts = [Part("text", content)]
    else:
        parts = [checked_at("messages.content", part, Part) for part in content]
    if message.role == "user" and chat.get("name"):  # neither dialect has a field for the speaker
        parts.insert(0, Part("text", f"{chat['name']}: "))
    return [Part("text", part.refusal) if part.type == "refusal" else part for part in parts]


def text_part(text: str) -> Json:
    return {"type": "text", "text": text}


def opaque_part(original: Json) -> Json:
    """Stands for what the common shape lacks, so that histories which differ in it still differ."""
    return {"type": "opaque", "opaque": original}


def common_message(role: str, parts: list[Json], **fields: Any) -> tuple[Json, str | None]:
    """The message in the common shape, and the name of a part of it that cannot cross."""
    opaque = next((part["opaque"]["type"][:100] for part in parts if "opaque" in part), None)
    content: object = parts
    if all(part["type"] == "text" for part in parts):  # not every server takes a list
        content = ("" if role == "assistant" else "\n\n").join(part["text"] for part in parts)
    if calls := fields.pop("tool_calls", None):
        content, fields["tool_calls"] = content or None, calls
    return {"role": role, "content": content} | fields, opaque
