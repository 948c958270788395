"""The route to anyone in range: a stated rate, an assumed loss, and no feedback.

To the rest of the sender, all the listeners together are two receivers. One holds every frame that was sent.
The other has only just joined, and is replaced again and again, so that welcomes keep coming.
"""

import math
from bisect import bisect_right
from collections.abc import Collection, Sequence

from roadcast.protocol.datagram import downlink, redundancy
from roadcast.protocol.datagram.erasure import ShardEncoder
from roadcast.protocol.datagram.frame_header import FrameHeader, write_header
from roadcast.protocol.datagram.open_packets import (
    ENVELOPE,
    MAX_NEEDED_SHARDS,
    SIGNATURE_BYTES,
    TIME_BYTES,
    Kind,
    OpenPacket,
    frame_context,
    signed,
)
from roadcast.protocol.datagram.redundancy import PacketSizes, Prices
from roadcast.protocol.datagram.wire import IP_UDP_BYTES, MAX_DATAGRAM_BYTES, low_bytes
from roadcast.protocol.path.loss import LossModel
from roadcast.protocol.route import ByteBudget, CodedFrame, Forecast, SendWindow
from roadcast.protocol.sender.beacons import Announcer
from roadcast.protocol.sender.subscribers import Subscriber
from roadcast.radio.limits import check_range
from roadcast.v1 import link_pb2, pictures_pb2

_LEAST_KBPS = 50.0
"""With less, beacons would take over a quarter of the link."""
_MOST_LOSS = 0.5
_WELCOME_MS = 350.0
"""The least time between welcomes, each of which a beacon follows. At ten frames a second it is every fourth,
so a listener that misses one still has a picture within a second."""
_DELAY_MS = 10.0
"""Assumed, as nothing measures it. It is more than one hop of a vehicle's radio usually takes."""
_PRICES = Prices(base=12.0, rest=0.0)
"""A lost frame costs the frames up to the next welcome, and then a second or so of detail: about twelve
frames in all. A frame is signed whole, so it has one tier."""
_SIZES = PacketSizes(
    IP_UDP_BYTES + ENVELOPE.size + downlink.SHARD_HEADER_BYTES - 1,
    (MAX_DATAGRAM_BYTES - ENVELOPE.size - downlink.LONGEST_SHARD_HEADER_BYTES) // 2 * 2,
)


def check_broadcast_rate(max_kbps: float) -> None:
    if not _LEAST_KBPS <= max_kbps < math.inf:
        raise ValueError(
            f"a broadcast cannot measure its link, so it needs a max_kbps of {_LEAST_KBPS:g} or more"
        )


