"""What the sender remembers of each camera's stream."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from roadcast.codec.sizes import FRAMES_HELD
from roadcast.protocol.costs import SizeForecast
from roadcast.protocol.references import Reference, References
from roadcast.protocol.sender.subscribers import Subscriber
from roadcast.protocol.timing import is_expired
from roadcast.v1 import link_pb2, pictures_pb2

_LIVE_MS = 1000.0
"""A stream shares the encoder and the link for this long after its last frame."""
_INTERVAL_GAIN = 0.2
"""A new frame rate is followed within about five frames."""
_CAMERA_REPEAT_MS = 1000.0
"""A new calibration rides in announcements for at most this long. By then the gRPC stream has brought it."""


@dataclass
class StreamState:
    published_ms: float
    frames: int = 0
    size_bytes: int = 0
    sizes: SizeForecast = field(default_factory=SizeForecast)
    interval_ms: float = math.inf
    """The mean time between the frames that it has had encoded."""
    pose: pictures_pb2.Pose | None = None
    """Of its newest frame."""
    camera: link_pb2.Camera | None = None
    lacking_camera: set[Subscriber] = field(default_factory=set)
    _camera_ms: float = 0.0
    _encoded_ms: float = -math.inf
    _waited_ms: float = -math.inf
    _stale: bool | None = None

    def allow_ms(self, announcement: link_pb2.Announcement) -> float:
        """The time to plan a frame with. A younger frame never gets less, but for a stream's very first.

        After a frame that came past its deadline, age does not count: the source may be a recording or a
        slow camera, whose frames are late however small they are.
        """
        stale = is_expired(announcement) if self._stale is None else self._stale
        self._stale = is_expired(announcement)
        return announcement.deadline_ms - (0 if stale else announcement.age_ms)

    def is_live(self, now_ms: float) -> bool:
        return now_ms - self.published_ms <= _LIVE_MS

    def is_backlogged(self, now_ms: float) -> bool:
        return now_ms - self._waited_ms <= _LIVE_MS

    def waits(self, now_ms: float) -> None:
        """A frame came while the one before it was still being encoded."""
        self._waited_ms = now_ms

    def begins_frame(self, received_ms: float) -> None:
        gap_ms, self._encoded_ms = max(received_ms - self._encoded_ms, 1.0), received_ms
        if gap_ms > _LIVE_MS or self.interval_ms == math.inf:
            self.interval_ms = gap_ms if gap_ms <= _LIVE_MS else math.inf
        else:
            self.interval_ms += _INTERVAL_GAIN * (gap_ms - self.interval_ms)

    def set_camera(self, camera: link_pb2.Camera, audience: Collection[Subscriber], now_ms: float) -> None:
        self.camera, self._camera_ms = camera, now_ms
        self.lacking_camera = {each for each in audience if each.on_datagrams}

    def must_repeat_camera(self, now_ms: float) -> bool:
        """A datagram can overtake the calibration on the gRPC stream."""
        if now_ms - self._camera_ms > _CAMERA_REPEAT_MS:
            self.lacking_camera.clear()
        return bool(self.lacking_camera)


class ReferenceBuffer:
    """A predicted stream's recent frames, and who holds them. The driver keeps a video encoder for each."""

    def __init__(self) -> None:
        self.selector = References(FRAMES_HELD)
        self._streams: dict[int, tuple[bytes, Sequence[int]]] = {}
        self._newest = 0
        self._awaited: set[Subscriber] = set()

    def stream_of(self, reference: Reference) -> bytes:
        data, layer_ends = self._streams[reference.frame]
        return data[: layer_ends[reference.depth - 1]]

    def keep(
        self, frame: int, data: bytes, layer_ends: Sequence[int], awaited: Collection[Subscriber]
    ) -> None:
        """Call it once the selector has been told of the frame."""
        self._streams = {each: self._streams.get(each, (data, layer_ends)) for each in self.selector.frames}
        self._newest, self._awaited = frame, set(awaited)

    def answered(self, subscriber: Subscriber, ack: link_pb2.Ack, now_ms: float) -> bool:
        """True for the last awaited answer to the newest frame, which settles the next reference."""
        if ack.depth:
            self.selector.acknowledge(subscriber, ack.frame, ack.depth, now_ms)
        elif ack.loss == link_pb2.Ack.LOSS_NO_REFERENCE:
            self.selector.lacked_reference(subscriber, ack.frame)
        if ack.frame != self._newest or subscriber not in self._awaited:
            return False
        self._awaited.remove(subscriber)
        return not self._awaited
