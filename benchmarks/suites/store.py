"""What keeping runs and conversations costs."""

from benchmarks.doors import Question
from benchmarks.mock.script import Script
from benchmarks.suites.core import burst, paced, request, warm_up
from benchmarks.targets import Gateway, Target
from benchmarks.trial import Figures, Trial, Workload

STORES = ("sqlite", "redis", "postgres")


async def retention(trial: Trial) -> Figures:
    """Sizes after each tenth of the runs. Level means no higher late than around the middle."""
    memory, file = [], []
    for _ in range(10):
        await trial.ask(Script(tokens=10), trial.size(10_000, 30), clients=16)
        memory.append(trial.server.memory_kb() / 1000)
        file.append(sum(f.stat().st_size for f in trial.server.folder.glob("store.db*")) / 1e6)
    return {
        "memory MB, half way": max(memory[:5]),
        "memory MB, end": max(memory),
        "file MB, half way": max(file[:5]),
        "file MB, end": max(file),
    }


async def conversation(trial: Trial) -> Figures:
    """The mean of the last turns before each length."""
    script, last = Script(tokens=10, tell_size=True), 20
    turn = trial.request(Question(script, extra={"conversation": "benchmark"}))
    figures, turns = {}, 0
    for name, length in zip(("short", "long"), trial.size((100, 1000), (25, 50)), strict=True):
        earlier = await trial.send([turn] * (length - last - turns))
        replies, cpu = await trial.metered(trial.send([turn] * last))
        sizes = [reply.request_size(script) / 1000 for reply in earlier + replies]
        figures[f"µs/turn, {name}"] = cpu / last
        figures[f"KB sent, {name}"] = sum(sizes[-last:]) / last
        turns = length
    return figures


def workloads() -> list[Workload]:
    stores = [Target(name, Gateway(store=name), "native") for name in ("none", *STORES)]
    expiring = Target("sqlite", Gateway(config="[runs]\nretention = 3\n"), "native")
    return [
        Workload("store-paced", paced, stores, "none", warm_up=warm_up, oftener=5),
        Workload("store-burst", burst, stores, "none", warm_up=warm_up),
        Workload("store-request", request, stores, "none", warm_up=warm_up),
        Workload("retention", retention, [expiring], fresh=True, most_seconds=900),
        Workload("conversation", conversation, stores[1:], warm_up=warm_up, fresh=True),
    ]
