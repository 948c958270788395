"""Frames over a real network on the gRPC stream, a copy for each receiver.

TCP hides losses, so each path is measured by when the announcement and the blocks arrive.
"""

import math
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from roadcast.protocol.path.estimator import Arrival, PathEstimator
from roadcast.protocol.path.fair_share import FairShare
from roadcast.protocol.route import ByteBudget, CodedFrame, Forecast, SendWindow
from roadcast.protocol.sender.planning import StreamWrite
from roadcast.radio import TransportBlock
from roadcast.radio.transmitter import LATE_MS
from roadcast.v1 import link_pb2, pictures_pb2

_MESSAGE_BYTES = 66
"""IP, TCP with time stamps, HTTP/2 and gRPC headers."""
_BLOCK_BYTES = _MESSAGE_BYTES + 24
_PAYLOAD_SHARE = 0.93
"""What the further segments' headers, and TCP's acknowledgements, leave of a path."""
_MOST_BLOCKS = 4
"""Each is a message, so a receiver can show those that came in time. Each also costs a write and headers."""
_QUICK_MS = 4.0
"""A frame that takes less than this on the path goes in one message."""
_MANY_RECEIVERS, _PROBE_INTERVAL = 32, 8
"""In a larger group the writes are the bottleneck, so only one frame in so many is split to measure paths."""
_WEAK_SHARE = 0.5
"""No receiver lowers the encoded size below this share of what the median receiver could take."""
_REMEMBERED_FRAMES = 64


@dataclass
class _Path:
    estimator: PathEstimator = field(default_factory=PathEstimator)
    share: FairShare = field(default_factory=FairShare)
    sent: dict[int, tuple[range, float, float]] = field(default_factory=dict)
    """By frame: its messages' numbers, its `received_ms`, and when it left."""

    def budget_bytes(self, window: SendWindow) -> float:
        path = self.estimator
        room_ms = path.bytes_by(window.start_ms, window.due_ms) / path.bytes_per_ms
        return self.share.airtime_ms(room_ms, window.interval_ms, 0.0) * path.bytes_per_ms


