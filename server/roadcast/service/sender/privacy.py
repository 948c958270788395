"""Blacks out the private parts of a camera's frames, before anything else in the sender sees them."""

import math
from collections.abc import Iterable
from functools import lru_cache, reduce
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from roadcast.client.geometry import SAME_SHAPE
from roadcast.media.pictures import Rgb, read_picture
from roadcast.service.limits import MAX_STREAMS

_NO_MASK = "none"
_Mask = NDArray[np.uint8]
"""255 where the picture is hidden, and 0 elsewhere."""


class PrivacyMasks:
    """Once any stream is listed, all must be. Otherwise a misspelt name would send what was to be hidden."""

    def __init__(self, entries: Iterable[str] = ()) -> None:
        """Each entry is STREAM=PICTURE, or STREAM=none."""
        self._hidden: dict[str, _Mask | None] = {}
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
        scaled = _with_rows(cv2.transpose(_with_rows(hidden, height)), width)
        return np.asarray(cv2.cvtColor(cv2.transpose(~scaled), cv2.COLOR_GRAY2RGB), np.uint8)


def _read_mask(path: Path) -> _Mask:
    hidden = read_picture(path).any(2) * np.uint8(255)
    if not hidden.any():
        raise ValueError(f"the privacy mask {path} is all black: paint what is to be hidden white")
    return np.asarray(hidden, np.uint8)


def _with_rows(hidden: cv2.typing.MatLike, count: int) -> _Mask:
    """Scaled so that a pixel is hidden if any part of it was. Interpolation would uncover thin parts."""
    edges = np.arange(count + 1) * len(hidden)
    first, past = edges[:-1] // count, -(-edges[1:] // count)
    spanned = (hidden[np.minimum(first + offset, past - 1)] for offset in range((past - first).max()))
    return np.asarray(reduce(np.bitwise_or, spanned), np.uint8)
