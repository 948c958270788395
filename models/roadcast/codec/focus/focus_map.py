"""The focus map in a stream."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from roadcast.codec.entropy.quantizer import FOCUS_LEVELS
from roadcast.codec.entropy.range_coder import FLAG_TOTAL, Bytes, Coder, State, code_flag, code_symbol
from roadcast.codec.jit import kernel
from roadcast.codec.picture import CELL, padded_working_size
from roadcast.codec.stream import Header

FocusMap = NDArray[np.uint8]

_NEIGHBOUR_ODDS, _ABOVE_RIGHT_ODDS, _EARLIER_ODDS = 5, 2, 10
"""How many times likelier a level starts for being that of a cell in its context."""
_LEARNING_STEP = 8


def blank_focus_map(header: Header) -> FocusMap:
    """A cell for each `CELL` pixels of the padded working picture."""
    height, width = padded_working_size(header)
    return np.zeros((height // CELL, width // CELL), np.uint8)


def code_focus_map(coder: Coder, grid: FocusMap, earlier: FocusMap | None = None) -> FocusMap:
    """Write `grid`, or read into it. One that is all zeros takes a single flag."""
    totals = _first_totals(_ABOVE_RIGHT_ODDS if earlier is None else _EARLIER_ODDS).copy()
    third = np.zeros((0, 0), np.uint8) if earlier is None else earlier
    coder.state = _code_focus_map(
        coder.decoding, coder.state, coder.buffer, grid, third, totals, np.zeros(1, np.int32)
    )
    return grid


@cache
def _first_totals(third_odds: int) -> NDArray[np.int32]:
    left, above, third, level = np.meshgrid(*[np.arange(FOCUS_LEVELS)] * 4, indexing="ij", sparse=True)
    counts = (
        _NEIGHBOUR_ODDS ** (level == left)
        * _NEIGHBOUR_ODDS ** (level == above)
        * third_odds ** (level == third)
    )
    return np.pad(counts.reshape(-1, FOCUS_LEVELS).cumsum(1), ((0, 0), (1, 0))).astype(np.int32)


@kernel
def _code_focus_map(
    decoding: bool,
    state: State,
    buffer: Bytes,
    grid: FocusMap,
    earlier: FocusMap,
    totals: NDArray[np.int32],
    row: NDArray[np.int32],
) -> State:
    """The counts adapt, in the context of three cells: left, above, and earlier or else above right."""
    state, marked = code_flag(decoding, state, buffer, FLAG_TOTAL // 2, bool(grid.any()))
    rows, columns = grid.shape
    for y in range(rows * marked):
        for x in range(columns):
            above = grid[y - 1, x] if y else 0
            left = grid[y, x - 1] if x else above
            third = earlier[y, x] if earlier.size else grid[y - 1, x + 1] if y and x + 1 < columns else above
            row[0] = (left * FOCUS_LEVELS + above) * FOCUS_LEVELS + third
            state, level = code_symbol(decoding, state, buffer, totals, row, int(grid[y, x]))
            grid[y, x] = level
            for later in range(level + 1, FOCUS_LEVELS + 1):
                totals[row[0], later] += _LEARNING_STEP
    return state
