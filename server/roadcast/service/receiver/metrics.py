"""The receiver's metrics: some counted from its events, and the rest read from its state at each scrape."""

from collections import Counter
from collections.abc import Iterator

from prometheus_client.metrics_core import Metric

from roadcast.protocol.datagram.receiver import ReceiverCounts
from roadcast.protocol.receiver.decoding import DecodedFrame
from roadcast.protocol.receiver.machine import ReceiverProtocol
from roadcast.protocol.results import LOSSES, RESULTS
from roadcast.service.clocks import Clock
from roadcast.service.metrics import Metrics, optional
from roadcast.service.pictures import PictureService


class ReceiverMetrics(Metrics):
    def __init__(
        self,
        protocol: ReceiverProtocol,
        pictures: PictureService,
        searches: Counter[str] | None,
        packets: ReceiverCounts,
        clock: Clock,
        **info: str,
    ) -> None:
        """`searches` is the detection worker's counts, if there is one."""
        super().__init__("receiver", ("decode", "detect"), **info)
        self._protocol, self._pictures, self._searches, self._clock = protocol, pictures, searches, clock
        self._packets = packets
        self.live(self._collect)

    def decoded(self, decoded: DecodedFrame) -> None:
        self.latency.observe(decoded.picture.latency_ms / 1000)
        self.stages["decode"].observe(decoded.decode_ms / 1000)
        self.depth.observe(decoded.picture.depth)
        self.size.observe(decoded.picture.size_bytes)

    def _collect(self) -> Iterator[Metric]:
        protocol, decoder, now_ms = self._protocol, self._protocol.decoder, self._clock()
        results = {result: decoder.results[result] for result in (*RESULTS, "untimed")}
        yield self.counts("frames", "Frames announced to this receiver.", results, "result")
        yield self.drops(decoder.drops, LOSSES.values())
        blocks = {result: protocol.blocks[result] for result in ("heard", "lost")}
        yield self.counts("blocks", "Transport blocks that it needed from the gRPC stream.", blocks, "result")
        packets = {result: self._packets.datagrams[result] for result in ("heard", "lost")}
        yield self.counts("datagrams", "Datagrams from its senders.", packets, "result")
        mended = {means: self._packets.mended[means] for means in ("parity", "repair")}
        yield self.counts("mended_frames", "Frames that were whole in spite of a loss.", mended, "by")
        yield self.rejections(self._packets.rejected)
        yield self.levels("watchers", "Callers watching its pictures.", {(): self._pictures.watchers})
        yield self.levels("sinr_db", "Its own SINR.", {(): protocol.sinr.db(now_ms)})

        # Of one sender's addresses, the one that is subscribed comes last, and counts.
        subscriptions = sorted(protocol.subscriptions.values(), key=lambda each: each.subscribed)
        senders = {protocol.sender_name(each.address): each for each in subscriptions}
        subscribed = {name: each.subscribed for name, each in senders.items()}
        links = {name: each.statistics(now_ms) for name, each in senders.items()}
        for listener in protocol.discovery.listeners if protocol.discovery else ():
            name = protocol.sender_name(listener.origin.address)
            subscribed[name], links[name] = True, listener.statistics()
        nearby = len(protocol.discovery.nearby) if protocol.discovery else None
        yield self.levels("nearby_senders", "Those that it hears on its group, and trusts.", {(): nearby})
        yield self.levels("subscribed", "1 while it hears a sender.", {(): any(subscribed.values())})
        yield self.levels("sender_subscribed", "1 while it hears this sender.", subscribed, "sender")
        delays = {name: optional(link, "delay_ms", 0.001) for name, link in links.items()}
        yield self.levels("sender_delay_seconds", "The path's delay, one way.", delays, "sender")
        losses = {name: optional(link, "loss") for name, link in links.items()}
        yield self.levels(
            "sender_loss_ratio", "The share of packets that are lost before repair.", losses, "sender"
        )

        if (searches := self._searches) is not None:
            boxes = {"on_time": searches["on_time"], "late": searches["searched"] - searches["on_time"]}
            boxes["none"] = searches["skipped"] + searches["failed"] + results["dropped"]
            yield self.counts(
                "boxes", "Frames announced, by whether their boxes met the deadline.", boxes, "result"
            )
            yield self.counts("detections", "Objects found.", {(): searches["found"]})
            yield self.counts(
                "unsearched_frames", "Pictures that the detector had no time for.", {(): searches["skipped"]}
            )
            yield self.counts(
                "detector_failures",
                "Pictures on which the detector raised an error.",
                {(): searches["failed"]},
            )
