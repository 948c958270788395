"""Run by ros-python: prints the seconds of the stamps that had boxes, once some pictures have come."""

import json
import time

import rclpy
from rclpy.qos import qos_profile_sensor_data as sensor_data
from sensor_msgs.msg import CameraInfo
from vision_msgs.msg import Detection2DArray

rclpy.init()
node = rclpy.create_node("planner")
seen = {"camera_info": [], "detections": []}
for (name, stamps), kind in zip(seen.items(), (CameraInfo, Detection2DArray), strict=True):
    topic = f"/roadcast/lead/front/{name}"
    node.create_subscription(kind, topic, lambda got, to=stamps: to.append(got.header.stamp.sec), sensor_data)
give_up_s = time.monotonic() + 120
while len(seen["detections"]) < 5 and time.monotonic() < give_up_s:
    rclpy.spin_once(node, timeout_sec=0.1)
print(json.dumps(seen))
node.destroy_node()
rclpy.shutdown()
