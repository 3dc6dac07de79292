import asyncio
import socket
import uuid

import psutil
import pytest

from gateway.errors import ConfigError
from gateway.tools.base import ToolError
from tests.tools.driver import build, context, needs_bwrap

either_way = pytest.mark.parametrize("sandbox", [pytest.param(True, marks=needs_bwrap), False])


def shell(**settings):
    [source], _ = build(builtin=["run_shell_command"], shell=settings)
    return source.tools[0]


async def run(command, progress=None, **settings):
    return await shell(**settings).run({"command": command}, context(progress))


@either_way
async def test_runs_in_its_folder(tmp_path, sandbox):
    (tmp_path / "in.txt").write_text("你好\n")
    command = "cat in.txt | tee out.txt; echo warning >&2"
    assert await run(command, folder=str(tmp_path), sandbox=sandbox) == "你好\nwarning\n"
    assert (tmp_path / "out.txt").read_text() == "你好\n"


@either_way
async def test_without_a_folder_each_call_starts_empty(sandbox):
    assert await run("touch a; ls", sandbox=sandbox) == "a\n"
    assert await run("ls", sandbox=sandbox) == "The command succeeded and printed nothing."


@needs_bwrap
async def test_failure_gives_status_and_output():
    with pytest.raises(ToolError, match=r"exited with status 3\.\noops"):
        await run("echo oops; exit 3")


@needs_bwrap
async def test_cannot_read_outside_its_folder(tmp_path):
    folder, secret = tmp_path / "work", tmp_path / "secret.txt"
    folder.mkdir()
    secret.write_text("hunter2")
    (folder / "link").symlink_to(secret)
    command = f"cat {secret} ../secret.txt link; true"
    assert (await run(command, folder=str(folder), sandbox=False)).count("hunter2") == 3
    assert (await run(command, folder=str(folder))).count("No such file") == 3


@needs_bwrap
async def test_can_write_only_its_folder_and_scratch_space():
    command = "for d in / /usr/bin /etc /dev /tmp /workspace; do test -w $d && echo $d; done"
    assert await run(command) == "/tmp\n/workspace\n"


@needs_bwrap
async def test_cannot_see_the_gateways_keys(monkeypatch):
    monkeypatch.setenv("LLM_API_KEY", "hunter2")
    seen = await run("env; cat /proc/[0-9]*/environ; grep CapEff /proc/self/status")
    assert "HOME=/workspace" in seen
    assert "hunter2" not in seen
    assert "CapEff:\t0000000000000000" in seen


@needs_bwrap
async def test_cannot_reach_a_listener_on_loopback():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = f"bash -c 'echo >/dev/tcp/127.0.0.1/{listener.getsockname()[1]}' && echo reached"
        assert await run(command, sandbox=False) == "reached\n"
        with pytest.raises(ToolError, match="Connection refused"):
            await run(command)


@needs_bwrap
async def test_memory_is_limited():
    command = "dd if=/dev/zero of=/dev/null bs=100M count=1"
    assert "1+0 records out" in await run(command)
    with pytest.raises(ToolError, match="memory exhausted"):
        await run(command, max_memory_mb=64)
    with pytest.raises(ToolError, match="No space left"):
        await run("head -c 70M /dev/zero >/tmp/big", max_memory_mb=64)


@either_way
async def test_endless_output_is_stopped(sandbox):
    with pytest.raises(ToolError, match="printing over 100 bytes") as raised:
        await run("yes", max_output_bytes=100, sandbox=sandbox)
    assert str(raised.value).count("\ny") == 50


@needs_bwrap
async def test_time_out_keeps_the_output_so_far():
    with pytest.raises(ToolError, match=r"stopped after 1 s\.\nbegun"):
        await run("echo begun; sleep 60", timeout=1)


@either_way
@pytest.mark.parametrize("ending", [asyncio.CancelledError, ToolError], ids=["cancel", "time-out"])
async def test_output_streams_and_the_whole_tree_is_killed(sandbox, ending):
    mark, progress = uuid.uuid4().hex, asyncio.Queue()
    child = f"{'setsid' if sandbox else ''} sh -c 'trap \"\" TERM; echo up; sleep 60; : {mark}'"
    timeout = 1 if ending is ToolError else 60
    call = asyncio.create_task(run(f"{child} & wait", progress, sandbox=sandbox, timeout=timeout))
    assert await progress.get() == ("up\n", None, None)
    tree = [p for p in psutil.Process().children(recursive=True) if mark in str(arguments(p))]
    assert len(tree) >= 2
    if ending is asyncio.CancelledError:
        call.cancel()
    with pytest.raises(ending):
        await call
    async with asyncio.timeout(10):
        while any(map(arguments, tree)):
            await asyncio.sleep(0.01)


def arguments(process):
    """Empty once it is dead."""
    try:
        return process.cmdline()
    except psutil.Error:
        return []


def test_needs_approval_unless_the_operator_says_otherwise():
    assert shell(sandbox=False).approval
    assert not shell(sandbox=False, approval=False).approval


def test_no_sandbox_is_an_error_that_names_the_way_out(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(ConfigError, match=r"bwrap was not found.*sandbox = false"):
        shell()
    (tmp_path / "bwrap").write_text("#!/bin/sh\necho 'No permissions' >&2; exit 1")
    (tmp_path / "bwrap").chmod(0o755)
    with pytest.raises(ConfigError, match=r"does not start \(No permissions\)"):
        shell()
