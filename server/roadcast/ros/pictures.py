"""Gives a receiver's pictures, calibrations, poses and boxes to ROS topics, and the poses to tf2."""

import re
from array import array
from collections.abc import Callable, Collection
from importlib.util import find_spec
from typing import Any

from geometry_msgs.msg import PoseStamped, TransformStamped
from rclpy.qos import qos_profile_sensor_data
from sensor_msgs.msg import CameraInfo, Image
from std_msgs.msg import Header

from roadcast.client import Calibration, Picture, Pose
from roadcast.client.frame_ids import camera_frame, pose_frame
from roadcast.client.lens import is_fisheye
from roadcast.ros.node import NS_PER_S

_MAX_TOPICS = 256
"""Senders and streams come and go. Past this the topic that has rested longest is closed."""
_TF_DEPTH = 100
"""As tf2's own broadcaster has it. A depth alone means reliable, which tf2's listeners demand."""


class PictureTopics:
    def __init__(self, node: Any, prefix: str, shared_frames: Collection[str]) -> None:
        """`prefix` may hold {sender} and {stream}."""
        self._node, self._prefix, self._shared_frames = node, prefix, shared_frames
        self._broadcast = _tf_broadcaster(node)
        self._publishers: dict[str, Any] = {}
        try:
            node.resolve_topic_name(self._topic("a", "b", "image_raw"))
        except Exception as error:  # rclpy's own class for it is private
            raise ValueError(f"{prefix!r} cannot start a topic's name: {error}") from None

    def publish(self, picture: Picture) -> None:
        """The small messages go first, since a planner waits for the boxes."""
        calibration = (picture.calibration or Calibration()).as_published()
        header = _header(picture, camera_frame(picture.message))
        messages = {}
        if pose := picture.pose:
            parent = _header(picture, pose_frame(picture.message, self._shared_frames))
            messages["pose"] = _pose(pose, parent)
            if any((pose.qx, pose.qy, pose.qz, pose.qw)):
                self._broadcast(_transform(pose, parent, header.frame_id))
        messages["camera_info"] = _camera_info(calibration, picture, header)
        if picture.detector_error:  # an empty array would read as a clear road
            failure = f"no detections for {header.frame_id}: the detector failed: {picture.detector_error}"
            self._node.get_logger().error(failure, throttle_duration_sec=1)
        elif picture.detect_ms is not None:
            messages["detections"] = _detections(picture, header)
        for name, message in messages.items():
            self._publisher(picture, name, type(message)).publish(message)
        if (images := self._publisher(picture, "image_raw", Image)).get_subscription_count():
            images.publish(_image(picture, header))

    def _topic(self, sender: str, stream: str, name: str) -> str:
        prefix = self._prefix.replace("{sender}", _token(sender)).replace("{stream}", _token(stream))
        return f"{prefix.rstrip('/')}/{name}"

    def _publisher(self, picture: Picture, name: str, kind: Any) -> Any:
        topic = self._topic(picture.sender, picture.stream, name)
        if (publisher := self._publishers.pop(topic, None)) is None:
            if len(self._publishers) >= _MAX_TOPICS:
                self._node.destroy_publisher(self._publishers.pop(next(iter(self._publishers))))
            publisher = self._node.create_publisher(kind, topic, qos_profile_sensor_data)
            self._node.get_logger().info(f"publishing {topic}")
        self._publishers[topic] = publisher
        return publisher


def _tf_broadcaster(node: Any) -> Callable[[Any], None]:
    if not find_spec("tf2_msgs"):  # as in PyPI's build of ROS
        node.get_logger().warning("no transforms are published: install ROS's package tf2_msgs")
        return lambda _: None
    from tf2_msgs.msg import TFMessage

    publisher = node.create_publisher(TFMessage, "/tf", _TF_DEPTH)
    return lambda transform: publisher.publish(TFMessage(transforms=[transform]))


def _token(name: str) -> str:
    """A part of a topic's name has letters, digits and single underscores, and starts with no digit."""
    token = re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_")
    return token if token[:1].isalpha() else f"n{token}"


def _header(picture: Picture, frame_id: str) -> Any:
    header = Header(frame_id=frame_id)
    seconds, nanoseconds = divmod(picture.captured_at_ns or 0, NS_PER_S)
    if -(2**31) <= seconds < 2**31:  # or else ROS cannot hold it
        header.stamp.sec, header.stamp.nanosec = seconds, nanoseconds
    return header


def _image(picture: Picture, header: Any) -> Any:
    image = Image(
        header=header, width=picture.width, height=picture.height, encoding="rgb8", step=3 * picture.width
    )
    pixels = array("B")  # any other type is checked byte by byte, in Python
    pixels.frombytes(picture.data)
    image.data = pixels
    return image


def _camera_info(calibration: Calibration, picture: Picture, header: Any) -> Any:
    """With its matrices left at zero, ROS takes a camera to be uncalibrated."""
    model = calibration.distortion_model
    info = CameraInfo(
        header=header,
        width=calibration.width or picture.width,
        height=calibration.height or picture.height,
        distortion_model="equidistant" if is_fisheye(model) else model,
        d=list(calibration.distortion),
    )
    if calibration.fx:
        info.k = calibration.matrix.ravel().tolist()
        info.r, info.p = list(calibration.rectification), list(calibration.projection)
    return info


def _pose(pose: Pose, header: Any) -> Any:
    message = PoseStamped(header=header)
    place, turn = message.pose.position, message.pose.orientation
    place.x, place.y, place.z = pose.x, pose.y, pose.z
    turn.x, turn.y, turn.z, turn.w = pose.qx, pose.qy, pose.qz, pose.qw
    return message


def _transform(pose: Pose, header: Any, child_frame_id: str) -> Any:
    message = TransformStamped(header=header, child_frame_id=child_frame_id)
    place, turn = message.transform.translation, message.transform.rotation
    place.x, place.y, place.z = pose.x, pose.y, pose.z
    turn.x, turn.y, turn.z, turn.w = pose.quaternion.tolist()  # tf2 drops one that is not of length 1
    return message


def _detections(picture: Picture, header: Any) -> Any:
    # Not every ROS install has this package, and a bridge without boxes does not need it.
    from vision_msgs.msg import Detection2D, Detection2DArray, ObjectHypothesisWithPose

    message = Detection2DArray(header=header)
    for found in picture.detections:
        result = ObjectHypothesisWithPose()
        result.hypothesis.class_id, result.hypothesis.score = found.label, found.score
        detection, (x1, y1, x2, y2) = Detection2D(header=header, results=[result]), found.box
        detection.bbox.center.position.x, detection.bbox.center.position.y = (x1 + x2) / 2, (y1 + y2) / 2
        detection.bbox.size_x, detection.bbox.size_y = x2 - x1, y2 - y1
        message.detections.append(detection)
    return message
