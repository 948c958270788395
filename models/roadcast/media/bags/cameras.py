"""The frames of a bag's camera topic, with their stamps and the camera's calibration."""

import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, cast

import av
import numpy as np

from roadcast.client import Calibration
from roadcast.client.geometry import MAX_FRAME_ID_CHARACTERS, check_geometry
from roadcast.client.lens import is_fisheye
from roadcast.codec.stream import MAX_PIXELS, size_fault
from roadcast.media.bags.message_types import deserialize
from roadcast.media.bags.records import Message
from roadcast.media.bags.storage import Bag, by_log_time
from roadcast.media.bags.topics import calibration_topic, camera_topic
from roadcast.media.decoding import reason
from roadcast.media.display import display_rgb
from roadcast.media.levels import Pixels
from roadcast.media.pictures import PictureError, read_pixels
from roadcast.media.reading import DamageError, LazyFrame, SourceOptions, VideoError, name_frames
from roadcast.media.ros_images import compressed_pixels, image_pixels, is_rectified
from roadcast.media.timeline import Timeline
from roadcast.v1 import pictures_pb2

_VIDEO_DECODERS = {r"[hx]\.?264": "h264", r"[hx]\.?265|hevc": "hevc", "vp9": "vp9", "av1": "libdav1d"}
"""FFmpeg's, by what a message calls its format or its encoder, such as h264, libx264 or hevc_nvenc."""
_USUAL_STEP_S = 0.1
_WRONG_FIELDS = ValueError, AttributeError, TypeError
"""What a message raises if its values are nonsense, or if its type shares only a name with a known one."""


def read_bag(path: Path, options: SourceOptions) -> Iterator[LazyFrame]:
    """Every frame that can be read, and then a `DamageError` if that was not all."""
    with ExitStack() as resources:
        bag = Bag(path, resources)
        channels = bag.channels()
        try:
            topic = camera_topic(channels, options.topic)
        except ValueError as error:
            raise VideoError(f"cannot read {path}: {'; '.join([*bag.faults, str(error)])}") from None
        camera = _Camera(path, topic, options)
        info_topics = list(filter(None, [calibration_topic(channels, topic)]))
        # A camera's first CameraInfo is often logged just after its first picture.
        first_info = list(islice(bag.messages(info_topics), len(info_topics)))
        for message in chain(first_info, by_log_time(bag.messages([topic, *info_topics]))):
            if message.channel.topic == topic:
                yield from camera.frames(message)
            else:
                camera.calibrate(message)
        yield from camera.decoded(None)
    faults = bag.faults + camera.faults()
    if not camera.count:
        empty = f"{topic} ({channels[topic].type_name}) holds no frames that can be read"
        raise VideoError(f"cannot read {path}: {'; '.join([empty, *faults])}")
    if faults:
        raise DamageError(f"{path}: {'; '.join(faults)}; {camera.count:,} frames were read")


