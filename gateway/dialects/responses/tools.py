"""The Responses API's kinds of tool as functions, and the form in which each call goes back."""

from typing import Any

from msgspec import Struct
from msgspec.json import encode

from gateway.dialects import free_text, hints
from gateway.dialects.common_shape import portable_name
from gateway.dialects.responses.items import NAME
from gateway.messages import Json, present

_BUILT_IN_CALLS = ("computer_call", "local_shell_call", "shell_call", "apply_patch_call")
"""Calls that the client runs, of tools that only the provider's own models know."""

CALLS = ("function_call", "custom_tool_call", "tool_search_call", *_BUILT_IN_CALLS)


class Tool(Struct, gc=False):
    type: str
    name: str | None = None
    description: str | None = None
    parameters: Json | None = None
    strict: bool | None = None
    format: Json | None = None
    execution: str | None = None
    environment: Any = None
    filters: Any = None
    tools: "list[Tool] | None" = None

    def __post_init__(self) -> None:
        if self.type in ("function", "custom") and not self.name:
            raise ValueError(f"a {self.type} tool needs `name`")


def function_name(namespace: object, name: str) -> str:
    """A tool with no namespace is said to be in `functions` or, if deferred, in its own."""
    if namespace and namespace not in ("functions", name):
        name = f"{str(namespace).removesuffix('__')}__{name}"
    return portable_name(name)


def called(item: Json) -> str:
    """The name of the function that stands for the tool of this call."""
    if item["type"] in ("function_call", "custom_tool_call"):
        return function_name(item.get("namespace"), str(item.get("name") or ""))
    return str(item["type"]).removesuffix("_call")


def arguments_of(item: Json) -> str:
    """A whole call's input, as that function's arguments."""
    if item["type"] == "custom_tool_call":
        return free_text.arguments(str(item.get("input") or ""))
    given = item.get("arguments") or item.get("action") or item.get("operation") or ""
    return given if isinstance(given, str) else encode(given).decode()


class Declared:
    """A request's tools, sorted by who runs them. A later one replaces its namesake."""

    def __init__(self) -> None:
        self.functions: dict[str, Json] = {}
        self.forms: dict[str, Json] = {}
        self.providers: list[Tool] = []
        self.opaque: str | None = None

    def add(self, tools: list[Tool] | None, namespace: Tool | None = None) -> None:
        for tool in tools or ():
            kind = tool.type
            if kind == "namespace":
                self.add(tool.tools, tool)
            elif kind in ("function", "custom"):
                form = present(
                    type="function_call" if kind == "function" else "custom_tool_call",
                    name=tool.name,
                    namespace=namespace and namespace.name,
                )
                self._add_function(tool, form, namespace.description if namespace else None)
            elif kind == "tool_search" and tool.execution == "client":
                self._add_function(tool, {"type": "tool_search_call", "execution": "client"}, None)
            elif call := _built_in_call(tool):
                self.forms[called({"type": call})] = {}
                self.opaque = self.opaque or hints.tool_hint(kind)
            else:
                self.providers.append(tool)

    def _add_function(self, tool: Tool, form: Json, context: str | None) -> None:
        name = called(form)
        description = f"{context}\n\n{tool.description or ''}" if context else tool.description
        if tool.type == "custom":
            function = free_text.function(name, description, tool.format)
        else:
            function = present(
                name=name, description=description, parameters=tool.parameters, strict=tool.strict
            )
        self.functions[name] = {"type": "function", "function": function}
        if tool.type != "function" or "namespace" in form or name != tool.name:
            self.forms[name] = {NAME: form}


def _built_in_call(tool: Tool) -> str | None:
    if isinstance(tool.environment, dict) and tool.environment.get("type") != "local":
        return None  # a shell in the provider's own container
    call = f"{tool.type.removesuffix('_use_preview')}_call"
    return call if call in _BUILT_IN_CALLS else None
