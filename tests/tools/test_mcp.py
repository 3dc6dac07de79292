import asyncio
import json
import socket
import subprocess
import sys
from contextlib import contextmanager

import psutil
import pytest
import pytest_asyncio

from gateway.tools.base import ToolError
from gateway.tools.function import tool
from tests.tools.driver import (
    FILESYSTEM_SERVER,
    SERVER,
    answering,
    context,
    needs_node,
    service,
    toolbox,
)

pytestmark = pytest.mark.asyncio(loop_scope="module")


class Server:
    """A remote one keeps its port across restarts."""

    def __init__(self, transport, era, listener):
        self.argv, self.era, self.listener = [SERVER, transport, era], era, listener
        self.process = None
        self.settings = {"command": sys.executable, "args": self.argv, "env": {"TOKEN": "t0ken"}}
        if transport != "stdio":
            url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
            self.settings = {"url": url, "headers": {"Authorization": "t0ken"}}
            self.settings["transport"] = transport

    def restart(self):
        """The gateway does this itself for a stdio server."""
        self.stop()
        if "url" in self.settings:
            fd = self.listener.fileno()
            self.process = subprocess.Popen([sys.executable, *self.argv, str(fd)], pass_fds=[fd])

    def stop(self):
        if self.process:
            self.process.kill()
            self.process.wait()


@contextmanager
def running(transport, era):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = Server(transport, era, listener)
        server.restart()
        try:
            yield server
        finally:
            server.stop()


@pytest.fixture(
    scope="module", params=["stdio modern", "stdio handshake", "http modern", "http handshake"]
)
def server(request):
    with running(*request.param.split()) as server:
        yield server


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def box(server):
    async with toolbox(mcp={"shop": server.settings}) as box:
        yield box


async def test_every_page_is_listed_under_legal_names(box):
    assert box.sources[0].problem is None
    assert box.tools.keys() >= {"text_echo", "fail", "charge_and_die"}
    assert box.tools["text_echo"].description == "Say it back."
    assert await box.call("text_echo", text="你好") == "你好"


async def test_read_only_marks_are_not_trusted_by_default(box):
    assert all(tool.approval and not tool.read_only for tool in box.tools.values())


async def test_server_gets_its_credentials_and_speaks_its_own_protocol(box, server):
    about = json.loads(await box.call("about"))
    assert about["token"] == "t0ken"
    assert (about["protocol"] >= "2026-07-28") == (server.era == "modern")


async def test_calls_run_in_parallel(box):
    arrivals = await asyncio.gather(*(box.call("meet") for _ in range(20)))
    assert sorted(map(int, arrivals)) == list(range(20))


async def test_progress_comes_back_and_cancellation_is_passed_on(box):
    progress = asyncio.Queue()
    call = asyncio.create_task(box.call("hang", context(progress)))
    assert await progress.get() == ("waiting", 1, 2)
    call.cancel()
    assert await box.call("await_cancellation") == "true"


async def test_errors(box):
    with pytest.raises(ToolError, match="out of stock"):
        await box.call("fail", protocol=False)
    with pytest.raises(ToolError, match='"shop" reported: bad cursor'):
        await box.call("fail", protocol=True)


async def test_structured_large_and_non_text_results(box):
    structured = {"content": [], "structuredContent": {"城市": 1}}
    assert await box.call("give", result=structured) == '{"城市":1}'
    assert len(await box.call("text_echo", text="x", times=2_000_000)) == 2_000_000
    content = [
        {"type": "audio", "data": "AAAA", "mimeType": "audio/wav"},
        {"type": "resource", "resource": {"uri": "file:///a.txt", "text": "words"}},
        {"type": "resource", "resource": {"uri": "file:///a.bin", "blob": "AAAA"}},
        {"type": "resource_link", "name": "b", "uri": "file:///b"},
    ]
    assert (await box.call("give", result={"content": content})).splitlines() == [
        "[audio of type audio/wav, not shown]",
        "file:///a.txt:",
        "words",
        "[file:///a.bin is binary and is not shown]",
        "[b](file:///b)",
    ]


async def test_a_changed_list_is_picked_up(box):
    await box.call("grow")
    await box.until_listed("grown")
    assert await box.call("grown") == "new"


