"""What the services answer, as frozen values."""

from dataclasses import dataclass, field, fields
from typing import Any, Self

import numpy as np
from google.protobuf.message import Message
from numpy.typing import NDArray

from roadcast.client.wire import Bulky
from roadcast.v1 import pictures_pb2, sender_pb2


@dataclass(frozen=True)
class Receipt:
    """What the sender did with a frame."""

    stream: str
    session: int
    frame: int
    depth: int
    """Chosen for the covered receivers; 0 if a newer frame took this one's place before it was encoded."""
    sent_depth: int
    """Spare slots carry deeper layers to strong receivers."""
    size_bytes: int
    predicted: bool
    """Coded from an earlier frame, and not as a still."""
    expected_latency_ms: float
    reason: str
    reason_code: str
    deadline_ms: float
    queue_ms: float
    encode_ms: float
    receivers: int
    group_sinr_db: float | None

    @classmethod
    def of(cls, message: sender_pb2.Receipt) -> Self:
        return cls(**_same_fields(cls, message))


@dataclass(frozen=True)
class Detection:
    label: str
    score: float
    box: tuple[float, float, float, float]
    """x1, y1, x2, y2 in pixels."""


@dataclass(frozen=True, eq=False)
class Picture:
    stream: str
    session: int
    """Changes when the sender restarts and numbers its frames from 1 again."""
    frame: int
    width: int
    height: int
    depth: int
    sent_depth: int
    size_bytes: int
    predicted: bool
    latency_ms: float
    deadline_ms: float
    on_time: bool
    sinr_db: float | None
    detections: tuple[Detection, ...]
    detect_ms: float | None
    """None if no detector ran on this picture, which is not the same as finding nothing."""
    encoding: str
    data: bytes | memoryview = field(repr=False)
    """The pixels in that encoding."""

    @property
    def rgb(self) -> NDArray[np.uint8]:
        """Height x width x 3. It is read-only: copy it to draw on it."""
        if self.encoding != "raw":
            raise ValueError(f"rgb needs watch(encoding='raw'), not {self.encoding!r}")
        return np.frombuffer(self.data, np.uint8).reshape(self.height, self.width, 3)

    @classmethod
    def of(cls, bulky: Bulky[pictures_pb2.Picture]) -> Self:
        message, data = bulky
        found = message.detections.found
        converted: dict[str, Any] = {
            "detections": tuple(
                Detection(each.label, each.score, (each.box.x1, each.box.y1, each.box.x2, each.box.y2))
                for each in found
            ),
            "detect_ms": message.detections.detect_ms if message.HasField("detections") else None,
            "encoding": pictures_pb2.Encoding.Name(message.encoding).removeprefix("ENCODING_").lower(),
            "data": data,
        }
        return cls(**_same_fields(cls, message) | converted)


def _same_fields(kind: Any, message: Message) -> dict[str, Any]:
    """The dataclass's fields that the message also has; None where an optional one is absent."""
    known = message.DESCRIPTOR.fields_by_name
    return {
        name: None if known[name].has_presence and not message.HasField(name) else getattr(message, name)
        for name in (each.name for each in fields(kind))
        if name in known
    }
