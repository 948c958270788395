"""Blacks out the private parts of a camera's frames, before anything else in the sender sees them."""

import math
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from roadcast.client.geometry import SAME_SHAPE
from roadcast.media.pictures import Rgb, read_picture
from roadcast.service.limits import MAX_STREAMS

_NO_MASK = "none"


class PrivacyMasks:
    """Once any stream is listed, all must be. Otherwise a misspelt name would send what was to be hidden."""

    def __init__(self, entries: Iterable[str] = ()) -> None:
        """Each entry is STREAM=PICTURE, or STREAM=none."""
        self._hidden: dict[str, NDArray[np.bool_] | None] = {}
        for entry in entries:
            stream, _, file = entry.partition("=")
            if not (stream and file):
                raise ValueError(f"--privacy-mask is STREAM=PICTURE or STREAM={_NO_MASK}, not {entry!r}")
            if stream in self._hidden:
                raise ValueError(f"--privacy-mask names the stream {stream!r} twice")
            self._hidden[stream] = None if file == _NO_MASK else _read_mask(Path(file))
        self._kept_bits = lru_cache(MAX_STREAMS)(self._make_kept_bits)

    def apply(self, stream: str, rgb: Rgb) -> Rgb:
        """Raises `ValueError` for a frame whose private parts are not known."""
        if self._hidden and stream not in self._hidden:
            raise ValueError(
                f"stream: the sender has privacy masks, and none for {stream!r}: "
                f"give it a --privacy-mask, which may be {_NO_MASK}"
            )
        kept = self._kept_bits(stream, *rgb.shape[:2]) if self._hidden else None
        return rgb if kept is None else rgb & kept

    def _make_kept_bits(self, stream: str, height: int, width: int) -> Rgb | None:
        if (hidden := self._hidden[stream]) is None:
            return None
        rows, columns = hidden.shape
        if not math.isclose(columns / rows, width / height, rel_tol=SAME_SHAPE):
            raise ValueError(
                f"the privacy mask of {stream!r} is {columns}x{rows}, and a {width}x{height} frame has "
                "another shape"
            )
        scaled = _with_rows(_with_rows(hidden.T, width).T, height)
        return np.dstack([np.where(scaled, np.uint8(0), np.uint8(255))] * 3)


def _read_mask(path: Path) -> NDArray[np.bool_]:
    hidden = np.asarray(read_picture(path).any(2))
    if not hidden.any():
        raise ValueError(f"the privacy mask {path} is all black: paint what is to be hidden white")
    return hidden


def _with_rows(hidden: NDArray[np.bool_], count: int) -> NDArray[np.bool_]:
    """Scaled so that a pixel is hidden if any part of it was. Interpolation would uncover thin parts."""
    edges = np.arange(count + 1) * len(hidden)
    first, past = edges[:-1] // count, -(-edges[1:] // count)
    above = np.pad(hidden.cumsum(0, np.int32), ((1, 0), (0, 0)))
    return np.asarray(above[past] > above[first])
