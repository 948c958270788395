"""Moving a picture by a motion field."""

import cv2
import numpy as np

from roadcast.codec.jit import inlined, kernel
from roadcast.codec.motion import SAMPLE
from roadcast.codec.search import Floats

_BLOCK = SAMPLE // 2
_PHASES = 32
_TAPS = 6
_BORDER = 12
_LANES = 16
"""A block's row is 12 numbers; working on 16 fills a vector register."""


def _lagrange_filters() -> Floats:
    """These amplify no frequency, so a difference between two machines' pictures can only fade."""
    places = np.arange(_TAPS) - (_TAPS // 2 - 1)
    phases = np.arange(_PHASES)[:, None] / _PHASES
    taps = [np.prod((phases - places[places != tap]) / (tap - places[places != tap]), 1) for tap in places]
    return np.column_stack(taps).astype(np.float32)


_FILTERS = _lagrange_filters()


def warp(picture: Floats, field: Floats) -> Floats:
    """Each 4x4 block comes from where `field` says that it was, to a 32nd of a pixel."""
    bordered = cv2.copyMakeBorder(picture, _BORDER, _BORDER, _BORDER, _BORDER, cv2.BORDER_REPLICATE)
    moved = np.empty_like(picture)
    scratch = np.empty((2 * _BLOCK + _TAPS, _LANES), np.float32)
    _warp(
        np.asarray(bordered, np.float32).reshape(len(bordered), -1),
        field,
        moved.reshape(len(moved), -1),
        scratch,
    )
    return moved


@inlined
def _source(field: Floats, row: int, column: int, start: int, side: int) -> tuple[int, int]:
    """Along one axis: the block's first tap in the bordered picture, and its phase. The sums are exact."""
    y, x = row // 2, column // 2
    v = min(max(y + 2 * (row % 2) - 1, 0), field.shape[0] - 1)
    u = min(max(x + 2 * (column % 2) - 1, 0), field.shape[1] - 1)
    shift = (9.0 * field[y, x] + 3.0 * field[v, x] + 3.0 * field[y, u] + 1.0 * field[v, u]) / 16
    place = int(np.floor(shift * _PHASES + 0.5))
    first = start + place // _PHASES + _BORDER - (_TAPS // 2 - 1)
    return min(max(first, 0), side + _BORDER), place % _PHASES


@kernel
def _warp(bordered: Floats, field: Floats, moved: Floats, scratch: Floats) -> None:
    height, width = moved.shape[0], moved.shape[1] // 3
    for row in range(height // _BLOCK):
        for column in range(width // _BLOCK):
            left, phase = _source(field[0], row, column, column * _BLOCK, width)
            f = _FILTERS[phase]
            f0, f1, f2, f3, f4, f5 = f[0], f[1], f[2], f[3], f[4], f[5]
            top, phase = _source(field[1], row, column, row * _BLOCK, height)
            for y in range(_BLOCK + _TAPS - 1):
                a, out = bordered[top + y, 3 * left :], scratch[y]
                for i in range(_LANES):
                    out[i] = (
                        f0 * a[i]
                        + f1 * a[i + 3]
                        + f2 * a[i + 6]
                        + f3 * a[i + 9]
                        + f4 * a[i + 12]
                        + f5 * a[i + 15]
                    )
            f = _FILTERS[phase]
            f0, f1, f2, f3, f4, f5 = f[0], f[1], f[2], f[3], f[4], f[5]
            for y in range(_BLOCK):
                s, out = scratch[y:], moved[row * _BLOCK + y, 3 * _BLOCK * column :]
                for i in range(3 * _BLOCK):
                    out[i] = (
                        f0 * s[0, i]
                        + f1 * s[1, i]
                        + f2 * s[2, i]
                        + f3 * s[3, i]
                        + f4 * s[4, i]
                        + f5 * s[5, i]
                    )
