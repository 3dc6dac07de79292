"""Large and unusual inputs, each at a tenth and at full size."""

import base64
import json
import random
import re
from collections.abc import Awaitable, Callable
from functools import partial

from benchmarks.doors import Question, http
from benchmarks.holding import Streams
from benchmarks.mock.model import RECORDINGS
from benchmarks.mock.script import Script
from benchmarks.replies import BenchmarkError, Reply
from benchmarks.targets import Gateway, Target, doors
from benchmarks.trial import Figures, Trial, Workload

Job = list[tuple[bytes, Callable[[Reply], object]]]
"""Requests to send one after another, each with the check of its reply."""
Input = Callable[[Trial, int], Awaitable[Job]]
THINKING = re.compile(r"\A\s*<think>.*?(</think>\s*|\Z)", re.S)


def asking(trial: Trial, script: Script) -> Job:
    return [(trial.request(script), lambda reply: reply.check(script))]


def uploading(trial: Trial, at_least: int, **parts: object) -> Job:
    script = Script(tell_size=True)

    def check(reply: Reply) -> None:
        if (size := reply.request_size(script)) < at_least:
            raise BenchmarkError(f"the model got {size} bytes of at least {at_least}")

    return [(trial.request(Question(script, **parts)), check)]


async def recordings(trial: Trial, passes: int) -> Job:
    """Those that end well. Their tools are unknown here, so a second round follows."""

    def check(text: str, reply: Reply) -> None:
        text = THINKING.sub("", text)  # most doors give that part as reasoning
        if text not in "".join(piece for _, piece in reply.texts()):
            raise BenchmarkError(f"a recording's text did not arrive: {text[:80]!r}")

    job, dialect = [], trial.target.program.dialect
    for file in sorted((RECORDINGS / dialect).glob("*.sse")):
        expected = json.loads(file.with_suffix(".expected.json").read_bytes())
        if expected["finish"] and not expected["error"]:
            script = Script(recording=f"{dialect}/{file.name}")
            job.append((trial.request(script), partial(check, expected["text"])))
    if not job:
        raise BenchmarkError(f"there are no recordings in {RECORDINGS / dialect}")
    return job * passes


async def chinese(trial: Trial, tokens: int) -> Job:
    return asking(trial, Script(tokens=tokens, word="北京天气"))


async def history(trial: Trial, size: int) -> Job:
    text = 'She said "yes", and wrote it down.\n'.ljust(50) * 10
    turn = [{"role": role, "content": text} for role in ("user", "assistant")]
    return uploading(trial, size, history=turn * (size // 1000))


async def image(trial: Trial, size: int) -> Job:
    data = base64.b64encode(random.Random(0).randbytes(size * 3 // 4)).decode()
    return uploading(trial, size, image=data)


async def arguments(trial: Trial, size: int) -> Job:
    return asking(trial, Script(tool="count_lines", argument_bytes=size))


async def client_tools(trial: Trial, count: int) -> Job:
    field = {"type": "string", "description": "Words to look for in the records."}
    schema = {"type": "object", "properties": dict.fromkeys("abcde", field), "required": ["a"]}
    tool = {"description": "Search one collection of records.", "parameters": schema}
    return uploading(trial, 300 * count, tools=[{"name": f"own_{n}"} | tool for n in range(count)])


async def calls(trial: Trial, count: int) -> Job:
    return asking(trial, Script(waits_ms=(0,) * count))


async def replay(trial: Trial, events: int) -> Job:
    script = Script(tokens=events)
    [live] = await trial.send([trial.request(script)])
    live.check(script)
    path = f"/v1/runs/{live.headers[b'x-run-id'].decode()}/events"
    return [(http("GET", path, trial.server.port, {}), lambda reply: reply.check(script))]


async def measure(make: Input, full: int, times: int, trial: Trial) -> Figures:
    """The bystander has a pass of its own, since its tokens cost CPU too."""
    full, times = trial.size((full, times), (max(full // 50, 10), 1))
    await cost(trial, await make(trial, max(full // 100, 1)), 1)  # warms up
    tenth_ms, tenth_mb = await cost(trial, await make(trial, full // 10), times)
    job = await make(trial, full)
    full_ms, full_mb = await cost(trial, job, times)
    bystander = Trial(*doors("drop-in"), trial.server, trial.rig, trial.quick)
    # Each token is a sentence, since a filter holds back one that is not finished.
    async with Streams(bystander, gap_ms=5, sentence=1) as watching:
        await watching.open(1)
        replies = await trial.send([request for request, _ in job])
        delays = await watching.release()
    check_all(job, replies)
    return {
        "CPU ms, tenth": tenth_ms,
        "CPU ms": full_ms,
        "CPU ratio": full_ms / tenth_ms,
        "peak MB, tenth": tenth_mb,
        "peak MB": full_mb,
        "peak ratio": full_mb / max(tenth_mb, 1),  # under 1 MB hides in memory already held
        "bystander ms": max(delays),
    }


async def cost(trial: Trial, job: Job, times: int) -> tuple[float, float]:
    trial.server.forget_peak()
    before = trial.server.memory_kb()
    replies, cpu = await trial.metered(trial.send([request for request, _ in job] * times))
    check_all(job * times, replies)
    return cpu / times / 1000, (trial.server.peak_memory_kb() - before) / 1000


def check_all(job: Job, replies: list[Reply]) -> None:
    for (_, check), reply in zip(job, replies, strict=True):
        check(reply)


def workloads() -> list[Workload]:
    gateway = Gateway(tools=("wait.py", "count_lines.py"))
    names = (
        "drop-in",
        "non-streamed",
        "native",
        "websocket",
        "messages",
        "responses",
        "responses-websocket",
    )
    main = doors(*names, program=gateway)
    fitted = [*main, Target("drop-in/anthropic", Gateway(dialect="anthropic"), "drop-in")]
    equipped = [
        Target("native+redis", Gateway(gateway.tools, store="redis"), "native"),
        Target("native+postgres", Gateway(gateway.tools, store="postgres"), "native"),
        Target("native+hooks", Gateway((*gateway.tools, "idle_hooks.py")), "native"),
    ]
    dialects = [
        Target(f"native/{dialect}", Gateway(dialect=dialect), "native")
        for dialect in ("anthropic", "responses")
    ]
    inputs = [
        ("recordings", recordings, 10, 1, main + dialects),
        ("chinese", chinese, 20_000, 3, fitted),
        ("history", history, 1_000_000, 5, fitted),
        ("image", image, 10_000_000, 3, fitted),
        ("arguments", arguments, 1_000_000, 1, main),
        ("client-tools", client_tools, 200, 20, fitted),
        ("calls", calls, 100, 10, main),
        ("replay", replay, 100_000, 1, doors("native", program=gateway)),
    ]
    return [
        Workload(name, partial(measure, make, full, times), targets + equipped, fresh=True)
        for name, make, full, times, targets in inputs
    ]
