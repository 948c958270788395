"""Bags, written by the libraries that ROS users write them with."""

import numpy as np
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from roadcast.media.pictures import picture_bytes

START_NS = 1_700_000_000_123_456_789
STEP_NS = 50_000_000


def colour(index):
    return np.full((32, 48, 3), (200, 10 * index % 256, 30), np.uint8)


def noise(index):
    """Thirty of these fill several chunks."""
    return np.random.default_rng(index).integers(0, 256, (200, 300, 3), np.uint8)


def numbers(played):
    """Each frame's index, by its stamp."""
    return [(frame.info.captured_at_ns - START_NS) // STEP_NS for frame in played]


def image(values, encoding):
    """The fields of a sensor_msgs/Image."""
    rows = np.ascontiguousarray(values).reshape(len(values), -1).view(np.uint8)
    size = {"height": len(values), "width": values.shape[1], "step": rows.shape[1]}
    return {"encoding": encoding, "is_bigendian": 0, "data": rows.ravel(), **size}


class Recorder:
    """Writes a ROS 1 bag if the suffix says so. `compression` is a format for ROS 1, and a mode for ROS 2."""

    def __init__(self, path, storage="MCAP", compression=None):
        self.path, self._ros1, self._connections = path, path.suffix == ".bag", {}
        self._store = get_typestore(Stores.ROS1_NOETIC if self._ros1 else Stores.ROS2_HUMBLE)
        if self._ros1:
            self._writer = rosbag1.Writer(path)
            compression = compression and [rosbag1.Writer.CompressionFormat[compression]]
        else:
            self._writer = rosbag2.Writer(path, version=9, storage_plugin=rosbag2.StoragePlugin[storage])
            compression = compression and [
                rosbag2.CompressionMode[compression],
                rosbag2.CompressionFormat.ZSTD,
            ]
        if compression:
            self._writer.set_compression(*compression)

    def __enter__(self):
        self._writer.open()
        return self

    def __exit__(self, *_):
        self._writer.close()

    def define(self, name, fields):
        self._store.register(get_types_from_msg(fields.replace(", ", "\n"), name))

    def write(self, index, topic, name, stamp_ns=None, tail=b"", **fields):
        """It is logged 7 ms after the stamp that its index gives. `tail` follows the serialized message."""
        time_ns = START_NS + index * STEP_NS
        seconds, nanos = divmod(time_ns if stamp_ns is None else stamp_ns, 10**9)
        stamp = self._type("builtin_interfaces/msg/Time")(seconds, nanos)
        header = self._type("std_msgs/msg/Header")(*[index] * self._ros1, stamp, "front_optical")
        kind, common = self._type(name), {"header": header, "timestamp": stamp, "frame_id": "front_optical"}
        message = kind(**fields, **{key: common[key] for key in common.keys() & kind.__annotations__})
        if topic not in self._connections:
            self._connections[topic] = self._writer.add_connection(
                topic, kind.__msgtype__, typestore=self._store
            )
        serialize = self._store.serialize_ros1 if self._ros1 else self._store.serialize_cdr
        data = bytes(serialize(message, kind.__msgtype__)) + tail
        self._writer.write(self._connections[topic], time_ns + 7_000_000, data)

    def calibrate(
        self, index, topic="/front/camera_info", fx=500.0, size=(48, 32), distortion=(0.1, 0, 0, 0, 0)
    ):
        k = np.array([[fx, 0, 24], [0, 510, 16], [0, 0, 1]])
        matrices = {"d": distortion, "k": k, "r": np.eye(3), "p": np.c_[k, [0, 0, 0]]}
        fields = {
            name.upper() if self._ros1 else name: np.ravel(each) * 1.0 for name, each in matrices.items()
        }
        whole = {"binning_x": 0, "binning_y": 0, "roi": self._type("RegionOfInterest")(0, 0, 0, 0, False)}
        lens = {"width": size[0], "height": size[1], "distortion_model": "plumb_bob"}
        self.write(index, topic, "CameraInfo", **lens, **whole, **fields)

    def _type(self, name):
        return self._store.types[name if "/" in name else f"sensor_msgs/msg/{name}"]


def write_bag(path, count=4, *, topics=("/front/image_raw",), picture=colour, stamps=None, **options):
    """Each picture is followed by a CameraInfo. `count` may be the indices themselves."""
    with Recorder(path, **options) as bag:
        for index in range(count) if isinstance(count, int) else count:
            rgb, stamp_ns = picture(index), stamps and stamps[index]
            for topic in topics:
                if topic.endswith("compressed"):
                    data, form = (
                        np.frombuffer(picture_bytes(rgb, "jpeg"), np.uint8),
                        "bgr8; jpeg compressed bgr8",
                    )
                    bag.write(index, topic, "CompressedImage", stamp_ns, format=form, data=data)
                else:
                    bag.write(index, topic, "Image", stamp_ns, **image(rgb[..., ::-1], "bgr8"))
            bag.calibrate(index, size=rgb.shape[1::-1])
            bag.write(index, "/log", "std_msgs/msg/String", data="driving")
    return path


def storage_file(bag):
    return bag if bag.is_file() else next(file for file in bag.iterdir() if file.suffix != ".yaml")
