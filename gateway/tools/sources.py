"""Turns the settings into tool sources."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from gateway.config.mcp_json import read_servers
from gateway.config.tool_settings import McpSettings, ToolSettings
from gateway.tools import builtin
from gateway.tools.base import Tool, ToolSource
from gateway.tools.function import as_tool
from gateway.tools.http import http_tool
from gateway.tools.listed import ListedSource
from gateway.tools.modules import load_tools
from gateway.tools.names import Names
from gateway.tools.web import Web


@dataclass(frozen=True)
class FixedSource:
    """Tools that are known before the gateway starts."""

    name: str
    tools: Sequence[Tool]
    web: Web | None = None
    problem: None = None
    skipped: Sequence[str] = ()

    async def start(self, changed: Callable[[], None]) -> None:
        pass

    async def close(self) -> None:
        if self.web:
            await self.web.close()


def build_sources(
    settings: ToolSettings,
    servers: dict[str, McpSettings],
    given: Sequence[Tool | Callable[..., Any]],
) -> tuple[list[ToolSource], bool]:
    """All sources, and whether the operator named any tools. If not, the default ones are on."""
    if settings.mcp_json:
        servers = read_servers(settings.mcp_json, skip=servers) | servers
    named = settings.builtin is not None or any(
        (given, settings.modules, settings.http, settings.openapi, servers, settings.mcp_json)
    )
    wanted = (settings.builtin or []) if named else builtin.defaults(settings)
    web = Web()
    http = [http_tool(*entry, web, settings.max_result_chars) for entry in settings.http.items()]
    fixed = [
        *_python_sources(given, settings.modules),
        FixedSource("tools.builtin", builtin.tools_named(wanted, settings, web), web),
        FixedSource("tools.http", http, web),
    ]
    sources: list[ToolSource] = [source for source in fixed if source.tools]
    names = Names(tool.name for source in fixed for tool in source.tools)
    previous: ListedSource | None = None
    for name, api in settings.openapi.items():
        from gateway.tools.openapi.source import OpenApiSource

        previous = OpenApiSource(name, api, settings.max_result_chars, names, previous)
        sources.append(previous)
    for name, server in servers.items():
        from gateway.tools.mcp.source import McpSource  # the SDK takes most of a second to import

        timed = replace(server, timeout=server.timeout or settings.timeout)
        previous = McpSource(name, timed, names, previous)
        sources.append(previous)
    return sources, named


def _python_sources(
    given: Sequence[Tool | Callable[..., Any]], modules: Sequence[str]
) -> list[FixedSource]:
    """A tool that one module imports from another counts once."""
    found = {"Gateway(tools=...)": [as_tool(item) for item in given]}
    found |= {entry: load_tools(entry) for entry in dict.fromkeys(modules)}
    sources, seen = [], set[Tool]()
    for name, tools in found.items():
        sources.append(FixedSource(name, [t for t in dict.fromkeys(tools) if t not in seen]))
        seen.update(tools)
    return sources
