"""Codecs as the simulator sees them: sizes, quality and times, and how those vary from frame to frame."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np
from typing_extensions import Self

from roadcast.codec.profile import SHIPPED_MODEL, DepthProfile, Profile, read_profile
from roadcast.protocol.processing import ProcessingTime
from roadcast.protocol.references import Reference
from roadcast.radio import Menu
from roadcast.radio.arrival import Floats, Integers
from roadcast.radio.limits import check_range

# Luo et al., arXiv 2610.10886, on an RTX 5080 laptop: network plus arithmetic coder, for each depth.
_PAPER_ENCODE_DECODE_MS = {4: (119 + 16, 196 + 115), 8: (120 + 23, 195 + 205), 16: (120 + 36, 195 + 475)}
_PAPER_BYTES_PER_DEPTH = 4120 / 4


class FrameCosts(NamedTuple):
    forecast: Menu
    """What the sender believes before it encodes."""
    actual: Menu
    encode_factor: float
    quality: Floats
    """What each option really gives."""
    reference: Reference | None = None
    """By its step in the trial."""
    welcome: bool = False


class Camera:
    """Gives one trial's frames in turn. This base class gives independent stills. Receivers are numbered."""

    listens = False
    """Whether to tell it what the receivers hold."""

    def __init__(self, drawn: Iterator[FrameCosts]) -> None:
        self._drawn = drawn

    def offer(self, step: int, covered: Integers, uncovered: Integers, now_ms: float) -> FrameCosts:
        return next(self._drawn)

    def encoded(self, depth: int, layer_ends: Floats, max_bytes: int | None) -> None:
        """What came out of the encoder for the frame on offer."""

    def sent(self, step: int, quality: Floats) -> None:
        """The frame on offer was sent, and its layers have this quality."""

    def answered(self, step: int, layers: Integers, overdue: bool) -> None:
        """What each receiver has so far said that it holds; `overdue` once the frame's deadline is past."""


class MeasuredClips(Protocol):
    """Real frames, from measured clips."""

    def camera(self, drawn: Iterator[FrameCosts], start: float) -> Camera:
        """`start` is a share of the clips' length."""

    def evened(self) -> Self:
        """With every frame of the mean size."""


@dataclass(frozen=True)
class CodecModel:
    name: str
    menu: Menu
    size_spread: float = 0.3
    """The deviation of a frame's size, as a share of the mean."""
    encode: ProcessingTime = field(default_factory=ProcessingTime)
    decode: ProcessingTime = field(default_factory=ProcessingTime)
    has_depths: bool = True
    """False for a peer, whose options are only numbered."""
    has_ap: bool = True
    footage: MeasuredClips | None = None
    """With it, quality is agreement with the detector's boxes on the originals."""

    def __post_init__(self) -> None:
        check_range("size_spread", self.size_spread, 0, 1)

    def frames(self, rng: np.random.Generator, count: int) -> Iterator[FrameCosts]:
        """A codec without layers is granted perfect rate control: it knows its sizes before it encodes."""
        sizes = draw_positive(rng.spawn(1)[0], 1.0, self.size_spread, count)
        encodes = draw_positive(rng, self.encode.factor, self.encode.spread, count)
        for size, encode_factor in zip(sizes.tolist(), encodes.tolist(), strict=True):
            actual = self.menu.scaled(size)
            yield FrameCosts(
                self.menu if self.menu.layered else actual, actual, encode_factor, actual.quality
            )

    def with_sizes(self, factor: float, spread: float | None, pace: float = 1.0) -> "CodecModel":
        """For pictures that code larger or smaller than the profiled ones, in `pace` times their time."""
        check_range("size_factor", factor, 0.01, 50)
        scaled = replace(self, menu=self.menu.scaled(factor, pace))
        if spread is None:
            return scaled
        return replace(scaled, size_spread=spread, footage=self.footage and self.footage.evened())

    def with_times(
        self,
        encode_ms: float | None = None,
        decode_ms: float | None = None,
        encode_spread_ms: float | None = None,
        decode_spread_ms: float | None = None,
    ) -> "CodecModel":
        """With times measured on a live run, the same at every depth, in place of the profiled ones."""
        encodes, encode = _retimed("encode", self.menu.encode_ms, self.encode, encode_ms, encode_spread_ms)
        decodes, decode = _retimed("decode", self.menu.decode_ms, self.decode, decode_ms, decode_spread_ms)
        menu = replace(self.menu, encode_ms=encodes, decode_ms=decodes)
        return replace(self, menu=menu, encode=encode, decode=decode)


def _retimed(
    stage: str,
    profiled_ms: np.ndarray,
    timing: ProcessingTime,
    mean_ms: float | None,
    spread_ms: float | None,
) -> tuple[np.ndarray, ProcessingTime]:
    if mean_ms is not None:
        check_range(f"{stage}_ms", mean_ms, 0, 1e6)
        profiled_ms = np.full_like(profiled_ms, mean_ms)
    if spread_ms is not None:
        check_range(f"{stage}_spread_ms", spread_ms, 0, 1e6)
        timing = ProcessingTime(timing.factor, spread_ms / profiled_ms.mean() if profiled_ms.any() else 0.0)
    return profiled_ms, timing


def draw_positive(rng: np.random.Generator, mean: float, spread: float, count: int) -> np.ndarray:
    """Log-normal: sizes and times cannot be negative, and have a long upper tail."""
    variance = math.log1p((spread / mean) ** 2) if mean else 0.0
    return mean * rng.lognormal(-variance / 2, math.sqrt(variance), count)


def profiled_codec(profile: Profile, *, layered: bool = True, name: str = "roadcast") -> CodecModel:
    has_ap = all(row.vehicle_ap50 is not None for row in profile)
    return CodecModel(name, Menu.from_profile(profile, layered=layered), has_ap=has_ap)


def load_codec(model: Path | None = None) -> CodecModel:
    """From a model folder's profile alone. Only a layered model offers every depth from 1."""
    profile = read_profile(model or SHIPPED_MODEL)
    return profiled_codec(profile, layered=len(profile) > 1 and profile[-1].depth == len(profile))


def paper_codec(ours: CodecModel) -> CodecModel:
    """The paper's sizes and times. It gives no AP for each depth, so ours at the nearest depth stands in."""
    rows = []
    for depth, times_ms in _PAPER_ENCODE_DECODE_MS.items():
        quality = float(ours.menu.quality[np.abs(np.array(ours.menu.depths) - depth).argmin()])
        rows.append(DepthProfile(depth, depth * _PAPER_BYTES_PER_DEPTH, math.nan, *times_ms, quality))
    # Its figures are single numbers, for code maps of a fixed shape on a GPU that does nothing else.
    steady = ProcessingTime(1.0, 0.02)
    return CodecModel(
        "paper", Menu.from_profile(rows, layered=False), 0.0, steady, steady, has_ap=ours.has_ap
    )
