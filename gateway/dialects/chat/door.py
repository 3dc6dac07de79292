"""A Chat Completions request as a prompt."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from gateway.callers import Positive
from gateway.commands import RunRequest
from gateway.dialects import hints, web_search
from gateway.dialects.base import Collector, Writer
from gateway.dialects.chat.writer import ChunkWriter, CompletionCollector
from gateway.dialects.drop_in import drop_in_request
from gateway.messages import Json, Message, Prompt
from gateway.streaming.jsontext import checked


class _Part(Struct, gc=False):
    type: str
    text: str | None = None


class _Function(Struct, gc=False):
    name: str
    description: str | None = None
    parameters: dict[str, Any] | None = None


class _Called(Struct, gc=False):
    name: str
    arguments: str | None = None


class _Call(Struct, gc=False):
    id: str
    function: _Called | None = None
    custom: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        if self.function is None and self.custom is None:
            raise ValueError("a tool call needs `function`")


class _Message(Struct, gc=False):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: str | list[_Part] | None = None
    tool_calls: list[_Call] | None = None
    tool_call_id: str | None = None

    def __post_init__(self) -> None:
        if self.role == "tool" and self.tool_call_id is None:
            raise ValueError("a tool message needs `tool_call_id`")
        if self.content is None and self.role not in ("assistant", "function"):
            raise ValueError(f"a {self.role} message needs `content`")


class _Tool(Struct, gc=False):
    type: str = "function"
    function: _Function | None = None

    def __post_init__(self) -> None:
        if self.type == "function" and self.function is None:
            raise ValueError("a function tool needs `function`")


class _StreamOptions(Struct, gc=False):
    include_usage: bool | None = None


class ChatRequest(Struct, gc=False):
    """The fields that the gateway reads. Any other is passed on."""

    messages: Annotated[list[_Message], Meta(min_length=1)]
    model: Annotated[str, Meta(max_length=256)] | None = None
    tools: list[_Tool] | None = None
    tool_choice: str | dict[str, Any] | None = None
    stream: bool | None = None
    stream_options: _StreamOptions | None = None
    n: Positive | None = None
    temperature: float | None = None
    top_p: float | None = None
    max_tokens: int | None = None
    max_completion_tokens: int | None = None
    stop: str | list[str] | None = None
    response_format: dict[str, Any] | None = None
    user: str | None = None


def prompt_of(body: Json) -> Prompt:
    """Consumes `body`, which must have passed as a `ChatRequest`."""
    body.pop("stream", None)
    tools = body.pop("tools", None) or []
    others = [tool for tool in tools if tool.get("type", "function") != "function"]
    customs = [tool.get("custom") for tool in others if tool["type"] == "custom"]
    providers = [tool for tool in others if tool["type"] != "custom"]
    is_forced = bool(providers) and providers == tools and body.get("tool_choice") == "required"
    if body.get("web_search_options") is not None:
        providers.append({"type": "web_search"})
    return Prompt(
        model=body.pop("model", None) or "",
        messages=[Message(message) for message in body.pop("messages")],
        tools=tools,
        options=body,
        opaque="tool_choice" if is_forced else None,
        hints=[hints.tool_hint(tool["type"]) for tool in providers],
        call_forms={str(c.get("name")): {"type": "custom"} for c in customs if isinstance(c, dict)},
        web_search=web_search.among(providers, forced=is_forced),
    )


def parse(body: Json, headers: Mapping[str, str]) -> tuple[RunRequest, Writer | Collector]:
    fields = checked(body, ChatRequest)
    if body.get("functions"):  # cannot be combined with `tools`
        body.setdefault("server_tools", [])
    request = drop_in_request(body, headers, prompt_of, stream=bool(fields.stream))
    if not fields.stream:
        return request, CompletionCollector()
    return request, ChunkWriter(bool(fields.stream_options and fields.stream_options.include_usage))
