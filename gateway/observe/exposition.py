"""Samples as the text that Prometheus scrapes."""

from collections.abc import Iterable, Iterator
from itertools import accumulate

from prometheus_client import generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)

from gateway.observe.metrics import BUCKETS, FAMILIES, Labels, Sample

_BOUNDS = (*map(str, BUCKETS), "+Inf")


class Exposition:
    """Samples of the same series, as several workers have, are added up."""

    def __init__(self, samples: Iterable[Sample]) -> None:
        self._series: dict[str, dict[Labels, list[float]]] = {name: {} for name in FAMILIES}
        for name, labels, values in samples:
            earlier = self._series[name].get(labels) or [0] * len(values)
            self._series[name][labels] = [a + b for a, b in zip(earlier, values, strict=True)]

    def text(self) -> bytes:
        return generate_latest(self)

    def collect(self) -> Iterator[Metric]:
        for name, (kind, names, about) in FAMILIES.items():
            series = sorted(self._series[name].items())
            if kind == "histogram":
                histogram = HistogramMetricFamily(f"gateway_{name}", about, labels=names)
                for labels, (*counts, total) in series:
                    buckets = list(zip(_BOUNDS, accumulate(counts), strict=True))
                    histogram.add_metric(labels, buckets, total)
                yield histogram
            else:
                shape = CounterMetricFamily if kind == "counter" else GaugeMetricFamily
                family = shape(f"gateway_{name}", about, labels=names)
                for labels, [value] in series:
                    family.add_metric(labels, value)
                yield family
