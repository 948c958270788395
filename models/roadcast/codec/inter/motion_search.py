"""Finding the motion that is worth its bytes. This is the encoder's choice alone.

Each trial is judged on the grey of the overlapped prediction that it would give, and on its bits.
"""

import math
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from roadcast.codec import simd
from roadcast.codec.entropy.adaptive import BIT, FREE, PRICE, Contexts
from roadcast.codec.entropy.codeword_search import Floats
from roadcast.codec.inter import wide_search
from roadcast.codec.inter.compensation import BORDER, HALF, SHARES, TAPS, Sources, source_place, take_alike
from roadcast.codec.inter.motion import (
    BLOCK,
    BLURRED,
    CANDIDATE,
    CARRIED,
    MOST_CANDIDATES,
    MOTION,
    PHASES,
    SPANS,
    Block,
    Ints,
    Motion,
    Vectors,
    amended,
    block_at,
    centre,
    changed_context,
    code_change,
    fill,
    unit_of,
    vector_at,
)
from roadcast.codec.jit import inlined, kernel
from roadcast.codec.picture import Rgb, bordered, grey, rounded
from roadcast.codec.simd import WIDTH, Vector, broadcast_short, load_shorts, load_two_rows, multiply_high

TILE_BITS = 29.0
"""A tile whose squared error in grey is e costs about `TILE_BITS * log(1 + e / step**2)`: its bits, and the
error that they leave."""

