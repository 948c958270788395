"""Run by ros-python: a camera driver and a pose estimator on one side, and a planner on the other.

Prints, as JSON, the messages that the planner first has for one stamp.
"""

import json
import sys
import time
from array import array
from collections import defaultdict
from functools import partial

import cv2
import numpy as np
import rclpy
from geometry_msgs.msg import PoseStamped
from rclpy.qos import qos_profile_sensor_data as sensor_data
from sensor_msgs.msg import CameraInfo, CompressedImage, Image
from tf2_msgs.msg import TFMessage
from vision_msgs.msg import Detection2DArray

WIDTH, HEIGHT, PADDING = 1280, 720, 20
K = [300.0, 0.0, 160.0, 0.0, 310.0, 96.0, 0.0, 0.0, 1.0]


def main(kind, pose_frame):
    bgr = np.full((HEIGHT, WIDTH, 3), 110, np.uint8)
    bgr[:360, 640:] = 0, 0, 255
    if kind == "compressed":
        image = CompressedImage(format="jpeg", data=array("B", cv2.imencode(".jpg", bgr)[1].tobytes()))
    elif kind == "mosaic":
        mosaic = bgr[..., 1].copy()
        mosaic[::2, ::2], mosaic[1::2, 1::2] = bgr[::2, ::2, 2], bgr[1::2, 1::2, 0]
        data = array("B", cv2.imencode(".png", mosaic)[1].tobytes())
        image = CompressedImage(format="bayer_rggb8; png compressed ", data=data)
    else:
        rows = np.pad(bgr.reshape(HEIGHT, -1), ((0, 0), (0, PADDING)))
        image = Image(width=WIDTH, height=HEIGHT, encoding="bgr8", step=rows.shape[1])
        image.data = array("B", rows.tobytes())
    info = CameraInfo(
        width=WIDTH, height=HEIGHT, k=K, distortion_model="plumb_bob", d=[0.1, 0.0, 0.0, 0.0, 0.0]
    )
    pose = PoseStamped()
    pose.header.frame_id, image.header.frame_id = pose_frame, "front_optical"
    pose.pose.position.x, pose.pose.position.y = 100.0, 50.0

    rclpy.init()
    node = rclpy.create_node("vehicle")
    topic = "/front/image_raw" + "/compressed" * (kind != "raw")
    outgoing = [("/pose", pose), ("/front/camera_info", info), (topic, image)]
    # A raw image of this size reaches nobody at best effort, with Fast DDS as it comes.
    qos = 1 if kind == "raw" else sensor_data
    publishers = [node.create_publisher(type(message), name, qos) for name, message in outgoing]
    seen, sent = defaultdict(dict), []
    incoming = {
        "image_raw": Image,
        "camera_info": CameraInfo,
        "pose": PoseStamped,
        "detections": Detection2DArray,
    }

    def take(name, message):
        seen[message.header.stamp.sec, message.header.stamp.nanosec][name] = message

    for name, message_type in incoming.items():
        node.create_subscription(message_type, f"/ahead/front_left/{name}", partial(take, name), sensor_data)
    # Reliably, as tf2's listener does.
    node.create_subscription(TFMessage, "/tf", lambda message: take("tf", message.transforms[0]), 100)

    def publish():
        stamp = node.get_clock().now().to_msg()
        sent.append((stamp.sec, stamp.nanosec))
        for publisher, (_, message) in zip(publishers, outgoing, strict=True):
            message.header.stamp = stamp
            publisher.publish(message)

    node.create_timer(0.4, publish)
    give_up_s = time.monotonic() + 120
    while not (whole := [each for each in seen.items() if len(each[1]) == 5 and each[1]["camera_info"].k[0]]):
        assert time.monotonic() < give_up_s, f"the planner had only {[list(each) for each in seen.values()]}"
        rclpy.spin_once(node, timeout_sec=0.1)
    stamp, got = whole[0]
    rgb = np.frombuffer(got["image_raw"].data, np.uint8).reshape(HEIGHT, WIDTH, 3)
    place, turn = got["pose"].pose.position, got["pose"].pose.orientation
    shift, spin = got["tf"].transform.translation, got["tf"].transform.rotation
    found = got["detections"].detections
    report = {
        "stamp_is_original": stamp in sent,
        "frames": {name: message.header.frame_id for name, message in got.items()},
        "error": float(np.abs(rgb - bgr[..., ::-1].astype(int)).mean()),
        "k": got["camera_info"].k.tolist(),
        "d": list(got["camera_info"].d),
        "pose": [place.x, place.y, place.z, turn.x, turn.y, turn.z, turn.w],
        "tf": [shift.x, shift.y, shift.z, spin.x, spin.y, spin.z, spin.w],
        "tf_child": got["tf"].child_frame_id,
        "centres": [(each.bbox.center.position.x, each.bbox.center.position.y) for each in found],
        "labels": sorted({each.results[0].hypothesis.class_id for each in found}),
    }
    print(json.dumps(report))
    node.destroy_node()
    rclpy.shutdown()


if __name__ == "__main__":
    main(*sys.argv[1:])
