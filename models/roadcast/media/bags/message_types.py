"""Deserializes a bag's messages, whether or not the bag holds their definitions."""

from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any

from foxglove_schemas_protobuf.CameraCalibration_pb2 import CameraCalibration
from foxglove_schemas_protobuf.CompressedImage_pb2 import CompressedImage
from foxglove_schemas_protobuf.CompressedVideo_pb2 import CompressedVideo
from foxglove_schemas_protobuf.RawImage_pb2 import RawImage
from mcap.records import Schema
from mcap_protobuf.decoder import DecoderFactory
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from roadcast.media.bags.compression import ZSTD_MAGIC, decompressed
from roadcast.media.bags.records import Channel, Message

ENCODINGS = ("cdr", "ros1", "protobuf")
PICTURE_KINDS = ("Image", "RawImage", "CompressedImage", "CompressedVideo", "FFMPEGPacket")
CALIBRATION_KINDS = ("CameraInfo", "CameraCalibration")

_Reader = Callable[[bytes], Any]
_FOXGLOVE_PROTOBUF = {
    each.DESCRIPTOR.full_name: each
    for each in (CameraCalibration, CompressedImage, CompressedVideo, RawImage)
}
_FOXGLOVE = "builtin_interfaces/Time timestamp, string frame_id"
_KNOWN_FIELDS = {
    # As the RealSense SDK writes it, under ROS's name.
    "Image": "std_msgs/Header header, uint32 height, uint32 width, string encoding, uint8 is_bigendian, "
    "uint32 step, uint8[] data, float32 depth_units",
    "RawImage": f"{_FOXGLOVE}, uint32 width, uint32 height, string encoding, uint32 step, uint8[] data",
    "CompressedImage": f"{_FOXGLOVE}, uint8[] data, string format",
    "CompressedVideo": f"{_FOXGLOVE}, uint8[] data, string format",
    "CameraCalibration": f"{_FOXGLOVE}, uint32 width, uint32 height, string distortion_model, "
    "float64[] d, float64[9] k, float64[9] r, float64[12] p",
    "FFMPEGPacket": "std_msgs/Header header, int32 width, int32 height, string encoding, uint64 pts, "
    "uint8 flags, bool is_bigendian, uint8[] data",
}
"""Of types that are not ROS's own. Bags of Humble and earlier hold no definitions."""
_CHANNELS_KEPT = 16
"""A camera has two, and several bags may be read at once."""


def deserialize(message: Message) -> Any:
    """By the first definition that fits. Raises `ValueError` if none does."""
    channel, data = message.channel, message.data
    if data.startswith(ZSTD_MAGIC):  # rosbag2's compression of each message
        data = decompressed("zstd", data)
    for read in _readers(channel):
        with suppress(Exception):  # the libraries raise all sorts
            return read(data)
    raise ValueError(f"a message on {channel.topic} is no {channel.type_name} in {channel.encoding}")


@lru_cache(_CHANNELS_KEPT)
def _readers(channel: Channel) -> list[_Reader]:
    """The bag's own definition comes last, since it may be missing, damaged or untrue."""
    readers: list[_Reader] = []
    if channel.encoding == "protobuf":
        if known := _FOXGLOVE_PROTOBUF.get(channel.type_name):
            return [known.FromString]
        schema = Schema(id=1, name=channel.type_name, encoding="protobuf", data=channel.definition)
        with suppress(Exception):
            readers += filter(None, [DecoderFactory().decoder_for("protobuf", schema)])
        return readers
    package = channel.type_name.partition("/")[0]
    if package == "sensor_msgs":
        readers.append(_ros_reader(channel.encoding, f"sensor_msgs/msg/{channel.kind}"))
    if fields := _KNOWN_FIELDS.get(channel.kind):
        readers.append(_ros_reader(channel.encoding, "known/msg/Type", fields.replace(", ", "\n")))
    with suppress(Exception):
        readers.append(
            _ros_reader(channel.encoding, f"{package}/msg/AsRecorded", channel.definition.decode())
        )
    return readers


def _ros_reader(encoding: str, name: str, definition: str | None = None) -> _Reader:
    """Each has a store of its own, so that no bag's definitions reach another bag."""
    store = get_typestore(Stores.ROS2_HUMBLE if encoding == "cdr" else Stores.ROS1_NOETIC)
    if definition is not None:
        types = get_types_from_msg(definition, name)
        store.register({name: fields for name, fields in types.items() if name not in store.fielddefs})
    return partial(store.deserialize_cdr if encoding == "cdr" else store.deserialize_ros1, typename=name)
