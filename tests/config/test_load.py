"""Settings, and starting from the command line."""

import json
import socket

import pytest

from gateway import Gateway, __version__
from gateway.config.load import load_settings
from gateway.config.redaction import Redactor
from gateway.errors import ConfigError
from gateway.events import ToolResult
from gateway.testing import ScriptedModel, call
from tests.support.model import calls, says
from tests.support.servers import only, spawn
from tests.support.weather import OpenMeteo

FILE = """\
model = "from-file"
port = 1
system = "Say $${name}."
store = "data/runs.db"

[upstreams.claude]
dialect = "anthropic"
base_url = "https://claude.test/v1"
api_key = "${CLAUDE_KEY}"
models = ["claude-*"]

[upstreams.local]
base_url = "http://local.test/v1"
api_key = "files-key"
"""
ENV = {"CLAUDE_KEY": "c-key\n"}


@pytest.fixture
def load(tmp_path):
    def load(text, environ=ENV, **flags):
        path = tmp_path / "gateway.toml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_settings(path, flags, environ)

    return load


def test_with_nothing_set_it_is_a_local_ollama():
    settings = load_settings(environ={})
    [upstream] = settings.upstreams.values()
    assert (upstream.base_url, settings.model) == ("http://localhost:11434/v1", "qwen3:1.7b")


def test_flags_beat_the_environment_which_beats_the_file(load, tmp_path):
    settings = load(FILE)
    assert (settings.upstreams["claude"].api_key, settings.system) == ("c-key", "Say ${name}.")
    assert settings.store == str(tmp_path / "data/runs.db")
    environ = ENV | {"LLM_MODEL": "from-env", "GATEWAY_PORT": "2", "LLM_API_KEY": "envs-key"}
    settings = load(FILE, environ, port=3)
    assert (settings.model, settings.port) == ("from-env", 3)
    assert settings.upstreams["local"].api_key == "envs-key"


def test_the_files_key_does_not_follow_a_url_from_the_environment(load):
    upstreams = load(FILE, ENV | {"LLM_BASE_URL": "http://other.test/v1"}).upstreams
    first = next(upstream for upstream in upstreams.values() if not upstream.models)
    assert (first.base_url, first.api_key) == ("http://other.test/v1", None)


def test_the_default_upstreams_dialect_comes_from_the_environment(load):
    assert load(FILE, ENV | {"LLM_DIALECT": "responses"}).upstreams["local"].dialect == "responses"
    with pytest.raises(ConfigError, match="LLM_DIALECT must be one of: chat, anthropic"):
        load(FILE, ENV | {"LLM_DIALECT": "claude"})


def test_a_file_saved_on_windows_reads_the_same(load):
    assert load(b"\xef\xbb\xbf" + FILE.replace("\n", "\r\n").encode()) == load(FILE)


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("max_round = 3", "`max_round`; did you mean `max_rounds`"),
        (FILE.replace("dialect", "dialekt"), "`upstreams.claude.dialekt`; did you mean `dialect`"),
        (FILE.replace("CLAUDE_KEY", "NOPE"), r"`upstreams.claude.api_key` uses \$\{NOPE\}"),
        (FILE.replace("https://", ""), "`upstreams.claude`: `base_url` must start with http"),
        (FILE.replace('"anthropic"', '"gemini"'), "`upstreams.claude.dialect`"),
        (FILE + 'fallbacks = [{upstream = "x"}]', "`upstreams.local.fallbacks` names 'x'"),
        (FILE + "max_rounds = 3", "`upstreams.local.max_rounds`"),
        ("max_rounds = 0", "`max_rounds`: Expected `int` >= 1"),
        ("upstreams = 1", "`upstreams`"),
        ("[mcp.files]\nargs = []", "`mcp.files`: give either"),
        ("workers = 2", "redis://"),
        ("model = “a”", "not valid TOML.*line 1"),
        ('port = 1\nmodel =\u00a0"a"', "line 2.*a no-break space"),
        (FILE.encode("utf-16"), "save it as UTF-8"),
    ],
    ids=lambda value: value[-20:],
)
def test_a_fault_is_named(load, text, named):
    with pytest.raises(ConfigError, match=named):
        load(text)


