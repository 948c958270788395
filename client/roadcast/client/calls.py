"""Turns a caller's arguments into requests, for `Client` and `AsyncClient` alike."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeVar, get_args

import grpc
import numpy as np
from google.protobuf.message import Message
from numpy.typing import NDArray

from roadcast.client.clock import monotonic_ms
from roadcast.client.connection import MAX_FRAME_PIXELS, MAX_MESSAGE_BYTES
from roadcast.client.errors import OverLimit, invalid_request
from roadcast.client.geometry import Calibration, Pose
from roadcast.client.pixels import LAYOUTS, YuvCoding, yuv_code
from roadcast.v1 import pictures_pb2, receiver_pb2, sender_pb2

Image = NDArray[np.uint8] | bytes
"""Raw pixels, or the bytes of a JPEG or PNG file."""
Focus = bool | NDArray[Any] | Sequence[Sequence[float]]
"""On or off, rows of x1, y1, x2, y2, or a height x width mask of 0 to 1."""
Encoding = Literal["raw", "jpeg", "png", "coded", "none"]
M = TypeVar("M", bound=Message)
NEXT_PICTURE = pictures_pb2.WatchRequest()


@dataclass(frozen=True)
class OutgoingFrame:
    message: sender_pb2.Frame
    data: bytes | memoryview
    called_ms: float
    """When `message.age_ms` was true, on the caller's monotonic clock."""


def outgoing_frame(
    image: Image,
    pixel_format: str,
    yuv: YuvCoding | None,
    focus: Focus,
    *,
    captured_at_ns: int | None,
    age_ms: float | None,
    metadata: bytes,
    pose: Pose | None,
    calibration: Calibration | None,
    **fields: object,
) -> OutgoingFrame:
    """`fields` are those of `Frame` that need no conversion."""
    called_ms, now_ns = monotonic_ms(), time.time_ns()
    frame = _message(sender_pb2.Frame, captured_at_ns=captured_at_ns, age_ms=age_ms, **fields)
    if not 0 <= frame.age_ms < math.inf:
        raise invalid_request(f"age_ms must be 0 or more, not {age_ms}")
    if captured_at_ns is None:
        frame.captured_at_ns = now_ns - round(frame.age_ms * 1e6)
    elif age_ms is None:
        frame.age_ms = max(now_ns - frame.captured_at_ns, 0) / 1e6
    if not isinstance(metadata, bytes | bytearray | memoryview):
        raise invalid_request(f"metadata is bytes, not {type(metadata).__name__}")
    frame.metadata = bytes(metadata)
    for name, kind, value in (("pose", Pose, pose), ("calibration", Calibration, calibration)):
        if value is not None:
            if not isinstance(value, kind):
                raise invalid_request(f"{name} is a {kind.__name__}, not a {type(value).__name__}")
            getattr(frame, name).CopyFrom(value.message())
    data = image if isinstance(image, bytes) else _raw_pixels(frame, image, pixel_format)
    if frame.width * frame.height > MAX_FRAME_PIXELS or len(data) > MAX_MESSAGE_BYTES:
        raise OverLimit(
            f"the frame is over the limit of {MAX_FRAME_PIXELS:,} pixels and {MAX_MESSAGE_BYTES:,} bytes",
            grpc.StatusCode.RESOURCE_EXHAUSTED,
        )
    if isinstance(image, bytes) and pixel_format != "rgb":
        raise invalid_request(
            f"{pixel_format} pixels need an array, for their size; bytes are a JPEG or PNG file"
        )
    if yuv is not None:
        if yuv not in get_args(YuvCoding):
            raise invalid_request(f"yuv must be one of {', '.join(get_args(YuvCoding))}, not {yuv!r}")
        frame.yuv = yuv_code(yuv)
    _set_focus(frame, focus)
    return OutgoingFrame(frame, data, called_ms)


def watch_request(
    stream: str, sender: str, encoding: Encoding, detections: bool
) -> pictures_pb2.WatchRequest:
    if encoding not in get_args(Encoding):
        raise invalid_request(f"encoding must be one of {', '.join(get_args(Encoding))}, not {encoding!r}")
    code = pictures_pb2.Encoding.Value(f"ENCODING_{encoding.upper()}")
    return _message(
        pictures_pb2.WatchRequest, stream=stream, sender=sender, encoding=code, skip_detections=not detections
    )


def settings_request(flows: int | Literal["restore"] | None, **fields: object) -> sender_pb2.SenderSettings:
    if flows == "restore":
        return _message(sender_pb2.SenderSettings, restore_flows=True, **fields)
    return _message(sender_pb2.SenderSettings, flows=flows, **fields)


def sinr_request(source: float | str | None) -> receiver_pb2.ReceiverSettings:
    if source is None:
        return receiver_pb2.ReceiverSettings(restore=True)
    if isinstance(source, str):
        return receiver_pb2.ReceiverSettings(scenario=source)
    return receiver_pb2.ReceiverSettings(sinr_db=source)


def _message(kind: type[M], **fields: object) -> M:
    """Protobuf's own error for a value of the wrong type or range would not name the field."""
    message = kind()
    for name, value in fields.items():
        try:
            if value is not None:
                setattr(message, name, bool(value) if isinstance(value, np.bool_) else value)
        except (TypeError, ValueError, OverflowError) as error:
            raise invalid_request(f"{name} cannot be {value!r}: {error}") from None
    return message


def _raw_pixels(frame: sender_pb2.Frame, image: object, pixel_format: str) -> memoryview:
    """Also gives `frame` their size and format."""
    name = str(pixel_format).lower().replace("gray", "grey")
    if (layout := LAYOUTS.get(name)) is None:
        raise invalid_request(f"format must be one of {', '.join(LAYOUTS)}, not {pixel_format!r}")
    given = type(image).__name__
    if isinstance(image, np.ndarray):
        given = f"{image.dtype} of shape {image.shape}"
        if image.dtype == np.uint8 and image.size and image.ndim in (2, 3):
            width, height = image.shape[1], round(image.shape[0] / layout.rows_per_row)
            if np.atleast_3d(image).shape == layout.shape(width, height):
                frame.encoding, frame.width, frame.height = pictures_pb2.ENCODING_RAW, width, height
                frame.pixel_format = sender_pb2.PixelFormat.Value(f"PIXEL_FORMAT_{name.upper()}")
                return np.ascontiguousarray(image).reshape(-1).data
    raise invalid_request(
        f"an image in the format {name} is a uint8 array of {layout} or a file's bytes, not {given}"
    )


def _set_focus(frame: sender_pb2.Frame, focus: Focus) -> None:
    if isinstance(focus, bool | np.bool_):
        frame.find_road_users = bool(focus)
        return
    values = np.asarray(focus, np.float32)
    if values.size == 0 or (values.shape[1:] == (4,) and values.shape != (frame.height, frame.width)):
        frame.boxes.SetInParent()
        for x1, y1, x2, y2 in values.reshape(-1, 4).tolist():
            frame.boxes.boxes.add(x1=x1, y1=y1, x2=x2, y2=y2)
    elif values.ndim != 2 or (frame.width and values.shape != (frame.height, frame.width)):
        raise invalid_request(
            f"focus is a bool, N x 4 boxes or a height x width mask, not of shape {values.shape}"
        )
    elif not ((values >= 0) & (values <= 1)).all():
        raise invalid_request("a focus mask holds values from 0 to 1")
    else:
        frame.mask.weights = np.rint(values * 255).astype(np.uint8).tobytes()
