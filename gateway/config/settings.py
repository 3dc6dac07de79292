"""The one schema of the configuration."""

from typing import Annotated, Any, Literal, get_args
from urllib.parse import urlsplit

from msgspec import Meta, field

from gateway.callers import Positive, Quota
from gateway.config.agents import Agent, AgentSettings, resolved
from gateway.config.table import Seconds, Table, about
from gateway.config.tool_settings import McpSettings, ToolSettings

Pause = Annotated[float, Meta(ge=0)]
Dollars = Annotated[float, Meta(ge=0, le=1e9)]
DialectName = Literal["chat", "anthropic", "responses"]
DIALECTS = get_args(DialectName)
MIB = 1024 * 1024
DAY = 24 * 3600


class Fallback(Table, frozen=True):
    """Where to turn when an upstream fails."""

    upstream: Annotated[str, about("The name of an upstream.")]
    model: Annotated[str | None, about("The model to ask there. Default: the same.")] = None


class UpstreamSettings(Table, frozen=True):
    """One model provider."""

    base_url: Annotated[str, about("Up to and including `/v1`.")]
    dialect: Annotated[DialectName, about("Its API.")] = "chat"
    api_key: Annotated[str | None, about("Its key.")] = None
    models: Annotated[
        list[str], about("Glob patterns. The first upstream with none is the default one.")
    ] = []
    forward_key: Annotated[bool, about("Use the client's own provider key if it sends one.")] = (
        False
    )
    headers: Annotated[dict[str, str], about("Added to every request.")] = {}
    query: Annotated[dict[str, str], about("Added to every URL.")] = {}
    timeout: Annotated[
        Seconds, about("Seconds without progress, to within 5%; twice that if not streamed.")
    ] = 300
    retries: Annotated[int, Meta(ge=0), about("Further tries after a passing failure.")] = 2
    max_retry_wait: Annotated[
        Pause, about("A longer `Retry-After` goes to the fallback or the client instead.")
    ] = 3
    fallbacks: Annotated[list[Fallback], about("Tried in order when this one fails.")] = []
    cooldown: Annotated[Pause, about("Seconds for which its fallbacks go first after that.")] = 30
    max_tokens: Annotated[
        Positive, about("Sent where the API needs one and the client gave none.")
    ] = 8192
    cache_marks: Annotated[bool, about("Have an `anthropic` upstream cache prompts.")] = True
    stream_usage: Annotated[bool, about("Ask a `chat` upstream for token counts.")] = True
    text_tool_calls: Annotated[
        bool, about("Read calls that the model writes as markup in its text.")
    ] = False
    assistant_fields: Annotated[
        dict[str, Any], about("Added to past `chat` messages with tool calls that lack them.")
    ] = {}
    call_fields: Annotated[
        dict[str, Any], about("Added to past `chat` tool calls that lack them.")
    ] = {}

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.api_key or self.forward_key) and urlsplit(self.base_url).username:
            raise ValueError("a user name in `base_url` cannot be combined with a key")


class Price(Table, frozen=True):
    """US dollars for a million tokens."""

    input: Annotated[Dollars, about("Of the prompt.")]
    output: Annotated[Dollars, about("Of the answer, reasoning included.")]
    cached_input: Annotated[Dollars | None, about("Read from a cache. Default: `input`.")] = None
    cache_write: Annotated[Dollars | None, about("Written to one. Default: `input`.")] = None


class KeySettings(Table, frozen=True):
    """One key that clients may use. Its name is the caller's id."""

    key: Annotated[str, Meta(min_length=1), about("The secret.")]
    models: Annotated[list[str] | None, about("Glob patterns. Default: all.")] = None
    tools: Annotated[list[str] | None, about("Glob patterns. Default: all.")] = None
    approve: Annotated[bool, about("Whether it may approve tool calls.")] = True
    quota: Annotated[Quota | None, about("For the key and its end users together.")] = None
    user_quota: Annotated[Quota | None, about("For each end user that it mints tokens for.")] = None


class RunSettings(Table, frozen=True):
    """How long things wait and are kept. Times are in seconds."""

    heartbeat: Annotated[Seconds, about("Between heartbeats on an SSE stream.")] = 15
    grace: Annotated[Pause, about("A run with no subscriber is cancelled after this.")] = 15
    send_timeout: Annotated[Seconds, about("A client that reads nothing is dropped.")] = 60
    request_timeout: Annotated[Seconds, about("A `tool_request` expires after this.")] = 3600
    shutdown: Annotated[Pause, about("Running runs get this long after SIGTERM.")] = 25
    lease: Annotated[
        Seconds, about("On Postgres and Redis, a node silent for this long is dead.")
    ] = 10
    retention: Annotated[Seconds, about("Finished runs and idempotency keys are kept.")] = DAY
    memory_retention: Annotated[
        Seconds, about("Remembered rounds and stored responses are kept.")
    ] = 7 * DAY
    conversation_retention: Annotated[
        Seconds | None, about("After a conversation's last turn. Default: until deleted.")
    ] = None
    history_chars: Annotated[
        Positive, about("How much of a conversation the model is sent, in whole turns.")
    ] = 300_000


