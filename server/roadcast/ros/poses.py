"""The camera's pose at the moment of capture, from a topic of poses that keeps its own pace."""

import math
from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from roadcast.client import Pose

_KEPT_POSES = 256
"""Over a second's worth from a 200 Hz estimator."""
_MAX_GAP_NS = 250_000_000
"""A frame farther than this from any pose gets none: at 30 m/s a guess could be metres out."""
_OPTICAL_AXES = np.array([-0.5, 0.5, -0.5, 0.5])
"""Turns a camera's axes (x right, y down, z forward) into a body's (x forward, y left, z up): REP 103."""


def mount(x: float, y: float, z: float, roll: float, pitch: float, yaw: float) -> Pose:
    """A camera's pose on its vehicle, from metres and radians as in a URDF joint. At 0 it looks forward."""
    turn = _OPTICAL_AXES
    for axis, angle in enumerate((roll, pitch, yaw)):
        turn = _product(np.append(np.eye(3)[axis] * math.sin(angle / 2), math.cos(angle / 2)), turn)
    return Pose(x, y, z, *turn.tolist())


class PoseTrack:
    def __init__(self, camera_on_body: Pose | None = None) -> None:
        """Without `camera_on_body`, the poses are taken to be the camera's own."""
        self._mount = camera_on_body
        self._poses: deque[tuple[int, Pose]] = deque(maxlen=_KEPT_POSES)

    def add(self, stamp_ns: int, message: Any) -> None:
        """Takes a PoseStamped, a PoseWithCovarianceStamped or an Odometry."""
        inner = getattr(message.pose, "pose", message.pose)
        place, turn = inner.position, inner.orientation
        values = place.x, place.y, place.z, turn.x, turn.y, turn.z, turn.w
        if not (np.isfinite(values).all() and any(values[3:])):
            return  # an estimator that has no fix yet
        frame_id = message.header.frame_id
        if self._poses and (stamp_ns < self._poses[-1][0] or frame_id != self._poses[-1][1].frame_id):
            self._poses.clear()  # a bag started over, or the estimator changed its frame
        if not self._poses or stamp_ns > self._poses[-1][0]:
            self._poses.append((stamp_ns, Pose(*values, frame_id)))

    def at(self, stamp_ns: int) -> Pose | None:
        """Between two poses, or carried on from the last two."""
        poses = list(self._poses.copy())
        if not poses or min(abs(stamp_ns - each_ns) for each_ns, _ in poses) > _MAX_GAP_NS:
            return None
        later = next((index for index, each in enumerate(poses) if each[0] > stamp_ns), len(poses) - 1)
        end_ns, end = poses[later]
        # To carry on past the end, take a base as long as the reach, or jitter would be magnified.
        earlier = [each for each in poses[:later] if each[0] <= min(stamp_ns, 2 * end_ns - stamp_ns)]
        start_ns, start = earlier[-1] if earlier else poses[0]
        share = (stamp_ns - start_ns) / (end_ns - start_ns) if end_ns > start_ns else 0.0
        first, second = _quaternion(start), _quaternion(end)
        turn = first + share * (math.copysign(1, first @ second) * second - first)
        place = start.position + share * (end.position - start.position)
        body = _pose(place, turn, end.frame_id)
        if self._mount is None:
            return body
        place = place + body.rotation @ self._mount.position
        return _pose(place, _product(turn, _quaternion(self._mount)), end.frame_id)


def _pose(place: NDArray[Any], turn: NDArray[Any], frame_id: str) -> Pose:
    values: Sequence[Any] = [*place.tolist(), *(turn / np.linalg.norm(turn)).tolist(), frame_id]
    return Pose(*values)


def _quaternion(pose: Pose) -> NDArray[Any]:
    return np.array([pose.qx, pose.qy, pose.qz, pose.qw])


def _product(outer: NDArray[Any], inner: NDArray[Any]) -> NDArray[Any]:
    """The turn `inner`, then the turn `outer`."""
    vector = outer[3] * inner[:3] + inner[3] * outer[:3] + np.cross(outer[:3], inner[:3])
    return np.append(vector, outer[3] * inner[3] - outer[:3] @ inner[:3])
