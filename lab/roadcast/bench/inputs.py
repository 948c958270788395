"""The pictures and clips that are timed: the user's own, or else drawn."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TypeVar

import cv2
import numpy as np
from typing_extensions import Self

from roadcast.codec.stream import size_fault
from roadcast.demo.scene import draw_road
from roadcast.media.pictures import Rgb
from roadcast.media.sources import frames

T = TypeVar("T")
KINDS = ("day", "night", "noise")
CLIP_FPS = 10
_CLIP_FRAMES = 30
_MOST_PICTURES = 120
_DRAWN_PICTURES = 12


class Size(NamedTuple):
    width: int
    height: int

    @classmethod
    def parse(cls, text: str) -> Self:
        width, _, height = _NAMED.get(text.lower(), text).lower().partition("x")
        if not (width.isdecimal() and height.isdecimal()):
            raise ValueError(f"a size is WIDTHxHEIGHT, 720p, 1080p or 4K, not {text!r}")
        if fault := size_fault(int(width), int(height)):
            raise ValueError(fault)
        return cls(int(width), int(height))

    def __str__(self) -> str:
        return f"{self.width}x{self.height}"


_NAMED = {"720p": "1280x720", "1080p": "1920x1080", "4k": "3840x2160"}
HD, UHD = Size.parse("720p"), Size.parse("4k")


@dataclass(frozen=True)
class Inputs:
    day: Path | None = None
    night: Path | None = None
    clips: Sequence[Path] = ()

    def pictures(self, kind: str, size: Size, most: int = _MOST_PICTURES) -> list[Rgb]:
        if kind == "noise":
            return [np.random.default_rng(0).integers(0, 256, (size.height, size.width, 3), np.uint8)]
        if source := {"day": self.day, "night": self.night}[kind]:
            return _read(source, size, most)
        drawn = (_road(index * 2.5) for index in range(min(most, _DRAWN_PICTURES)))
        return [_fitted(rgb if kind == "day" else _at_night(rgb), size) for rgb in drawn]

    def videos(self, size: Size, most: int = _CLIP_FRAMES) -> Iterator[list[Rgb]]:
        for clip in self.clips:
            yield _read(clip, size, most)
        if not self.clips:
            yield [_fitted(_road(index / CLIP_FPS), size) for index in range(most)]


def ping_pong(clip: Sequence[T], number: int) -> T:
    """A clip played for ever, without the cut that a loop would have."""
    last = max(len(clip) - 1, 1)
    return clip[min(abs((number + last) % (2 * last) - last), len(clip) - 1)]


_road = cache(draw_road)


def _read(source: Path, size: Size, most: int) -> list[Rgb]:
    return [_fitted(frame.rgb, size) for frame in islice(frames(str(source), fps=CLIP_FPS), most)]


def _fitted(rgb: Rgb, size: Size) -> Rgb:
    method = cv2.INTER_AREA if size.width < rgb.shape[1] else cv2.INTER_CUBIC
    return np.asarray(cv2.resize(rgb, size, interpolation=method), np.uint8)


def _at_night(rgb: Rgb) -> Rgb:
    """Dark but for the headlights' pool, and with a sensor's grain."""
    y, x = np.ogrid[-1 : 1 : rgb.shape[0] * 1j, -1 : 1 : rgb.shape[1] * 1j]
    light = (0.1 + 0.7 * np.exp(-4 * x**2 - 5 * (y - 0.6) ** 2)).astype(np.float32)
    grain = 4 * np.random.default_rng(0).standard_normal(rgb.shape, np.float32)
    return np.asarray((rgb * light[..., None] + grain).clip(0, 255), np.uint8)
