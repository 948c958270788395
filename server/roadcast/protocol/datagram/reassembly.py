"""Puts a receiver's shards together, asks for what is missing, and keeps references before their uses."""

import math
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import TypeVar

from roadcast.protocol.datagram.downlink import MOST_MIXED_SHARDS, Shard
from roadcast.protocol.datagram.erasure import ShardDecoder, ShardEncoder
from roadcast.protocol.datagram.frame_header import FrameHeader, read_header
from roadcast.protocol.datagram.uplink import MAX_WANTS, Want
from roadcast.protocol.datagram.wire import PacketError
from roadcast.protocol.limits import LONGEST_CATCH_UP
from roadcast.protocol.route import FrameProgress

_MOST_OPEN, _MOST_REMEMBERED, _REMEMBERED_MS = 64, 1024, 30_000.0
"""Finished frames are remembered so that their spare parity is not taken for a new frame, and forgotten long
before their two-byte numbers come round again."""
_GIVE_UP_MS, _GIVE_UP_ROUND_TRIPS = 600.0, 4
"""Without a new shard. By then the sender has refused the repair, or has moved to another reference."""
_REORDER_MS, _LATE_MS = 1.0, 10.0
"""A shard counts as lost this long after a later one came, or this long after it was expected."""
_BACKOFF = 1.5
_GROWTH = 1.1
"""A prefix is handed on each time it has grown this much, so that a long frame is copied only a few times."""
_Value = TypeVar("_Value")


@dataclass(eq=False)
class _Frame:
    number: int
    """Its low two bytes."""
    progress_ms: float
    request_ms: float
    decoder: ShardDecoder | None = None
    """None for a frame that is known only as another's reference."""
    header: FrameHeader | None = None
    header_bytes: int = 0
    seen: int = 0
    requests: int = 0
    repaired: bool = False
    abandoned: bool = False
    told_bytes: int = -1
    ways: set[bool] = field(default_factory=set)
    """Whether its shards came by multicast. The group's copy of a frame may differ from a receiver's own."""

    @property
    def wanting(self) -> bool:
        return not (self.abandoned or (self.decoder and self.decoder.whole))


def _remember(recent: dict[int, _Value], number: int, value: _Value) -> None:
    recent[number] = value
    if len(recent) > _MOST_OPEN:
        del recent[next(iter(recent))]


