"""What the evaluation asks of any codec."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from roadcast.evaluation.material import Run, Shot
from roadcast.media.pictures import Rgb

_Result = TypeVar("_Result")

Encode = Callable[[Shot], bytes]
Decode = Callable[[bytes, Shot], Rgb]
"""The shot gives the picture's size and name; a decoder never looks at its pixels."""


@dataclass(frozen=True)
class Setting(ABC):
    """One point on one curve."""

    codec: str
    variant: str
    """Settings of one codec and variant lie on one curve."""
    level: int | str
    """A depth, a quantizer or a quality."""

    @abstractmethod
    def encoder(self, first: Shot) -> Encode:
        """For the frames of one run, in turn."""

    @abstractmethod
    def decoder(self) -> Decode: ...

    def size_bytes(self, data: bytes, shot: Shot) -> int:
        return len(data)

    def fixed_length_bytes(self, data: bytes) -> int | None:
        return None

    def cache_key(self, run: Run) -> str | None:
        """Everything but the pixels that decides the streams, or None if they must be made afresh."""
        return None


def timed(work: Callable[..., _Result], *arguments: object) -> tuple[_Result, float]:
    """Milliseconds of CPU time, which other programs on the machine do not inflate."""
    start_s = time.process_time()
    return work(*arguments), (time.process_time() - start_s) * 1000
