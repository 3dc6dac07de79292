"""The tools that come with the gateway."""

from collections.abc import Callable, Sequence

from gateway.config.tool_settings import ToolSettings
from gateway.errors import ConfigError
from gateway.tools.base import Tool, ToolSource
from gateway.tools.builtin.search import HOW_TO_CHOOSE, chosen_backend, search_tool
from gateway.tools.builtin.shell import shell_tool
from gateway.tools.builtin.weather import weather_tool
from gateway.tools.web import Web

_MAKERS: dict[str, Callable[[ToolSettings, Web], Tool]] = {
    "get_current_weather": lambda settings, web: weather_tool(settings.weather, web),
    "search_web": lambda settings, web: search_tool(settings.search, web),
    "run_shell_command": lambda settings, web: shell_tool(settings.shell),
}


def defaults(settings: ToolSettings) -> list[str]:
    """Those that are on when the operator has named no tools."""
    return ["get_current_weather", *(["search_web"] if chosen_backend(settings.search) else [])]


def tools_named(names: Sequence[str], settings: ToolSettings, web: Web) -> list[Tool]:
    for name in names:
        if name not in _MAKERS:
            raise ConfigError(
                f"tools.builtin: there is no {name!r}. "
                "Choose from get_current_weather, search_web and run_shell_command."
            )
    return [_MAKERS[name](settings, web) for name in dict.fromkeys(names)]


def off_notes(settings: ToolSettings, sources: Sequence[ToolSource]) -> list[str]:
    """For the banner: each built-in that is off, and how to turn it on."""
    on = {tool.name for source in sources for tool in source.tools}
    ways = dict.fromkeys(_MAKERS, "add it to tools.builtin")
    if not chosen_backend(settings.search):
        by_default = settings.builtin is None and [s.name for s in sources] == ["tools.builtin"]
        ways["search_web"] = HOW_TO_CHOOSE + ("" if by_default else f", and {ways['search_web']}")
    return [f"{name}: {way}" for name, way in ways.items() if name not in on]