@pytest.mark.parametrize("flaw", [" ", "\\n", "\\u200b", "”"])
@pytest.mark.parametrize(
    "place",
    [
        "keys.app.key",
        "upstreams.local.api_key",
        "tools.weather.api_key",
        "tools.search.brave.api_key",
    ],
)
def test_a_badly_pasted_key_is_named_but_not_quoted(load, place, flaw):
    table = place.rpartition(".")[0]
    with pytest.raises(ConfigError, match=f"`{table}`: a key must be one line") as refusal:
        load(f'upstreams.local.base_url = "http://local.test"\n{place} = "pasted-secret{flaw}"')
    assert "pasted-secret" not in str(refusal.value)


@pytest.mark.parametrize(
    ("given", "named"),
    [
        ({"max_rounds": True}, "`max_rounds`"),
        ({"upstreams": ["http://local.test"]}, "`upstreams`"),
        ({"tool_settings": {"builtin": "search_web"}}, "`tools.builtin`"),
        ({"keys": {"a": {"key": "k", "quota": {"concurrent_runs": "x"}}}}, "concurrent_runs`"),
        ({"tools": "orders.py"}, "`tools`"),
        ({"tools": print}, "`tools`"),
        ({"hooks": print}, "`hooks`"),
        ({"upstream": "http://local.test/v1"}, "`upstream`.*`upstreams`"),
        ({"upstream": {"base_url": "http://local.test/v1"}}, "`upstream`.*`upstreams`"),
        ({"auth": "key"}, "`auth`"),
        ({"config": 5}, "`config`"),
    ],
)
def test_an_argument_of_the_wrong_type_is_named(given, named):
    with pytest.raises(ConfigError, match=named):
        Gateway(store="memory", **given)


async def test_tools_may_come_from_a_generator():
    def clock() -> str:
        return "noon"

    async with Gateway(iter([clock]), upstream=ScriptedModel([call("clock")], "ok")) as gateway:
        results = [e.content async for e in gateway.run("hi") if isinstance(e, ToolResult)]
    assert results == ["noon"]


def test_a_passphrase_is_redacted_whole(load):
    redact = Redactor(load('keys.app.key = "seven quiet owls at dusk"'))
    assert redact("seven quiet owls at dusk, at dusk") == "[redacted], at dusk"


def test_secrets_are_known_wherever_they_are_configured(load, tmp_path):
    server = {
        "command": "x",
        "args": ["--api-key", "secret-in-args", "postgres://u:secret-in-url@db/x"],
        "env": {"API_TOKEN": "secret-in-env", "STAGE": "production"},
    }
    (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": {"x": server}}))
    remote = 'url = "https://h.test/?key=secret-in-query"\n'
    remote += 'headers.Authorization = "Bearer secret-in-head"'
    top = 'tools.mcp_json = "mcp.json"\nkeys.system.key = "secret-in-key"'
    redact = Redactor(load(f"{top}\n[mcp.y]\n{remote}"))
    text = " ".join(
        f"secret-in-{place}" for place in ("args", "url", "env", "query", "head", "key")
    )
    assert redact(f"{text} production") == "[redacted] " * 6 + "production"


async def finished(*arguments, **options):
    process = await spawn(*arguments, stdout=-1, stderr=-1, **options)
    output, errors = await process.communicate()
    return process.returncode, (output + errors).decode()


async def test_version():
    assert await finished("--version") == (0, f"gateway {__version__}\n")


async def test_what_stops_the_start_is_one_line(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for flags, named in [
            (["--host", "0.0.0.0"], "GATEWAY_API_KEY"),
            (["--port", taken.getsockname()[1]], "already in use"),
            (["--config", "missing.toml"], "missing.toml"),
            (["--store", tmp_path], "Cannot use the store"),
        ]:
            status, output = await finished("serve", *flags, cwd=tmp_path)
            assert status == 2 and named in output and output.count("\n") == 1, output


async def test_three_variables_are_enough_for_the_weather(model, launch):
    model.script(
        calls(*(("get_current_weather", {"location": c}) for c in ("北京", "上海"))), says("晴")
    )
    with OpenMeteo() as weather:
        gateway = await launch(env={"LLM_API_KEY": "sk-upstream-key", **weather.environment})
        events = await gateway.run("北京和上海天气怎么样？")
    assert [e["is_error"] for e in only(events, "tool_result")] == [False, False]
    assert model.requests[0].headers["authorization"] == "Bearer sk-upstream-key"
    for part in (gateway.url, model.url, "tools on   get_current_weather", "tools off  search_web"):
        assert part in gateway.banner
    assert "sk-upstream-key" not in gateway.banner
