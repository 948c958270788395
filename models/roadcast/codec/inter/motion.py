"""Motion, as three tiers of ever smaller blocks, and how it is coded.

A block keeps what the tiers above made of its place, or is replaced from the earlier picture: moved
by a vector, or blurred where nothing there fits. Vectors count half pixels.
"""

from functools import cache

import cv2
import numpy as np
from numpy.typing import NDArray

from roadcast.codec.entropy.codeword_search import Floats
from roadcast.codec.entropy.range_coder import FLAG_TOTAL, Bytes, Coder, State, code_flag
from roadcast.codec.jit import inlined, kernel
from roadcast.codec.picture import CELL

Tier = NDArray[np.int32]
"""For each block, a row of the columns below."""
Counts = NDArray[np.int32]

SIDES = (32, 16, 8)

ACTION, MV_X, MV_Y, PARENT_ACTION, CANDIDATE = range(5)
KEEP, MOVE, BLUR = range(3)

MOST_CANDIDATES = 5
_NEIGHBOURS = np.array([(0, -1), (-1, 0), (-1, 1), (0, 1), (1, 0), (-1, -1)], np.int32)
_LONGEST_CODE = 9
LONGEST_VECTOR = (1 << _LONGEST_CODE - 1) - 1

# The first context of each kind of flag.
REPLACED, BLURRED, NEXT_CANDIDATE, EXACT, LONGER = 0, 9, 12, 18, 21
_CHANCES = np.array(
    [
        [7, 41, 62, 32, 32, 32, 32, 32, 32, 1, 22, 53, 60, 62, 62, 24, 16, 32, 1, 31, 28,
         48, 51, 45, 40, 37, 35, 27, 9, 1, 37, 44, 38, 36, 32, 26, 12, 1, 6],
        [1, 12, 40, 6, 32, 49, 1, 23, 49, 2, 23, 44, 40, 44, 41, 24, 26, 11, 29, 58, 58,
         42, 42, 29, 22, 15, 4, 5, 16, 32, 31, 37, 26, 20, 16, 2, 10, 16, 32],
        [1, 19, 38, 3, 25, 41, 5, 30, 46, 3, 32, 46, 37, 52, 53, 20, 17, 6, 47, 61, 62,
         34, 45, 28, 17, 8, 2, 21, 32, 32, 24, 41, 28, 18, 8, 3, 16, 32, 32],
    ],
    np.int32,
)  # fmt: skip
"""By tier and context, the chance in 64ths that a flag is set before any has been seen. They are part of the
stream format."""
_LEARNING_STEP = 3


@cache
def _first_counts(tier: int) -> Counts:
    return np.column_stack([64 - _CHANCES[tier], _CHANCES[tier]])


def first_counts(tier: int) -> Counts:
    return _first_counts(tier).copy()


def by_cell(finest: Tier) -> Floats:
    """The mean vector of each cell of the focus map, in cells."""
    vectors = finest[..., MV_X : MV_Y + 1].astype(np.float32)
    scale = SIDES[-1] / CELL
    return np.asarray(
        cv2.resize(vectors, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA) / (2 * CELL)
    )


