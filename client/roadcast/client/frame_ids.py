"""Names for a sender's coordinate frames among those of other vehicles.

Every vehicle has its own `odom`, `base_link` and cameras, mostly under the same names (REP 105). In one tree
of transforms, a sender's would be taken for the follower's own.
"""

from collections.abc import Collection

from roadcast.v1.pictures_pb2 import Picture

SHARED_FRAMES = ("earth", "map")
"""REP 105's frames that are fixed to the world, and not to where a vehicle started."""


def camera_frame(picture: Picture) -> str:
    """Such as `lead/front/front_optical`. It names the stream, since two drivers may use one frame id."""
    return _joined(picture.sender, picture.stream, picture.calibration.frame_id or "camera")


def pose_frame(picture: Picture, shared: Collection[str]) -> str:
    """Such as `map` or `lead/odom`."""
    name = _joined(picture.pose.frame_id) or "world"
    return name if name in shared else _joined(picture.sender, name)


def _joined(*names: str) -> str:
    """tf2 refuses the leading slash that ROS 1's frame ids have."""
    return "/".join(filter(None, (name.strip("/") for name in names)))
