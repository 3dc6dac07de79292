"""The `[tools]` and `[mcp.NAME]` tables of the configuration."""

import re
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from msgspec import Meta, Struct, field

from gateway.callers import Positive
from gateway.config.headers import check_key, fits_header
from gateway.messages import NO_PARAMETERS

Seconds = Annotated[float, Meta(gt=0)]

ENVIRONMENT: dict[str, tuple[str, ...]] = {
    "WEATHER_GEOCODING_URL": ("tools", "weather", "geocoding_url"),
    "WEATHER_FORECAST_URL": ("tools", "weather", "forecast_url"),
    "OPEN_METEO_API_KEY": ("tools", "weather", "api_key"),
    "SEARCH_BACKEND": ("tools", "search", "backend"),
    "TAVILY_API_KEY": ("tools", "search", "tavily", "api_key"),
    "TAVILY_URL": ("tools", "search", "tavily", "base_url"),
    "BRAVE_API_KEY": ("tools", "search", "brave", "api_key"),
    "BRAVE_URL": ("tools", "search", "brave", "base_url"),
    "SEARXNG_URL": ("tools", "search", "searxng", "base_url"),
}


class Table(Struct, frozen=True, forbid_unknown_fields=True):
    """Checks keys, addresses and headers without quoting them, since any may be secret."""

    def __post_init__(self) -> None:
        for name in self.__struct_fields__:
            if name in ("key", "api_key"):
                check_key(getattr(self, name))
            if name.endswith("url") and (url := getattr(self, name)) is not None:
                parts = urlsplit(url)
                if parts.scheme not in ("http", "https") or not parts.hostname:
                    raise ValueError(f"`{name}` must start with http:// or https:// and a host")
        for name, value in getattr(self, "headers", {}).items():
            if not (re.fullmatch(r"[\w.-]+", name, re.ASCII) and fits_header(value)):
                raise ValueError(f"header {name!r} must be one line of ASCII, with no outer spaces")


class WeatherSettings(Table, frozen=True):
    """`get_current_weather`, on Open-Meteo."""

    geocoding_url: Annotated[str, Meta(description="Base URL of the geocoding API.")] = (
        "https://geocoding-api.open-meteo.com"
    )
    forecast_url: Annotated[str, Meta(description="Base URL of the forecast API.")] = (
        "https://api.open-meteo.com"
    )
    api_key: Annotated[
        str | None, Meta(description="For a paid plan, together with its `customer-` URLs.")
    ] = None


class SearchService(Table, frozen=True):
    """One search backend."""

    api_key: Annotated[str | None, Meta(description="The key. SearXNG takes none.")] = None
    base_url: Annotated[
        str | None, Meta(description="Required for SearXNG; the others default to their own API.")
    ] = None


class SearchSettings(Table, frozen=True):
    """`search_web`."""

    backend: Annotated[
        Literal["tavily", "brave", "searxng"] | None,
        Meta(description="Which to use. By default, the first that has a key or a URL."),
    ] = None
    tavily: Annotated[SearchService, Meta(description="Tavily.")] = SearchService()
    brave: Annotated[SearchService, Meta(description="Brave Search.")] = SearchService()
    searxng: Annotated[SearchService, Meta(description="A SearXNG instance.")] = SearchService()


class ShellSettings(Table, frozen=True):
    """`run_shell_command`. It is on only when `tools.builtin` names it."""

    folder: Annotated[
        str | None,
        Meta(description="The one writable folder. By default each call gets an empty one."),
    ] = None
    approval: Annotated[bool, Meta(description="Ask before each command.")] = True
    sandbox: Annotated[
        bool,
        Meta(description="`false` runs commands without bubblewrap, with the gateway's rights."),
    ] = True
    timeout: Annotated[Seconds, Meta(description="Seconds that a command may take.")] = 30
    max_memory_mb: Annotated[Positive, Meta(description="Address space of each process.")] = 1024
    max_output_bytes: Annotated[
        Positive, Meta(description="A command that prints more is stopped.")
    ] = 64_000


class HttpToolSettings(Table, frozen=True):
    """One tool that is a request to a service."""

    url: Annotated[str, Meta(description="Where it is sent. `{name}` stands for that argument.")]
    description: Annotated[str, Meta(description="What the model is told the tool does.")]
    parameters: Annotated[dict[str, Any], Meta(description="JSON Schema of the arguments.")] = (
        field(default_factory=lambda: dict(NO_PARAMETERS))
    )
    method: Annotated[
        Literal["POST", "GET", "PUT", "PATCH", "DELETE"],
        Meta(description="GET and DELETE send the arguments as a query, the others as JSON."),
    ] = "POST"
    headers: Annotated[dict[str, str], Meta(description="Sent with every call.")] = {}
    read_only: Annotated[bool, Meta(description="No side effects, so it may start early.")] = False
    approval: Annotated[bool, Meta(description="Ask before each call.")] = False
    timeout: Annotated[Seconds | None, Meta(description="Replaces `tools.timeout`.")] = None