class BroadcastRoute:
    def __init__(self, announcer: Announcer, loss: float) -> None:
        """Parity is chosen for listeners that each lose this share of packets."""
        check_range("broadcast_loss", loss, 0, _MOST_LOSS)
        self._announcer, self._loss = announcer, LossModel(loss, loss)
        self._steady, self._newcomer = _listener("listeners"), _listener("newcomers")
        self._renew_ms = self._free_ms = -math.inf
        self._needs_beacon = False
        self._due: list[bytes] = []

    def listeners(self) -> list[Subscriber]:
        return [self._steady, self._newcomer]

    def begins_frame(self, now_ms: float) -> None:
        if now_ms >= self._renew_ms:
            self._newcomer, self._renew_ms = _listener("newcomers"), now_ms + _WELCOME_MS
            self._needs_beacon = True

    def charge(self, datagram: bytes, kbps: float, now_ms: float) -> None:
        """The link is taken to carry just `kbps`, so what is sent delays what follows."""
        self._free_ms = max(self._free_ms, now_ms) + 8 * (len(datagram) + IP_UDP_BYTES) / kbps

    def budget(self, announcement: link_pb2.Announcement, window: SendWindow, now_ms: float) -> ByteBudget:
        room_bytes = self._capacity(self._wire_bytes(window, window.start_ms))
        return ByteBudget(max(room_bytes - self._added_bytes(announcement), 0), capped=True)

    def send(self, frame: CodedFrame, window: SendWindow, now_ms: float) -> Forecast:
        if self._free_ms > max(window.due_ms, now_ms + window.interval_ms):
            return Forecast([], math.inf, {})
        wire_bytes, layers = self._wire_bytes(window, now_ms), len(frame.layer_ends)
        if not frame.fixed_depth:
            # Encoding may have taken a little longer than planned. A lost layer would cost more than that.
            room_bytes = self._capacity(1.15 * wire_bytes) - self._added_bytes(frame.announcement)
            layers = max(bisect_right(frame.layer_ends, room_bytes), 1)
        data = self._wrapped(frame, layers, now_ms)
        plan = redundancy.protect([len(data)], 1, wire_bytes, _SIZES, self._loss, _PRICES)
        if plan is None or plan.layout.needed > MAX_NEEDED_SHARDS:
            return Forecast([], math.inf, {})
        encoder, number = ShardEncoder(data, plan.layout), frame.announcement.frame & 0xFFFF
        in_time = 0
        for position in range(plan.packets):
            shard = downlink.Shard(number, position, plan.packets, plan.layout, encoder.shard(position))
            self._due.append(OpenPacket(Kind.SHARD, self._announcer.tag, downlink.write(shard, 0)).write())
            self.charge(self._due[-1], window.max_kbps, now_ms)
            in_time += self._free_ms + _DELAY_MS <= window.due_ms + window.grace_ms
        if self._needs_beacon and (frame.welcome or not frame.announcement.reference_depth):
            self._announcer.announce_now(now_ms)
            self._needs_beacon = False
        needed = plan.layout.needed
        chance = 1 - redundancy.risk(self._loss, in_time, needed) if in_time >= needed else 0.0
        return Forecast([chance] * layers, self._free_ms + _DELAY_MS, dict.fromkeys(window.receivers, layers))

    def uncovered(self, receivers: Sequence[str], coverage: float) -> Collection[str]:
        return ()

    def statistics(self, receiver: str, now_ms: float) -> pictures_pb2.LinkStatistics:
        return pictures_pb2.LinkStatistics(transport="broadcast")

    def poll(self) -> list[bytes]:
        due, self._due = self._due, []
        return due

    def _wire_bytes(self, window: SendWindow, start_ms: float) -> float:
        end_ms = min(window.due_ms + window.grace_ms - _DELAY_MS, start_ms + window.interval_ms)
        air_ms = max(end_ms - max(start_ms, self._free_ms), 0)
        return min(air_ms * window.max_kbps / 8, MAX_NEEDED_SHARDS // 2 * MAX_DATAGRAM_BYTES)

    def _capacity(self, wire_bytes: float) -> int:
        return redundancy.capacity(wire_bytes, int(2 * wire_bytes), _SIZES, self._loss, lambda _: _PRICES)

    def _added_bytes(self, announcement: link_pb2.Announcement) -> int:
        header = write_header(FrameHeader(announcement, MAX_DATAGRAM_BYTES, False))
        return TIME_BYTES + len(header) + SIGNATURE_BYTES * bool(self._announcer.key)

    def _wrapped(self, frame: CodedFrame, layers: int, now_ms: float) -> bytes:
        """Its times are on the wall clock, which is the only one that a listener may share."""
        unix_ms, data = self._announcer.unix_ms(), frame.data[: frame.layer_ends[layers - 1]]
        announcement = link_pb2.Announcement()
        announcement.CopyFrom(frame.announcement)
        announcement.received_ms += unix_ms - now_ms
        announcement.sent_depth -= len(frame.layer_ends) - layers
        header = low_bytes(round(unix_ms), TIME_BYTES) + write_header(
            FrameHeader(announcement, len(data), False)
        )
        return signed(self._announcer.key, frame_context(announcement.frame), header + data)


def _listener(name: str) -> Subscriber:
    """No receiver can have such a name, as it is not printable."""
    return Subscriber(f"\0{name}", 0, frozenset(), 0.0, window=None, on_datagrams=True, listens=True)
