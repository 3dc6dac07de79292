"""The results as Markdown."""

import statistics
from collections.abc import Iterable

from benchmarks.goals import goals
from benchmarks.results import Results, number
from benchmarks.trial import Workload

FLOOR = "nginx"
"""It parses nothing, so it is shown but is not the peer to beat."""


def report(results: Results, workloads: list[Workload]) -> str:
    parts = [f"Medians of {results.repeat} on {results.machine}. Lower is better."]
    for workload in workloads:
        if results.samples.get(workload.name):
            repeats = results.repeats(workload.oftener)
            note = f", medians of {repeats}" if repeats > results.repeat else ""
            parts += [f"### {workload.name}{note}", figures_table(results, workload)]
    if results.quick:
        parts.append("A quick run only shows that the workloads work, so no goal is judged.")
    elif rows := [
        [g.subject, number(g.value), f"{'≥' if g.at_least else '≤'} {number(g.limit)}", g.verdict]
        for g in goals(results)
    ]:
        parts += ["### Goals", table(["", "measured", "goal", ""], rows)]
    if results.failures:
        parts += ["### FAILED", "\n".join(f"- {f.splitlines()[0]}" for f in results.failures)]
    return "\n\n".join(parts)


def figures_table(results: Results, workload: Workload) -> str:
    rows = results.samples[workload.name]
    others = [workload.baseline] if workload.baseline else set(results.peers) - {FLOOR}
    columns = {}
    for figure in dict.fromkeys(figure for row in rows.values() for figure in row):
        medians = results.medians(workload.name, figure)
        columns[figure] = {target: number(value) for target, value in medians.items()}
        if present := [name for name in others if medians.get(name, 0) > 0]:
            best = min(present, key=medians.__getitem__)
            columns[f"{figure} ÷ {best}"] = {
                target: with_spread(results.ratios(workload.name, figure, target, best))
                for target in medians
            }
    cells = ([target, *(column.get(target, "") for column in columns.values())] for target in rows)
    return table(["", *columns], cells)


def with_spread(ratios: list[float]) -> str:
    """The median and, given enough repeats, the middle half."""
    median = f"{statistics.median(ratios):.2f}"
    if len(ratios) < 5:
        return median
    low, _, high = statistics.quantiles(ratios, method="inclusive")
    return f"{median} ({low:.2f} to {high:.2f})"


def table(head: list[str], rows: Iterable[list[str]]) -> str:
    rule = ["---"] + ["--:"] * (len(head) - 1)
    return "\n".join(f"| {' | '.join(row)} |" for row in [head, rule, *rows])