async def test_killed_in_mid_call_is_reported_reconnected_and_not_replayed(box, server, tmp_path):
    ledger = tmp_path / "ledger"
    with pytest.raises(ToolError, match="outcome is unknown"):
        await box.call("charge_and_die", ledger=str(ledger))
    server.restart()
    assert await box.call("text_echo", text="back") == "back"
    assert box.sources[0].problem is None
    assert ledger.read_text() == "charged\n"


async def test_a_call_turned_away_for_a_forgotten_session_gets_a_new_one():
    with running("http", "handshake") as server:
        async with toolbox(mcp={"shop": server.settings}) as box:
            server.restart()
            assert json.loads(await box.call("about"))["pid"] == server.process.pid


async def test_the_older_sse_transport_is_found_even_where_it_is_not_named():
    with running("sse", "handshake") as server:
        for transport in ("sse", "http"):
            async with toolbox(mcp={"shop": server.settings | {"transport": transport}}) as box:
                assert json.loads(await box.call("about"))["token"] == "t0ken"


async def test_down_at_start_then_up_and_gone_at_close(tmp_path, monkeypatch):
    monkeypatch.setenv("LLM_API_KEY", "hunter2")
    script = tmp_path / "server.py"
    settings = {"command": sys.executable, "args": [str(script), "stdio", "modern"]}
    async with toolbox(mcp={"late": settings | {"env": {"TOKEN": ""}}}) as box:
        assert box.tools == {}
        assert "check its `command`" in box.sources[0].problem
        script.symlink_to(SERVER)
        await box.until_listed("about")
        about = json.loads(await box.call("about"))
    assert "LLM_API_KEY" not in about["environment"]
    assert not psutil.pid_exists(about["pid"])


async def test_each_way_of_not_starting_is_named_without_keys(caplog):
    async with service(answering(401)) as (url, _):
        with socket.socket() as unheard:
            unheard.bind(("127.0.0.1", 0))
            servers = {
                "missing": {"command": "/no/such/program"},
                "silent": {"command": "sh", "args": ["-c", "cat >/dev/null"], "start_timeout": 0.2},
                "refusing": {"url": f"{url}/?key=hunter2"},
                "down": {"url": f"http://127.0.0.1:{unheard.getsockname()[1]}/?key=hunter2"},
            }
            async with toolbox(mcp=servers) as box:
                missing, silent, refusing, down = (source.problem for source in box.sources)
    assert "No such file" in missing
    assert "has not answered" in silent
    assert "answered 401; check its `url` and `headers`" in refusing
    assert "ConnectError" in down
    assert "mcp.down is down" in caplog.text
    assert "hunter2" not in caplog.text


@needs_node
async def test_reference_filesystem_server(tmp_path):
    def files(name, delay, **settings):
        (tmp_path / name).mkdir()
        launch = ["-c", f'sleep {delay}; exec "$0" .', str(FILESYSTEM_SERVER)]
        return {"command": "sh", "args": launch, "cwd": str(tmp_path / name)} | settings

    # The first in the configuration keeps the plain names, although it answers last.
    servers = {
        "a": files("a", 0.5, approval="writes"),
        "b": files("b", 0, approval="never", allow=["read_text*"]),
    }
    own = tool(name="list_directory")(lambda: "mine")
    note = str(tmp_path / "a/笔记.txt")
    async with toolbox(mcp=servers, given=[own]) as box:
        await box.call("write_file", path=note, content="你好")
        assert await box.call("read_text_file", path=note) == "你好"
        assert "笔记.txt" in await box.call("a_list_directory", path=str(tmp_path / "a"))
        with pytest.raises(ToolError, match="Access denied"):
            await box.call("b_read_text_file", path=note)
    assert box.tools["list_directory"] is own
    assert [tool.name for tool in box.sources[-1].tools] == ["b_read_text_file"]
    marks = {name: (tool.read_only, tool.approval) for name, tool in box.tools.items()}
    assert marks["read_text_file"] == (True, False)
    assert marks["write_file"] == (False, True)
    assert marks["b_read_text_file"] == (False, False)
