import json
import subprocess
import sys
from pathlib import Path

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.config.mcp_json import read_servers
from gateway.config.tool_settings import McpSettings, ToolSettings
from gateway.errors import ConfigError
from gateway.tools.builtin import off_notes
from gateway.tools.names import Names, is_legal
from tests.tools.driver import build

TAVILY = {"tavily": {"api_key": "k"}}
HTTP = {"url": "http://127.0.0.1/", "description": "d"}
MODULE = "from gateway.tools.function import tool\n@tool\ndef {}(): ...\ndef helper(): ...\n"


def mine(): ...


def offered(**settings):
    sources, named = build(**settings)
    return [tool.name for source in sources for tool in source.tools], named


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    return tmp_path


@pytest.mark.parametrize(
    ("settings", "names", "named"),
    [
        ({}, ["get_current_weather"], False),
        ({"search": TAVILY}, ["get_current_weather", "search_web"], False),
        ({"shell": {"approval": False}}, ["get_current_weather"], False),
        ({"builtin": []}, [], True),
        ({"given": [mine], "search": TAVILY}, ["mine"], True),
        ({"http": {"look": HTTP}}, ["look"], True),
        (
            {"given": [mine], "builtin": ["get_current_weather"]},
            ["mine", "get_current_weather"],
            True,
        ),
    ],
)
def test_named_tools_replace_the_default(settings, names, named):
    assert offered(**settings) == (names, named)


def test_notes_say_how_to_turn_on_what_is_off():
    assert off_notes(ToolSettings(), build()[0]) == [
        "search_web: set TAVILY_API_KEY, BRAVE_API_KEY or SEARXNG_URL",
        "run_shell_command: add it to tools.builtin",
    ]
    weather, search, _ = off_notes(ToolSettings(), build(given=[mine])[0])
    assert weather == "get_current_weather: add it to tools.builtin"
    assert search.endswith("SEARXNG_URL, and add it to tools.builtin")


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"builtin": ["weather"]}, "no 'weather'. Choose from get_current_weather"),
        ({"builtin": ["search_web"]}, "needs a backend"),
        ({"search": {"backend": "brave"}}, "BRAVE_API_KEY"),
        ({"search": {"backend": "searxng"}}, "SEARXNG_URL"),
        ({"http": {"look up": HTTP}}, "'look up' must be"),
        ({"http": {"a": HTTP | {"parameters": {"type": "string"}}}}, "tools.http.a.parameters"),
        ({"http": {"a": HTTP | {"parameters": {"required": "x"}}}}, 'tools.http.a: "x" is not'),
        ({"http": {"a": HTTP | {"url": "example.com"}}}, "must start with http"),
        ({"http": {"a": HTTP | {"headers": {"Key": "k\n"}}}}, "'Key' must be one line"),
        ({"http": {"a": HTTP | {"headers": {"Key": "Bearer "}}}}, "no outer spaces"),
        ({"builtin": ["run_shell_command"], "shell": {"folder": "/no/such"}}, "not a folder"),
        ({"mcp": {"a": {}}}, "either `command` or `url`"),
        ({"mcp_json": "/no/such.json"}, "cannot read /no/such.json"),
        ({"modules": ["/no/such.py"]}, "no such file"),
        ({"modules": ["no_such_module"]}, "No module named 'no_such_module'"),
    ],
)
def test_bad_settings_name_the_cause(settings, cause):
    with pytest.raises((ConfigError, msgspec.ValidationError), match=cause):
        build(**settings)


def test_files_and_modules_load_once_each(folder):
    (folder / "shop_orders.py").write_text(MODULE.format("order"))
    (folder / "shop-more.py").write_text("from shop_orders import order\n" + MODULE.format("more"))
    (folder / "json.py").write_text(MODULE.format("shadowed"))
    entries = ["shop_orders.py", "shop-more.py", "shop_orders", "json.py"]
    assert offered(modules=entries) == (["order", "more", "shadowed"], True)
    assert sys.modules["json"] is json


@pytest.mark.parametrize(
    ("name", "source", "cause"),
    [
        ("raises.py", "\nimport os\nos.environ['NO_KEY']", r"KeyError: 'NO_KEY' .*py, line 3"),
        ("garbled.py", "def (", "SyntaxError.*line 1"),
        ("bare.py", "def plain(): ...", "Mark its functions with @tool"),
    ],
)
def test_a_broken_module_names_the_cause(folder, name, source, cause):
    (folder / name).write_text(source)
    with pytest.raises(ConfigError, match=cause):
        build(modules=[name])


