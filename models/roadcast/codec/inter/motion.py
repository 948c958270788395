"""The motion field, and how it is coded.

Each block of 8x8 pixels has a *motion*: a source picture, a base field, and an offset to that field's
vectors. The base field is zero, or the reference's own vectors, smoothed. So a drive's zoom is paid for
once and then carried from frame to frame, and an offset only says what has changed since.

Tiers of ever smaller blocks overwrite the field. A block keeps what it has, or merges with a candidate,
which it may amend.
"""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from roadcast.codec.entropy.adaptive import (
    NUMBER_CONTEXTS,
    Contexts,
    SideCoder,
    code_bin,
    code_signed,
    code_unary,
)
from roadcast.codec.entropy.range_coder import State
from roadcast.codec.jit import inlined, kernel

Ints = NDArray[np.int32]
Field = Ints
"""A packed motion for each block of the finest tier."""
Vectors = NDArray[np.int16]
"""Across and down, in `PHASES` of a pixel, for each corner of the finest tier's blocks."""

BLOCK = 8
SPANS = (8, 4, 2, 1)
"""By tier, a block's side in those of the finest."""
PHASES = 16
BLURRED, CARRIED = 1, 2
"""A motion's *kind* is a set of these: its source is the blurred reference; it has a base."""
MOST_CANDIDATES = 6
LONGEST_VECTOR = 4095
MOTION, CANDIDATE = range(2)
"""Columns of a tier's choices. The candidate is -1 for a block that keeps what it has."""

_NEIGHBOURS = ((0, -1), (-1, 0), (0, 1), (1, 0), (-1, 1))
_SMOOTHING = np.array([1, 6, 15, 20, 15, 6, 1], np.int32)

_CHANGED = 0
_CANDIDATE = _CHANGED + 2 * 3 * 3
_AMENDED = _CANDIDATE + (MOST_CANDIDATES - 1) ** 2
_KIND = _AMENDED + MOST_CANDIDATES
_OFFSET = _KIND + 4
_TIER_CONTEXTS = _OFFSET + 2 * 3 * NUMBER_CONTEXTS
CONTEXTS = len(SPANS) * _TIER_CONTEXTS


