"""Every sample of a benchmark run, as it is saved to JSON."""

import statistics

import msgspec


class Results(msgspec.Struct):
    machine: str
    quick: bool
    repeat: int
    peers: list[str]
    samples: dict[str, dict[str, dict[str, list[float]]]] = {}
    """By workload, target and figure."""
    failures: list[str] = []

    def repeats(self, oftener: int) -> int:
        return self.repeat * (1 if self.quick else oftener)

    def add(self, workload: str, target: str, figures: dict[str, float]) -> None:
        row = self.samples.setdefault(workload, {}).setdefault(target, {})
        for figure, value in figures.items():
            row.setdefault(figure, []).append(value)

    def fail(self, workload: str, target: str, error: BaseException) -> str:
        """A target that failed once keeps no figure for that workload."""
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        problem = f"{type(error).__name__}: {error}"
        self.samples.get(workload, {}).pop(target, None)
        self.failures.append(f"{workload}, {target}: {problem}")
        return problem

    def medians(self, workload: str, figure: str) -> dict[str, float]:
        rows = self.samples.get(workload, {}).items()
        return {target: statistics.median(row[figure]) for target, row in rows if figure in row}

    def ratios(self, workload: str, figure: str, target: str, other: str) -> list[float]:
        """One for each repeat. The machine drifts less within a repeat than across them."""
        above, below = (self.samples[workload][name][figure] for name in (target, other))
        return [a / b for a, b in zip(above, below, strict=False) if b > 0]

    def ratio(self, workload: str, figure: str, target: str, other: str) -> float:
        return statistics.median(self.ratios(workload, figure, target, other))


def number(value: float) -> str:
    """Three significant digits, with no exponent."""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{round(value, 4):.3g}"
