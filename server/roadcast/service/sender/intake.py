"""Checks a published frame, so that a bad one is refused before it can take a good one's place."""

import asyncio
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from roadcast.client.connection import MAX_FRAME_PIXELS
from roadcast.client.wire import ZeroCopyMessage
from roadcast.media.pictures import Rgb, picture_bytes, read_picture
from roadcast.radio import Menu, Policy
from roadcast.radio.limits import check_deadline, check_sinr
from roadcast.service.limits import MAX_FOCUS_BOXES, checked_name, over_limit
from roadcast.service.pixels import to_rgb
from roadcast.service.sender.settings import Settings
from roadcast.v1 import pictures_pb2, sender_pb2

DEFAULT_STREAM = "main"


@dataclass(frozen=True, eq=False)
class Order:
    """A frame that is fit to encode."""

    rgb: Rgb
    stream: str
    received_ms: float
    deadline_ms: float
    policy: Policy
    sinr_db: float | None
    focus: bool | NDArray[Any]
    predict: bool


async def read_order(
    request: ZeroCopyMessage[sender_pb2.Frame],
    received_ms: float,
    settings: Settings,
    menu: Menu,
    reader: Executor,
    streamed: bool,
) -> Order:
    frame, data = request.message, request.data
    stream = checked_name("stream", frame.stream or DEFAULT_STREAM)
    deadline_ms = frame.deadline_ms if frame.HasField("deadline_ms") else settings.deadline_ms
    check_deadline(deadline_ms)
    check_sinr(frame.sinr_db)
    policy = settings.policy
    if frame.HasField("depth"):
        menu.option(frame.depth)
        policy = Policy("fixed", frame.depth)
    if not data:
        raise ValueError("data is empty")
    if frame.encoding == pictures_pb2.ENCODING_RAW or (not frame.encoding and (frame.width or frame.height)):
        rgb = to_rgb(frame, data)
    elif frame.encoding in (
        pictures_pb2.ENCODING_UNSPECIFIED,
        pictures_pb2.ENCODING_JPEG,
        pictures_pb2.ENCODING_PNG,
    ):
        read = partial(read_picture, bytes(data), max_pixels=MAX_FRAME_PIXELS)
        rgb = await asyncio.get_running_loop().run_in_executor(reader, read)
    else:
        raise ValueError("encoding must be raw, JPEG or PNG")
    sinr_db = frame.sinr_db if frame.HasField("sinr_db") else None
    predict = frame.predict if frame.HasField("predict") else streamed or bool(frame.stream)
    return Order(rgb, stream, received_ms, deadline_ms, policy, sinr_db, _focus(frame, rgb), predict)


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
