"""`run_shell_command`, with limits on its time, memory and output."""

import asyncio
import codecs
import os
import signal
import subprocess
from contextlib import nullcontext, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import anyio

from gateway.config.tool_settings import ShellSettings
from gateway.errors import ConfigError
from gateway.tools.base import Tool, ToolContext, ToolError
from gateway.tools.builtin.sandbox import sandbox_command
from gateway.tools.function import tool

_PATH = "/usr/local/bin:/usr/bin:/bin"
_MAX_FILE_BLOCKS = 2**30 // 512


def shell_tool(settings: ShellSettings) -> Tool:
    if os.name != "posix":
        raise ConfigError("run_shell_command needs a POSIX system.")
    if settings.folder and not Path(settings.folder).is_dir():
        raise ConfigError(f"tools.shell.folder: {settings.folder} is not a folder.")
    sandbox = sandbox_command(settings) if settings.sandbox else []
    limits = f"ulimit -c 0; ulimit -f {_MAX_FILE_BLOCKS}; ulimit -v {settings.max_memory_mb * 1024}"
    launcher = [*sandbox, "/bin/sh", "-c", f'{{ {limits}; }} 2>/dev/null; exec /bin/sh -c -- "$0"']

    # The command's own time-out comes first, so that the model gets the output so far.
    @tool(approval=settings.approval, timeout=settings.timeout + 5)
    async def run_shell_command(command: str, ctx: ToolContext) -> str:
        """Run a command with /bin/sh and return what it prints.

        Args:
            command: The command line.
        """
        folder = settings.folder or ("/" if sandbox else None)
        with nullcontext(folder) if folder else TemporaryDirectory() as cwd:
            return await _execute([*launcher, command], cwd, settings, ctx)

    return run_shell_command


async def _execute(argv: list[str], cwd: str, settings: ShellSettings, ctx: ToolContext) -> str:
    output = bytearray()
    decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def failure(cause: str) -> ToolError:
        return ToolError(f"The command {cause}.\n{output.decode(errors='replace')}".rstrip())

    # bwrap gets no keys either: the command could read them from /proc/1/environ.
    async with await anyio.open_process(
        argv,
        cwd=cwd,
        env={"PATH": _PATH, "HOME": cwd, "LANG": "C.UTF-8"},
        stdin=subprocess.DEVNULL,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    ) as process:
        assert process.stdout
        try:
            async with asyncio.timeout(settings.timeout):
                async for chunk in process.stdout:
                    room = settings.max_output_bytes - len(output)
                    output += chunk[:room]
                    if text := decoder.decode(chunk[:room]):
                        ctx.progress(text)
                    if len(chunk) > room:
                        raise failure(f"was stopped for printing over {len(output)} bytes")
                status = await process.wait()
        except TimeoutError:
            raise failure(f"was stopped after {settings.timeout:g} s") from None
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
    if status:
        raise failure(f"exited with status {status}")
    return output.decode(errors="replace") or "The command succeeded and printed nothing."
