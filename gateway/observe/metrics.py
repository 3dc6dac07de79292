"""One gateway's counts. Counting is an addition to a dict; the rest waits for a scrape."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable
from fnmatch import fnmatchcase
from typing import Literal, NamedTuple

from gateway.config.settings import Settings

Labels = tuple[str, ...]
Sample = tuple[str, Labels, list[float]]
"""A series: one value, or a histogram's count for each bucket followed by its sum."""

BUCKETS = (0.005, 0.025, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 120.0, 300.0)

OTHER = "other"
"""The label for any name that is not configured, so that no client or model can add series."""


class Family(NamedTuple):
    kind: Literal["counter", "histogram", "gauge"]
    labels: Labels
    about: str


FAMILIES = {
    "runs": Family("counter", ("door", "reason"), "Runs that have ended."),
    "run_duration_seconds": Family("histogram", ("door",), "From a run's start to its end."),
    "model_calls": Family("counter", ("upstream", "model", "status"), "Retries included."),
    "time_to_first_token_seconds": Family(
        "histogram", ("upstream", "model"), "From a model call to its first output."
    ),
    "tokens": Family("counter", ("upstream", "model", "type"), "As the upstream reports them."),
    "cost_usd": Family("counter", ("upstream", "model"), "Of the calls whose cost is known."),
    "tool_calls": Family("counter", ("tool", "outcome"), "Calls that have a result."),
    "tool_duration_seconds": Family("histogram", ("tool",), "Of the calls that were started."),
    "open_runs": Family("gauge", (), "Runs that are going, or waiting on a client."),
    "open_streams": Family("gauge", (), "Clients that are following those runs."),
    "open_websockets": Family("gauge", (), "WebSocket connections."),
}


class ModelLabels(dict[str, str]):
    """A configured model's own name, or else the pattern that matches. A miss is not kept."""

    def __init__(self, settings: Settings) -> None:
        upstreams = settings.upstreams.values()
        fallbacks = [f.model for upstream in upstreams for f in upstream.fallbacks if f.model]
        names = (settings.model, *settings.named_models, *settings.aliases.values(), *fallbacks)
        super().__init__(zip(names, names, strict=True))
        self._patterns = settings.patterns

    def __missing__(self, model: str) -> str:
        return next((pattern for pattern in self._patterns if fnmatchcase(model, pattern)), OTHER)


class Metrics:
    def __init__(self) -> None:
        self.counters: defaultdict[Labels, float] = defaultdict(float)
        """By the family's name followed by its labels, as are the histograms."""
        self.gauges: dict[str, Callable[[], float]] = {}
        self._histograms: defaultdict[Labels, list[float]] = defaultdict(
            lambda: [0.0] * (len(BUCKETS) + 2)
        )

    def time(self, series: Labels, seconds: float) -> None:
        values = self._histograms[series]
        values[bisect_left(BUCKETS, seconds)] += 1
        values[-1] += seconds

    def samples(self) -> list[Sample]:
        return [
            *((key[0], key[1:], [value]) for key, value in self.counters.items()),
            *((key[0], key[1:], values) for key, values in self._histograms.items()),
            *((name, (), [read()]) for name, read in self.gauges.items()),
        ]
