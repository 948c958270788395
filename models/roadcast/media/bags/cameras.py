"""The frames of a bag's camera topic, with their stamps and the camera's calibration."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import av

from roadcast.client import Calibration
from roadcast.codec.stream import MAX_PIXELS, size_fault
from roadcast.media.bags.storage import Bag, Message
from roadcast.media.display import display_rgb
from roadcast.media.pictures import PictureError, Rgb, read_picture
from roadcast.media.reading import DamageError, LazyFrame, SourceOptions, VideoError, name_frames
from roadcast.media.ros_images import image_pixels
from roadcast.media.timeline import Timeline
from roadcast.v1 import pictures_pb2

_PICTURE_TYPES = ("Image", "RawImage", "CompressedImage", "CompressedVideo")
_CALIBRATION_TYPES = ("CameraInfo", "CameraCalibration")
_VIDEO_CODECS = {"h264": "h264", "h265": "hevc", "hevc": "hevc", "vp9": "vp9", "av1": "libdav1d"}
"""FFmpeg's decoder for each format that a compressed message may name."""
_USUAL_STEP_S = 0.1


def read_bag(path: Path, options: SourceOptions) -> Iterator[LazyFrame]:
    """Every frame that can be read, and then a `DamageError` if that was not all."""
    bag = Bag(path)
    types = bag.topics()
    try:
        topic = _camera_topic(types, options.topic)
    except ValueError as error:
        raise VideoError(f"cannot read {path}: {'; '.join(sorted(bag.faults)) or error}") from None
    camera = _Camera(path)
    calibration_topics = _calibration_topics(types, topic)
    # A camera's first CameraInfo is often logged just after its first picture.
    first_calibration = (
        [each for each in [next(bag.messages(calibration_topics), None)] if each]
        if calibration_topics
        else []
    )
    for message in chain(first_calibration, bag.messages([topic, *calibration_topics])):
        if message.topic == topic:
            yield from camera.frames(message)
        else:
            camera.calibrate(message)
    yield from camera.decoded(None)
    faults = sorted(bag.faults) + camera.faults()
    if not camera.count:
        raise VideoError(f"cannot read {path}: {'; '.join(faults) or f'{topic} holds no frames'}")
    if faults:
        raise DamageError(f"{path}: {'; '.join(faults)}; {camera.count:,} frames were read")


def _camera_topic(types: dict[str, str], wanted: str | None) -> str:
    cameras = sorted(topic for topic, name in types.items() if name in _PICTURE_TYPES)
    if not cameras:
        raise ValueError("it has no topic of pictures")
    if wanted is not None:
        chosen = [topic for topic in cameras if topic.strip("/") == wanted.strip("/")]
        if not chosen:
            raise ValueError(f"it has no pictures on {wanted}, only on {', '.join(cameras)}")
    else:  # image_transport repeats a camera's topic as TOPIC/compressed and so on
        chosen = [topic for topic in cameras if topic.rpartition("/")[0] not in cameras]
        if len(chosen) > 1:
            raise ValueError(f"choose one of its cameras with --topic: {', '.join(cameras)}")
    return chosen[0]


def _calibration_topics(types: dict[str, str], camera: str) -> list[str]:
    """The one in the nearest namespace around the camera's topic, or none."""
    namespace = camera
    while namespace:
        namespace = namespace.rpartition("/")[0]
        found = [
            topic
            for topic, name in types.items()
            if name in _CALIBRATION_TYPES and topic.rpartition("/")[0] == namespace
        ]
        if found:
            return found if len(found) == 1 else [each for each in found if each.endswith("/camera_info")]
    return []


class _Camera:
    def __init__(self, path: Path) -> None:
        self.count = 0
        """Frames so far."""
        self._path = path
        self._timeline = Timeline(_USUAL_STEP_S)
        self._calibration = pictures_pb2.Calibration()
        self._number = 0
        self._unreadable: list[range] = []
        self._first_cause = ""
        self._decoder: av.VideoCodecContext | None = None
        self._in_decoder: dict[int, pictures_pb2.Picture] = {}

    def faults(self) -> list[str]:
        return [f"{name_frames(self._unreadable)} lost ({self._first_cause})"] if self._unreadable else []

    def calibrate(self, message: Message) -> None:
        with suppress(Exception):  # it is sent again with every picture, so the last one serves
            info = message.read()
            if message.type_name == "CameraCalibration":  # Foxglove's has only some of ROS's fields
                names = ("width", "height", "distortion_model", "D", "K", "R", "P")
                fields = {name: getattr(info, name, getattr(info, name.lower(), None)) for name in names}
                whole = SimpleNamespace(x_offset=0, y_offset=0, width=0, height=0)
                info = SimpleNamespace(header=info, binning_x=1, binning_y=1, roi=whole, **fields)
            self._calibration = Calibration.from_camera_info(info).message()

    def frames(self, message: Message) -> list[LazyFrame]:
        self._number += 1
        try:
            image = message.read()
            info = self._info(image, message.log_time_ns)
            codec = _VIDEO_CODECS.get(getattr(image, "format", "").lower())
        except Exception as error:  # the deserializers raise all sorts
            self._lose(error)
            return []
        if codec is None:
            return [self._frame(partial(_rgb, image, f"frame {self._number} of {self._path}"), info)]
        if self._decoder is None:
            self._decoder = av.CodecContext.create(codec, "r")  # type: ignore[assignment]
            assert self._decoder is not None
            self._decoder.options["max_pixels"] = str(MAX_PIXELS)
        packet = av.Packet(bytes(image.data))
        packet.pts, self._in_decoder[self._number] = self._number, info
        return self.decoded(packet)

    def decoded(self, packet: Any) -> list[LazyFrame]:
        """The video frames that this packet completes. None gives those that the decoder still holds."""
        try:
            frames = self._decoder.decode(packet) if self._decoder else []
        except av.FFmpegError as error:
            if self.count:  # a recording begins wherever the camera is between two key frames
                self._lose(error)
            return []
        return [
            self._frame(partial(display_rgb, frame), self._in_decoder.pop(frame.pts))
            for frame in frames
            if frame.pts in self._in_decoder
        ]

    def _info(self, image: Any, log_time_ns: int) -> pictures_pb2.Picture:
        header = getattr(image, "header", image)
        stamp = header.stamp if header is not image else image.timestamp
        seconds, nanos = (stamp.sec, stamp.nanosec) if hasattr(stamp, "sec") else (stamp.seconds, stamp.nanos)
        # Some drivers leave the stamp at zero.
        info = pictures_pb2.Picture(captured_at_ns=seconds * 10**9 + nanos or log_time_ns)
        if header.frame_id or self._calibration.ByteSize():
            info.calibration.CopyFrom(self._calibration)
            info.calibration.frame_id = header.frame_id or self._calibration.frame_id
        return info

    def _frame(self, load: Callable[[], Rgb], info: pictures_pb2.Picture) -> LazyFrame:
        self.count += 1
        return LazyFrame(load, self._timeline.place(info.captured_at_ns / 1e9), info=info)

    def _lose(self, error: Exception) -> None:
        self._first_cause = self._first_cause or str(error)
        self._unreadable.append(range(self._number, self._number + 1))


def _rgb(image: Any, name: str) -> Rgb:
    try:
        if hasattr(image, "format"):
            return read_picture(bytes(image.data))
        if fault := size_fault(image.width, image.height):
            raise ValueError(fault)
        return image_pixels(image)
    except ValueError as error:
        raise PictureError(f"{name}: {error}") from None
