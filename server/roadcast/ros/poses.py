"""The camera's pose at the moment of capture, from a topic of poses that keeps its own pace."""

import math
from collections import deque
from typing import Any

import numpy as np

from roadcast.client import Pose

_KEPT_POSES = 256
"""Over a second's worth from a 200 Hz estimator."""
_MAX_GAP_NS = 250_000_000
"""A frame farther than this from any pose gets none: at 30 m/s a guess could be metres out."""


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
        first, second = start.quaternion, end.quaternion
        turn = first + share * (math.copysign(1, first @ second) * second - first)
        x, y, z = (start.position + share * (end.position - start.position)).tolist()
        qx, qy, qz, qw = (turn / np.linalg.norm(turn)).tolist()
        body = Pose(x, y, z, qx, qy, qz, qw, end.frame_id)
        return body @ self._mount if self._mount else body
