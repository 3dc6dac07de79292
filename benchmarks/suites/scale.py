"""Ten thousand streams in one process, and how soon a new process answers."""

import resource
import sys
import time

from benchmarks.holding import RUNS_PER_WEBSOCKET, Streams
from benchmarks.suites.core import ONE_TOKEN, warm_up
from benchmarks.targets import doors
from benchmarks.trial import Figures, Trial, Workload

STREAMS = 10_000
OTHER_FILES = 64


async def open_streams(trial: Trial) -> Figures:
    streams = trial.size(STREAMS, 200)
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    sockets = 1 + 1 / RUNS_PER_WEBSOCKET if trial.target.door == "websocket" else 2
    if (room := int((limit - OTHER_FILES) / sockets)) < streams:
        print(
            f"The open-file limit of {limit:,} holds only {room:,} of {streams:,} streams at "
            f"{sockets:g} sockets each. Raise `ulimit -Hn` to measure them all.",
            file=sys.stderr,
        )
        streams = room
    figures = {"streams": streams, "MB before": trial.server.memory_kb() / 1000}
    for name in ("first", "second"):
        async with Streams(trial) as held:
            await held.open(streams)
            figures[f"MB, {name} time"] = trial.server.memory_kb() / 1000
            await held.release()
    return figures


async def start(trial: Trial) -> Figures:
    await trial.ask(ONE_TOKEN)
    return {"seconds": time.monotonic() - trial.server.launched}


def workloads() -> list[Workload]:
    streaming = doors("drop-in", "native", "websocket")
    return [
        Workload("open-streams", open_streams, streaming, warm_up=warm_up, fresh=True),
        Workload("start", start, doors("drop-in", "native"), fresh=True),
    ]