class ShardReassembler:
    def __init__(self, streams: Collection[str]) -> None:
        self.round_trip_ms = 30.0
        self.mended: Counter[str] = Counter()
        """Frames that were made whole, by `parity` or by `repair`."""
        self.repairs = 0
        self._streams = streams
        self._open: dict[int, _Frame] = {}
        self._finished: dict[int, tuple[float, bool]] = {}
        """When each was, and whether it was handed on whole."""
        self._unannounced: list[int] = []
        self._whole: dict[int, _Frame] = {}
        self._mixed: dict[int, tuple[Shard, bool]] = {}
        """By frame. Each waits until one of its two frames is whole."""
        self._gap_ms, self._shard_ms = 10.0, -math.inf

    def add(self, shard: Shard, now_ms: float, sender_ms: float, *, multicast: bool) -> None:
        if shard.mix:
            _remember(self._mixed, shard.frame, (shard, multicast))
        else:
            self._add(shard, now_ms, sender_ms, multicast)
        while found := next(filter(None, map(self._unmix, list(self._mixed))), None):
            self._add(found[0], now_ms, sender_ms, found[1])

    def _unmix(self, number: int) -> tuple[Shard, bool] | None:
        """The shard that is left once the other is taken out, if just one of the two frames is whole."""
        shard, multicast = self._mixed[number]
        assert shard.mix is not None
        own, earlier = self._whole.get(number), self._whole.get(shard.mix.frame)
        if (whole := own or earlier) is None or whole.decoder is None:
            return None
        del self._mixed[number]
        position = shard.position if own else shard.mix.position
        if (own and earlier) or whole.ways != {multicast} or position >= whole.decoder.layout.most_shards:
            return None
        left = shard.added(ShardEncoder(bytes(whole.decoder.prefix), whole.decoder.layout).shard(position))
        if earlier:
            return shard._replace(payload=left[: shard.layout.width], mix=None), multicast
        wanting = self._open.get(shard.mix.frame)
        if not (wanting and wanting.decoder and wanting.ways == {multicast}):
            return None
        layout, position = wanting.decoder.layout, shard.mix.position
        if len(left) < layout.width or position >= layout.most_shards:
            raise PacketError("a mixed shard does not fit its earlier frame")
        return Shard(wanting.number, position, position + 1, layout, left[: layout.width]), multicast

    def _add(self, shard: Shard, now_ms: float, sender_ms: float, multicast: bool) -> None:
        if shard.frame in self._finished:
            return
        frame = self._open.get(shard.frame) or self._start(shard.frame, now_ms)
        if frame.decoder and frame.decoder.layout != shard.layout:
            # The group's copy of a frame that this receiver is also sent alone, perhaps with fewer layers.
            if multicast or frame.told_bytes >= 0:
                return
            frame.decoder, frame.header, frame.seen, frame.ways = None, None, 0, set()
        if not frame.wanting:
            return
        decoder = frame.decoder = frame.decoder or ShardDecoder(shard.layout)
        if decoder.held and shard.position == frame.seen < shard.layout.needed:
            self._gap_ms += (max(now_ms - frame.progress_ms, 0) - self._gap_ms) / 4
        decoder.add(shard.position, shard.payload)
        frame.ways.add(multicast)
        if decoder.whole and shard.layout.needed <= MOST_MIXED_SHARDS:
            _remember(self._whole, frame.number, frame)
        frame.seen, frame.progress_ms = max(frame.seen, shard.position + 1), now_ms
        if shard.position >= shard.planned:
            frame.repaired = True
            self.repairs += 1
        if decoder.whole and (frame.repaired or decoder.used_parity):
            self.mended["repair" if frame.repaired else "parity"] += 1

        to_come = max(shard.planned - frame.seen, 0)
        hopeless = decoder.held + to_come < shard.layout.needed
        request_ms = now_ms + (_REORDER_MS if hopeless else to_come * self._gap_ms + _LATE_MS)
        # A request that is on its way gets its round trip before the next.
        frame.request_ms = max(request_ms, frame.request_ms) if frame.requests else request_ms
        frame.requests = min(frame.requests, 1)
        self._read_header(frame, now_ms, sender_ms)
        self._shard_ms = now_ms if frame.header else self._shard_ms

    def progress(self) -> list[FrameProgress]:
        """What is new, with each reference before the frames that are predicted from it."""
        told: list[FrameProgress] = []
        while True:
            before = len(self._open)
            for frame in list(self._open.values()):
                told += self._tell(frame)
            if len(self._open) in (before, 0):
                return told

    def unannounced(self) -> list[int]:
        """The frames that were given up before even their announcement came. Told once."""
        numbers, self._unannounced = self._unannounced, []
        return numbers

    def expire(self, now_ms: float) -> None:
        for frame in self._open.values():
            if frame.wanting and now_ms >= self._give_up_ms(frame):
                frame.abandoned = True
        while self._finished:
            oldest, (finished_ms, _) = next(iter(self._finished.items()))
            if len(self._finished) <= _MOST_REMEMBERED and now_ms - finished_ms < _REMEMBERED_MS:
                break
            del self._finished[oldest]
            self._whole.pop(oldest, None)
            self._mixed.pop(oldest, None)

    def wants(self, now_ms: float) -> list[Want]:
        due = [frame for frame in self._open.values() if frame.wanting and frame.request_ms <= now_ms]
        for frame in due[:MAX_WANTS]:
            frame.request_ms = (
                now_ms + (self.round_trip_ms + self._gap_ms + _LATE_MS) * _BACKOFF**frame.requests
            )
            frame.requests += 1
        return [
            Want(each.number, each.decoder.held if each.decoder else 0, each.seen) for each in due[:MAX_WANTS]
        ]

    def request_ms(self) -> float:
        return min((frame.request_ms for frame in self._open.values() if frame.wanting), default=math.inf)

    def _give_up_ms(self, frame: _Frame) -> float:
        return frame.progress_ms + max(_GIVE_UP_MS, _GIVE_UP_ROUND_TRIPS * self.round_trip_ms)

    def _start(self, number: int, now_ms: float) -> _Frame:
        if len(self._open) >= _MOST_OPEN:
            next(iter(self._open.values())).abandoned = True
        frame = self._open[number] = _Frame(number, now_ms, now_ms + _REORDER_MS)
        return frame

    def _read_header(self, frame: _Frame, now_ms: float, sender_ms: float) -> None:
        if frame.header or not (frame.decoder and frame.decoder.prefix):
            return
        try:
            frame.header, frame.header_bytes = read_header(
                bytes(frame.decoder.prefix), frame.number, sender_ms
            )
        except PacketError:
            if frame.decoder.whole:  # until then, the header may only be cut short
                frame.abandoned = True
                raise
            return
        announcement, reference = (
            frame.header.announcement,
            frame.header.announcement.reference_frame & 0xFFFF,
        )
        if self._streams and announcement.stream not in self._streams:
            self._finish(frame, whole=False)
        elif (
            frame.header.awaits_reference
            and reference not in self._open
            and reference not in self._finished
            and now_ms - self._shard_ms < 2 * _GIVE_UP_MS  # or it came on the gRPC stream, if at all
        ):
            self._start(reference, now_ms)

    def _tell(self, frame: _Frame) -> list[FrameProgress]:
        if frame.header is None or frame.decoder is None:
            if frame.abandoned:
                self._unannounced.append(frame.number)
                self._finish(frame, whole=False)
            return []
        announcement, reference = (
            frame.header.announcement,
            frame.header.announcement.reference_frame & 0xFFFF,
        )
        sound = True
        if frame.header.awaits_reference:
            if reference in self._open and not frame.abandoned:
                if self._is_within_reach(frame):
                    return []
                frame.abandoned = True
            sound = self._finished.get(reference, (0, reference not in self._open))[1]
        size_bytes = min(len(frame.decoder.prefix) - frame.header_bytes, frame.header.stream_bytes)
        complete = not (sound and frame.wanting)
        if complete:
            self._finish(frame, whole=sound and frame.decoder.whole)
        elif frame.told_bytes >= 0 and size_bytes <= _GROWTH * frame.told_bytes:
            return []
        frame.told_bytes = size_bytes
        data = bytes(frame.decoder.prefix[frame.header_bytes : frame.header_bytes + size_bytes])
        return [FrameProgress(announcement, data, complete, not sound)]

    def _is_within_reach(self, frame: _Frame) -> bool:
        """Whether the decoder could still catch up with it, if the frames that it waits for came."""
        for _ in range(LONGEST_CATCH_UP + 1):
            if not (frame.header and frame.header.awaits_reference):
                return True
            if (awaited := self._open.get(frame.header.announcement.reference_frame & 0xFFFF)) is None:
                return True
            frame = awaited
        return False

    def _finish(self, frame: _Frame, *, whole: bool) -> None:
        del self._open[frame.number]
        self._finished[frame.number] = frame.progress_ms, whole
