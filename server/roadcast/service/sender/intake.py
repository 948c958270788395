"""Turns a published message into a request for the state machine, or refuses it."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from roadcast.client.connection import MAX_FRAME_PIXELS
from roadcast.client.geometry import check_geometry
from roadcast.client.wire import ZeroCopyMessage
from roadcast.media.levels import Levels
from roadcast.media.pictures import Rgb, picture_bytes, read_picture, read_pixels
from roadcast.protocol.sender.events import PublishRequest
from roadcast.service.limits import MAX_FOCUS_BOXES, MAX_NAME_CHARACTERS, MAX_STREAMS, over_limit
from roadcast.service.pixels import to_rgb
from roadcast.service.sender.privacy import PrivacyMasks
from roadcast.service.worker import Worker
from roadcast.v1 import pictures_pb2, sender_pb2

DEFAULT_STREAM = "main"
_FILE_ENCODINGS = pictures_pb2.ENCODING_UNSPECIFIED, pictures_pb2.ENCODING_JPEG, pictures_pb2.ENCODING_PNG


class SourcePicture(NamedTuple):
    rgb: Rgb
    focus: bool | NDArray[Any]


class FileReader:
    """Decodes picture files on a worker. Those of one stream share their `Levels`, lest 16 bits flicker."""

    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._levels = lru_cache(MAX_STREAMS)(lambda stream: Levels())

    async def read(self, data: bytes, stream: str | None) -> Rgb:
        """`stream` is None for a single request."""
        levels = self._levels(stream[:MAX_NAME_CHARACTERS]) if stream else Levels()
        return await self._worker.run(lambda: levels.rgb(read_pixels(data, max_pixels=MAX_FRAME_PIXELS)))


async def read_request(
    message: ZeroCopyMessage[sender_pb2.Frame],
    received_ms: float,
    reader: FileReader,
    masks: PrivacyMasks,
    *,
    streamed: bool,
) -> PublishRequest:
    frame, data = message.message, message.data
    stream, is_video = frame.stream or DEFAULT_STREAM, streamed or bool(frame.stream) or frame.predict
    if not data:
        raise ValueError("data is empty")
    check_geometry("pose", frame.pose)
    check_geometry("calibration", frame.calibration)
    if frame.encoding == pictures_pb2.ENCODING_RAW or (not frame.encoding and (frame.width or frame.height)):
        rgb = to_rgb(frame, data)
    elif frame.encoding in _FILE_ENCODINGS:
        rgb = await reader.read(bytes(data), stream if is_video else None)
    else:
        raise ValueError("encoding must be raw, JPEG or PNG")
    rgb = masks.apply(stream, rgb)
    optional = "deadline_ms", "depth", "max_bytes", "sinr_db", "captured_at_ns", "pose", "calibration"
    return PublishRequest(
        stream,
        rgb.shape[1],
        rgb.shape[0],
        received_ms,
        SourcePicture(rgb, _focus(frame, rgb)),
        frame.age_ms,
        predict=frame.predict if frame.HasField("predict") else is_video,
        metadata=frame.metadata,
        **{field.name: value for field, value in frame.ListFields() if field.name in optional},
    )


def warm_up_reading() -> None:
    """Pillow loads its readers on first use."""
    for kind in ("jpeg", "png"):
        read_picture(picture_bytes(np.zeros((8, 8, 3), np.uint8), kind))


def _focus(frame: sender_pb2.Frame, rgb: Rgb) -> bool | NDArray[Any]:
    if frame.HasField("boxes"):
        if len(frame.boxes.boxes) > MAX_FOCUS_BOXES:
            raise over_limit(f"boxes: over the limit of {MAX_FOCUS_BOXES}")
        boxes = np.array([(box.x1, box.y1, box.x2, box.y2) for box in frame.boxes.boxes]).reshape(-1, 4)
        if not (np.isfinite(boxes).all() and (boxes[:, :2] <= boxes[:, 2:]).all()):
            raise ValueError("boxes must be finite, with x1 <= x2 and y1 <= y2")
        return boxes
    if frame.HasField("mask"):
        weights = np.frombuffer(frame.mask.weights, np.uint8)
        if weights.size != rgb.size // 3:
            raise ValueError(
                f"mask holds {weights.size:,} weights, but the frame has {rgb.size // 3:,} pixels"
            )
        return weights.reshape(rgb.shape[:2]) / np.float32(255)
    return frame.find_road_users or not frame.HasField("find_road_users")
