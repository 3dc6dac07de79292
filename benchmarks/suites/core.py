"""The gateway's two main doors beside the peers."""

import statistics
import time

from benchmarks.holding import Streams
from benchmarks.mock.script import Script
from benchmarks.targets import Target, doors
from benchmarks.trial import Figures, Trial, Workload

ONE_TOKEN = Script()
OPENING = 3
"""Tokens left out of the delay: Portkey pauses 25 ms at the start, which would be its whole p99."""
FEWER_STREAMS = {"pydantic-ai": 1000, "litellm": 1000}
"""The first one's pool holds no more, and the second takes too long to open more."""


async def warm_up(trial: Trial) -> None:
    """Enough requests and tokens for a JIT to compile both paths."""
    await trial.ask(ONE_TOKEN, trial.size(3000, 16), clients=16, seconds=3)
    await trial.ask(Script(tokens=250), trial.size(200, 4), clients=4, seconds=1)


async def paced(trial: Trial, sentence: int = 0) -> Figures:
    streams, script = (
        trial.size(50, 5),
        Script(tokens=trial.size(200, 10), gap_ms=20, sentence=sentence),
    )
    await trial.ask(Script(tokens=trial.size(25, 2), gap_ms=20), streams, clients=streams)
    replies, cpu = await trial.metered(trial.send([trial.request(script)] * streams, streams))
    delays = [delay for reply in replies for delay in reply.delays_ms(script)[OPENING:]]
    figures = {"µs/token": cpu / (streams * script.tokens)}
    if trial.target.door not in ("non-streamed", "chat"):
        figures["p99 ms"] = statistics.quantiles(delays, n=100, method="inclusive")[98]
    return figures


async def cpu_per_answer(trial: Trial, script: Script, clients: int, most: int) -> float:
    """Stops at `most` answers or after 2 s, so that the slowest peer takes no longer."""
    await trial.ask(script, clients, clients)
    requests = [trial.request(script)] * trial.size(most, clients)
    replies, cpu = await trial.metered(trial.send(requests, clients, seconds=2))
    for reply in replies:
        reply.check(script)
    return cpu / len(replies)


async def burst(trial: Trial) -> Figures:
    script = Script(tokens=trial.size(1000, 100))
    return {"µs/token": await cpu_per_answer(trial, script, clients=8, most=240) / script.tokens}


async def request(trial: Trial) -> Figures:
    return {"µs/request": await cpu_per_answer(trial, ONE_TOKEN, clients=16, most=5000)}


async def held(trial: Trial) -> Figures:
    """The first third is kept apart: it pays for heaps that grow once, or hides in their slack."""
    third = trial.size(FEWER_STREAMS.get(trial.target.name, 3000), 60) // 3
    async with Streams(trial) as streams:
        empty = trial.server.memory_kb()
        await streams.open(third)
        before = trial.server.memory_kb()
        await streams.open(2 * third)
        growth = trial.server.memory_kb() - before
        await streams.release()
    return {"KB/stream": growth / (2 * third), "KB/stream, first third": (before - empty) / third}


async def seconds_to_answer(trial: Trial, script: Script) -> float:
    await trial.ask(Script(tool=script.tool, waits_ms=(1,)))
    began = time.monotonic()
    await trial.ask(script)
    return time.monotonic() - began


async def tool_turn(trial: Trial) -> Figures:
    unit = trial.size(500, 25)
    script = Script(tokens=5, waits_ms=(5 * unit, 3 * unit, unit), call_ms=2 * unit)
    return {"seconds": await seconds_to_answer(trial, script)}


def workloads(peers: list[Target]) -> list[Workload]:
    targets = doors("drop-in", "native") + peers
    return [
        # A JIT is slowest to settle on the request path, so that is measured after the others.
        Workload("burst", burst, targets, warm_up=warm_up),
        Workload("paced", paced, targets, warm_up=warm_up, oftener=5),
        Workload("request", request, targets, warm_up=warm_up),
        Workload("held", held, targets, fresh=True),
        Workload("tool-turn", tool_turn, [target for target in targets if target.runs_tools]),
    ]
