"""What a codec can send for one frame, and what each choice costs."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
from numpy.typing import NDArray
from typing_extensions import Self

_TRANSPARENT_PSNR_DB = 40.0
"""Where a picture looks like its original, and so counts as a quality of 1."""


class ProfiledDepth(Protocol):
    """A row of a codec's profile."""

    @property
    def depth(self) -> int: ...
    @property
    def size_bytes(self) -> float: ...
    @property
    def psnr_db(self) -> float: ...
    @property
    def encode_ms(self) -> float: ...
    @property
    def decode_ms(self) -> float: ...
    @property
    def vehicle_ap50(self) -> float | None: ...


@dataclass(frozen=True, eq=False)
class Menu:
    """Parallel arrays with one entry for each option, from the smallest to the largest."""

    depths: tuple[int, ...]
    size_bytes: NDArray[np.float64]
    """Whole numbers."""
    quality: NDArray[np.float64]
    """Vehicle AP50, or PSNR over 40 dB for a model profiled without a detector."""
    encode_ms: NDArray[np.float64]
    decode_ms: NDArray[np.float64]
    layered: bool
    """Each option is a prefix of the next."""
    quality_span: float
    """From the worst to the best of the whole profile, also once fewer options are left."""
    cut_unit_bytes: float = 0.0
    """The smallest option of an average frame of this size, if the codec can stop short of it; else 0."""

    @classmethod
    def from_profile(cls, profile: Iterable[ProfiledDepth], *, layered: bool = True) -> Self:
        rows = sorted(profile, key=lambda row: row.depth if layered else row.size_bytes)
        depths = tuple(row.depth for row in rows)
        if not rows or (layered and depths != tuple(range(1, len(rows) + 1))):
            raise ValueError(
                f"a profile needs a depth, and a layered one every depth from 1; it has {depths}"
            )
        quality = [row.vehicle_ap50 for row in rows]
        if None in quality:
            quality = [row.psnr_db / _TRANSPARENT_PSNR_DB for row in rows]
        sizes = np.ceil([float(row.size_bytes) for row in rows])
        encode_ms = np.array([row.encode_ms for row in rows], dtype=np.float64)
        decode_ms = np.array([row.decode_ms for row in rows], dtype=np.float64)
        qualities = np.array(quality, dtype=np.float64)
        columns = np.array([sizes - 1, np.diff(sizes, prepend=0), qualities, encode_ms, decode_ms])
        if not (np.isfinite(columns) & (columns >= 0)).all():
            raise ValueError("a profile's figures must be finite and positive, and its sizes must not fall")
        span, cut_unit_bytes = float(np.ptp(qualities)) or 1.0, float(sizes[0]) * layered
        return cls(depths, sizes, qualities, encode_ms, decode_ms, layered, span, cut_unit_bytes)

    def scaled(self, size: float, time: float = 1.0) -> "Menu":
        """For a frame with more or fewer pixels than the profiled ones, or more or less detail."""
        sizes = np.ceil(self.size_bytes * size)
        return replace(
            self, size_bytes=sizes, encode_ms=self.encode_ms * time, decode_ms=self.decode_ms * time
        )

    def encoded(self, depth: int, layer_ends: Sequence[int] | NDArray[np.float64]) -> "Menu":
        """What is left to choose from once the frame is encoded to `depth`, at its real sizes."""
        sizes = np.asarray(layer_ends if self.layered else layer_ends[-1:], dtype=np.float64)
        start = 0 if self.layered else self.option(depth)
        kept = slice(start, start + len(sizes))
        depths = self.depths[kept]
        if not 0 < len(sizes) == len(depths):
            raise ValueError(f"the stream has {len(sizes)} layers, and the profile {len(self.depths)}")
        columns = sizes, self.quality[kept], np.zeros(len(sizes)), self.decode_ms[kept]
        return Menu(depths, *columns, self.layered, self.quality_span, self.cut_unit_bytes * self.layered)

    def only(self, option: int) -> "Menu":
        """That one option, sent whole."""
        kept = slice(option, option + 1)
        columns = self.size_bytes[kept], self.quality[kept], self.encode_ms[kept], self.decode_ms[kept]
        return Menu(self.depths[kept], *columns, False, self.quality_span)

    def option(self, depth: int) -> int:
        """Where `depth` stands in the arrays."""
        if depth not in self.depths:
            raise ValueError(f"depth {depth} is not on offer; choose from {', '.join(map(str, self.depths))}")
        return self.depths.index(depth)


def cut_quality(share: float) -> float:
    """What a share of the smallest option's bytes keeps of its quality.

    It is not measured, so it falls as steeply as HEVC's AP does between its two smallest settings.
    """
    return share**2