class StreamRoute:
    def __init__(self) -> None:
        self.blocks: Counter[str] = Counter()
        self.writes: list[StreamWrite] = []
        self._paths: dict[str, _Path] = defaultdict(_Path)
        self._paid_ms = -math.inf
        """When `max_kbps` will have paid for all that was sent."""

    def budget(self, announcement: link_pb2.Announcement, window: SendWindow, now_ms: float) -> ByteBudget:
        sizes = sorted((self._paths[name].budget_bytes(window) for name in window.receivers), reverse=True)
        covered = sizes[math.ceil(round(window.coverage * len(sizes), 9)) - 1]
        size_bytes = max(covered, _WEAK_SHARE * sizes[(len(sizes) - 1) // 2])
        allowed_ms = max(window.interval_ms - max(self._paid_ms - window.start_ms, 0), 1.0)
        allowed_bytes = window.max_kbps / 8 * allowed_ms / len(sizes)
        return ByteBudget(
            _stream_bytes(min(size_bytes, allowed_bytes), announcement), allowed_bytes < size_bytes
        )

    def send(self, frame: CodedFrame, window: SendWindow, now_ms: float) -> Forecast:
        """Each receiver is sent the layers that its own path has room for."""
        if self._paid_ms > now_ms + LATE_MS:
            return Forecast((), now_ms, {})
        announcement, ends = frame.announcement, frame.layer_ends
        may_split = len(window.receivers) <= _MANY_RECEIVERS or announcement.frame % _PROBE_INTERVAL == 0
        groups: dict[tuple[int, bool], list[str]] = defaultdict(list)
        for name in window.receivers:
            path, layers = self._paths[name], len(ends)
            estimator = path.estimator
            room_bytes = _stream_bytes(estimator.bytes_by(now_ms, window.due_ms), announcement)
            if not frame.fixed_depth:  # a layer that nearly fits is the reference that the others will hold
                layers = max(bisect_right(ends, room_bytes / _PAYLOAD_SHARE), 1)
            slow = estimator.wait_ms + ends[layers - 1] / estimator.bytes_per_ms > _QUICK_MS
            groups[layers, not estimator.measured or (slow and may_split)].append(name)
            path.share.update(estimator, window.due_ms - now_ms, window.interval_ms, 0.0)

        most = max(layers for layers, _ in groups)
        chances, arrivals_ms, wire_bytes = [0.0] * most, [], 0
        for (layers, split), names in groups.items():
            messages = _messages(frame, layers, split)
            sizes = [len(message) + _MESSAGE_BYTES for message in messages]
            sizes[0] += announcement.ByteSize()
            wire_bytes += sum(sizes) * len(names)
            self.blocks["first"] += len(messages) - split
            self.writes += [StreamWrite(announcement.frame, message, set(names)) for message in messages]
            for name in names:
                path = self._paths[name]
                arrivals_ms.append(path.estimator.arrival_ms(sum(sizes), now_ms))
                whole = path.estimator.chance_by(sum(sizes), now_ms, window.due_ms)
                for layer, end in enumerate(ends[:layers]):
                    sooner = split and whole < 1
                    chances[layer] += (
                        path.estimator.chance_by(end, now_ms, window.due_ms) if sooner else whole
                    )
                _log(path, announcement, sizes, now_ms)
        self._paid_ms = max(self._paid_ms, now_ms) + 8 * wire_bytes / _PAYLOAD_SHARE / window.max_kbps
        return Forecast([each / len(arrivals_ms) for each in chances], fmean(arrivals_ms), {})

    def acknowledged(self, receiver: str, ack: link_pb2.Ack) -> None:
        path = self._paths.get(receiver)
        if path is None or ack.frame not in path.sent:
            return
        numbers, received_ms, sent_ms = path.sent.pop(ack.frame)
        if ack.arrivals_ms:
            times_ms = [received_ms + each for each in ack.arrivals_ms][len(numbers) == 1 :]
            path.estimator.observe(list(map(Arrival, numbers, times_ms)))
        elif ack.depth and ack.latency_ms:
            # The whole transit is put down to the rate, which errs on the safe side.
            last_ms = max(received_ms + ack.latency_ms - ack.decode_ms, sent_ms)
            times_ms = [*[sent_ms] * (len(numbers) - 1), last_ms]
            path.estimator.observe(list(map(Arrival, numbers, times_ms)))

    def uncovered(self, receivers: Sequence[str], coverage: float) -> Collection[str]:
        return ()

    def remove(self, receiver: str) -> None:
        self._paths.pop(receiver, None)

    def statistics(self, receiver: str, now_ms: float) -> pictures_pb2.LinkStatistics:
        path = self._paths.get(receiver)
        if path is None or not path.estimator.measured:
            return pictures_pb2.LinkStatistics(transport="stream")
        estimator = path.estimator
        return pictures_pb2.LinkStatistics(
            transport="stream", rate_kbps=estimator.rate_kbps, delay_ms=estimator.delay_ms + estimator.wait_ms
        )


def _stream_bytes(wire_bytes: float, announcement: link_pb2.Announcement) -> int:
    headers = announcement.ByteSize() + _MESSAGE_BYTES + _MOST_BLOCKS * _BLOCK_BYTES / 2
    return max(int(_PAYLOAD_SHARE * wire_bytes - headers), 0)


def _messages(frame: CodedFrame, layers: int, split: bool) -> list[bytes]:
    """The first goes with the announcement. A split frame's is empty, and its second is the first layer."""
    ends, announcement = frame.layer_ends, frame.announcement
    count = min(layers, _MOST_BLOCKS, math.ceil(ends[layers - 1] / (10 * _BLOCK_BYTES))) if split else 1
    depths = [1 + (layers - 1) * block // (count - 1) for block in range(count)] if count > 1 else [layers]
    messages, start = [b""] if split else [], 0
    for number, depth in enumerate(depths):
        end = ends[depth - 1]
        whole_depth = depth if len(ends) > 1 else announcement.sent_depth
        block = TransportBlock(announcement.frame, number, count, whole_depth, end, frame.data[start:end])
        sent = link_pb2.Transmission(block=block.to_bytes(), attempt=1)
        messages.append(link_pb2.Downlink(blocks=[sent]).SerializeToString())
        start = end
    return messages


def _log(path: _Path, announcement: link_pb2.Announcement, sizes: Sequence[int], now_ms: float) -> None:
    log = path.estimator.log
    first = log.count
    for size_bytes in sizes:
        log.add(size_bytes, now_ms, starts_frame=True)
    path.sent[announcement.frame] = range(first, log.count), announcement.received_ms, now_ms
    if len(path.sent) > _REMEMBERED_FRAMES:
        del path.sent[next(iter(path.sent))]
