"""Where a camera was and how it sees, so that a box in its picture can be placed in the world."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from typing_extensions import Self

from roadcast.client import lens
from roadcast.client.wire import field_values
from roadcast.v1 import pictures_pb2

MAX_FRAME_ID_CHARACTERS = 128
_OPTICAL_AXES = np.array([-0.5, 0.5, -0.5, 0.5])
"""Turns a camera's axes (x right, y down, z forward) into a body's (x forward, y left, z up): REP 103."""
SAME_SHAPE = 0.02
"""Scaling to whole or even sides changes a picture's aspect ratio by less than this."""


@dataclass(frozen=True)
class Pose:
    """The camera's place in metres and its orientation as a unit quaternion, in the frame `frame_id`.

    The camera's own axes are x right, y down and z forward.
    """

    x: float = 0.0
    y: float = 0.0
    z: float = 0.0
    qx: float = 0.0
    qy: float = 0.0
    qz: float = 0.0
    qw: float = 1.0
    frame_id: str = ""

    @property
    def position(self) -> NDArray[np.float64]:
        return np.array([self.x, self.y, self.z], np.float64)

    @property
    def quaternion(self) -> NDArray[np.float64]:
        """x, y, z and w, scaled to a length of 1."""
        quaternion = np.array([self.qx, self.qy, self.qz, self.qw], np.float64)
        if not quaternion.any():
            raise ValueError("the pose has no orientation: its quaternion is zero")
        return quaternion / math.hypot(*quaternion)

    @property
    def rotation(self) -> NDArray[np.float64]:
        """The 3x3 matrix that turns a direction in the camera's axes into one in those of `frame_id`."""
        x, y, z, w = self.quaternion
        cross = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])
        return np.asarray(np.eye(3) + 2 * w * cross + 2 * cross @ cross)

    def __matmul__(self, inner: "Pose") -> "Pose":
        """`body @ mount` is the pose, in the body's `frame_id`, of what is mounted on it."""
        x, y, z = (self.position + self.rotation @ inner.position).tolist()
        qx, qy, qz, qw = _product(self.quaternion, inner.quaternion).tolist()
        return Pose(x, y, z, qx, qy, qz, qw, self.frame_id)

    @classmethod
    def mounted(
        cls, x: float = 0, y: float = 0, z: float = 0, roll: float = 0, pitch: float = 0, yaw: float = 0
    ) -> Self:
        """A camera on its vehicle, in metres and radians as in a URDF joint. At 0 it looks forward."""
        turn = _OPTICAL_AXES
        for axis, angle in enumerate((roll, pitch, yaw)):
            turn = _product(np.append(np.eye(3)[axis] * math.sin(angle / 2), math.cos(angle / 2)), turn)
        return cls(x, y, z, *turn.tolist())

    @classmethod
    def of(cls, message: pictures_pb2.Pose) -> Self:
        return cls(**field_values(cls, message))

    def message(self) -> pictures_pb2.Pose:
        return pictures_pb2.Pose(**asdict(self))


