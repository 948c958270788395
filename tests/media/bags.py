"""Bags, written by the libraries that ROS users write them with."""

import numpy as np
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_typestore

from roadcast.media.pictures import picture_bytes

START_NS = 1_700_000_000_123_456_789
STEP_NS = 50_000_000


def colour(index):
    return np.full((32, 48, 3), (200, 10 * index % 256, 30), np.uint8)


def write_bag(path, count=4, *, storage="MCAP", topics=("/front/image_raw",), picture=colour, stamps=None):
    """A ROS 1 bag if the suffix says so. Each picture is logged 7 ms after its stamp, with a CameraInfo."""
    ros1 = path.suffix == ".bag"
    store = get_typestore(Stores.ROS1_NOETIC if ros1 else Stores.ROS2_HUMBLE)
    serialize = store.serialize_ros1 if ros1 else store.serialize_cdr

    def message(name, **fields):
        return store.types[name if "/" in name else f"sensor_msgs/msg/{name}"](**fields)

    def messages(index):
        seconds, nanos = divmod(stamps[index] if stamps else START_NS + index * STEP_NS, 10**9)
        stamp = message("builtin_interfaces/msg/Time", sec=seconds, nanosec=nanos)
        header = message(
            "std_msgs/msg/Header", stamp=stamp, frame_id="front_optical", **{"seq": index} if ros1 else {}
        )
        rgb = picture(index)
        height, width, _ = rgb.shape
        for topic in topics:
            if topic.endswith("compressed"):
                data = np.frombuffer(picture_bytes(rgb, "jpeg"), np.uint8)
                yield (
                    topic,
                    message("CompressedImage", header=header, format="bgr8; jpeg compressed bgr8", data=data),
                )
            else:
                data = rgb[..., ::-1].flatten()
                yield (
                    topic,
                    message(
                        "Image",
                        header=header,
                        height=height,
                        width=width,
                        encoding="bgr8",
                        is_bigendian=0,
                        step=3 * width,
                        data=data,
                    ),
                )
        k = np.array([[500.0, 0, 24], [0, 510, 16], [0, 0, 1]])
        matrices = {
            "d": np.array([0.1, 0, 0, 0, 0]),
            "k": k.ravel(),
            "r": np.eye(3).ravel(),
            "p": np.c_[k, [0, 0, 0]].ravel(),
        }
        roi = message("RegionOfInterest", x_offset=0, y_offset=0, height=0, width=0, do_rectify=False)
        fields = {name.upper() if ros1 else name: values for name, values in matrices.items()}
        yield (
            "/front/camera_info",
            message(
                "CameraInfo",
                header=header,
                height=height,
                width=width,
                distortion_model="plumb_bob",
                binning_x=0,
                binning_y=0,
                roi=roi,
                **fields,
            ),
        )
        yield "/log", message("std_msgs/msg/String", data="driving")

    writer = (
        rosbag1.Writer(path)
        if ros1
        else rosbag2.Writer(path, version=9, storage_plugin=rosbag2.StoragePlugin[storage])
    )
    with writer:
        connections = {}
        for index in range(count):
            for topic, each in messages(index):
                if topic not in connections:
                    connections[topic] = writer.add_connection(topic, each.__msgtype__, typestore=store)
                log_time_ns = START_NS + index * STEP_NS + 7_000_000
                writer.write(connections[topic], log_time_ns, serialize(each, each.__msgtype__))
    return path
