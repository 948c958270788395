"""What becomes of a peer's RTP packets, computed on the channel's model.

Each frame has Reed-Solomon parity of its own, as wfb-ng sends video. With repair, a receiver also asks for
what it lacks, as in WebRTC (RFC 4585). That peer is flattered: its reports take no air time, and any repair
mends any loss at every receiver.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from roadcast.bench.link.cases import FPS, Case
from roadcast.bench.link.radios import Packet
from roadcast.bench.simulated.world import World
from roadcast.protocol.channel import Channel

_CODING_MS = 16.0
_HEADER_BYTES, _SRTP_TAG_BYTES = 28 + 12 + 4, 10
"""IP and UDP, RTP, and a shard's place in its frame."""
_NACK_BYTES = 28 + 16
_RETRY_MS, _MOST_REQUESTS = 20.0, 10
"""Each request for a frame waits a round trip, and this much longer than the one before it."""


class Packing(NamedTuple):
    packet_bytes: int
    parity_share: float
    repair: bool


@dataclass
class _Frame:
    packet_bytes: int
    lacking: list[int]
    """How many more packets each receiver needs."""
    whole_ms: list[float]
    last_ms: float = 0.0
    """When the last packet that was sent arrives."""


class RtpSession:
    def __init__(self, case: Case, packing: Packing, seed: int) -> None:
        self._case, self._packing, self._world = case, packing, World(seed)
        self._radio, self._losses = case.radio(), Channel(case.channel(), seed)
        self._tag_bytes = _SRTP_TAG_BYTES * case.tls

    def whole_ms(self, sizes: Sequence[int]) -> list[tuple[float, ...]]:
        """For each receiver, when it holds each of the frames that have these sizes."""
        frames, receivers = [], self._case.receivers
        for number, size in enumerate(sizes):
            needed = max(math.ceil(size / self._packing.packet_bytes), 1)
            packet_bytes = math.ceil(size / needed) + _HEADER_BYTES + self._tag_bytes
            frames.append(frame := _Frame(packet_bytes, [needed] * receivers, [math.inf] * receivers))
            count = needed + math.ceil(needed * self._packing.parity_share)
            self._world.at(1000 * number / FPS + _CODING_MS, partial(self._send_frame, frame, count))
        self._world.run(math.inf)
        return list(zip(*(frame.whole_ms for frame in frames), strict=True))

    def _send_frame(self, frame: _Frame, count: int) -> None:
        self._send(frame, count)
        for receiver, lacking in enumerate(frame.lacking) if self._packing.repair else ():
            if lacking > 0:  # it notices at once, even if what it lost was the frame's end
                self._world.at(frame.last_ms, partial(self._request, frame, receiver, 1))

    def _send(self, frame: _Frame, count: int) -> None:
        for _ in range(count):
            for time_ms in self._arrivals_ms(Packet(frame.packet_bytes, multicast=True)):
                frame.last_ms = time_ms
                for receiver in range(len(frame.lacking)):
                    if not self._losses.loses(receiver):
                        frame.lacking[receiver] -= 1
                        if frame.lacking[receiver] == 0:
                            frame.whole_ms[receiver] = time_ms

    def _request(self, frame: _Frame, receiver: int, attempt: int) -> None:
        if frame.whole_ms[receiver] <= self._world.now_ms or attempt > _MOST_REQUESTS:
            return
        for time_ms in self._arrivals_ms(Packet(_NACK_BYTES + self._tag_bytes, str(receiver))):
            if not self._losses.loses("sender"):
                self._world.at(time_ms, partial(self._repair, frame, receiver))
        again_ms = self._world.now_ms + 2 * self._case.delay_ms + _RETRY_MS * attempt
        self._world.at(again_ms, partial(self._request, frame, receiver, attempt + 1))

    def _repair(self, frame: _Frame, receiver: int) -> None:
        """Only what it will still lack, so no repair is sent twice."""
        self._send(frame, frame.lacking[receiver])

    def _arrivals_ms(self, packet: Packet) -> list[float]:
        return self._radio.arrivals_ms(packet, self._world.now_ms, self._world.rng)
