"""Counters and histograms that only the event loop's thread adds to.

They are plain numbers by their labels. Those of prometheus_client take a lock for each addition.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate

from prometheus_client.core import CounterMetricFamily, HistogramMetricFamily
from prometheus_client.utils import floatToGoString

Labels = tuple[str, ...]


class Counts:
    def __init__(self, name: str, help: str, labels: Sequence[str]) -> None:
        self._name, self._help, self._labels = name, help, labels
        self.by_labels = defaultdict[Labels, float](float)

    def collect(self) -> Iterator[CounterMetricFamily]:
        family = CounterMetricFamily(self._name, self._help, labels=self._labels)
        for labels, count in self.by_labels.items():
            family.add_metric(labels, count)
        yield family


class Times:
    def __init__(
        self, name: str, help: str, labels: Sequence[str], bounds: Sequence[float]
    ) -> None:
        self._name, self._help, self._labels = name, help, labels
        self._bounds = (*map(float, bounds), float("inf"))
        # The count in each bucket, and then the sum.
        self._series = defaultdict[Labels, list[float]](lambda: [0] * (len(self._bounds) + 1))

    def add(self, labels: Labels, seconds: float) -> None:
        series = self._series[labels]
        series[bisect_left(self._bounds, seconds)] += 1
        series[-1] += seconds

    def collect(self) -> Iterator[HistogramMetricFamily]:
        family = HistogramMetricFamily(self._name, self._help, labels=self._labels)
        bounds = list(map(floatToGoString, self._bounds))
        for labels, (*counts, total) in self._series.items():
            family.add_metric(labels, list(zip(bounds, accumulate(counts), strict=True)), total)
        yield family
