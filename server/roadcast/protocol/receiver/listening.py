"""Takes one sender's broadcast. It sends nothing, and shows a frame only once it is whole and verified."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from roadcast.protocol.datagram import downlink
from roadcast.protocol.datagram.erasure import ShardDecoder
from roadcast.protocol.datagram.frame_header import read_header
from roadcast.protocol.datagram.open_packets import (
    CLOCK_TOLERANCE_MS,
    MAX_NEEDED_SHARDS,
    SIGNATURE_BYTES,
    TIME_BYTES,
    frame_context,
    verify,
)
from roadcast.protocol.datagram.wire import PacketError
from roadcast.protocol.path.loss import LossEstimator
from roadcast.protocol.receiver.assembly import FrameAssembler
from roadcast.protocol.receiver.incoming import Origin
from roadcast.protocol.receiver.subscription import ReceiverParts
from roadcast.protocol.route import FrameProgress
from roadcast.radio import Link
from roadcast.v1 import pictures_pb2

_MOST_OPEN = 8
"""A frame's shards leave back to back, so older frames will get no more."""
_LONGEST_TRANSIT_MS = 500.0
"""If the wall clocks say that a frame took longer than this, they do not agree as well as was stated."""


@dataclass(frozen=True)
class WallClock:
    offset_ms: Callable[[], float]
    """Milliseconds since 1970, less the receiver's own clock."""
    error_ms: float | None = None
    """The most by which a sender's differs from it, if the operator knows that."""


@dataclass
class _Frame:
    decoder: ShardDecoder
    first_ms: float
    position: int = -1


class Listener:
    def __init__(
        self,
        origin: Origin,
        parts: ReceiverParts,
        key: Ed25519PublicKey | None,
        wall: WallClock,
        newest_unix_ms: float,
    ) -> None:
        """With a `key`, frames must be signed with it, and sent after `newest_unix_ms`."""
        self.origin, self.newest_unix_ms = origin, newest_unix_ms
        self.assembler = FrameAssembler(origin, Link(direct=True), parts.decoder, parts.rng, parts.blocks)
        self._parts, self._key, self._wall, self._floor_unix_ms = parts, key, wall, newest_unix_ms
        self._streams: Collection[str] = parts.hello.streams
        self._frames: dict[int, _Frame] = {}
        self._losses, self._mended = LossEstimator(), 0

    def receive(self, body: bytes, now_ms: float) -> None:
        """Raises ValueError for a shard or a frame that is refused."""
        shard, _ = downlink.read(body)
        if not isinstance(shard, downlink.Shard) or shard.layout.needed > MAX_NEEDED_SHARDS:
            raise PacketError("it is no shard of a broadcast")
        frame = self._frames.get(shard.frame)
        if frame is None or frame.decoder.layout != shard.layout:
            frame = self._frames[shard.frame] = _Frame(ShardDecoder(shard.layout), now_ms)
            if len(self._frames) > _MOST_OPEN:
                del self._frames[next(iter(self._frames))]
        if shard.position > frame.position:
            self._losses.add(shard.position - frame.position - 1)
            frame.position = shard.position
        if frame.decoder.whole:
            return
        frame.decoder.add(shard.position, shard.payload)
        if frame.decoder.whole:
            self._take(shard.frame, frame, now_ms)
            self._mended += frame.decoder.used_parity

    def statistics(self) -> pictures_pb2.LinkStatistics:
        return pictures_pb2.LinkStatistics(
            transport="broadcast", loss=self._losses.measured_loss, frames_mended=self._mended
        )

    def _take(self, number: int, frame: _Frame, now_ms: float) -> None:
        data = bytes(frame.decoder.prefix)
        sent_unix_ms = int.from_bytes(data[:TIME_BYTES], "big")
        (announcement, stream_bytes, _), header_bytes = read_header(data[TIME_BYTES:], number, sent_unix_ms)
        end = TIME_BYTES + header_bytes + stream_bytes
        if self._key:
            verify(self._key, frame_context(announcement.frame), data[: end + SIGNATURE_BYTES])
            is_fresh = abs(now_ms + self._wall.offset_ms() - sent_unix_ms) <= CLOCK_TOLERANCE_MS
            if not is_fresh or sent_unix_ms <= self._floor_unix_ms:
                raise PacketError("the frame is not a new one", "replayed")
        if self.assembler.knows(announcement.frame):
            raise PacketError("the frame has come before", "replayed")
        self.newest_unix_ms = max(self.newest_unix_ms, sent_unix_ms)
        if not self._streams or announcement.stream in self._streams:
            self._set_clock(sent_unix_ms - frame.first_ms)
            self.assembler.announce(announcement, self._parts.sinr.db(now_ms), now_ms, by_datagram=True)
            self.assembler.progress(FrameProgress(announcement, data[end - stream_bytes : end], True), now_ms)

    def _set_clock(self, least_offset_ms: float) -> None:
        """`least_offset_ms` would hold if the frame's first packet had taken no time at all."""
        origin, error_ms = self.origin, self._wall.error_ms
        origin.clock.offset_ms, origin.timed = least_offset_ms, False
        if error_ms is not None:
            most_offset_ms = self._wall.offset_ms() + error_ms
            if -1 <= most_offset_ms - least_offset_ms <= _LONGEST_TRANSIT_MS + 2 * error_ms:
                origin.clock.offset_ms, origin.timed = most_offset_ms, True
