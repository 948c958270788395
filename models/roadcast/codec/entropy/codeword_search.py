"""Finding a residual's best codeword."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from roadcast.codec import simd
from roadcast.codec.jit import inlined
from roadcast.codec.simd import WIDTH, broadcast, store

Floats = NDArray[np.float32]

_AT_ONCE = 4 * WIDTH
_LENGTH = 32_000
"""Of a residual, and of the longest codeword, as 16-bit integers. Their product stays within 32 bits."""


class SearchBooks(NamedTuple):
    """Codebooks in 16 bits, which halves both the arithmetic and the memory that a search reads."""

    pairs: NDArray[np.int16]
    """Book, group of `_AT_ONCE` codewords, pair of dimensions, then that pair for each codeword."""
    scale: float

    @classmethod
    def of(cls, codebooks: Floats) -> "SearchBooks":
        books, codewords, dimensions = codebooks.shape
        scale = max(float(np.square(codebooks).sum(2).max()), 1e-12) ** 0.5 / _LENGTH
        whole = np.zeros((books, dots_length(codewords), dimensions), np.int16)
        whole[:, :codewords] = np.rint(codebooks / np.float32(scale))
        # A pair moves as one 32-bit number, which is several times as quick.
        pairs = whole.view(np.int32).reshape(books, -1, _AT_ONCE, dimensions // 2).swapaxes(2, 3)
        return cls(simd.aligned(pairs).view(np.int16), scale)


def dots_length(codewords: int) -> int:
    return codewords + -codewords % _AT_ONCE


@inlined
def correlate(
    residual: Floats, energy: float, books: SearchBooks, book: int, rounded: NDArray[np.int16], dots: Floats
) -> None:
    """Fill `dots` with the residual's product with each codeword. `rounded` is scratch."""
    unit = math.sqrt(energy) / _LENGTH + 1e-20
    for j in range(len(residual)):
        rounded[j] = np.int32(residual[j] * np.float32(1 / unit))
    pairs, scale, at = books.pairs[book], broadcast(unit * books.scale), 0
    for first in range(0, len(pairs) * _AT_ONCE, _AT_ONCE):
        a = b = c = d = simd.no_sums(simd.load_pairs(pairs, 0))
        for j in range(0, len(residual), 2):
            pair = simd.broadcast_pair(rounded, j)
            a = simd.add_products(a, pair, simd.load_pairs(pairs, at))
            b = simd.add_products(b, pair, simd.load_pairs(pairs, at + 2 * WIDTH))
            c = simd.add_products(c, pair, simd.load_pairs(pairs, at + 4 * WIDTH))
            d = simd.add_products(d, pair, simd.load_pairs(pairs, at + 6 * WIDTH))
            at += 2 * _AT_ONCE
        store(dots, first, scale * simd.floats(a))
        store(dots, first + WIDTH, scale * simd.floats(b))
        store(dots, first + 2 * WIDTH, scale * simd.floats(c))
        store(dots, first + 3 * WIDTH, scale * simd.floats(d))


@inlined
def largest(keys: NDArray[np.int32]) -> int:
    """The position of the largest float, given their bits; the length is a power of two.

    Positive floats order as their bits do. With the position in the lowest bits, one integer maximum
    finds it, and that compiles to vector instructions where an argmax does not.
    """
    mask = np.int32(len(keys) - 1)
    best = np.int32(0)
    for k in range(len(keys)):
        best = max(best, np.int32(keys[k] & ~mask | np.int32(k)))
    return int(best & mask)


@inlined
def nearest(dots: Floats, costs: Floats, step: float) -> int:
    """For a quantizer that never skips and has no signs."""
    best = 0
    for k in range(len(costs)):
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
    for k in range(len(costs)):
        scores[k] = abs(dots[k]) / costs[k]
    best = largest(score_bits[: len(costs)])
    if 2 * scores[best] > 1.2 * step:
        scale = np.float32(2 / step)
        for k in range(len(costs)):
            scores[k] = abs(dots[k]) * scale - costs[k]
        best = largest(score_bits[: len(costs)])
    return best