class Motion(NamedTuple):
    field: Field
    base: Vectors

    @classmethod
    def starting_from(cls, base: Vectors | None, height: int, width: int) -> "Motion":
        rows, columns = height // BLOCK, width // BLOCK
        field = np.full((rows, columns), 0 if base is None else CARRIED, np.int32)
        return cls(field, np.zeros((rows + 1, columns + 1, 2), np.int16) if base is None else base)

    def vectors(self) -> Vectors:
        """At each corner, the mean of its four blocks'."""
        vectors = np.empty_like(self.base)
        _corner_vectors(self, vectors)
        return vectors

    def blank_choices(self) -> list[Ints]:
        rows, columns = self.field.shape
        return [np.full((rows // span, columns // span, 2), -1, np.int32) for span in SPANS]

    def code(self, coder: SideCoder, tiers: list[Ints]) -> None:
        """Writes the choices in `tiers`, or reads them. Either way, the field takes them on."""
        candidates = np.zeros(MOST_CANDIDATES, np.int32)
        for tier, choices in enumerate(tiers):
            coder.run(_code_tier, self, tier, choices, tiers[max(tier - 1, 0)], candidates)


def next_base(vectors: Vectors) -> Vectors:
    """Reading the next frame depends on it, so it is made in integers alone."""
    cleaned = cv2.merge([cv2.medianBlur(axis, 5) for axis in cv2.split(vectors)])
    base = np.empty_like(vectors)
    _move_and_smooth(np.asarray(cleaned, np.int16), np.zeros((2, *vectors.shape), np.int32), base)
    return base


@inlined
def _within(value: int, least: int, most: int) -> int:
    return min(max(value, least), most)


@kernel
def _move_and_smooth(vectors: Vectors, scratch: Ints, base: Vectors) -> None:
    (rows, columns, _), moved, sums = vectors.shape, scratch[0], scratch[1]
    pitch, reach = BLOCK * PHASES, len(_SMOOTHING) // 2
    for y in range(rows):
        for x in range(columns):
            v = _within(y + (vectors[y, x, 1] + pitch // 2) // pitch, 0, rows - 1)
            u = _within(x + (vectors[y, x, 0] + pitch // 2) // pitch, 0, columns - 1)
            moved[y, x, 0], moved[y, x, 1] = vectors[v, u, 0], vectors[v, u, 1]
        for x in range(columns):
            for tap in range(len(_SMOOTHING)):
                u = _within(x + tap - reach, 0, columns - 1)
                sums[y, x, 0] += _SMOOTHING[tap] * moved[y, u, 0]
                sums[y, x, 1] += _SMOOTHING[tap] * moved[y, u, 1]
    for y in range(rows):
        for x in range(columns):
            across = down = 1 << 11
            for tap in range(len(_SMOOTHING)):
                v = _within(y + tap - reach, 0, rows - 1)
                across += _SMOOTHING[tap] * sums[v, x, 0]
                down += _SMOOTHING[tap] * sums[v, x, 1]
            base[y, x, 0], base[y, x, 1] = across >> 12, down >> 12


@inlined
def motion_of(field: Field, row: int, column: int, block: int) -> int:
    """Of one of a corner's four blocks, in raster order. Past the field's edge it is the nearest one's."""
    y = _within(row - 1 + (block >> 1), 0, field.shape[0] - 1)
    x = _within(column - 1 + (block & 1), 0, field.shape[1] - 1)
    return int(field[np.uint32(y), np.uint32(x)])


@inlined
def vector_at(base: Vectors, packed: int, row: int, column: int) -> tuple[int, int]:
    across, down = (packed >> 2 & 0x1FFF ^ 0x1000) - 0x1000, packed >> 15
    if packed & CARRIED:
        across += base[np.uint32(row), np.uint32(column), 0]
        down += base[np.uint32(row), np.uint32(column), 1]
    return int(across), int(down)


@kernel
def _corner_vectors(motion: Motion, vectors: Vectors) -> None:
    for row in range(vectors.shape[0]):
        for column in range(vectors.shape[1]):
            across = down = 2
            for block in range(4):
                x, y = vector_at(motion.base, motion_of(motion.field, row, column, block), row, column)
                across, down = across + x, down + y
            vectors[row, column, 0] = _within(across >> 2, -LONGEST_VECTOR, LONGEST_VECTOR)
            vectors[row, column, 1] = _within(down >> 2, -LONGEST_VECTOR, LONGEST_VECTOR)


@inlined
def amended(base: Vectors, corner: tuple[int, int], packed: int, kind: int, across: int, down: int) -> int:
    """Of another kind, and with its vector at this corner moved by so much."""
    (x, y), (base_x, base_y) = vector_at(base, packed, *corner), vector_at(base, kind, *corner)
    x = _within(x + across - base_x, -LONGEST_VECTOR, LONGEST_VECTOR)
    y = _within(y + down - base_y, -LONGEST_VECTOR, LONGEST_VECTOR)
    return int(kind | (x & 0x1FFF) << 2 | y << 15)


@inlined
def unit_of(packed: int) -> int:
    """What offsets are coded in: quarter pixels, or for the blurred reference four pixels."""
    return 4 * PHASES if packed & BLURRED else PHASES // 4


class Block(NamedTuple):
    tier: int
    top: int
    left: int
    span: int
    candidates: int
    """How many it has."""


@inlined
def centre(block: Block) -> tuple[int, int]:
    return block.top + block.span // 2, block.left + block.span // 2


@inlined
def block_at(field: Field, tier: int, row: int, column: int, candidates: Ints) -> Block:
    """Lists its candidates too: its own motion, its neighbours', and standing still. None comes twice."""
    span = SPANS[tier]
    top, left = row * span, column * span
    candidates[0], count = field[top, left], 1
    for down, across in _NEIGHBOURS:
        y, x = top + down * span, left + across * span
        if count < MOST_CANDIDATES - 1 and 0 <= y < field.shape[0] and 0 <= x < field.shape[1]:
            count = _add_candidate(candidates, count, field[y, x])
    return Block(tier, top, left, span, _add_candidate(candidates, count, 0))


@inlined
def _add_candidate(candidates: Ints, count: int, packed: int) -> int:
    for earlier in range(count):
        if candidates[earlier] == packed:
            return count
    candidates[count] = packed
    return count + 1


@inlined
def changed_context(block: Block, choices: Ints, coarser: Ints, row: int, column: int) -> int:
    beside = int(column > 0 and choices[row, column - 1, CANDIDATE] >= 0)
    beside += int(row > 0 and choices[row - 1, column, CANDIDATE] >= 0)
    parent = int(block.tier > 0 and coarser[row >> 1, column >> 1, CANDIDATE] >= 0)
    return block.tier * _TIER_CONTEXTS + _CHANGED + 9 * parent + 3 * beside + min(block.candidates >> 1, 2)


@inlined
def code_change(
    mode: int,
    state: State,
    contexts: Contexts,
    base: Vectors,
    block: Block,
    candidates: Ints,
    candidate: int,
    packed: int,
) -> tuple[State, int, int]:
    """A block's candidate, and its motion, which lies a whole number of units from the candidate's."""
    first, last = block.tier * _TIER_CONTEXTS, block.candidates - 1
    context = first + _CANDIDATE + (MOST_CANDIDATES - 1) * (last - 1)
    state, candidate = code_unary(mode, state, contexts, context, last, candidate)
    start = int(candidates[candidate])
    if candidate:
        state, is_amended = code_bin(mode, state, contexts, first + _AMENDED + candidate, packed != start)
        if not is_amended:
            return state, candidate, start
    state, blurred = code_bin(mode, state, contexts, first + _KIND + (start & 1), packed & BLURRED > 0)
    state, has_base = code_bin(
        mode, state, contexts, first + _KIND + 2 + (start >> 1 & 1), packed & CARRIED > 0
    )
    kind = BLURRED * blurred + CARRIED * has_base
    (x, y), (old_x, old_y) = vector_at(base, packed, *centre(block)), vector_at(base, start, *centre(block))
    first, unit = first + _OFFSET + 3 * NUMBER_CONTEXTS * int(kind != start & 3), unit_of(kind)
    state, across = code_signed(mode, state, contexts, first, (x - old_x) // unit)
    first += NUMBER_CONTEXTS * (1 + int(across != 0))
    state, down = code_signed(mode, state, contexts, first, (y - old_y) // unit)
    return state, candidate, amended(base, centre(block), start, kind, across * unit, down * unit)


@inlined
def fill(field: Field, block: Block, packed: int) -> None:
    for y in range(block.top, block.top + block.span):
        for x in range(block.left, block.left + block.span):
            field[y, x] = packed


@kernel
def _code_tier(
    mode: int,
    state: State,
    contexts: Contexts,
    motion: Motion,
    tier: int,
    choices: Ints,
    coarser: Ints,
    candidates: Ints,
) -> State:
    for row in range(choices.shape[0]):
        for column in range(choices.shape[1]):
            block, choice = block_at(motion.field, tier, row, column, candidates), choices[row, column]
            context = changed_context(block, choices, coarser, row, column)
            state, changed = code_bin(mode, state, contexts, context, choice[CANDIDATE] >= 0)
            if changed:
                state, choice[CANDIDATE], choice[MOTION] = code_change(
                    mode, state, contexts, motion.base, block, candidates, choice[CANDIDATE], choice[MOTION]
                )
                fill(motion.field, block, choice[MOTION])
    return state