@dataclass(frozen=True)
class Calibration:
    """A pinhole camera, with the parts of ROS's CameraInfo. Any may be left out."""

    width: int = 0
    height: int = 0
    """The picture size that it was measured for."""
    fx: float = 0.0
    fy: float = 0.0
    cx: float = 0.0
    cy: float = 0.0
    """Focal lengths and principal point, in pixels."""
    distortion_model: str = ""
    distortion: Sequence[float] = ()
    rectification: Sequence[float] = ()
    projection: Sequence[float] = ()
    """A 3x3 and a 3x4 matrix, row by row."""
    frame_id: str = ""
    """The name of the camera's own coordinate frame."""
    rectified: bool = False
    """The pictures are already rectified, so `projection` describes them, and not `fx` to `distortion`."""
    mount: Pose | None = None
    """The camera's pose in a frame of its own vehicle in which the road is the plane z = 0."""

    def __post_init__(self) -> None:
        for name in ("distortion", "rectification", "projection"):  # so that equal values compare equal
            object.__setattr__(self, name, tuple(map(float, np.ravel(getattr(self, name)))))

    @property
    def matrix(self) -> NDArray[np.float64]:
        """The intrinsic matrix, K."""
        return np.array([[self.fx, 0, self.cx], [0, self.fy, self.cy], [0, 0, 1]], np.float64)

    def as_published(self) -> Self:
        """With every matrix filled in, and `matrix` and `distortion` true of the pictures as they are.

        That is what ROS and Foxglove expect beside a picture, since they cannot be told that it is rectified.
        """
        rotation = self.rectification if any(self.rectification) else np.eye(3).ravel().tolist()
        projection = (
            self.projection if any(self.projection) else (self.matrix @ np.eye(3, 4)).ravel().tolist()
        )
        if not self.rectified:
            return replace(self, rectification=rotation, projection=projection)
        fx, _, cx, _, _, fy, cy, *_ = projection
        ideal = replace(self, fx=fx, fy=fy, cx=cx, cy=cy, distortion_model="plumb_bob", distortion=[0] * 5)
        return replace(
            ideal, rectification=np.eye(3).ravel().tolist(), projection=projection, rectified=False
        )

    def ray(self, x: float, y: float, size: tuple[int, int]) -> NDArray[np.float64] | None:
        """The direction, in the camera's axes, of a point in a picture of this width and height.

        None where the lens shows nothing, as outside a fisheye's circle.
        """
        camera = self.as_published()
        if not (camera.fx > 0 and camera.fy > 0):
            raise ValueError("the camera is not calibrated: its focal lengths are not above 0")
        scale_x, scale_y = (self.width or size[0]) / size[0], (self.height or size[1]) / size[1]
        if not math.isclose(scale_x, scale_y, rel_tol=SAME_SHAPE):
            raise ValueError(
                f"the calibration is for {self.width}x{self.height}, and a {size[0]}x{size[1]} picture has "
                "another shape"
            )
        x, y = (x * scale_x - camera.cx) / camera.fx, (y * scale_y - camera.cy) / camera.fy
        ray = lens.ray(x, y, camera.distortion_model, camera.distortion)
        if ray is not None and self.rectified and any(self.rectification):
            return np.asarray(np.reshape(self.rectification, (3, 3)).T @ ray)
        return ray

    @classmethod
    def from_camera_info(cls, info: Any, *, rectified: bool = False) -> Self:
        """From a sensor_msgs/CameraInfo of ROS 2, or of ROS 1, which spells its matrices in capitals.

        The result is for the pictures as they are published: after the camera's binning and cropping.
        """
        k, d, r, p = (
            np.array(getattr(info, each if hasattr(info, "k") else each.upper())) for each in "kdrp"
        )
        bin_x, bin_y, roi = max(info.binning_x, 1), max(info.binning_y, 1), info.roi
        to_published = np.array([[1, 0, -roi.x_offset], [0, 1, -roi.y_offset], [0, 0, 1]], np.float64)
        to_published /= [[bin_x], [bin_y], [1]]
        (fx, _, cx), (_, fy, cy), _ = (to_published @ k.reshape(3, 3)).tolist()
        return cls(
            (roi.width or info.width) // bin_x,
            (roi.height or info.height) // bin_y,
            fx,
            fy,
            cx,
            cy,
            info.distortion_model,
            d.tolist(),
            r.tolist(),
            (to_published @ p.reshape(3, 4)).tolist(),
            info.header.frame_id,
            rectified,
        )

    @classmethod
    def of(cls, message: pictures_pb2.Calibration) -> Self:
        values = field_values(cls, message)
        values["mount"] = Pose.of(message.mount) if message.HasField("mount") else None
        return cls(**values)

    def message(self) -> pictures_pb2.Calibration:
        return pictures_pb2.Calibration(**asdict(self))


def check_geometry(name: str, message: pictures_pb2.Pose | pictures_pb2.Calibration) -> None:
    """Raises `ValueError` for what a sender refuses."""
    if isinstance(message, pictures_pb2.Calibration):
        if len(message.distortion) > lens.PINHOLE_PARAMETERS:
            raise ValueError(f"{name}: distortion has at most {lens.PINHOLE_PARAMETERS} parameters")
        if len(message.rectification) not in (0, 9) or len(message.projection) not in (0, 12):
            raise ValueError(f"{name}: rectification has 9 numbers and projection 12, or else none")
    for field, value in message.ListFields():
        if isinstance(value, pictures_pb2.Pose):
            check_geometry(f"{name}: {field.name}", value)
        elif isinstance(value, str):
            if len(value) > MAX_FRAME_ID_CHARACTERS:
                raise ValueError(f"{name}: {field.name} is over {MAX_FRAME_ID_CHARACTERS} characters")
        elif not all(map(math.isfinite, [value] if isinstance(value, int | float) else value)):
            raise ValueError(f"{name}: {field.name} must be finite")


def _product(outer: NDArray[Any], inner: NDArray[Any]) -> NDArray[Any]:
    """The quaternion of the turn `inner`, and then the turn `outer`."""
    vector = outer[3] * inner[:3] + inner[3] * outer[:3] + np.cross(outer[:3], inner[:3])
    return np.append(vector, outer[3] * inner[3] - outer[:3] @ inner[:3])
