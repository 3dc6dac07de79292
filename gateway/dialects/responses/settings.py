"""A Responses request's tools, reasoning and format, which items in its history can change."""

from collections.abc import Iterable, Iterator
from typing import Literal

from msgspec import Struct
from msgspec.structs import asdict, replace

from gateway.dialects import hints, web_search
from gateway.dialects.common_shape import Typed, checked_at, choice_of
from gateway.dialects.responses.items import NAME
from gateway.dialects.responses.tools import Declared, Tool, function_name
from gateway.messages import Json, Message, Prompt, present

_SUMMARIES = ("summary", "generate_summary")
_WITH_SETTINGS = ("additional_tools", "tool_search_output", "configuration_update")


class Choice(Struct, gc=False):
    type: str
    name: str | None = None
    namespace: str | None = None

    def __post_init__(self) -> None:
        if self.type in ("function", "custom") and not self.name:
            raise ValueError("a choice of one tool needs `name`")


class Text(Struct, gc=False):
    format: Json | None = None
    verbosity: str | None = None


class Reasoning(Struct, gc=False):
    effort: str | None = None


class _Settings(Struct, gc=False):
    tools: list[Tool] | Json | None = None
    tool_choice: Literal["auto", "none", "required"] | Choice | None = None
    text: Text | None = None
    reasoning: Reasoning | None = None


def configured(prompt: Prompt, history: Iterable[Message]) -> Prompt:
    """The prompt with the settings that hold after `history`, which may begin before its input."""
    declared, options, unknown = Declared(), dict(prompt.options), list(prompt.hints)
    opaque = None if prompt.opaque == "tool_choice" else prompt.opaque
    choice = None
    for given in (prompt.native or {}, *_items_with_settings(history)):
        settings = checked_at("input", given, _Settings)
        if isinstance(settings.tools, dict):
            opaque = opaque or "configuration_update.tools"
        else:
            declared.add(settings.tools)
        choice = choice or settings.tool_choice
        options |= _options(settings)
        for holder, shape in (("text", Text), ("reasoning", Reasoning)):
            strays = hints.stray_fields(
                given.get(holder) or {}, shape.__struct_fields__, _SUMMARIES
            )
            unknown += (f"{holder}.{name}" for name in strays)

    providers = [asdict(tool) for tool in declared.providers]
    forced = choice.type if isinstance(choice, Choice) else ""
    if isinstance(choice, Choice) and choice.name and forced in ("function", "custom"):
        forced, options["tool_choice"] = "", choice_of(function_name(choice.namespace, choice.name))
    elif choice:
        options["tool_choice"] = choice_of(web_search.TOOL) if forced else choice
    forces_any = choice == "required" and bool(providers) and not declared.functions
    return replace(
        prompt,
        tools=list(declared.functions.values()),
        options=options,
        opaque=opaque or declared.opaque or ("tool_choice" if forced or forces_any else None),
        hints=[*(hints.tool_hint(tool.type) for tool in declared.providers), *unknown],
        call_forms=declared.forms,
        web_search=web_search.among(
            providers, forced=forces_any or forced.startswith("web_search")
        ),
    )


def _items_with_settings(history: Iterable[Message]) -> Iterator[Json]:
    for message in history:
        item = message.native[0] if message.native and message.dialect == NAME else None
        if item and item.get("type") in _WITH_SETTINGS:
            yield item


def _options(settings: _Settings) -> Json:
    text = settings.text or Text()
    return present(
        response_format=_response_format(text.format) if text.format else None,
        verbosity=text.verbosity,
        reasoning_effort=settings.reasoning.effort if settings.reasoning else None,
    )


def _response_format(shape: Json) -> Json:
    kind = checked_at("text.format", shape, Typed).type
    rest = {name: value for name, value in shape.items() if name != "type"}
    return {"type": kind, "json_schema": rest} if kind == "json_schema" else {"type": kind}