# These gave the best PSNR for their time, on drives that fitting set aside.
_WORTH_TRYING, _WORTH_SEARCHING = 40.0, 65.0
"""The bits that a block's error must cost before its candidates are tried, and before a search goes on."""
_FIRST_STRIDES, _MOST_STRIDES = (2 * PHASES, PHASES, PHASES // 2, PHASES // 2), 2
"""By tier; and how many a descent takes of each length."""
_SLACK = 6.0
"""In bits. A descent may start from a candidate that is this much worse than keeping the block."""
_MEAN_DISCOUNT = 0.5
"""A tile's mean error is cheap to code."""
_UNIT = 8
"""Tiles are compared in these parts of a level."""
_TILE = BLOCK**2
_SHARES = np.rint(SHARES * 256 * _UNIT).astype(np.int16).reshape(-1)
_DIRECTIONS = ((1, 0), (-1, 0), (0, 1), (0, -1))
_BLURRED_PLANE = 4


class _Search(NamedTuple):
    now: Rgb
    planes: Rgb
    """The reference at its four half-pixel phases, then blurred."""
    motion: Motion
    weights: Floats
    costs: Floats
    """Of each tile's error so far."""
    far: Vectors
    contexts: Contexts
    candidates: Ints
    wanted: NDArray[np.int16]
    """For each of the present block's tiles: what the other blocks leave to it."""
    members: Ints
    """And which of the tile's four blocks lie inside it."""


class MotionSearch:
    def __init__(self, now: Rgb, sources: Sources) -> None:
        """`now` is grey."""
        self._now = bordered(now, BORDER)
        self._planes = planes = np.empty((_BLURRED_PLANE + 1, *self._now.shape), np.uint8)
        planes[0], planes[_BLURRED_PLANE] = (grey(rounded(each)) for each in (sources.sharp, sources.blurred))
        taps = TAPS[PHASES // 2][None]
        cv2.filter2D(planes[0], -1, taps, planes[1], (2, 0))
        for across in (0, 1):
            cv2.filter2D(planes[across], -1, taps.T, planes[2 + across], (0, 2))
        self._far = wide_search.search_widely(now, planes[0, BORDER:-BORDER, BORDER:-BORDER])

    def choices(self, start: Motion, weights: Floats, contexts: Contexts) -> tuple[list[Ints], float]:
        """For each tier, and what the error that they leave costs. `weights` is each tile's `1 / step**2`."""
        tiles, tiers = (SPANS[0] + 1) ** 2, start.blank_choices()
        search = _Search(
            self._now, self._planes, start._replace(field=start.field.copy()), weights / np.float32(_UNIT**2),
            np.empty_like(weights), self._far, contexts, np.zeros(MOST_CANDIDATES, np.int32),
            np.empty(tiles * _TILE, np.int16), np.empty(tiles, np.int32),
        )  # fmt: skip
        _measure(search)
        for tier, choices in enumerate(tiers):
            _search_tier(search, tier, choices, tiers[max(tier - 1, 0)])
        return tiers, float(search.costs.sum())


@inlined
def _log1p(value: float) -> float:
    """To within 0.0002, in a fraction of the time: a series for the logarithm of the mantissa."""
    bits = np.float32(1 + value).view(np.int32)
    mantissa = np.int32(bits & 0x7FFFFF | 0x3F800000).view(np.float32)
    ratio = (mantissa - 1) / (mantissa + 1)
    return float(((bits >> 23) - 127) * math.log(2) + ratio * (2 + ratio**2 * (2 / 3 + ratio**2 * 0.43)))


@inlined
def _places(search: _Search, packed: int, row: int, column: int) -> tuple[int, int]:
    """Two places in `planes`, whose mean is the tile's source to a quarter pixel."""
    x, y = source_place(search.motion.base, packed, row, column)
    x, y, (_, height, width) = x + 2 >> 2, y + 2 >> 2, search.planes.shape
    if packed & BLURRED:
        place = (_BLURRED_PLANE * height + (y >> 2)) * width + (x >> 2)
        return place, place
    u, v = x >> 1, y + 1 >> 1
    first = ((2 * (v & 1) + (u & 1)) * height + (v >> 1)) * width + (u >> 1)
    u, v = x + 1 >> 1, y >> 1
    return first, ((2 * (v & 1) + (u & 1)) * height + (v >> 1)) * width + (u >> 1)


@inlined
def _share(search: _Search, places: tuple[int, int], members: int, pair: int) -> Vector:
    """Of the `pair`th two rows of a tile."""
    pitch = search.now.shape[1]
    total = load_two_rows(search.planes, places[0] + 2 * pair * pitch, pitch)
    total = total + load_two_rows(search.planes, places[1] + 2 * pair * pitch, pitch)
    return multiply_high(total * broadcast_short(128), load_shorts(_SHARES, members * _TILE + pair * WIDTH))


@kernel
def _fill_wanted(search: _Search, block: Block) -> None:
    field, pitch, tile = search.motion.field, search.now.shape[1], 0
    for row in range(block.top, block.top + block.span + 1):
        upper, lower = row > block.top or not row, row < block.top + block.span or row == field.shape[0]
        for column in range(block.left, block.left + block.span + 1):
            left = column > block.left or not column
            right = column < block.left + block.span or column == field.shape[1]
            search.members[tile] = members = (upper + 4 * lower) * (left + 2 * right)
            place = (BORDER - HALF + row * BLOCK) * pitch + BORDER - HALF + column * BLOCK
            for pair in range(4):
                value = load_two_rows(search.now, place + 2 * pair * pitch, pitch) * broadcast_short(_UNIT)
                simd.store_shorts(search.wanted, tile * _TILE + pair * WIDTH, value)
            others = 15 - members
            while others:
                packed, alike = take_alike(field, row, column, others)
                others -= alike
                places = _places(search, packed, row, column)
                for pair in range(4):
                    at = tile * _TILE + pair * WIDTH
                    value = load_shorts(search.wanted, at) - _share(search, places, alike, pair)
                    simd.store_shorts(search.wanted, at, value)
            tile += 1


@inlined
def _tile_growth(search: _Search, packed: int, row: int, column: int, tile: int) -> float:
    """The tile's squared error over its squared step."""
    places, members = _places(search, packed, row, column), search.members[np.uint32(tile)]
    sums = broadcast_short(0)
    squares = simd.no_sums(sums)
    for pair in range(4):
        error = load_shorts(search.wanted, tile * _TILE + pair * WIDTH) - _share(
            search, places, members, pair
        )
        squares, sums = simd.add_products(squares, error, error), sums + error
    total = simd.total(simd.add_products(simd.no_sums(sums), sums, broadcast_short(1)))
    return float(
        search.weights[np.uint32(row), np.uint32(column)]
        * (simd.total(squares) - _MEAN_DISCOUNT * total * total / _TILE)
    )


@kernel
def _error_cost(search: _Search, block: Block, packed: int, limit: float) -> float:
    """It stops early past `limit`. One logarithm serves a row of tiles."""
    cost, tile = 0.0, 0
    for row in range(block.top, block.top + block.span + 1):
        product = 1.0
        for column in range(block.left, block.left + block.span + 1):
            product *= 1 + _tile_growth(search, packed, row, column, tile)
            tile += 1
        cost += TILE_BITS * _log1p(min(product, 1e37) - 1)
        if cost > limit:
            break
    return cost


_Choice = tuple[float, int, int]
"""A cost in bits, the candidate and the motion."""


@kernel
def _better(search: _Search, block: Block, best: _Choice, candidate: int, packed: int) -> _Choice:
    state, _, packed = code_change(
        PRICE, FREE, search.contexts, search.motion.base, block, search.candidates, candidate, packed
    )
    cost = state[2] / BIT
    cost += _error_cost(search, block, packed, best[0] - cost)
    return (cost, candidate, packed) if cost < best[0] else best


@inlined
def _descend(search: _Search, block: Block, best: _Choice, stride: int) -> _Choice:
    """To the best neighbour, in strides that halve."""
    came_from, strides = best[2], 0
    while stride >= unit_of(best[2]):
        start = best[2]
        for across, down in _DIRECTIONS:
            trial = amended(
                search.motion.base, centre(block), start, start & 3, stride * across, stride * down
            )
            if trial != came_from:
                best = _better(search, block, best, best[1], trial)
        came_from, strides = start, strides + 1
        if best[2] == start or strides == _MOST_STRIDES:
            stride, strides = stride // 2, 0
    return best


@inlined
def _best_change(search: _Search, block: Block, kept: float) -> _Choice:
    """Tries each candidate; then, if that is not good enough, the wide search, a descent and other kinds."""
    base, candidates, corner = search.motion.base, search.candidates, centre(block)
    best: _Choice = (kept + _SLACK, 0, int(np.int64(candidates[0])))
    for candidate in range(1, block.candidates):
        best = _better(search, block, best, candidate, int(np.int64(candidates[candidate])))
    if best[0] < _WORTH_SEARCHING:
        return best
    if block.span * BLOCK >= wide_search.SIDE:
        far = search.far[corner[0] * BLOCK // wide_search.SIDE, corner[1] * BLOCK // wide_search.SIDE]
        x, y = vector_at(base, best[2], *corner)
        if abs(far[0] - x) + abs(far[1] - y) > 3 * PHASES:
            trial = amended(base, corner, best[2], best[2] & CARRIED, far[0] - x, far[1] - y)
            best = _better(search, block, best, best[1], trial)
    best = _descend(search, block, best, _FIRST_STRIDES[block.tier])
    for change in (CARRIED, BLURRED):
        if change == BLURRED or block.span > 1:
            trial = amended(base, corner, best[2], best[2] & 3 ^ change, 0, 0)
            best = _better(search, block, best, best[1], trial)
    return best


@kernel
def _note_costs(search: _Search, block: Block, packed: int) -> None:
    tile = 0
    for row in range(block.top, block.top + block.span + 1):
        for column in range(block.left, block.left + block.span + 1):
            search.costs[row, column] = TILE_BITS * _log1p(_tile_growth(search, packed, row, column, tile))
            tile += 1


@kernel
def _measure(search: _Search) -> None:
    field = search.motion.field
    for top in range(0, field.shape[0], SPANS[0]):
        for left in range(0, field.shape[1], SPANS[0]):
            block = Block(0, top, left, SPANS[0], 0)
            _fill_wanted(search, block)
            _note_costs(search, block, int(np.int64(field[top, left])))


@kernel
def _search_tier(search: _Search, tier: int, choices: Ints, coarser: Ints) -> None:
    span, field = SPANS[tier], search.motion.field
    for row in range(choices.shape[0]):
        for column in range(choices.shape[1]):
            kept = 0.0
            for y in range(row * span, (row + 1) * span + 1):
                for x in range(column * span, (column + 1) * span + 1):
                    kept += search.costs[y, x]
            if kept < _WORTH_TRYING:
                continue
            block = block_at(field, tier, row, column, search.candidates)
            prices = search.contexts.prices[changed_context(block, choices, coarser, row, column)]
            _fill_wanted(search, block)
            cost, candidate, packed = _best_change(search, block, kept)
            if cost + (prices[1] - prices[0]) / BIT < kept and packed != search.candidates[0]:
                choices[row, column, CANDIDATE], choices[row, column, MOTION] = candidate, packed
                fill(field, block, packed)
                _note_costs(search, block, packed)
