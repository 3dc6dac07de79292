"""The `[tools]` and `[mcp.NAME]` tables of the configuration."""

from typing import Annotated, Any, Literal

from msgspec import field

from gateway.callers import Positive
from gateway.config.table import Seconds, Table, about
from gateway.messages import NO_PARAMETERS


class WeatherSettings(Table, frozen=True):
    """`get_current_weather`, on Open-Meteo."""

    geocoding_url: Annotated[str, about("Base URL of the geocoding API.")] = (
        "https://geocoding-api.open-meteo.com"
    )
    forecast_url: Annotated[str, about("Base URL of the forecast API.")] = (
        "https://api.open-meteo.com"
    )
    api_key: Annotated[
        str | None, about("For a paid plan, together with its `customer-` URLs.")
    ] = None


class SearchService(Table, frozen=True):
    """One search backend."""

    api_key: Annotated[str | None, about("The key. SearXNG takes none.")] = None
    base_url: Annotated[
        str | None, about("Required for SearXNG; the others default to their own API.")
    ] = None


class SearchSettings(Table, frozen=True):
    """`search_web`."""

    backend: Annotated[
        Literal["tavily", "brave", "searxng"] | None,
        about("Which to use. By default, the first that has a key or a URL."),
    ] = None
    tavily: Annotated[SearchService, about("Tavily.")] = SearchService()
    brave: Annotated[SearchService, about("Brave Search.")] = SearchService()
    searxng: Annotated[SearchService, about("A SearXNG instance.")] = SearchService()


class ShellSettings(Table, frozen=True):
    """`run_shell_command`. It is on only when `tools.builtin` names it."""

    folder: Annotated[
        str | None, about("The one writable folder. By default each call gets an empty one.")
    ] = None
    approval: Annotated[bool, about("Ask before each command.")] = True
    sandbox: Annotated[
        bool, about("`false` runs commands without bubblewrap, with the gateway's rights.")
    ] = True
    timeout: Annotated[Seconds, about("Seconds that a command may take.")] = 30
    max_memory_mb: Annotated[Positive, about("Address space of each process.")] = 1024
    max_output_bytes: Annotated[Positive, about("A command that prints more is stopped.")] = 64_000


class HttpToolSettings(Table, frozen=True):
    """One tool that is a request to a service."""

    url: Annotated[str, about("Where it is sent. `{name}` stands for that argument.")]
    description: Annotated[str, about("What the model is told the tool does.")]
    parameters: Annotated[dict[str, Any], about("JSON Schema of the arguments.")] = field(
        default_factory=lambda: dict(NO_PARAMETERS)
    )
    method: Annotated[
        Literal["POST", "GET", "PUT", "PATCH", "DELETE"],
        about("GET and DELETE send the arguments as a query, the others as JSON."),
    ] = "POST"
    headers: Annotated[dict[str, str], about("Sent with every call.")] = {}
    read_only: Annotated[bool, about("No side effects, so it may start early.")] = False
    approval: Annotated[bool, about("Ask before each call.")] = False
    timeout: Annotated[Seconds | None, about("Replaces `tools.timeout`.")] = None


class OpenApiSettings(Table, frozen=True):
    """One API, each of whose operations is a tool."""

    spec: Annotated[str, about("The path or URL of its OpenAPI 3 file, JSON or YAML.")]
    base_url: Annotated[
        str | None, about("Put before each path. Default: the file's first server.")
    ] = None
    headers: Annotated[dict[str, str], about("Sent with every call.")] = {}
    allow: Annotated[
        list[str] | None, about("Glob patterns of the operations to offer. Default: all.")
    ] = None
    approval: Annotated[
        Literal["always", "writes", "never"],
        about("Which calls need approval. `writes` is all but GET."),
    ] = "writes"
    timeout: Annotated[Seconds | None, about("Replaces `tools.timeout`.")] = None

    @property
    def is_remote(self) -> bool:
        return self.spec.startswith(("http://", "https://"))


class McpSettings(Table, frozen=True):
    """One MCP server: a `command` to start, or a `url` to connect to."""

    command: Annotated[str | None, about("The program of a stdio server.")] = None
    args: Annotated[list[str], about("Its arguments.")] = []
    env: Annotated[
        dict[str, str], about("Its environment, beside HOME, LOGNAME, PATH, SHELL, TERM and USER.")
    ] = {}
    cwd: Annotated[str | None, about("Its working folder.")] = None
    url: Annotated[str | None, about("The endpoint of a remote server.")] = None
    headers: Annotated[dict[str, str], about("Sent with every request to it.")] = {}
    transport: Annotated[
        Literal["http", "sse"], about("For `url`: `sse` tries only the older transport.")
    ] = "http"
    allow: Annotated[
        list[str] | None, about("Glob patterns of the tools to offer. Default: all.")
    ] = None
    approval: Annotated[
        Literal["always", "writes", "never"],
        about("Which calls need approval. `writes` trusts its read-only marks."),
    ] = "always"
    timeout: Annotated[Seconds | None, about("Replaces `tools.timeout`.")] = None
    start_timeout: Annotated[
        Seconds, about("Seconds to wait for its tools before serving without them.")
    ] = 20

    def __post_init__(self) -> None:
        super().__post_init__()
        if bool(self.command) == bool(self.url):
            raise ValueError("give either `command` or `url`")


class ToolSettings(Table, frozen=True):
    """The tools that the gateway runs itself."""

    modules: Annotated[
        list[str], about("Python files or modules whose `@tool` functions are offered.")
    ] = []
    builtin: Annotated[
        list[str] | None,
        about("Any of `get_current_weather`, `search_web` and `run_shell_command`."),
    ] = None
    timeout: Annotated[Seconds, about("Seconds that a call may take.")] = 60
    max_parallel: Annotated[Positive, about("Calls that one run makes at once.")] = 32
    max_result_chars: Annotated[
        Positive, about("A longer result is cut, and the model is told so.")
    ] = 100_000
    max_image_bytes: Annotated[
        Positive, about("One result's images together. Any more are named, not shown.")
    ] = 3_750_000
    max_data_bytes: Annotated[
        Positive, about("One result's `data`, as JSON. A larger one is left out.")
    ] = 1_000_000
    max_offered: Annotated[
        Positive, about("A run with more tools gets the best few, and `find_tools`.")
    ] = 128
    max_searches: Annotated[
        Positive, about("Rounds of `find_tools` that do not count for `max_rounds`.")
    ] = 5
    weather: Annotated[WeatherSettings, about("The weather tool.")] = WeatherSettings()
    search: Annotated[SearchSettings, about("The search tool.")] = SearchSettings()
    shell: Annotated[ShellSettings, about("The shell tool.")] = ShellSettings()
    http: Annotated[dict[str, HttpToolSettings], about("HTTP tools, by name.")] = {}
    openapi: Annotated[dict[str, OpenApiSettings], about("APIs, by name.")] = {}
    mcp_json: Annotated[str | None, about("A desktop client's JSON file of `mcpServers`.")] = None
