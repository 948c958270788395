"""How long what is coded in a cell will go on being seen. This is the encoder's estimate alone.

Later frames inherit a cell's error for as long as its content stays in view and keeps its looks. Such a cell
deserves a finer step. x264's macroblock tree finds this by looking ahead; a live camera cannot, so the
present motion is taken to go on. The constants gave the best PSNR on drives that fitting set aside.
"""

from typing import NamedTuple

import cv2
import numpy as np

from roadcast.codec.entropy.codeword_search import Floats
from roadcast.codec.inter.motion import BLOCK, PHASES, Vectors
from roadcast.codec.inter.step_map import PASS_GAIN
from roadcast.codec.picture import CELL, Rgb

_FRAMES_AHEAD = 8
_MEMORY = 0.5
"""The weight of the earlier frames' shares, against this one's."""
_STRENGTH = 1.2
"""The power to which the number of frames is raised."""
_BLUR_CELLS = 0.8
_STANDING_PIXELS = 0.25


class Persistence(NamedTuple):
    grey: Rgb
    """The frame's source, at half its working size."""
    shares: Floats | None = None
    """For each cell: how much of its prediction's error was already in the reference."""
    head_starts: Floats | None = None
    standing: float = 0.0
    """The share of the picture that has no motion."""

    def followed_by(self, grey: Rgb, predicted: Rgb, vectors: Vectors) -> "Persistence":
        """`predicted` is the next frame's prediction, as `grey` is its source."""
        scale, shifts = BLOCK // 2, by_cell(vectors)
        by_pixel = cv2.resize(vectors * np.float32(0.5 / PHASES), None, fx=scale, fy=scale)
        by_pixel = by_pixel[scale // 2 : -scale // 2, scale // 2 : -scale // 2]
        moved = read_from(cv2.resize(self.grey, grey.shape[::-1]), by_pixel)
        shares = np.clip(1 - _cell_errors(grey, moved) / (_cell_errors(grey, predicted) + 0.01), 0, 1)
        if self.shares is not None:
            shares += _MEMORY * (read_from(cv2.resize(self.shares, shares.shape[::-1]), shifts) - shares)
        standing = np.count_nonzero(np.abs(shifts).max(2) < _STANDING_PIXELS / CELL) / shares.size
        return Persistence(grey, shares, _head_starts(shares, shifts), float(standing))


def by_cell(vectors: Vectors) -> Floats:
    """For each cell, how many cells across and down its content came from."""
    return np.asarray(vectors[1::2, 1::2] * np.float32(1 / (PHASES * CELL)), np.float32)


def read_from(grid: cv2.typing.MatLike, shifts: cv2.typing.MatLike) -> Floats:
    """Each place of `grid` takes the value that lies its shift away."""
    moved = cv2.remap(grid, *_places(shifts), cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    return np.asarray(moved, np.float32)


def _places(shifts: cv2.typing.MatLike) -> tuple[Floats, Floats]:
    down, across = (np.arange(side, dtype=np.float32) for side in shifts.shape[:2])
    return np.asarray(shifts[..., 0] + across, np.float32), np.asarray(
        shifts[..., 1] + down[:, None], np.float32
    )


def _cell_errors(grey: Rgb, other: Rgb | Floats) -> Floats:
    errors = np.square(np.subtract(grey, other, dtype=np.float32))
    return np.asarray(
        cv2.resize(errors, None, fx=2 / CELL, fy=2 / CELL, interpolation=cv2.INTER_AREA), np.float32
    )


def _head_starts(shares: Floats, shifts: Floats) -> Floats:
    """In passes. An error weighs as the number of frames that it will be seen in."""
    frames, ahead = np.ones_like(shares), _places(-shifts)
    for _ in range(_FRAMES_AHEAD):
        frames = np.asarray(
            1 + cv2.remap(shares * frames, *ahead, cv2.INTER_LINEAR), np.float32
        )  # 0 out of view
    passes = np.log(frames) * np.float32(_STRENGTH / np.log(PASS_GAIN))
    return np.asarray(cv2.GaussianBlur(passes, (0, 0), _BLUR_CELLS), np.float32)
