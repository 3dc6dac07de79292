"""Runs workloads over their targets in turn, so that the machine's drift hits all alike."""

import asyncio
import gc
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.processes import Server, free_port, serving
from benchmarks.results import Results
from benchmarks.targets import Gateway, Peer, Rig, Target
from benchmarks.trial import Figures, Trial, Workload


@dataclass
class Runner:
    rig: Rig
    stack: AsyncExitStack
    quick: bool
    profile: Path | None
    servers: dict[Gateway | Peer, Server] = field(default_factory=dict)
    warmed: set[object] = field(default_factory=set)

    async def measure(self, workload: Workload, target: Target) -> Figures:
        async with self._server(workload, target) as server:
            trial = Trial(target, server, self.rig, self.quick)
            profile = self.profile if isinstance(target.program, Gateway) else None
            try:
                async with asyncio.timeout(trial.size(workload.most_seconds, 30)):
                    await self._warm_up(workload, trial)
                    with profiling(server, profile), no_collection():
                        return await workload.measure(trial)
            except Exception as error:
                error.add_note(f"The server's log ends:\n{server.log_tail()}")
                raise

    async def _warm_up(self, workload: Workload, trial: Trial) -> None:
        warming = (trial.server, trial.target.door, workload.warm_up)
        if workload.warm_up and warming not in self.warmed:
            await workload.warm_up(trial)
            self.warmed.add(warming)

    @asynccontextmanager
    async def _server(self, workload: Workload, target: Target) -> AsyncIterator[Server]:
        if workload.fresh:
            async with self._started(target.program) as server:
                yield server
            return
        if target.program not in self.servers:
            started = self._started(target.program)
            self.servers[target.program] = await self.stack.enter_async_context(started)
        server = self.servers[target.program]
        server.signal(signal.SIGCONT)
        try:
            yield server
            server.signal(signal.SIGSTOP)  # it stays warm, and its timers stay off the core
        except BaseException:
            self.servers.pop(target.program).signal(signal.SIGKILL)
            raise

    @asynccontextmanager
    async def _started(self, program: Gateway | Peer) -> AsyncIterator[Server]:
        with tempfile.TemporaryDirectory(prefix="benchmark-") as folder:
            async with program.start(self.rig, Path(folder)) as server:
                yield server


async def run(workloads: list[Workload], results: Results, profile: Path | None) -> None:
    cores = sorted(os.sched_getaffinity(0))
    rig = Rig(server_core=cores[0], load_core=cores[-1], mock_port=free_port())
    os.sched_setaffinity(0, {rig.load_core})
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, asyncio.current_task().cancel)
    async with AsyncExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="benchmark-")))
        mock = [sys.executable, "-m", "benchmarks.mock", rig.mock_port]
        await stack.enter_async_context(serving(mock, rig.mock_port, rig.load_core, folder))
        runner = Runner(rig, stack, results.quick, profile)
        for workload in workloads:
            targets = list(workload.targets)
            repeats = results.repeats(workload.oftener)
            for repeat in range(1, repeats + 1):
                for target in list(targets):
                    label = f"{workload.name}, {target.name}"
                    try:
                        figures = await runner.measure(workload, target)
                    except Exception as error:  # the other targets are still worth their figures
                        problem = results.fail(workload.name, target.name, error)
                        notes = getattr(error, "__notes__", [])
                        print(f"FAILED {label}: {problem}", *notes, sep="\n", file=sys.stderr)
                        targets.remove(target)
                    else:
                        results.add(workload.name, target.name, figures)
                        shown = ", ".join(f"{name} {value:.4g}" for name, value in figures.items())
                        print(f"{label} ({repeat}/{repeats}): {shown}", file=sys.stderr)


@contextmanager
def no_collection() -> Iterator[None]:
    """A pause in this process would be counted as the server's delay."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


@contextmanager
def profiling(server: Server, file: Path | None) -> Iterator[None]:
    if file is None:
        yield
        return
    form = "flamegraph" if file.suffix == ".svg" else "raw"
    command = [Path(sys.executable).with_name("py-spy"), "record", "--pid", str(server.pid)]
    command += ["--nonblocking", "--rate", "250", "--format", form, "--output", file]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as recorder:
        try:
            yield
        finally:
            recorder.send_signal(signal.SIGINT)
