"""What the evaluation asks of any codec."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, TypeVar

from roadcast.evaluation.material import CLIP_FPS, SEGMENT_FRAMES, Segment, SourceFrame
from roadcast.media.pictures import Rgb

_Result = TypeVar("_Result")

LONG_KEY_INTERVAL = 10 * CLIP_FPS

Encode = Callable[[SourceFrame], bytes]
Decode = Callable[[bytes, SourceFrame], Rgb]
"""The frame gives the picture's size and name; a decoder never looks at its pixels."""


@dataclass(frozen=True)
class Setting(ABC):
    """One codec at one operating point, which gives one point on a rate-quality curve."""

    codec: str
    variant: str
    """Settings of one codec and variant lie on one curve."""
    level: int | str
    """A depth, a quantizer or a quality."""
    key_interval: ClassVar[int] = SEGMENT_FRAMES
    """Frames that one encoder and decoder last for: a whole number of segments."""

    @abstractmethod
    def encoder(self, first: SourceFrame) -> Encode:
        """For the frames from one key frame to the next, in turn."""

    @abstractmethod
    def decoder(self) -> Decode: ...

    def size_bytes(self, data: bytes, frame: SourceFrame) -> int:
        return len(data)

    def fixed_length_bytes(self, data: bytes) -> int | None:
        return None

    def cache_key(self, segment: Segment) -> str | None:
        """Everything but the pixels that decides the streams, or None if they must be made afresh.

        Segments are cached one by one, so a setting that predicts across them must give None.
        """
        return None


def timed(work: Callable[..., _Result], *arguments: object) -> tuple[_Result, float]:
    """Milliseconds of CPU time, which other programs on the machine do not inflate."""
    start_s = time.process_time()
    return work(*arguments), (time.process_time() - start_s) * 1000