class Limits(Table, frozen=True):
    """Input past these is refused."""

    body_bytes: Annotated[Positive, about("One request body or WebSocket frame.")] = 32 * MIB
    json_values: Annotated[Positive, about("Numbers, strings, lists and objects in one.")] = 500_000
    header_bytes: Annotated[Positive, about("A request's headers, if they come in parts.")] = (
        64 * 1024
    )
    upload_bytes: Annotated[
        Positive, about("All requests that are still arriving; at least twice `body_bytes`.")
    ] = 256 * MIB
    running_bytes: Annotated[
        Positive, about("All requests of over 1 MiB whose runs are going on one node.")
    ] = 512 * MIB
    upload_timeout: Annotated[
        Seconds, about("Seconds that a request may stall, or fall behind 1 KB a second.")
    ] = 60
    event_bytes: Annotated[Positive, about("One upstream event or whole answer.")] = 32 * MIB
    reply_bytes: Annotated[Positive, about("All that an upstream sends in one round.")] = 256 * MIB
    calls_per_round: Annotated[Positive, about("Tool calls in one round.")] = 256
    sockets: Annotated[Positive, about("Open WebSockets on one node.")] = 20_000
    sockets_per_user: Annotated[Positive, about("Of those, for one end user's tokens.")] = 32
    run_depth: Annotated[Positive, about("Runs that start runs, one within another.")] = 4
    runs_per_socket: Annotated[Positive, about("Subscriptions on one WebSocket.")] = 1000


class Settings(Table, frozen=True):
    """The top level of `gateway.toml`."""

    host: Annotated[str, about("Anything but loopback needs a key.")] = "127.0.0.1"
    port: Annotated[int, Meta(ge=0, le=65535), about("0 picks a free one.")] = 3300
    workers: Annotated[Positive, about("Processes. More than one needs Postgres or Redis.")] = 1
    store: Annotated[
        str | None,
        about(
            "A SQLite path, `memory`, `postgresql://…` or `redis://…`. Default: the app's own file."
        ),
    ] = None
    demo: Annotated[bool, about("Use a scripted model and offline tools.")] = False
    model: Annotated[str, about("Used when a request names none.")] = "qwen3:1.7b"
    system: Annotated[str | None, about("Put before every conversation.")] = None
    max_rounds: Annotated[Positive, about("Model calls in one run.")] = 5
    max_rounds_message: Annotated[str, about("Ends a reply that hit `max_rounds`.")] = (
        "Reached the maximum number of tool-call rounds."
    )
    allowed_origins: Annotated[
        list[str], about("Browser origins besides the gateway's own; `*` needs a key.")
    ] = []
    aliases: Annotated[dict[str, str], about("Other names for models.")] = {}
    agents: Annotated[dict[str, AgentSettings], about("Agents, by name.")] = {}
    upstreams: Annotated[dict[str, UpstreamSettings], about("Providers, by name.")] = {}
    prices: Annotated[dict[str, Price], about("By glob pattern; the first that fits.")] = {}
    keys: Annotated[dict[str, KeySettings], about("Clients' keys, by name.")] = {}
    tools: Annotated[ToolSettings, about("The gateway's tools.")] = field(
        default_factory=ToolSettings
    )
    mcp: Annotated[dict[str, McpSettings], about("MCP servers, by name.")] = {}
    runs: Annotated[RunSettings, about("Waiting and keeping.")] = RunSettings()
    limits: Annotated[Limits, about("Sizes and counts.")] = Limits()

    def __post_init__(self) -> None:
        self.resolved_agents()
        for name, upstream in self.upstreams.items():
            for fallback in upstream.fallbacks:
                if fallback.upstream not in self.upstreams:
                    raise ValueError(
                        f"`upstreams.{name}.fallbacks` names {fallback.upstream!r}, "
                        "which is not an upstream"
                    )
        if len({entry.key for entry in self.keys.values()}) < len(self.keys):
            raise ValueError("two of the `keys` have the same secret")
        if self.workers > 1 and not self.store_server:
            raise ValueError(
                "`workers` above 1 needs a shared `store`: postgresql://… or redis://…"
            )

    def resolved_agents(self) -> dict[str, Agent]:
        return resolved(self.agents, self.aliases, self.model)

    @property
    def patterns(self) -> list[str]:
        return [pattern for upstream in self.upstreams.values() for pattern in upstream.models]

    @property
    def named_models(self) -> list[str]:
        """The agents, the aliases, and the models that an upstream names in full."""
        in_full = (name for name in self.patterns if not set(name) & set("*?["))
        return [*self.agents, *self.aliases, *in_full]

    @property
    def store_server(self) -> str | None:
        """The kind of server that the store is on. SQLite has none."""
        store = self.store or ""
        if store.startswith(("postgresql://", "postgres://")):
            return "postgres"
        return "redis" if store.startswith(("redis://", "rediss://", "unix://")) else None
