"""From what matters in a picture to the map of levels that gives cells a finer quantizer step."""

from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from roadcast.codec.entropy.codeword_search import Floats
from roadcast.codec.entropy.quantizer import FOCUS_LEVELS
from roadcast.codec.focus.focus_map import FocusMap
from roadcast.codec.jit import kernel
from roadcast.codec.picture import Rgb, pad
from roadcast.inference.sessions import Session

Focus = bool | NDArray[Any] | list[Any] | tuple[Any, ...]
"""Find road users or not; or rows of x1, y1, x2, y2 in pixels; or a mask of the picture's size, 0 to 1."""

MOST_BOXES = 10_000

_NETWORK_PIXELS = 640 * 384
_CONTRAST = 57.0
"""Importance i wants the level log(1 + 57 i), scaled so that 1 gets the top one: an error there weighs about
that many times more. This and the prices below were chosen by AP50 on the frames that training sets aside."""
_CHANGE_PRICE = 0.14
"""In squared levels, for differing from a neighbour: a smooth map takes fewer bytes."""


class RoadUsers(NamedTuple):
    """For each cell: its importance for what is in it, and its share of road."""

    importance: Floats
    road: Floats


def is_off(focus: Focus) -> bool:
    return isinstance(focus, bool | np.bool_) and not focus


def find_road_users(network: Session, working: Rgb, shape: tuple[int, ...]) -> RoadUsers:
    """On `shape` cells. A large picture is looked at shrunk.

    A network that was not trained to tell the road takes every cell for it.
    """
    height, width = working.shape[:2]
    scale = (_NETWORK_PIXELS / (height * width)) ** 0.5
    if scale < 1:
        size = max(round(width * scale), 1), max(round(height * scale), 1)
        working = np.asarray(cv2.resize(working, size, interpolation=cv2.INTER_AREA), np.uint8)
    down, across = working.shape[0] / height, working.shape[1] / width
    to_map = np.array([[across, 0, (across - 1) / 2], [0, down, (down - 1) / 2]])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    importance, *road = (
        np.asarray(
            cv2.warpAffine(grid[0], to_map, shape[::-1], flags=flags, borderMode=cv2.BORDER_REPLICATE),
            np.float32,
        )
        for grid in network.run(None, {"picture": pad(working)[None]})
    )
    return RoadUsers(importance, road[0] if road else np.ones_like(importance))


def given_importance(focus: Focus, height: int, width: int, cell: int, shape: tuple[int, ...]) -> Floats:
    """The caller's boxes or mask on `shape` cells of `cell` pixels. A cell counts if any of it does."""
    try:
        array = np.asarray(focus)
        if array.dtype.kind not in "buif":  # a large mask is quicker to pool as it is
            array = array.astype(np.float32)
    except (TypeError, ValueError):
        raise ValueError("focus must be True, False, rows of x1, y1, x2, y2, or a mask") from None
    least, most = array.min(initial=0), array.max(initial=0)
    if not np.isfinite([least, most]).all():
        raise ValueError("focus holds a value that is not finite")
    cells = np.zeros(shape, np.float32)
    if array.shape == (height, width):
        if least < 0 or most > 1:
            raise ValueError("a focus mask must be boolean, or hold values from 0 to 1")
        bands = [array[top : top + cell].max(0) for top in range(0, height, cell)]
        array = np.maximum.reduceat(bands, np.arange(0, width, cell), 1)
        cells[: array.shape[0], : array.shape[1]] = array
    elif not array.size or (array.ndim <= 2 and array.shape[-1:] == (4,)):
        boxes = array.reshape(-1, 4).astype(float)
        if len(boxes) > MOST_BOXES:
            raise ValueError(f"focus has {len(boxes):,} boxes; the limit is {MOST_BOXES:,}")
        if (boxes[:, 2:] < boxes[:, :2]).any():
            raise ValueError("a focus box must be x1, y1, x2, y2 with x1 <= x2 and y1 <= y2")
        spans = boxes.clip(0, [width, height] * 2) / cell
        for x1, y1, x2, y2 in np.hstack([np.floor(spans[:, :2]), np.ceil(spans[:, 2:])]).astype(int):
            cells[y1:y2, x1:x2] = 1
    else:
        raise ValueError(f"focus must be N x 4 boxes or a {height} x {width} mask, not {array.shape}")
    return cells


def focus_shares(importance: Floats) -> Floats:
    """Each cell's share of the largest head start."""
    return np.asarray(np.log1p(_CONTRAST * importance) / np.log1p(_CONTRAST), np.float32)


def to_levels(importance: Floats) -> FocusMap:
    levels = np.zeros(importance.shape, np.uint8)
    _round_smoothly(focus_shares(importance) * np.float32(FOCUS_LEVELS - 1), levels)
    return levels


@kernel
def _round_smoothly(wanted: Floats, levels: FocusMap) -> None:
    for y in range(wanted.shape[0]):
        for x in range(wanted.shape[1]):
            least = 1e9
            for level in range(FOCUS_LEVELS):
                changes = int(x > 0 and levels[y, x - 1] != level) + int(y > 0 and levels[y - 1, x] != level)
                cost = (wanted[y, x] - level) ** 2 + _CHANGE_PRICE * changes
                if cost < least:
                    least, levels[y, x] = cost, level
