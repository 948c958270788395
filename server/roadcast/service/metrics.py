"""The metrics that both services export, and a way to export live state."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
)
from prometheus_client.metrics_core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from roadcast.codec.stream import MAX_DEPTH
from roadcast.v1 import pictures_pb2

_SECONDS = tuple(
    ms / 1000 for ms in (0.25, 0.5, 1, 2, 4, 7, 10, 15, 20, 30, 40, 50, 65, 80, 100, 120, 150, 200)
)
_SECONDS += (0.3, 0.5, 1.0, 2.0)
_REJECTIONS = "malformed", "unauthentic", "replayed", "unknown", "untrusted"
_BYTES = tuple(round(250 * 2 ** (step / 2)) for step in range(21))


class Metrics:
    """Every series is made at start-up, since `rate()` misses the first event of one that appears later."""

    def __init__(self, service: str, stages: Iterable[str], **info: str) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = CollectorRegistry()
        self._prefix = f"roadcast_{service}_"
        ProcessCollector(registry=self.registry)
        self.gauge("info", "How the service runs.", *info).labels(**info).set(1)
        by_stage = self._histogram("stage_seconds", "Time in each stage.", _SECONDS, "stage")
        self.stages = {stage: by_stage.labels(stage) for stage in stages}
        self.latency = self._histogram(
            "latency_seconds", "From the sender's receipt of a frame to a decoded picture.", _SECONDS
        )
        self.depth = self._histogram("depth", "Layers chosen, or decoded.", range(1, MAX_DEPTH + 1))
        self.size = self._histogram("frame_bytes", "Coded size of a frame.", _BYTES)

    def gauge(self, name: str, about: str, *labels: str) -> Gauge:
        return Gauge(self._prefix + name, about, labels, registry=self.registry)

    def counter(self, name: str, about: str, *labels: str) -> Counter:
        return Counter(self._prefix + name, about, labels, registry=self.registry)

    def counters(self, name: str, about: str, label: str, values: Iterable[str]) -> dict[str, Counter]:
        family = self.counter(name, about, label)
        return {value: family.labels(value) for value in values}

    def counts(self, name: str, about: str, values: Mapping[Any, float], *labels: str) -> Metric:
        """For `live`. A key is a label's value, or a tuple of them."""
        return _filled(CounterMetricFamily(self._prefix + name, about, labels=labels), values)

    def levels(self, name: str, about: str, values: Mapping[Any, float | None], *labels: str) -> Metric:
        """The same for gauges. One whose value is None is left out."""
        return _filled(GaugeMetricFamily(self._prefix + name, about, labels=labels), values)

    def drops(self, counts: Mapping[str, int], causes: Iterable[str]) -> Metric:
        values = {cause: counts.get(cause, 0) for cause in causes}
        return self.counts("drops", "Frames that gave a receiver no picture.", values, "cause")

    def rejections(self, counts: Mapping[str, int]) -> Metric:
        values = dict.fromkeys(_REJECTIONS, 0) | dict(counts)
        return self.counts("rejected_datagrams", "Datagrams that were dropped unread.", values, "cause")

    def live(self, collect: Callable[[], Iterable[Metric]]) -> None:
        """Series read from state at each scrape, which therefore go when their subject does."""
        self.registry.register(_Live(collect))

    def _histogram(self, name: str, about: str, buckets: Iterable[float], *labels: str) -> Histogram:
        return Histogram(self._prefix + name, about, labels, registry=self.registry, buckets=tuple(buckets))


def optional(link: pictures_pb2.LinkStatistics, field: Any, scale: float = 1.0) -> float | None:
    return scale * float(getattr(link, field)) if link.HasField(field) else None


def _filled(family: CounterMetricFamily | GaugeMetricFamily, values: Mapping[Any, float | None]) -> Metric:
    for key, value in values.items():
        if value is not None:
            family.add_metric(key if isinstance(key, tuple) else [key], value)
    return family


class _Live(Collector):
    def __init__(self, collect: Callable[[], Iterable[Metric]]) -> None:
        self._collect = collect

    def collect(self) -> Iterable[Metric]:
        return self._collect()
