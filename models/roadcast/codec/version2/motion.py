"""Motion, as three tiers of ever smaller blocks, and how it is read.

A block keeps what the tiers above made of its place, or is replaced from the earlier picture: moved
by a vector, or blurred where nothing there fits. Vectors count half pixels.
"""

import numpy as np
from numpy.typing import NDArray

from roadcast.codec.entropy.range_coder import FLAG_TOTAL, Bytes, Coder, State, code_flag
from roadcast.codec.jit import inlined, kernel

Tier = NDArray[np.int32]
"""For each block, a row of the columns below."""
Counts = NDArray[np.int32]

SIDES = (32, 16, 8)

ACTION, MV_X, MV_Y, PARENT_ACTION = range(4)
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


def read_tiers(coder: Coder, height: int, width: int) -> list[Tier]:
    tier = np.zeros((height // SIDES[0], width // SIDES[0], PARENT_ACTION + 1), np.int32)
    tiers, candidates = list[Tier](), np.zeros((MOST_CANDIDATES, 2), np.int32)
    for chances in _CHANCES:
        if tiers:  # each block starts by keeping its parent's vector
            tier = tier.repeat(2, 0).repeat(2, 1)
            tier[..., PARENT_ACTION], tier[..., ACTION] = tier[..., ACTION], KEEP
        counts = np.column_stack([64 - chances, chances])
        coder.state = _read_tier(coder.state, coder.buffer, tier, candidates, counts)
        tiers.append(tier)
    return tiers


@inlined
def _beside(tier: Tier, row: int, column: int, action: int) -> int:
    """How many of the blocks to the left and above do this."""
    return int(column > 0 and tier[row, column - 1, ACTION] == action) + int(
        row > 0 and tier[row - 1, column, ACTION] == action
    )


@inlined
def _add_candidate(candidates: NDArray[np.int32], count: int, across: int, down: int) -> int:
    for earlier in range(count):
        if candidates[earlier, 0] == across and candidates[earlier, 1] == down:
            return count
    candidates[count, 0], candidates[count, 1] = across, down
    return count + 1


@inlined
def _list_candidates(tier: Tier, row: int, column: int, candidates: NDArray[np.int32]) -> int:
    """The motion vector predictors of a block: its own so far, its neighbours', and none at all."""
    count = _add_candidate(candidates, 0, tier[row, column, MV_X], tier[row, column, MV_Y])
    for index in range(len(_NEIGHBOURS)):
        y, x = row + _NEIGHBOURS[index, 0], column + _NEIGHBOURS[index, 1]
        if count < MOST_CANDIDATES - 1 and 0 <= y < tier.shape[0] and 0 <= x < tier.shape[1]:
            count = _add_candidate(candidates, count, tier[y, x, MV_X], tier[y, x, MV_Y])
    return _add_candidate(candidates, count, 0, 0)


@inlined
def _flag(state: State, buffer: Bytes, counts: Counts, context: int) -> tuple[State, bool]:
    chance = max(FLAG_TOTAL * np.int64(counts[context, 1]) // (counts[context, 0] + counts[context, 1]), 1)
    state, flag = code_flag(True, state, buffer, chance, False)
    counts[context, int(flag)] += _LEARNING_STEP
    return state, flag


@inlined
def _number(state: State, buffer: Bytes, counts: Counts, axis: int, length: int) -> tuple[State, int]:
    """The count of binary digits in unary, going on from `length`; then the lower digits and the sign."""
    while length < _LONGEST_CODE:
        state, longer = _flag(state, buffer, counts, LONGER + axis * _LONGEST_CODE + length)
        if not longer:
            break
        length += 1
    value, negative = min(length, 1), False
    for _ in range(length - 1):
        state, one = code_flag(True, state, buffer, FLAG_TOTAL // 2, False)
        value = 2 * value + one
    if value:
        state, negative = code_flag(True, state, buffer, FLAG_TOTAL // 2, False)
    return state, -value if negative else value


@kernel
def _read_tier(
    state: State, buffer: Bytes, tier: Tier, candidates: NDArray[np.int32], counts: Counts
) -> State:
    for row in range(tier.shape[0]):
        for column in range(tier.shape[1]):
            block, blurred = tier[row, column], _beside(tier, row, column, BLUR)
            context = REPLACED + 3 * block[PARENT_ACTION] + _beside(tier, row, column, MOVE) + blurred
            state, flag = _flag(state, buffer, counts, context)
            if not flag:
                continue
            state, flag = _flag(state, buffer, counts, BLURRED + blurred)
            if flag:
                block[ACTION] = BLUR
                continue
            count, candidate, across, down = _list_candidates(tier, row, column, candidates), 0, 0, 0
            while candidate < count - 1:
                context = NEXT_CANDIDATE + (2 + candidate if candidate else min(count - 2, 2))
                state, flag = _flag(state, buffer, counts, context)
                if not flag:
                    break
                candidate += 1
            state, exact = _flag(state, buffer, counts, EXACT + min(candidate, 2))
            if not exact:
                state, across = _number(state, buffer, counts, 0, 0)
                state, down = _number(state, buffer, counts, 1, int(across == 0))
            block[ACTION] = MOVE
            block[MV_X] = min(max(candidates[candidate, 0] + across, -LONGEST_VECTOR), LONGEST_VECTOR)
            block[MV_Y] = min(max(candidates[candidate, 1] + down, -LONGEST_VECTOR), LONGEST_VECTOR)
    return state