def test_heavy_libraries_wait_until_they_are_needed():
    program = """
import sys
from gateway import Gateway
Gateway(store="memory")
heavy = {"numpy", "yaml", "mcp", "httpx2", "redis", "prometheus_client", "opentelemetry"}
print(sys.modules.keys() & heavy)
"""
    assert subprocess.check_output([sys.executable, "-c", program]) == b"set()\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("key", ["mcpServers", "servers"])
def test_desktop_file_is_read_as_it_is(tmp_path, monkeypatch, encoding, key):
    monkeypatch.setenv("TOKEN", "t")
    servers = {
        "文件": {"command": "npx", "args": ["-p", 80], "env": {"A": True}, "autoApprove": ["x"]},
        "remote": {"type": "http", "url": "https://a/", "headers": {"K": "${env:TOKEN}${TOKEN}"}},
        "older": {"type": "sse", "serverUrl": "${UNSET:-https://b/}", "env": None, "timeout": 9000},
        "off": {"command": "${UNSET}", "disabled": True},
    }
    path = tmp_path / "desktop.json"
    path.write_text(json.dumps({"theme": "dark", key: servers}, ensure_ascii=False), encoding)
    assert read_servers(str(path)) == {
        "文件": McpSettings(command="npx", args=["-p", "80"], env={"A": "true"}),
        "remote": McpSettings(url="https://a/", headers={"K": "tt"}),
        "older": McpSettings(url="https://b/", transport="sse"),
    }


def test_an_editors_file_has_comments_and_variables_of_its_own(tmp_path):
    (path := tmp_path / ".vscode/settings.json").parent.mkdir()
    path.write_text("""{"mcp": {"servers": { // ours
        /* "old": {"command": "gone"}, */
        "a": {"command": "${workspaceFolder}${/}run", "args": ["http://a/*b*/", "${userHome}",],},
        "b": {"command": "b", "disabled": "false", "envFile": ".env", "env": {"B": "own"}},
    }}}""")
    (tmp_path / ".env").write_text("A='1'\nB=2")
    assert read_servers(str(path)) == {
        "a": McpSettings(command=f"{tmp_path}/run", args=["http://a/*b*/", str(Path.home())]),
        "b": McpSettings(command="b", env={"A": "1", "B": "own"}),
    }


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"mcpServers": {\n"a": {}\n"b": {}}}', "not valid JSON: Expecting ','.*line 3"),
        ('{"servers": {"a": {"command": "${input:key}"}}}', "only an editor can ask"),
        (r'{"servers": {"a": {"command": "C:\Users"}}}', "not valid JSON: Invalid .escape"),
        ("[]", 'no "mcpServers"'),
        ('{"mcpServers": {"a": 1}}', "server 'a'.*Expected `object`"),
        ('{"mcpServers": {"a": {"command": "${UNSET}"}}}', "server 'a'.*UNSET is not set"),
        ('{"mcpServers": {"a": {"command": "x", "args": "y"}}}', r"server 'a'.*\$\.args"),
    ],
)
def test_a_bad_desktop_file_names_the_cause(tmp_path, text, cause):
    (tmp_path / "desktop.json").write_text(text)
    with pytest.raises(ConfigError, match=cause):
        build(mcp_json=str(tmp_path / "desktop.json"))


def test_names_change_only_as_far_as_needed_and_never_change_hands():
    names = Names(["search"])
    assert names.assign("git", ["a.b", "a_b", "search", "log"]) == {
        "a_b": "a_b",
        "a.b": "git_a_b",
        "search": "git_search",
        "log": "log",
    }
    assert names.assign("git", []) == {}
    assert names.assign("other", ["log"]) == {"log": "other_log"}
    assert names.assign("git", ["log", "a.b"]) == {"log": "log", "a.b": "git_a_b"}


texts = st.text("ab_.中", max_size=3) | st.text("a.", min_size=62, max_size=70)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.dictionaries(texts, st.sets(texts, max_size=8), max_size=4))
def test_names_are_always_legal_and_unique(servers):
    names = Names(["a"])
    chosen = ["a", *(n for entry in servers.items() for n in names.assign(*entry).values())]
    assert all(map(is_legal, chosen))
    assert len(set(chosen)) == 1 + sum(map(len, servers.values()))
