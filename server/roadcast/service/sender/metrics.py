"""The sender's metrics: some counted from its events, and the rest read from its state at each scrape."""

import math
from collections import Counter
from collections.abc import Iterator

from prometheus_client.metrics_core import Metric

from roadcast.protocol.datagram.flow import SenderCounts
from roadcast.protocol.results import RESULTS
from roadcast.protocol.sender.deliveries import DROP_CAUSES
from roadcast.protocol.sender.machine import SenderProtocol
from roadcast.protocol.sender.reasons import BOUNDS
from roadcast.service.clocks import Clock
from roadcast.service.metrics import Metrics, optional
from roadcast.v1 import sender_pb2

_DATAGRAM_KINDS = "data", "parity", "repair", "control", "beacon", "broadcast", "feedback"
_TRANSPORTS = "multicast", "unicast", "stream"


class SenderMetrics(Metrics):
    def __init__(self, protocol: SenderProtocol, clock: Clock, **info: str) -> None:
        super().__init__("sender", ("queue", "encode", "air", "decode"), **info)
        self._protocol, self._clock = protocol, clock
        self._reasons = self.counters("choices", "Depth choices, by what bounded them.", "reason", BOUNDS)
        self._kinds = self.counters("coded_frames", "Frames encoded.", "kind", ("still", "predicted"))
        self._promised = self.counter(
            "promised_on_time", "Covered deliveries that receipts expected in time."
        )
        self._group_sinr = self.gauge("group_sinr_db", "What the last frame was planned for.")
        self._flows = self.gauge("flows", "Flows that shared the channel at the last frame.")
        self._group_sinr.set(math.nan)
        self._packets = SenderCounts()
        self.live(self._collect)

    def sent(self, receipt: sender_pb2.Receipt) -> None:
        self.stages["queue"].observe(receipt.queue_ms / 1000)
        self.stages["encode"].observe(receipt.encode_ms / 1000)
        self.depth.observe(receipt.depth)
        self.size.observe(receipt.size_bytes)
        self._reasons[receipt.reason_code].inc()
        self._kinds["predicted" if receipt.predicted else "still"].inc()
        self._group_sinr.set(receipt.group_sinr_db if receipt.HasField("group_sinr_db") else math.nan)
        self._flows.set(receipt.flows)

    def settled(self, outcome: sender_pb2.Outcome) -> None:
        receipt = outcome.receipt
        self._promised.inc(receipt.chance * sum(each.covered for each in outcome.deliveries))
        before_air_ms = receipt.queue_ms + receipt.encode_ms
        for delivery in outcome.deliveries:
            if delivery.depth:
                self.latency.observe(delivery.latency_ms / 1000)
                self.stages["air"].observe(
                    max(delivery.latency_ms - delivery.decode_ms - before_air_ms, 0) / 1000
                )
                self.stages["decode"].observe(delivery.decode_ms / 1000)

    def count_datagrams(self, counts: SenderCounts) -> None:
        self._packets = counts

    def _collect(self) -> Iterator[Metric]:
        protocol, tracker = self._protocol, self._protocol.tracker
        deliveries = {(result, "true"): tracker.covered[result] for result in RESULTS}
        deliveries |= {(result, "false"): tracker.all[result] - tracker.covered[result] for result in RESULTS}
        yield self.counts("deliveries", "Pairs of a frame and a receiver.", deliveries, "result", "covered")
        yield self.drops(tracker.drops, DROP_CAUSES)
        blocks = {attempt: protocol.blocks.get(attempt, 0) for attempt in ("first", "repeat")}
        yield self.counts("blocks", "Transport blocks sent on the gRPC stream.", blocks, "attempt")
        for name, about, counts in (
            ("datagrams", "Datagrams sent, and feedback received.", self._packets.datagrams),
            ("datagram_bytes", "Their bytes, with the IP and UDP headers.", self._packets.size_bytes),
        ):
            yield self.counts(name, about, dict.fromkeys(_DATAGRAM_KINDS, 0) | dict(counts), "kind")
        yield self.rejections(self._packets.rejected)
        yield self.counts("frames", "Frames accepted.", {(): protocol.published})
        yield self.levels(
            "deadline_seconds", "For frames that bring none.", {(): protocol.settings.deadline_ms / 1000}
        )
        streams = protocol.pipeline.streams.items()
        yield self.counts(
            "stream_frames", "Its frames accepted.", {name: each.frames for name, each in streams}, "stream"
        )
        yield self.counts(
            "stream_bytes", "Its coded bytes.", {name: each.size_bytes for name, each in streams}, "stream"
        )
        yield from self._receivers()

    def _receivers(self) -> Iterator[Metric]:
        now_ms, subscribers = self._clock(), self._protocol.registry.by_name
        yield self.levels("receivers", "Receivers subscribed.", {(): len(subscribers)})
        lacking = sum(each.lacks_model for each in subscribers.values())
        yield self.levels("receivers_without_model", "Those that cannot decode its frames.", {(): lacking})
        sinr_db = {name: each.sinr_db(now_ms) for name, each in subscribers.items()}
        yield self.levels("receiver_sinr_db", "Its fresh report.", sinr_db, "receiver")
        frames = {
            (name, result): each.tally[result] for name, each in subscribers.items() for result in RESULTS
        }
        yield self.counts("receiver_frames", "Its frames since it subscribed.", frames, "receiver", "result")

        links = {name: self._protocol.statistics(each, now_ms) for name, each in subscribers.items()}
        transports = dict.fromkeys(_TRANSPORTS, 0) | Counter(each.transport for each in links.values())
        yield self.levels(
            "receivers_by_transport", "Receivers, by how frames reach them.", transports, "transport"
        )
        for name, about, field, scale in (
            ("rate_bits_per_second", "What its path is measured to carry.", "rate_kbps", 1000),
            ("delay_seconds", "Its path's delay, one way.", "delay_ms", 0.001),
            ("loss_ratio", "The share of its packets that are lost before repair.", "loss", 1),
        ):
            values = {receiver: optional(link, field, scale) for receiver, link in links.items()}
            yield self.levels(f"receiver_{name}", about, values, "receiver")
        mended = {name: link.frames_mended for name, link in links.items()}
        yield self.counts("receiver_mended_frames", "Its frames that parity mended.", mended, "receiver")
        repaired = {name: link.packets_repaired for name, link in links.items()}
        yield self.counts(
            "receiver_repaired_packets", "Packets sent again at its request.", repaired, "receiver"
        )
