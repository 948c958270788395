"""What the services answer, as frozen values."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from typing_extensions import Self

from roadcast.client.errors import DetectorFailed
from roadcast.client.geometry import Calibration, Pose
from roadcast.client.wire import field_values
from roadcast.v1 import pictures_pb2, receiver_pb2, sender_pb2

_LEAST_DIP = 1e-6
"""Radians. A ray that points less far below the horizon than this may do so only by rounding."""


@dataclass(frozen=True)
class Receipt:
    """What the sender did with a frame."""

    stream: str
    session: int
    frame: int
    depth: int
    """Chosen for the covered receivers; 0 if a newer frame took this one's place before it was encoded."""
    sent_depth: int
    """Spare slots carry deeper layers to strong receivers."""
    size_bytes: int
    predicted: bool
    """Coded from an earlier frame, and not as a still."""
    expected_latency_ms: float
    reason: str
    reason_code: str
    deadline_ms: float
    queue_ms: float
    encode_ms: float
    receivers: int
    group_sinr_db: float | None
    chance: float | None
    """That a covered receiver has the picture by the deadline; None with no receiver."""
    boxes_planned: bool
    """Time was kept for the receivers' detectors, so that boxes meet the deadline too."""
    age_ms: float
    """From capture to the sender's receipt of the frame."""
    flows: int

    @classmethod
    def of(cls, message: sender_pb2.Receipt) -> Self:
        return cls(**field_values(cls, message))


@dataclass(frozen=True)
class Neighbour:
    """A sender that a receiver hears on its group, and trusts."""

    name: str
    address: str
    streams: tuple[str, ...]
    models: tuple[str, ...]
    pose: Pose | None
    distance_m: float | None
    """None unless both vehicles have a pose in the same frame."""
    broadcast: bool
    certified: bool
    """Its certificate has been checked."""
    taken: bool
    """The receiver takes its video. If not, `problem` says why."""
    problem: str

    @classmethod
    def of(cls, message: receiver_pb2.Neighbour) -> Self:
        converted: dict[str, Any] = {
            "streams": tuple(message.streams),
            "models": tuple(message.models),
            "pose": Pose.of(message.pose) if message.HasField("pose") else None,
        }
        return cls(**field_values(cls, message) | converted)


@dataclass(frozen=True)
class Detection:
    label: str
    score: float
    box: tuple[float, float, float, float]
    """x1, y1, x2, y2 in pixels."""


@dataclass(frozen=True, eq=False)
class Picture:
    """A decoded frame, with what its publisher said of it and what was found in it."""

    sender: str
    stream: str
    session: int
    """Changes when the sender restarts and numbers its frames from 1 again."""
    frame: int
    width: int
    height: int
    depth: int
    sent_depth: int
    size_bytes: int
    predicted: bool
    latency_ms: float
    """From the sender's receipt of the frame to the decoded picture."""
    age_ms: float
    """From capture until the SDK handed this picture over."""
    deadline_ms: float
    on_time: bool
    """Whether `age_ms` is known, and within the deadline."""
    age_unknown: bool
    """It was broadcast, and nothing ties the two clocks. `age_ms` is then only the least that it can be."""
    captured_at_ns: int | None
    metadata: bytes
    pose: Pose | None
    calibration: Calibration | None
    sinr_db: float | None
    detect_ms: float | None
    """None if no detector ran on this picture, which is not the same as finding nothing."""
    detector_error: str
    """What the detector raised on this picture; empty if it did not fail."""
    encoding: str
    data: bytes | memoryview = field(repr=False)
    """The pixels in that encoding."""
    message: pictures_pb2.Picture = field(repr=False)
    """All of the above but the pixels, for storing or passing on."""

    @cached_property
    def detections(self) -> tuple[Detection, ...]:
        """Raises `DetectorFailed` if the detector did, since no boxes would read as a clear road."""
        if self.detector_error:
            raise DetectorFailed(f"the detector failed on frame {self.frame}: {self.detector_error}")
        return tuple(
            Detection(each.label, each.score, (each.box.x1, each.box.y1, each.box.x2, each.box.y2))
            for each in self.message.detections.found
        )

    @property
    def rgb(self) -> NDArray[np.uint8]:
        """Height x width x 3. It is read-only: copy it to draw on it."""
        if self.encoding != "raw":
            raise ValueError(f"rgb needs watch(encoding='raw'), not {self.encoding!r}")
        return np.frombuffer(self.data, np.uint8).reshape(self.height, self.width, 3)

    def locate(
        self, detection: Detection, *, relative_to: Pose | None = None, camera_height_m: float | None = None
    ) -> NDArray[np.float64] | None:
        """Where the middle of the box's lower edge is on the road: x, y and z in the frame of `pose`.

        The road is the plane under the camera's vehicle, which `calibration.mount` gives, or else a level
        plane `camera_height_m` below the camera. With `relative_to`, the caller's own pose in the same
        frame, the result is in the caller's axes. None for a point above the horizon.
        """
        pose, calibration = self.pose, self.calibration
        if pose is None or calibration is None:
            raise ValueError("locate needs a picture that was published with a pose and a calibration")
        if relative_to and relative_to.frame_id != pose.frame_id:
            raise ValueError(
                f"relative_to is in the frame {relative_to.frame_id!r}, and the picture in {pose.frame_id!r}"
            )
        if camera_height_m is not None:
            height_m, up = camera_height_m, pose.rotation[2]
        elif calibration.mount:
            height_m, up = calibration.mount.z, calibration.mount.rotation[2]
        else:
            raise ValueError("locate needs the camera's height: publish a mount, or give camera_height_m")
        if not 0 < height_m < np.inf:
            raise ValueError(f"the camera must be above the road, and its height is {height_m:g} m")
        x1, _, x2, y2 = detection.box
        ray = calibration.ray((x1 + x2) / 2, y2, (self.width, self.height))
        if ray is None or ray @ up > -_LEAST_DIP:
            return None
        place: NDArray[np.float64] = pose.position + pose.rotation @ ray * height_m / -(ray @ up)
        return relative_to.rotation.T @ (place - relative_to.position) if relative_to else place

    @classmethod
    def of(cls, message: pictures_pb2.Picture, data: bytes | memoryview) -> Self:
        converted: dict[str, Any] = {
            "detect_ms": message.detections.detect_ms if message.HasField("detections") else None,
            "encoding": pictures_pb2.Encoding.Name(message.encoding).removeprefix("ENCODING_").lower(),
            "pose": Pose.of(message.pose) if message.HasField("pose") else None,
            "calibration": Calibration.of(message.calibration) if message.HasField("calibration") else None,
            "data": data,
            "message": message,
        }
        return cls(**field_values(cls, message) | converted)