class _Camera:
    def __init__(self, path: Path, topic: str, options: SourceOptions) -> None:
        self.count = 0
        """Frames so far."""
        self._name, self._rectified, self._yuv = f"{topic} in {path}", is_rectified(topic), options.yuv
        self._timeline = Timeline(_USUAL_STEP_S)
        self._calibration = pictures_pb2.Calibration()
        self._calibration_fault = ""
        self._number = 0
        self._unreadable: list[range] = []
        self._first_cause = ""
        self._decoder: av.VideoCodecContext | None = None
        self._in_decoder: dict[int, pictures_pb2.Picture] = {}

    def faults(self) -> list[str]:
        lost = f"{name_frames(self._unreadable)} lost ({self._first_cause})" if self._unreadable else ""
        return list(filter(None, [lost, self._calibration_fault]))

    def calibrate(self, message: Message) -> None:
        """One that is nonsense leaves the last in force. A sender would refuse each frame that bore it."""
        try:
            info = deserialize(message)
            is_foxgloves = message.channel.kind == "CameraCalibration"
            calibration = _foxglove_calibration(info) if is_foxgloves else Calibration.from_camera_info(info)
            checked = replace(calibration, rectified=self._rectified).message()
            check_geometry(message.channel.topic, checked)
            self._calibration = checked
        except _WRONG_FIELDS as error:
            self._calibration_fault = self._calibration_fault or f"a calibration was passed over ({error})"

    def frames(self, message: Message) -> list[LazyFrame]:
        self._number += 1
        try:
            image = deserialize(message)
            info = self._info(image, message.log_time_ns)
            decoder = _video_decoder(image, message.channel.kind)
            if not len(image.data):  # a video decoder would take it for the end
                raise ValueError("its data is empty")
        except _WRONG_FIELDS as error:
            self._lose(error)
            return []
        if decoder is None:
            return [self._frame(partial(self._pixels, image, self._number), info)]
        frames = []
        if self._decoder is None or self._decoder.name != decoder:
            frames = self.decoded(None)
            self._decoder = cast(av.VideoCodecContext, av.CodecContext.create(decoder, "r"))
            self._decoder.options["max_pixels"] = str(MAX_PIXELS)
        packet = av.Packet(bytes(image.data))
        packet.pts, self._in_decoder[self._number] = self._number, info
        return frames + self.decoded(packet)

    def decoded(self, packet: Any) -> list[LazyFrame]:
        """The video frames that this packet completes. None gives those that the decoder still holds."""
        try:
            frames = self._decoder.decode(packet) if self._decoder else []
        except av.FFmpegError as error:
            if self.count:  # a recording begins wherever the camera is between two key frames
                self._lose(error)
            return []
        return [
            self._frame(partial(display_rgb, frame, yuv=self._yuv), self._in_decoder.pop(frame.pts))
            for frame in frames
            if frame.pts in self._in_decoder
        ]

    def _info(self, image: Any, log_time_ns: int) -> pictures_pb2.Picture:
        header = getattr(image, "header", image)
        stamp = header.stamp if header is not image else image.timestamp
        seconds, nanos = (stamp.sec, stamp.nanosec) if hasattr(stamp, "sec") else (stamp.seconds, stamp.nanos)
        # Some drivers leave the stamp at zero, or fill it with what is no time.
        times_ns = [seconds * 10**9 + nanos] * (0 <= nanos < 10**9) + [log_time_ns]
        info = pictures_pb2.Picture(captured_at_ns=next((each for each in times_ns if 0 < each < 2**63), 0))
        if header.frame_id or self._calibration.ByteSize():
            info.calibration.CopyFrom(self._calibration)
            info.calibration.frame_id = (
                header.frame_id[:MAX_FRAME_ID_CHARACTERS] or self._calibration.frame_id
            )
        return info

    def _frame(self, load: Callable[[], Pixels], info: pictures_pb2.Picture) -> LazyFrame:
        self.count += 1
        return LazyFrame(load, self._timeline.place(info.captured_at_ns / 1e9), info=info)

    def _pixels(self, image: Any, number: int) -> Pixels:
        try:
            if hasattr(image, "format"):
                return compressed_pixels(image, read_pixels)
            if fault := size_fault(image.width, image.height):
                raise ValueError(fault)
            return image_pixels(image, self._yuv)
        except _WRONG_FIELDS as error:
            form = f" of the format {image.format!r}" if hasattr(image, "format") else ""
            raise PictureError(f"frame {number}{form} on {self._name}: {error}") from None

    def _lose(self, error: Exception) -> None:
        self._first_cause = self._first_cause or reason(error)
        self._unreadable.append(range(self._number, self._number + 1))


def _video_decoder(image: Any, kind: str) -> str | None:
    """None for a picture that stands alone."""
    form = image.encoding if kind == "FFMPEGPacket" else getattr(image, "format", "")
    decoder = next((name for mark, name in _VIDEO_DECODERS.items() if re.search(mark, form.lower())), None)
    if decoder is None and kind == "FFMPEGPacket":
        raise ValueError(f"the encoding {form!r} is none of H.264, H.265, VP9 and AV1")
    return decoder


def _foxglove_calibration(info: Any) -> Calibration:
    """Its matrices are in capitals, except in ROS 2, and any may be empty."""
    d, k, r, p = (list(getattr(info, each if hasattr(info, "k") else each.upper())) for each in "dkrp")
    (fx, _, cx), (_, fy, cy), _ = np.reshape(k or [0] * 9, (3, 3)).tolist()
    model = "equidistant" if is_fisheye(info.distortion_model) else info.distortion_model
    return Calibration(info.width, info.height, fx, fy, cx, cy, model, d, r, p, info.frame_id)
