"""Where a camera was and how it sees, so that a box in its picture can be placed in the world."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from typing_extensions import Self

from roadcast.client.wire import field_values
from roadcast.v1 import pictures_pb2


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
    def rotation(self) -> NDArray[np.float64]:
        """The 3x3 matrix that turns a direction in the camera's axes into one in those of `frame_id`."""
        quaternion = np.array([self.qx, self.qy, self.qz, self.qw], np.float64)
        x, y, z, w = quaternion / np.linalg.norm(quaternion)
        cross = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])
        return np.asarray(np.eye(3) + 2 * w * cross + 2 * cross @ cross)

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

    def __post_init__(self) -> None:
        for name in ("distortion", "rectification", "projection"):  # so that equal values compare equal
            object.__setattr__(self, name, tuple(map(float, np.ravel(getattr(self, name)))))

    @property
    def matrix(self) -> NDArray[np.float64]:
        """The intrinsic matrix, K."""
        return np.array([[self.fx, 0, self.cx], [0, self.fy, self.cy], [0, 0, 1]], np.float64)

    @classmethod
    def from_camera_info(cls, info: Any) -> Self:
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
        )

    @classmethod
    def of(cls, message: pictures_pb2.Calibration) -> Self:
        return cls(**field_values(cls, message))

    def message(self) -> pictures_pb2.Calibration:
        return pictures_pb2.Calibration(**asdict(self))
