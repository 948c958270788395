"""Side information: small grids of small numbers, such as the focus map."""

import numpy as np
from numpy.typing import NDArray

from roadcast.codec.jit import kernel
from roadcast.codec.picture import CELL, padded_size, working_size
from roadcast.codec.rangecoder import Bytes, Coder, State, code_symbol
from roadcast.codec.stream import Header

Grid = NDArray[np.uint8]

_LEARNING_STEP = 8


def blank_grid(header: Header) -> Grid:
    """A cell for each `CELL` pixels of the padded working picture."""
    height, width = padded_size(*working_size(header.height, header.width, header.half_size))
    return np.zeros((height // CELL, width // CELL), np.uint8)


def code_grid(coder: Coder, grid: Grid, alphabet: int) -> Grid:
    """Write `grid`, or read into it. One that is all zeros takes a single flag."""
    if _code_cells(coder, np.array([[grid.any()]], np.uint8), 2).any():
        _code_cells(coder, grid, alphabet)
    return grid


def _code_cells(coder: Coder, grid: Grid, alphabet: int) -> Grid:
    """The counts adapt, in the context of the cells left, above and above right."""
    symbols = np.arange(alphabet)
    left, above, above_right, symbol = np.meshgrid(*[symbols] * 4, indexing="ij", sparse=True)
    counts = 1 + 8 * (symbol == left) + 8 * (symbol == above) + 3 * (symbol == above_right)
    totals = np.zeros((alphabet**3, alphabet + 1), np.int32)
    totals[:, 1:] = counts.reshape(-1, alphabet).cumsum(1)
    coder.state = _code_grid(coder.decoding, coder.state, coder.buffer, grid, totals, np.zeros(1, np.int32))
    return grid


@kernel
def _code_grid(
    decoding: bool, state: State, buffer: Bytes, grid: Grid, totals: NDArray[np.int32], row: NDArray[np.int32]
) -> State:
    alphabet = totals.shape[1] - 1
    rows, columns = grid.shape
    for y in range(rows):
        for x in range(columns):
            above = grid[y - 1, x] if y else 0
            left = grid[y, x - 1] if x else above
            above_right = grid[y - 1, x + 1] if y and x + 1 < columns else above
            row[0] = (left * alphabet + above) * alphabet + above_right
            state, symbol = code_symbol(decoding, state, buffer, totals, row, int(grid[y, x]))
            grid[y, x] = symbol
            for later in range(symbol + 1, alphabet + 1):
                totals[row[0], later] += _LEARNING_STEP
    return state
