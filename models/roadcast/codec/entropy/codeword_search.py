"""Finding a residual's best codeword."""

import numpy as np
from numpy.typing import NDArray

from roadcast.codec.jit import inlined

Floats = NDArray[np.float32]


@inlined
def correlate(residual: Floats, columns: Floats, dots: Floats) -> None:
    """`dots = residual @ columns`, eight rows at a time so that `dots` is seldom stored."""
    dots[:] = 0
    for j in range(0, len(residual), 8):
        r0, r1, r2, r3 = residual[j], residual[j + 1], residual[j + 2], residual[j + 3]
        r4, r5, r6, r7 = residual[j + 4], residual[j + 5], residual[j + 6], residual[j + 7]
        c0, c1, c2, c3 = columns[j], columns[j + 1], columns[j + 2], columns[j + 3]
        c4, c5, c6, c7 = columns[j + 4], columns[j + 5], columns[j + 6], columns[j + 7]
        for k in range(len(dots)):
            first = r0 * c0[k] + r1 * c1[k] + r2 * c2[k] + r3 * c3[k]
            dots[k] += first + (r4 * c4[k] + r5 * c5[k] + r6 * c6[k] + r7 * c7[k])


@inlined
def largest(keys: NDArray[np.int32]) -> int:
    """The position of the largest float, given their bits; the length is a power of two.

    Positive floats order as their bits do. With the position in the lowest bits, one integer maximum
    finds it, and that compiles to vector instructions where an argmax does not.
    """
    mask = np.int32(len(keys) - 1)
    best = np.int32(0)
    for k in range(len(keys)):
        best = max(best, np.int32(keys[k] & ~mask | k))
    return int(best & mask)


@inlined
def nearest(dots: Floats, costs: Floats, step: float) -> int:
    """For a quantizer that never skips and has no signs."""
    best = 0
    for k in range(len(dots)):
        if 2 * dots[k] - step * costs[k] > 2 * dots[best] - step * costs[best]:
            best = k
    return best


@inlined
def best_rd_gain(
    dots: Floats, costs: Floats, step: float, scores: Floats, score_bits: NDArray[np.int32]
) -> int:
    """The codeword, of either sign, that gains most at this step or else pays first as the step shrinks.

    A codeword gains `2 * |dot| / step - cost`, its cost being its squared length plus the price of its bits.
    """
    for k in range(len(dots)):
        scores[k] = abs(dots[k]) / costs[k]
    best = largest(score_bits)
    if 2 * scores[best] > 1.2 * step:
        scale = np.float32(2 / step)
        for k in range(len(dots)):
            scores[k] = abs(dots[k]) * scale - costs[k]
        best = largest(score_bits)
    return best
