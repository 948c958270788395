"""A frame on its way through a receiver."""

import math
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from roadcast.clock import RemoteClock
from roadcast.protocol.costs import timed_for
from roadcast.protocol.histories import Histories
from roadcast.protocol.limits import CAMERAS_KEPT
from roadcast.protocol.receiver.received_frames import ReceivedFrames
from roadcast.radio import Menu
from roadcast.v1 import link_pb2, pictures_pb2


@dataclass(eq=False)
class Origin:
    """One session of one sender. Frame numbers, the clock, calibrations and references are its own."""

    address: str
    session: int
    broadcast: bool = False
    timed: bool = True
    """False if the clock's offset leaves out the time that packets take, which a listener cannot measure."""
    clock: RemoteClock = field(default_factory=RemoteClock)
    calibrations: dict[int, pictures_pb2.Calibration] = field(default_factory=dict)
    histories: Histories[ReceivedFrames] = field(default_factory=lambda: Histories(ReceivedFrames))

    def keep(self, camera: link_pb2.Camera) -> None:
        self.calibrations[camera.id] = camera.calibration
        if len(self.calibrations) > CAMERAS_KEPT:
            del self.calibrations[min(self.calibrations)]


@dataclass(eq=False)
class IncomingFrame:
    announcement: link_pb2.Announcement
    origin: Origin
    menu: Menu
    sinr_db: float | None
    by_datagram: bool
    data: bytes = b""
    held: int = 0
    """The depth of the whole layers that have arrived."""
    complete: bool = False
    depth: int = 0
    """The depth to show."""
    review_ms: float = math.inf
    """When it is next looked at; once it is handed over, when decoding should have started."""
    prepared: bool = False
    arrivals_ms: list[float] = field(default_factory=list)

    @property
    def received_ms(self) -> float:
        """The sender's receipt of it, on our own clock."""
        return self.announcement.received_ms - self.origin.clock.offset_ms

    @property
    def profiled_ms(self) -> NDArray[np.float64]:
        """The time to decode each depth."""
        return timed_for(self.menu, self.announcement.reference_depth > 0, len(self.data)).decode_ms

    @property
    def stream(self) -> tuple[Origin, str]:
        return self.origin, self.announcement.stream

    def picture(self, latency_ms: float, size_bytes: int) -> pictures_pb2.Picture:
        """All but the pixels, the boxes and the sender's name."""
        announcement = self.announcement
        age_ms = announcement.age_ms + latency_ms
        return pictures_pb2.Picture(
            width=announcement.width,
            height=announcement.height,
            stream=announcement.stream,
            session=self.origin.session,
            frame=announcement.frame,
            depth=self.depth,
            sent_depth=max(announcement.sent_depth, self.depth),
            size_bytes=size_bytes,
            predicted=announcement.reference_depth > 0,
            latency_ms=latency_ms,
            age_ms=age_ms,
            deadline_ms=announcement.deadline_ms,
            on_time=self.origin.timed and age_ms <= announcement.deadline_ms,
            age_unknown=not self.origin.timed,
            sinr_db=self.sinr_db,
            captured_at_ns=announcement.captured_at_ns if announcement.HasField("captured_at_ns") else None,
            metadata=announcement.metadata,
            pose=announcement.pose if announcement.HasField("pose") else None,
            calibration=self.origin.calibrations.get(announcement.camera_id),
        )
