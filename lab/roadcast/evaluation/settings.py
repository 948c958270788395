"""What the evaluation asks of any codec."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

from roadcast.evaluation.material import CLIP_FPS, SEGMENT_FRAMES, Segment, SourceFrame
from roadcast.media.pictures import Rgb

_Result = TypeVar("_Result")

Encode = Callable[[SourceFrame], bytes]
Decode = Callable[[bytes, SourceFrame], Rgb]
"""The frame gives the picture's size and name; a decoder never looks at its pixels."""


@dataclass(frozen=True)
class Playback:
    """How a segment is played to a codec."""

    key_interval: int
    """Frames that one encoder and decoder last for."""
    warm_up: int = 0
    """So many frames are first played backwards, up to the start. They are neither charged nor scored."""

    def frames(self, segment: Segment) -> Segment:
        return [*segment[self.warm_up : 0 : -1], *segment]


EACH_ALONE = Playback(1)
KEY_EACH_SECOND = Playback(CLIP_FPS)
KEY_EACH_SEGMENT = Playback(SEGMENT_FRAMES)
STEADY = Playback(CLIP_FPS + SEGMENT_FRAMES, warm_up=CLIP_FPS)
"""A camera that has been sending for a while: its only key frame lies in the warm-up."""


@dataclass(frozen=True)
class Setting(ABC):
    """One codec at one operating point, which gives one point on a rate-quality curve."""

    codec: str
    variant: str
    """Settings of one codec and variant lie on one curve."""
    level: int | str
    """A depth, a quantizer, a quality, or a rate in bytes a frame."""
    playback: Playback = field(default=EACH_ALONE, kw_only=True)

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
        """Everything but the pixels that decides the streams, or None if they must be made afresh."""
        return None


def timed(work: Callable[..., _Result], *arguments: object) -> tuple[_Result, float]:
    """Milliseconds of CPU time, which other programs on the machine do not inflate."""
    start_s = time.process_time()
    return work(*arguments), (time.process_time() - start_s) * 1000
