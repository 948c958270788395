"""The finest level of a linear transform, between pixels and the principal components of 8x8 patches.

It holds nearly all of the transform's arithmetic. In 16-bit integers, and with no picture-sized array in
between, it takes a third of the time that a graph of floats does.
"""

import math
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from roadcast.codec import simd
from roadcast.codec.entropy.codeword_search import Floats
from roadcast.codec.jit import inlined, kernel
from roadcast.codec.simd import DOZEN, WIDTH, Vector, broadcast, load, store
from roadcast.codec.workers import Workers

Shorts = NDArray[np.int16]

PATCH = 8
QUARTER = PATCH // 2
DIMENSIONS = 32
"""Of a token."""
VIEW_ZERO, VIEW_STEPS = 128, 16
"""A network reads a band as bytes: the byte for zero, and the steps in one standard deviation."""

_VALUES = 3 * PATCH**2
_AT_ONCE = 4
"""Patches that share each load of the weights."""
_COARSE_UNIT = 4
"""Coarse components are rounded to this many parts of 1, which leaves room for twice their greatest size."""
_LARGEST_SHORT = 32767.0
_NO_CORRECTION = np.zeros((0, 0, 0), np.float32)


class _Filter(NamedTuple):
    """A convolution's weights, as `_four_products` reads them."""

    weights: Shorts
    """Vector of outputs, row of the window, pair of values in that row, then a pair for each output."""
    stride: int
    scale: float
    """Undoes the weights' scaling."""

    @classmethod
    def of(cls, weights: Floats, stride: int, scale: float) -> "_Filter":
        """`weights` is [row, column, input, output], and is scaled by the power of two `scale`."""
        weights = np.pad(weights, ((0, 0), (0, 0), (0, 0), (0, -weights.shape[3] % WIDTH)))
        pairs = np.rint(weights * scale).reshape(len(weights), -1, 2, weights.shape[3] // WIDTH, WIDTH)
        ordered = pairs.transpose(3, 0, 1, 4, 2)
        return cls(simd.aligned(ordered.reshape(*ordered.shape[:3], -1).astype(np.int16)), stride, 1 / scale)

    @classmethod
    def on_coarse(cls, weights: Floats) -> "_Filter":
        """For what `_surrounded` gives. Its sums, of 16,384 at most, stay within 32 bits."""
        even = np.pad(weights, ((0, 0), (0, 0), (0, weights.shape[2] % 2), (0, 0)))
        scale = 2.0 ** min(math.floor(math.log2(_LARGEST_SHORT / np.abs(weights).max(initial=1e-3))), 15)
        return cls.of(even, 1, scale)._replace(scale=1 / (scale * _COARSE_UNIT))


@dataclass(frozen=True, eq=False)
class PatchTransform:
    """The strongest components are *coarse*, and go on to the graphs. The *band* is the finest tokens.

    A band is [plane, row, column, `DIMENSIONS`].
    """

    coarse_basis: Floats
    band_basis: Floats
    """Row, column and colour in the patch; then the component."""
    lifting: Floats
    """Row and column among 3x3 patches, and coarse component: what it predicts of the band's first ones."""
    whitening: Floats
    """One over the deviation of each component of the band. Empty if no network reads or corrects it."""
    strides: NDArray[np.int32]
    """Of the coarser planes of tokens, which the graphs make."""

    def save(self, path: Path) -> None:
        np.savez_compressed(path, **{each.name: getattr(self, each.name) for each in fields(self)})

    @classmethod
    def load(cls, path: Path) -> "PatchTransform":
        with np.load(path) as arrays:
            return cls(**arrays)

    @property
    def planes(self) -> int:
        return int(self.band_basis.shape[3]) // DIMENSIONS

    def analyse(self, samples: Shorts, unit: int, band: Floats, workers: Workers) -> Floats:
        """Fill `band` from a picture whose level is `unit`, at most 128. Gives the coarse components."""
        to_coarse, to_band, to_lifted = self._analysis
        coarse = np.empty((1, *band.shape[1:3], WIDTH), np.float32)

        def split(start: int, stop: int) -> None:
            _convolve(samples, to_coarse, 1 / unit, False, coarse, start, stop)
            _convolve(samples, to_band, 1 / unit, False, band, start, stop)

        workers.in_strips(band.shape[1], samples.size // 3, split)
        components = np.ascontiguousarray(coarse[0, ..., : self.coarse_basis.shape[3]])
        if self.lifting.size:
            _convolve(_surrounded(components), to_lifted, -1.0, True, band, 0, band.shape[1])
        return components

    def synthesise(
        self, coarse: Floats, band: Floats, correction: Floats | None, unit: int, workers: Workers
    ) -> Shorts:
        """Undo `analyse`. `correction` is added, and holds the 48 values of each quarter of a patch."""
        rows, columns = band.shape[1:3]
        around, samples = _surrounded(coarse), np.empty((rows * PATCH, columns * PATCH, 3), np.int16)
        added = _NO_CORRECTION if correction is None else correction

        def join(start: int, stop: int) -> None:
            scratch = np.empty((_AT_ONCE, _VALUES), np.float32)
            _join(around, band, *self._synthesis, added, float(unit), scratch, samples, start, stop)

        workers.in_strips(rows, samples.size // 3, join)
        return samples

    def view(self, band: Floats) -> NDArray[np.uint8]:
        """The band as a network reads it: [row, column, component]."""
        whitened = np.empty((*band.shape[1:3], self.whitening.size), np.uint8)
        _whiten(band, self.whitening * np.float32(VIEW_STEPS), whitened)
        return whitened

    @cached_property
    def _analysis(self) -> tuple[_Filter, _Filter, _Filter]:
        """A component is at most 3,534 levels, so with weights in 4096ths its sum stays within 32 bits."""
        to_coarse, to_band = (_Filter.of(each, PATCH, 4096) for each in (self.coarse_basis, self.band_basis))
        return to_coarse, to_band, _Filter.on_coarse(self.lifting) if self.lifting.size else to_band

    @cached_property
    def _synthesis(self) -> tuple[_Filter, Floats]:
        """From the coarse components around a patch, and from its band, to its values by quarters."""
        coarse, band = (
            basis.reshape(2, QUARTER, 2, QUARTER * 3, -1).transpose(4, 0, 2, 1, 3).reshape(-1, _VALUES)
            for basis in (self.coarse_basis, self.band_basis)
        )
        around = np.einsum("yxcl,lv->yxcv", self.lifting, band[: self.lifting.shape[3]])
        around[1, 1] += coarse
        return _Filter.on_coarse(around), simd.aligned(band)


def _surrounded(coarse: Floats) -> Shorts:
    """With its edges repeated, and an even number of components."""
    rows, columns, count = coarse.shape
    rounded = np.zeros((rows, columns, count + count % 2), np.int16)
    rounded[..., :count] = np.rint(coarse * _COARSE_UNIT).clip(-_LARGEST_SHORT, _LARGEST_SHORT)
    return np.asarray(cv2.copyMakeBorder(rounded, 1, 1, 1, 1, cv2.BORDER_REPLICATE), np.int16)


@inlined
def _four_products(
    grid: Shorts, convolution: _Filter, row: int, column: int, output: int
) -> tuple[Vector, Vector, Vector, Vector]:
    """The `output`th vector of outputs, at four places from `column` on."""
    weights, step = convolution.weights, convolution.stride * grid.shape[2]
    pitch, (_, window_rows, pairs, _) = grid.shape[1] * grid.shape[2], weights.shape
    a = b = c = d = simd.no_sums(simd.load_pairs(weights, 0))
    for y in range(window_rows):
        start = (row * convolution.stride + y) * pitch + column * step
        for pair in range(pairs):
            at = start + 2 * pair
            weight = simd.load_pairs(weights, ((output * window_rows + y) * pairs + pair) * 2 * WIDTH)
            a = simd.add_products(a, weight, simd.broadcast_pair(grid, at))
            b = simd.add_products(b, weight, simd.broadcast_pair(grid, at + step))
            c = simd.add_products(c, weight, simd.broadcast_pair(grid, at + 2 * step))
            d = simd.add_products(d, weight, simd.broadcast_pair(grid, at + 3 * step))
    scale = broadcast(convolution.scale)
    return scale * simd.floats(a), scale * simd.floats(b), scale * simd.floats(c), scale * simd.floats(d)


@kernel
def _convolve(
    grid: Shorts, convolution: _Filter, factor: float, adds: bool, planes: Floats, start: int, stop: int
) -> None:
    """Fill the rows from `start` to `stop` of `planes`, or add to them. Their columns come in fours."""
    _, rows, columns, depth = planes.shape
    for row in range(start, stop):
        for column in range(0, columns, _AT_ONCE):
            for output in range(len(convolution.weights)):
                plane, lane = divmod(output * WIDTH, depth)
                at = ((plane * rows + row) * columns + column) * depth + lane
                for product in _four_products(grid, convolution, row, column, output):
                    value = product * broadcast(factor)
                    store(planes, at, value + load(planes, at) if adds else value)
                    at += depth


@inlined
def _add_token(band: Floats, token: int, basis: Floats, plane: int, values: Floats) -> None:
    """Most tokens have taken no codeword."""
    first, second = load(band, token), load(band, token + WIDTH)
    if not simd.any_above(first * first + second * second, broadcast(0.0)):
        return
    for x in range(0, _VALUES, 3 * WIDTH):
        a, b, c = load(values, x), load(values, x + WIDTH), load(values, x + 2 * WIDTH)
        for component in range(DIMENSIONS):
            at = (plane * DIMENSIONS + component) * _VALUES + x
            size = simd.broadcast_at(band, token + component)
            a = a + size * load(basis, at)
            b = b + size * load(basis, at + WIDTH)
            c = c + size * load(basis, at + 2 * WIDTH)
        store(values, x, a)
        store(values, x + WIDTH, b)
        store(values, x + 2 * WIDTH, c)


@kernel
def _join(
    around: Shorts,
    band: Floats,
    from_coarse: _Filter,
    from_band: Floats,
    correction: Floats,
    unit: float,
    scratch: Floats,
    samples: Shorts,
    start: int,
    stop: int,
) -> None:
    planes, rows, columns, _ = band.shape
    least, most = broadcast(-_LARGEST_SHORT), broadcast(_LARGEST_SHORT)
    for row in range(start, stop):
        for first in range(0, columns, _AT_ONCE):
            for output in range(_VALUES // WIDTH):
                at = output * WIDTH
                for product in _four_products(around, from_coarse, row, first, output):
                    store(scratch, at, product)
                    at += _VALUES
            for column in range(first, first + _AT_ONCE):
                values = scratch[column - first]
                for plane in range(planes):
                    token = ((plane * rows + row) * columns + column) * DIMENSIONS
                    _add_token(band, token, from_band, plane, values)
                for quarter in range(4):
                    down, across = 2 * row + (quarter >> 1), 2 * column + (quarter & 1)
                    for y in range(QUARTER):
                        value = simd.load_dozen(values, (quarter * QUARTER + y) * DOZEN)
                        if correction.size:
                            at = ((down * 2 * columns + across) * QUARTER + y) * DOZEN
                            value = value + simd.load_dozen(correction, at)
                        at = ((down * QUARTER + y) * 2 * columns + across) * DOZEN
                        simd.store_dozen(samples, at, simd.clip(value * broadcast(unit), least, most))


@kernel
def _whiten(band: Floats, scales: Floats, whitened: NDArray[np.uint8]) -> None:
    planes, rows, columns, _ = band.shape
    for patch in range(rows * columns):
        for lane in range(0, planes * DIMENSIONS, WIDTH):
            at = (lane // DIMENSIONS * rows * columns + patch) * DIMENSIONS + lane % DIMENSIONS
            value = load(band, at) * load(scales, lane) + broadcast(float(VIEW_ZERO))
            store(whitened, patch * len(scales) + lane, simd.clip(value, broadcast(0.0), broadcast(255.0)))
