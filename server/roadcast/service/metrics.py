"""The metrics that both services export, and a way to export live state."""

from collections.abc import Callable, Iterable

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
)
from prometheus_client.metrics_core import Metric
from prometheus_client.registry import Collector

from roadcast.codec.stream import MAX_DEPTH
from roadcast.v1 import link_pb2

RESULTS = ("on_time", "late", "dropped")
LOSSES = {value: name.removeprefix("LOSS_").lower() for name, value in link_pb2.Ack.Loss.items() if value}
_SECONDS = tuple(
    ms / 1000 for ms in (0.25, 0.5, 1, 2, 4, 7, 10, 15, 20, 30, 40, 50, 65, 80, 100, 120, 150, 200)
)
_SECONDS += (0.3, 0.5, 1.0, 2.0)
_BYTES = tuple(round(250 * 2 ** (step / 2)) for step in range(21))


class Metrics:
    """Every series is made at start-up, since `rate()` misses the first event of one that appears later."""

    def __init__(self, service: str, stages: Iterable[str], drops: Iterable[str], **info: str) -> None:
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
        self.drops = self.counters("drops", "Frames that gave a receiver no picture.", "cause", drops)

    def gauge(self, name: str, about: str, *labels: str) -> Gauge:
        return Gauge(self._prefix + name, about, labels, registry=self.registry)

    def counter(self, name: str, about: str, *labels: str) -> Counter:
        return Counter(self._prefix + name, about, labels, registry=self.registry)

    def counters(self, name: str, about: str, label: str, values: Iterable[str]) -> dict[str, Counter]:
        family = self.counter(name, about, label)
        return {value: family.labels(value) for value in values}

    def live(self, collect: Callable[[], Iterable[Metric]]) -> None:
        """Series read from state at each scrape, which therefore go when their subject does."""
        self.registry.register(_Live(collect))

    def _histogram(self, name: str, about: str, buckets: Iterable[float], *labels: str) -> Histogram:
        return Histogram(self._prefix + name, about, labels, registry=self.registry, buckets=tuple(buckets))


class _Live(Collector):
    def __init__(self, collect: Callable[[], Iterable[Metric]]) -> None:
        self._collect = collect

    def collect(self) -> Iterable[Metric]:
        return self._collect()
