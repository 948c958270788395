"""The requests and stubs that `Client` and `AsyncClient` share."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, Generic, Literal, TypeVar

import grpc
import numpy as np
from numpy.typing import NDArray

from roadcast.client.connection import MAX_FRAME_PIXELS, MAX_MESSAGE_BYTES
from roadcast.client.errors import InvalidRequest, OverLimit
from roadcast.client.wire import Bulky, pack, unpack
from roadcast.v1 import pictures_pb2, receiver_pb2, receiver_pb2_grpc, sender_pb2, sender_pb2_grpc

Image = NDArray[np.uint8] | bytes
"""Height x width x 3 RGB, or the bytes of a JPEG or PNG file."""
Focus = bool | NDArray[Any] | Sequence[Sequence[float]]
"""On or off, rows of x1, y1, x2, y2, or a height x width mask of 0 to 1."""
Encoding = Literal["raw", "jpeg", "png", "none"]
NEXT_PICTURE = pictures_pb2.WatchRequest()
C = TypeVar("C", grpc.Channel, grpc.aio.Channel)
_KEPT_BYTES = 31 * 2**20


class Peer(Generic[C]):
    """One address, connected on first use."""

    def __init__(self, address: str, connect: Callable[[str], C]) -> None:
        self.address = address
        self.channel: C = connect(address)
        # Once glibc has seen a block this large freed, it keeps smaller ones. Otherwise it gives gRPC's
        # copies of each frame back to the kernel, and faulting them in again doubles the time to send one.
        np.empty(_KEPT_BYTES, np.uint8)

    @cached_property
    def sender(self) -> Any:
        return sender_pb2_grpc.SenderStub(self.channel)

    @cached_property
    def receiver(self) -> Any:
        return receiver_pb2_grpc.ReceiverStub(self.channel)

    @cached_property
    def publish(self) -> Any:
        return self.channel.unary_unary("/roadcast.v1.Sender/Publish", pack, sender_pb2.Receipt.FromString)

    @cached_property
    def watch(self) -> Any:
        return self.channel.stream_stream(
            "/roadcast.v1.Pictures/Watch",
            pictures_pb2.WatchRequest.SerializeToString,
            partial(unpack, pictures_pb2.Picture),
        )


def frame_request(
    image: Image,
    stream: str,
    deadline_ms: float | None,
    sinr_db: float | None,
    depth: int | None,
    focus: Focus,
    predict: bool | None = None,
) -> Bulky[sender_pb2.Frame]:
    frame = sender_pb2.Frame(
        stream=stream, deadline_ms=deadline_ms, sinr_db=sinr_db, depth=_count("depth", depth), predict=predict
    )
    data: bytes | memoryview
    if isinstance(image, bytes):
        data = image
    elif isinstance(image, np.ndarray) and image.dtype == np.uint8 and image.shape[2:] == (3,) and image.size:
        frame.encoding = pictures_pb2.ENCODING_RAW
        frame.height, frame.width = image.shape[:2]
        data = np.ascontiguousarray(image).reshape(-1).data
    else:
        given = (
            f"{image.dtype} of shape {image.shape}" if isinstance(image, np.ndarray) else type(image).__name__
        )
        raise _invalid(f"an image is a uint8 array of height x width x 3 or a file's bytes, not {given}")
    if frame.width * frame.height > MAX_FRAME_PIXELS or len(data) > MAX_MESSAGE_BYTES:
        raise OverLimit(
            f"the frame is over the limit of {MAX_FRAME_PIXELS:,} pixels and {MAX_MESSAGE_BYTES:,} bytes",
            grpc.StatusCode.RESOURCE_EXHAUSTED,
        )
    _set_focus(frame, focus)
    return Bulky(frame, data)


def watch_request(stream: str, encoding: Encoding, detections: bool) -> pictures_pb2.WatchRequest:
    if encoding not in ("raw", "jpeg", "png", "none"):
        raise _invalid(f"encoding must be raw, jpeg, png or none, not {encoding!r}")
    code = pictures_pb2.Encoding.Value(f"ENCODING_{encoding.upper()}")
    return pictures_pb2.WatchRequest(stream=stream, encoding=code, skip_detections=not detections)


def settings_request(
    deadline_ms: float | None, flows: int | None, policy: str | None, depth: int | None
) -> sender_pb2.SenderSettings:
    return sender_pb2.SenderSettings(
        deadline_ms=deadline_ms, flows=_count("flows", flows), policy=policy, depth=_count("depth", depth)
    )


def sinr_request(source: float | str) -> receiver_pb2.ReceiverSettings:
    if isinstance(source, str):
        return receiver_pb2.ReceiverSettings(scenario=source)
    return receiver_pb2.ReceiverSettings(sinr_db=source)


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
        raise _invalid(f"focus is a bool, N x 4 boxes or a height x width mask, not of shape {values.shape}")
    elif not ((values >= 0) & (values <= 1)).all():
        raise _invalid("a focus mask holds values from 0 to 1")
    else:
        frame.mask.weights = np.rint(values * 255).astype(np.uint8).tobytes()


def _count(name: str, value: int | None) -> int | None:
    """Protobuf's own error would not name the field."""
    if value is not None and not (isinstance(value, int | np.integer) and 0 <= value < 2**32):
        raise _invalid(f"{name} must be a positive whole number, not {value!r}")
    return value


def _invalid(message: str) -> InvalidRequest:
    return InvalidRequest(message, grpc.StatusCode.INVALID_ARGUMENT)