class OpenApiSettings(Table, frozen=True):
    """One API, each of whose operations is a tool."""

    spec: Annotated[str, Meta(description="The path or URL of its OpenAPI 3 file, JSON or YAML.")]
    base_url: Annotated[
        str | None, Meta(description="Put before each path. Default: the file's first server.")
    ] = None
    headers: Annotated[dict[str, str], Meta(description="Sent with every call.")] = {}
    allow: Annotated[
        list[str] | None,
        Meta(description="Glob patterns of the operations to offer. Default: all."),
    ] = None
    approval: Annotated[
        Literal["always", "writes", "never"],
        Meta(description="Which calls need approval. `writes` is all but GET."),
    ] = "writes"
    timeout: Annotated[Seconds | None, Meta(description="Replaces `tools.timeout`.")] = None

    @property
    def is_remote(self) -> bool:
        return self.spec.startswith(("http://", "https://"))


class McpSettings(Table, frozen=True):
    """One MCP server: a `command` to start, or a `url` to connect to."""

    command: Annotated[str | None, Meta(description="The program of a stdio server.")] = None
    args: Annotated[list[str], Meta(description="Its arguments.")] = []
    env: Annotated[
        dict[str, str],
        Meta(description="Its environment, beside HOME, LOGNAME, PATH, SHELL, TERM and USER."),
    ] = {}
    cwd: Annotated[str | None, Meta(description="Its working folder.")] = None
    url: Annotated[str | None, Meta(description="The endpoint of a remote server.")] = None
    headers: Annotated[dict[str, str], Meta(description="Sent with every request to it.")] = {}
    transport: Annotated[
        Literal["http", "sse"], Meta(description="For `url`: `sse` tries only the older transport.")
    ] = "http"
    allow: Annotated[
        list[str] | None, Meta(description="Glob patterns of the tools to offer. Default: all.")
    ] = None
    approval: Annotated[
        Literal["always", "writes", "never"],
        Meta(description="Which calls need approval. `writes` trusts its read-only marks."),
    ] = "always"
    timeout: Annotated[Seconds | None, Meta(description="Replaces `tools.timeout`.")] = None
    start_timeout: Annotated[
        Seconds, Meta(description="Seconds to wait for its tools before serving without them.")
    ] = 20

    def __post_init__(self) -> None:
        super().__post_init__()
        if bool(self.command) == bool(self.url):
            raise ValueError("give either `command` or `url`")


class ToolSettings(Table, frozen=True):
    """The tools that the gateway runs itself."""

    modules: Annotated[
        list[str], Meta(description="Python files or modules whose `@tool` functions are offered.")
    ] = []
    builtin: Annotated[
        list[str] | None,
        Meta(description="Any of `get_current_weather`, `search_web` and `run_shell_command`."),
    ] = None
    timeout: Annotated[Seconds, Meta(description="Seconds that a call may take.")] = 60
    max_parallel: Annotated[Positive, Meta(description="Calls that one run makes at once.")] = 32
    max_result_chars: Annotated[
        Positive, Meta(description="A longer result is cut, and the model is told so.")
    ] = 100_000
    max_image_bytes: Annotated[
        Positive, Meta(description="One result's images together. Any more are named, not shown.")
    ] = 3_750_000
    max_data_bytes: Annotated[
        Positive, Meta(description="One result's `data`, as JSON. A larger one is left out.")
    ] = 1_000_000
    max_offered: Annotated[
        Positive, Meta(description="A run with more tools gets the best few, and `find_tools`.")
    ] = 128
    max_searches: Annotated[
        Positive, Meta(description="Rounds of `find_tools` that do not count for `max_rounds`.")
    ] = 5
    weather: Annotated[WeatherSettings, Meta(description="The weather tool.")] = WeatherSettings()
    search: Annotated[SearchSettings, Meta(description="The search tool.")] = SearchSettings()
    shell: Annotated[ShellSettings, Meta(description="The shell tool.")] = ShellSettings()
    http: Annotated[dict[str, HttpToolSettings], Meta(description="HTTP tools, by name.")] = {}
    openapi: Annotated[dict[str, OpenApiSettings], Meta(description="APIs, by name.")] = {}
    mcp_json: Annotated[
        str | None, Meta(description="A desktop client's JSON file of `mcpServers`.")
    ] = None
