"""Between a picture, its prediction, and what is left to code."""

import numpy as np

from roadcast.codec.entropy.codeword_search import Floats
from roadcast.codec.jit import kernel
from roadcast.codec.picture import CELL, FIXED_POINT_SCALE, WHITE, FixedPoint, Rgb
from roadcast.codec.simd import WIDTH, broadcast, clip, load, store, total
from roadcast.codec.transform.patches import Shorts


def difference(padded: Rgb, prediction: FixedPoint) -> tuple[Shorts, Floats]:
    """What the prediction leaves, and its squared error in each cell."""
    residual = np.empty(padded.shape, np.int16)
    errors = np.empty((len(padded) // CELL, padded.shape[1] // CELL), np.float32)
    _subtract(np.require(padded, None, ["C", "W"]), prediction, residual, errors)  # read-only compiles anew
    return residual, errors


def corrected(prediction: FixedPoint, residual: Shorts) -> FixedPoint:
    """It takes the place of `residual`."""
    picture = residual.view(np.uint16)
    _add(prediction, residual, picture)
    return picture


@kernel
def _subtract(padded: Rgb, prediction: FixedPoint, residual: Shorts, errors: Floats) -> None:
    for row in range(errors.shape[0]):
        for column in range(errors.shape[1]):
            squares = broadcast(0.0)
            for y in range(row * CELL, (row + 1) * CELL):
                start = 3 * (y * padded.shape[1] + column * CELL)
                for at in range(start, start + 3 * CELL, WIDTH):
                    error = load(padded, at) * broadcast(float(FIXED_POINT_SCALE)) - load(prediction, at)
                    store(residual, at, error)
                    squares = squares + error * error
            errors[row, column] = total(squares) / FIXED_POINT_SCALE**2


@kernel
def _add(prediction: FixedPoint, residual: Shorts, picture: FixedPoint) -> None:
    for at in range(0, picture.size, WIDTH):
        store(picture, at, clip(load(prediction, at) + load(residual, at), broadcast(0.0), broadcast(WHITE)))
