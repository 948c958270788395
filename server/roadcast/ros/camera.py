"""Takes a camera's topics to a sender."""

import math
import re
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from importlib import import_module
from typing import Any

import cv2
import numpy as np
import rclpy
from rclpy.qos import QoSProfile, ReliabilityPolicy, qos_profile_sensor_data
from sensor_msgs.msg import CameraInfo, CompressedImage, Image

from roadcast.client import Calibration, InvalidRequest, OverLimit, Pose, Receipt, Unavailable
from roadcast.client.geometry import check_geometry
from roadcast.client.pixels import YuvCoding
from roadcast.media.levels import Levels, Pixels, Rgb
from roadcast.media.ros_images import compressed_pixels, image_rgb, is_plain_file, is_rectified
from roadcast.ros.node import LARGE_IMAGES_PROFILE, NS_PER_S, REPEAT_WARNING_S, stamp_ns
from roadcast.ros.poses import PoseTrack

_IMAGE_TYPES = ("sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage")
_POSE_TYPES = (
    "geometry_msgs/msg/PoseStamped",
    "geometry_msgs/msg/PoseWithCovarianceStamped",
    "nav_msgs/msg/Odometry",
)
_FOREIGN_STAMP_S = 10.0
"""No camera's frame is this old on arrival, so such a stamp is on another clock: a bag's, or none."""
_SPIN_S = 0.05
"""The longest that Ctrl-C goes unnoticed."""
_LOOK_S = 0.2
"""Between two looks at who publishes the topics."""
_EARLY_SHARE = 0.2
"""A frame may come this share of an interval early, or jitter would halve a camera that runs at `fps`."""
_RELIABLE_IMAGES = QoSProfile(depth=1, reliability=ReliabilityPolicy.RELIABLE)
"""A raw image is dozens of fragments, and at best effort the loss of one loses it. Depth 1 keeps it fresh."""
_COUNTED_INFOS = 50
"""A driver sends a CameraInfo with each image, so this many of them show how many images are lost."""


def _is_reliable(publisher: Any) -> bool:
    return bool(publisher.qos_profile.reliability == ReliabilityPolicy.RELIABLE)


def camera_info_topic(image_topic: str) -> str:
    """ROS keeps it beside the image's topic."""
    return re.sub(r"[^/]*(/compressed(Depth)?)?$", "camera_info", image_topic, count=1)


