"""What the gateway aims for, checked against the medians of one run."""

from collections.abc import Iterator
from dataclasses import dataclass

from benchmarks.results import Results
from benchmarks.suites import lists, wide
from benchmarks.suites.doors import pairings
from benchmarks.suites.scale import STREAMS
from benchmarks.suites.store import STORES

TOOL_RUNNERS = ("litellm", "pydantic-ai", "ai-sdk")
RIVALS = (*TOOL_RUNNERS, "portkey")
BOTH = ("drop-in", "native")
ABOUT_THE_SAME = 1.5
AT_HOME = ("chat/chat", "messages/anthropic", "responses/responses")
ACROSS = ("native", *(target.name for target in pairings() if target.name not in AT_HOME))
RATIOS = [
    # workload, figure, targets, the most that they may cost of the best of these others
    ("paced", "µs/token", BOTH, 1 / 2, RIVALS),
    ("burst", "µs/token", BOTH, 1 / 2, RIVALS),
    ("request", "µs/request", ["drop-in"], 1 / 2, RIVALS),
    ("request", "µs/request", ["native"], 1 / 2, TOOL_RUNNERS),
    ("held", "KB/stream", ["drop-in"], 1 / 2, RIVALS),
    ("held", "KB/stream", ["native"], 1 / 2, TOOL_RUNNERS),
    ("paced", "p99 ms", BOTH, 1 / 2, ["portkey"]),
    ("burst", "µs/token", BOTH, 1 / 2, ["tensorzero"]),
    ("paced", "µs/token", BOTH, 1, ["tensorzero"]),
    ("paced", "µs/token", BOTH, 1 / 3, ["ai-sdk"]),
    ("burst", "µs/token", BOTH, 1 / 3, ["ai-sdk"]),
    ("request", "µs/request", BOTH, 1 / 3, ["ai-sdk"]),
    ("request", "µs/request", BOTH, 1.5, ["tensorzero"]),
    ("mounted-paced", "µs/token", ["mounted"], 1.4, ["serve"]),
    ("agent", "µs/request", AT_HOME, 1 / 3, ["portkey"]),
    ("agent", "µs/request", ACROSS, 2 / 3, ["portkey"]),
    *(
        (workload, figure, [f"{door}-async", f"{door}-sync"], 1.25, [f"{door}-none"])
        for workload, figure in (("hooks-paced", "µs/token"), ("hooks-request", "µs/request"))
        for door in BOTH
    ),
    ("pairing-paced", "µs/token", None, 1.3, ["chat/chat"]),
    ("store-paced", "µs/token", ["sqlite"], 1.15, ["none"]),
    *(("index-request", "µs/request", [s], 1.1, [f"{s}-unindexed"]) for s in STORES),
    *(
        ("list-page", f"ms, {name}", [f"{s}-large"], ABOUT_THE_SAME, [f"{s}-small"])
        for s in STORES
        for name in lists.NAMES
    ),
]
LIMITS = [("tool-turn", "seconds", 3.6), ("mcp-round", "ms", 300), ("start", "seconds", 1)]
LIMITS += [("tool-search", "ms/search", 2)]
FLOORS = [
    ("tool-search", "% fewer tool bytes", 95),
    ("tool-search", "% offered at once", 88),
    ("tool-search", "% found", 80),
]
# Goals that are stated in words, as numbers.
LEVEL = 1.1
ABOUT_TENFOLD = 12
FREEZE_MS = 100
COPY_US_PER_KB = 1


@dataclass(frozen=True)
class Goal:
    subject: str
    value: float
    limit: float
    at_least: bool = False
    gap: str = ""
    """What this run lacks to show that the goal is met."""

    @property
    def verdict(self) -> str:
        is_short = self.value < self.limit and not self.gap
        if is_short if self.at_least else self.value > self.limit:
            return "**missed**"
        return f"open: {self.gap}" if self.gap else "met"


def goals(results: Results) -> list[Goal]:
    return [*ratios(results), *limits(results), *growth(results), *worst_of_wide(results)]


def ratios(results: Results) -> Iterator[Goal]:
    for workload, figure, targets, limit, others in RATIOS:
        medians = results.medians(workload, figure)
        present = [name for name in others if medians.get(name, 0) > 0]
        if not present:
            continue
        best = min(present, key=medians.__getitem__)
        absent = ", ".join(name for name in others if name not in present)
        gap = absent and f"no figure for {absent}"
        for target in targets or medians:
            if target in medians and target != best:
                subject = f"{workload} {figure}: {target} ÷ {best}"
                yield Goal(subject, results.ratio(workload, figure, target, best), limit, gap=gap)


def limits(results: Results) -> Iterator[Goal]:
    for workload, figure, limit in LIMITS:
        for target, value in results.medians(workload, figure).items():
            if target not in results.peers:
                yield Goal(f"{workload} {figure}: {target}", value, limit)
    for workload, figure, floor in FLOORS:
        for target, value in results.medians(workload, figure).items():
            yield Goal(f"{workload} {figure}: {target}", value, floor, at_least=True)
    for target, streams in results.medians("open-streams", "streams").items():
        # A dropped stream fails the workload, so fewer can only mean that fewer were opened.
        gap = "the open-file limit is too low" if streams < STREAMS else ""
        yield Goal(f"open-streams: {target}", streams, STREAMS, at_least=True, gap=gap)


def growth(results: Results) -> Iterator[Goal]:
    def quotients(workload: str, above: str, below: str) -> Iterator[tuple[str, float]]:
        for target, value in results.medians(workload, above).items():
            yield target, value / results.medians(workload, below)[target]

    for target, ratio in quotients("open-streams", "MB, second time", "MB, first time"):
        yield Goal(f"open-streams memory: {target}, second time ÷ first", ratio, LEVEL)
    for what in ("memory", "file"):
        for target, ratio in quotients("retention", f"{what} MB, end", f"{what} MB, half way"):
            yield Goal(f"retention {what}: {target}, end ÷ half way", ratio, LEVEL)
    sent = dict(quotients("conversation", "KB sent, long", "KB sent, short"))
    for target, ratio in quotients("conversation", "µs/turn, long", "µs/turn, short"):
        yield Goal(f"conversation: {target}, growth of CPU ÷ of bytes", ratio / sent[target], 1)
    cpu, size = (results.medians("many-tools", figure) for figure in ("µs/request", "KB sent"))
    if len(cpu) == 2:
        per_kb = (cpu["128-tools"] - cpu["1-tool"]) / (size["128-tools"] - size["1-tool"])
        yield Goal("many-tools: added µs per added KB", per_kb, COPY_US_PER_KB)


def worst_of_wide(results: Results) -> Iterator[Goal]:
    bounds = {"CPU ratio": ABOUT_TENFOLD, "peak ratio": ABOUT_TENFOLD, "bystander ms": FREEZE_MS}
    for workload in wide.workloads():
        for figure, limit in bounds.items():
            if medians := results.medians(workload.name, figure):
                worst = max(medians, key=medians.__getitem__)
                yield Goal(f"{workload.name} {figure}: worst is {worst}", medians[worst], limit)