def blank_tier(height: int, width: int, above: list[Tier]) -> Tier:
    """The next tier, in which each block keeps its parent's vector."""
    if not above:
        return np.zeros((height // SIDES[0], width // SIDES[0], CANDIDATE + 1), np.int32)
    parents = above[-1].copy()
    parents[..., PARENT_ACTION], parents[..., ACTION] = above[-1][..., ACTION], KEEP
    return parents.repeat(2, 0).repeat(2, 1)


def write_tiers(coder: Coder, tiers: list[Tier]) -> None:
    _code(coder, SIDES[0] * tiers[0].shape[0], SIDES[0] * tiers[0].shape[1], tiers)


def read_tiers(coder: Coder, height: int, width: int) -> list[Tier]:
    return _code(coder, height, width, None)


def _code(coder: Coder, height: int, width: int, chosen: list[Tier] | None) -> list[Tier]:
    tiers: list[Tier] = []
    candidates = np.zeros((MOST_CANDIDATES, 2), np.int32)
    for number in range(len(SIDES)):
        known = blank_tier(height, width, tiers)
        to_write = chosen[number] if chosen else known
        coder.state = _code_tier(
            coder.decoding, coder.state, coder.buffer, to_write, known, candidates, first_counts(number)
        )
        tiers.append(known)
    return tiers


@inlined
def _beside(tier: Tier, row: int, column: int, action: int) -> int:
    """How many of the blocks to the left and above do this."""
    return int(column > 0 and tier[row, column - 1, ACTION] == action) + int(
        row > 0 and tier[row - 1, column, ACTION] == action
    )


@inlined
def flag_contexts(tier: Tier, row: int, column: int) -> tuple[int, int]:
    """For whether the block is replaced, and whether it is blurred."""
    blurred = _beside(tier, row, column, BLUR)
    replaced = _beside(tier, row, column, MOVE) + blurred
    return REPLACED + 3 * tier[row, column, PARENT_ACTION] + replaced, BLURRED + blurred


@inlined
def _add_candidate(candidates: NDArray[np.int32], count: int, across: int, down: int) -> int:
    for earlier in range(count):
        if candidates[earlier, 0] == across and candidates[earlier, 1] == down:
            return count
    candidates[count, 0], candidates[count, 1] = across, down
    return count + 1


@inlined
def list_mv_candidates(tier: Tier, row: int, column: int, candidates: NDArray[np.int32]) -> int:
    """The motion vector predictors of a block: its own so far, its neighbours', and none at all."""
    count = _add_candidate(candidates, 0, tier[row, column, MV_X], tier[row, column, MV_Y])
    for index in range(len(_NEIGHBOURS)):
        y, x = row + _NEIGHBOURS[index, 0], column + _NEIGHBOURS[index, 1]
        if count < MOST_CANDIDATES - 1 and 0 <= y < tier.shape[0] and 0 <= x < tier.shape[1]:
            count = _add_candidate(candidates, count, tier[y, x, MV_X], tier[y, x, MV_Y])
    return _add_candidate(candidates, count, 0, 0)


@inlined
def candidate_context(candidate: int, count: int) -> int:
    return NEXT_CANDIDATE + (min(count - 2, 2) if candidate == 0 else 2 + candidate)


@inlined
def _counted(
    decoding: bool, state: State, buffer: Bytes, counts: Counts, context: int, flag: bool
) -> tuple[State, bool]:
    chance = max(FLAG_TOTAL * np.int64(counts[context, 1]) // (counts[context, 0] + counts[context, 1]), 1)
    state, flag = code_flag(decoding, state, buffer, chance, flag)
    counts[context, int(flag)] += _LEARNING_STEP
    return state, flag


@inlined
def _code_number(
    decoding: bool, state: State, buffer: Bytes, counts: Counts, axis: int, length: int, number: int
) -> tuple[State, int]:
    """The count of binary digits in unary, going on from `length`; then the lower digits and the sign."""
    while length < _LONGEST_CODE:
        context = LONGER + axis * _LONGEST_CODE + length
        state, longer = _counted(decoding, state, buffer, counts, context, abs(number) >> length > 0)
        if not longer:
            break
        length += 1
    value = min(length, 1)
    for digit in range(length - 2, -1, -1):
        state, one = code_flag(decoding, state, buffer, FLAG_TOTAL // 2, abs(number) >> digit & 1 == 1)
        value = 2 * value + one
    negative = False
    if value:
        state, negative = code_flag(decoding, state, buffer, FLAG_TOTAL // 2, number < 0)
    return state, -value if negative else value


@kernel
def _code_tier(
    decoding: bool,
    state: State,
    buffer: Bytes,
    chosen: Tier,
    known: Tier,
    candidates: NDArray[np.int32],
    counts: Counts,
) -> State:
    """`known` starts blank, and ends as `chosen`, which decoding ignores."""
    for row in range(known.shape[0]):
        for column in range(known.shape[1]):
            chosen_block, block = chosen[row, column], known[row, column]
            replaced, blurred = flag_contexts(known, row, column)
            state, flag = _counted(decoding, state, buffer, counts, replaced, chosen_block[ACTION] != KEEP)
            if not flag:
                continue
            state, flag = _counted(decoding, state, buffer, counts, blurred, chosen_block[ACTION] == BLUR)
            if flag:
                block[ACTION] = BLUR
                continue
            count, candidate = list_mv_candidates(known, row, column, candidates), 0
            while candidate < count - 1:
                state, flag = _counted(
                    decoding,
                    state,
                    buffer,
                    counts,
                    candidate_context(candidate, count),
                    chosen_block[CANDIDATE] > candidate,
                )
                if not flag:
                    break
                candidate += 1
            across, down = (
                chosen_block[MV_X] - candidates[candidate, 0],
                chosen_block[MV_Y] - candidates[candidate, 1],
            )
            state, exact = _counted(
                decoding, state, buffer, counts, EXACT + min(candidate, 2), across == down == 0
            )
            if exact:
                across = down = 0
            else:
                state, across = _code_number(decoding, state, buffer, counts, 0, 0, across)
                state, down = _code_number(decoding, state, buffer, counts, 1, int(across == 0), down)
            block[ACTION] = MOVE
            block[MV_X] = min(max(candidates[candidate, 0] + across, -LONGEST_VECTOR), LONGEST_VECTOR)
            block[MV_Y] = min(max(candidates[candidate, 1] + down, -LONGEST_VECTOR), LONGEST_VECTOR)
    return state