class CameraBridge:
    """A worker publishes one frame at a time. Of those that come meanwhile, the newest goes next."""

    def __init__(
        self,
        node: Any,
        publish: Callable[..., Receipt],
        image_topic: str,
        *,
        info_topic: str | None = None,
        pose_topic: str | None = None,
        mount: Pose | None = None,
        rectified: bool | None = None,
        yuv: YuvCoding | None = None,
        fps: float = 10.0,
    ) -> None:
        self._node, self._publish, self._interval_s = node, publish, 1 / fps
        self._poses = PoseTrack(mount) if pose_topic else None
        self._mount, self._yuv, self._levels = mount, yuv, Levels()
        self._rectified = is_rectified(image_topic) if rectified is None else rectified
        self._calibration = Calibration()
        self._newest: tuple[Any, float] | None = None
        self._due_s = -math.inf
        self._reliable: tuple[str, Any] | None = None
        self._infos = self._images = 0
        self._unsubscribed: dict[str, tuple[tuple[str, ...], Callable[[Any], None]]] = {
            node.resolve_topic_name(image_topic): (_IMAGE_TYPES, self._take_image)
        }
        if pose_topic:
            self._unsubscribed[node.resolve_topic_name(pose_topic)] = _POSE_TYPES, self._take_pose
        info_topic = info_topic or camera_info_topic(image_topic)
        node.create_subscription(CameraInfo, info_topic, self._take_info, qos_profile_sensor_data)

    def run(self, frames: int | None = None) -> None:
        """Until that many frames are published."""
        published, started_s, looked_s = 0, time.perf_counter(), -math.inf
        sending: Future[bool] | None = None
        wake = self._node.create_guard_condition(lambda: None)
        with ThreadPoolExecutor(1, "roadcast-publish") as worker:
            while published != frames:
                if (now_s := time.perf_counter()) - looked_s > _LOOK_S:
                    self._subscribe(patient=now_s - started_s < REPEAT_WARNING_S / 2)
                    looked_s = now_s
                if sending is None and self._newest:
                    sending, self._newest = worker.submit(self._send, *self._newest), None
                    sending.add_done_callback(lambda _: wake.trigger())
                rclpy.spin_once(self._node, timeout_sec=_SPIN_S)
                if sending and sending.done():
                    published, sending = published + sending.result(), None

    def _subscribe(self, *, patient: bool) -> None:
        """A topic's type is known only once somebody offers it."""
        if self._reliable and not all(
            map(_is_reliable, self._node.get_publishers_info_by_topic(self._reliable[0]))
        ):
            topic, subscription = self._reliable  # which cannot hear the best-effort driver that has come
            self._node.destroy_subscription(subscription)
            self._reliable, self._unsubscribed[topic] = None, (_IMAGE_TYPES, self._take_image)
        for topic, (accepted, take) in list(self._unsubscribed.items()):
            publishers = self._node.get_publishers_info_by_topic(topic)
            offered = {each.topic_type for each in publishers}
            if usable := sorted(offered.intersection(accepted)):
                package, _, name = usable[0].rpartition("/")
                kind = getattr(import_module(package.replace("/", ".")), name)
                if kind is Image and all(map(_is_reliable, publishers)):
                    self._reliable = (
                        topic,
                        self._node.create_subscription(kind, topic, take, _RELIABLE_IMAGES),
                    )
                else:
                    self._node.create_subscription(kind, topic, take, qos_profile_sensor_data)
                self._node.get_logger().info(f"taking {name} from {topic}")
                del self._unsubscribed[topic]
            elif offered:
                raise ValueError(f"{topic} carries {', '.join(offered)}, and not {' or '.join(accepted)}")
        if self._unsubscribed and not patient:
            waiting = f"nothing publishes {' or '.join(self._unsubscribed)} yet"
            self._node.get_logger().warning(waiting, throttle_duration_sec=REPEAT_WARNING_S)

    def _take_info(self, info: Any) -> None:
        try:
            calibration = Calibration.from_camera_info(info, rectified=self._rectified)
            check_geometry("a camera info was passed over", calibration.message())
            self._calibration = calibration
        except ValueError as error:  # the sender would refuse each frame that bore it
            self._node.get_logger().warning(str(error), throttle_duration_sec=REPEAT_WARNING_S)
        self._infos += 1
        if self._infos == _COUNTED_INFOS:
            if self._images < self._infos / 2 and not self._unsubscribed:
                self._node.get_logger().warning(
                    f"only {self._images} images came with {self._infos} camera infos, so DDS may be losing "
                    "them: have the driver publish reliably or compressed, or start it with "
                    f"FASTRTPS_DEFAULT_PROFILES_FILE={LARGE_IMAGES_PROFILE}",
                    throttle_duration_sec=6 * REPEAT_WARNING_S,
                )
            self._infos = self._images = 0

    def _take_pose(self, message: Any) -> None:
        assert self._poses
        self._poses.add(stamp_ns(message), message)

    def _take_image(self, image: Any) -> None:
        self._images += 1
        now_s = time.perf_counter()
        if now_s < self._due_s - _EARLY_SHARE * self._interval_s:
            return
        self._due_s = max(self._due_s, now_s - self._interval_s / 2) + self._interval_s
        age_s = (self._node.get_clock().now().nanoseconds - stamp_ns(image)) / NS_PER_S
        if abs(age_s) > _FOREIGN_STAMP_S:
            self._node.get_logger().warning(
                f"the stamps are {abs(age_s):,.0f} s off this node's clock, so a frame's age counts from its "
                "arrival here; for a bag or a simulator, give --use-sim-time",
                once=True,
            )
            age_s = 0.0
        self._newest = image, now_s - max(age_s, 0.0)

    def _send(self, image: Any, captured_s: float) -> bool:
        """A bad frame or an absent sender costs that frame alone."""
        log = self._node.get_logger()
        pose = self._poses.at(stamp_ns(image)) if self._poses else None
        if self._poses and pose is None:
            log.warning("a frame has no pose near its stamp", throttle_duration_sec=REPEAT_WARNING_S)
        try:
            self._publish(
                self._picture(image),
                captured_at_ns=stamp_ns(image),
                age_ms=(time.perf_counter() - captured_s) * 1000,
                pose=pose,
                calibration=replace(self._calibration, frame_id=image.header.frame_id, mount=self._mount),
            )
        except (ValueError, InvalidRequest, OverLimit, Unavailable) as error:
            log.warning(f"a frame was not sent: {error}", throttle_duration_sec=REPEAT_WARNING_S)
            return False
        return True

    def _picture(self, image: Any) -> Rgb | bytes:
        if not isinstance(image, CompressedImage):
            return image_rgb(image, self._levels, self._yuv)
        return (
            bytes(image.data) if is_plain_file(image) else self._levels.rgb(compressed_pixels(image, _decode))
        )


def _decode(data: bytes) -> Pixels:
    """By OpenCV, since the bridge has no Pillow."""
    try:
        values = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR)
    except cv2.error:
        values = None
    if values is None:
        raise ValueError("it holds no picture file that can be read")
    return values if values.ndim == 2 else values[..., 2::-1]
