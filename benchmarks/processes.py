"""Starts a server on one core, and reads what it and its children use."""

import asyncio
import os
import re
import signal
import socket
import subprocess
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from benchmarks.replies import BenchmarkError

ROOT = Path(__file__).parents[1]
INHERITED = ("PATH", "HOME", "LANG", "PEERS_DIR")
"""Nothing else: a key, proxy or exporter in the environment would change what is measured."""


@dataclass(frozen=True)
class Server:
    pid: int
    port: int
    folder: Path
    launched: float

    def cpu_us(self) -> float:
        """Every thread of every process, from the kernel's nanosecond clock for each."""
        total = 0.0
        for process in self._processes():
            with suppress(OSError, psutil.NoSuchProcess):
                clock = ~process.pid << 3 | 2  # what clock_getcpuclockid(3) returns
                times = process.cpu_times()  # children that have exited are known only in ticks
                total += time.clock_gettime(clock) + times.children_user + times.children_system
        return total * 1e6

    def memory_kb(self) -> int:
        return self._status("VmRSS")

    def peak_memory_kb(self) -> int:
        return self._status("VmHWM")

    def forget_peak(self) -> None:
        for process in self._processes():
            Path(f"/proc/{process.pid}/clear_refs").write_text("5")

    def signal(self, number: int) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.pid, number)

    def log_tail(self) -> str:
        return (self.folder / f"{self.port}.log").read_text(errors="replace")[-800:]

    def _processes(self) -> list[psutil.Process]:
        root = psutil.Process(self.pid)
        return [root, *root.children(recursive=True)]

    def _status(self, field: str) -> int:
        text = "".join(Path(f"/proc/{p.pid}/status").read_text() for p in self._processes())
        return sum(map(int, re.findall(rf"{field}:\s+(\d+)", text)))


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@asynccontextmanager
async def serving(
    command: Sequence[object], port: int, core: int, folder: Path, **variables: str
) -> AsyncIterator[Server]:
    """Runs `command` in `folder` from when it listens on `port` until the block ends."""
    inherited = {name: os.environ[name] for name in INHERITED if name in os.environ}
    launched = time.monotonic()
    with (folder / f"{port}.log").open("w") as log:
        process = subprocess.Popen(
            ["taskset", "-c", str(core), *map(str, command)],
            cwd=folder,
            env=inherited | {"PYTHONPATH": str(ROOT)} | variables,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    server = Server(process.pid, port, folder, launched)
    try:
        while not listens(port):
            if process.poll() is not None or time.monotonic() > launched + 120:
                raise BenchmarkError(f"the server did not start:\n{server.log_tail()}")
            await asyncio.sleep(0.005)
        yield server
    finally:
        server.signal(signal.SIGKILL)
        process.wait()


def listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
