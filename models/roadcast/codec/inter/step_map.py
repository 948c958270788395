"""A predicted frame's step map: for each cell, by how many passes its quantizer step is finer."""

import math

import numpy as np
from numpy.typing import NDArray

from roadcast.codec.entropy.adaptive import BIT, FREE, PRICE, Contexts, SideCoder, code_bin, code_unary
from roadcast.codec.entropy.codeword_search import Floats
from roadcast.codec.entropy.range_coder import State
from roadcast.codec.inter import motion
from roadcast.codec.jit import inlined, kernel

StepMap = NDArray[np.uint8]

LEVELS = 12
PASS_GAIN = 10**0.22
"""Each pass of a quantizer divides the squared step by this: 2.2 dB. Finer passes only take longer."""

_AS_BEFORE = motion.CONTEXTS
_AS_LEFT = _AS_BEFORE + 2 * 32
_AS_ABOVE = _AS_LEFT + 2 * 4
_RISES = _AS_ABOVE + 2 * 2
_DISTANCE = _RISES + 2 * 5
CONTEXTS = _DISTANCE + 2 * LEVELS
"""With those of motion."""

_NO_MAP = np.zeros((0, 0), np.uint8)


def code_step_map(coder: SideCoder, levels: StepMap, earlier: StepMap | None) -> StepMap:
    """Write `levels`, or read into it."""
    coder.run(_code_map, levels, _NO_MAP if earlier is None else earlier)
    return levels


def choose_step_map(
    wanted: Floats, errors: Floats, bit_price: float, contexts: Contexts, earlier: StepMap | None
) -> tuple[StepMap, float]:
    """The levels that are worth their bits, and those bits. `errors` is each cell's, in squared steps.

    A cell with little error is not coded at any level, so it takes whichever is cheapest to send.
    """
    levels = np.zeros(wanted.shape, np.uint8)
    return levels, _choose(
        contexts, wanted, errors, bit_price, levels, _NO_MAP if earlier is None else earlier
    )


@inlined
def _around(levels: StepMap, earlier: StepMap, y: int, x: int) -> tuple[int, int, int, int]:
    """The level that the cell had, those to its left and above, and which of those two have changed."""
    above = int(levels[y - 1, x]) if y else int(levels[y, x - 1]) if x else 0
    left = int(levels[y, x - 1]) if x else above
    if not earlier.size:
        return left, left, above, 4
    changed = int(x > 0 and left != earlier[y, x - 1]) + 2 * int(y > 0 and above != earlier[y - 1, x])
    return int(earlier[y, x]), left, above, changed


@inlined
def _code_level(
    mode: int, state: State, contexts: Contexts, around: tuple[int, int, int, int], level: int
) -> tuple[State, int]:
    before, left, above, changed = around
    fresh, changed = changed >> 2, changed & 3
    context = 32 * fresh + 8 * changed + 4 * (left == before) + 2 * (above == before) + (left == above)
    state, is_same = code_bin(mode, state, contexts, _AS_BEFORE + context, level == before)
    if is_same:
        return state, before
    if left != before:
        context = _AS_LEFT + 4 * (changed & 1) + 2 * (above == before) + (left == above)
        state, is_same = code_bin(mode, state, contexts, context, level == left)
        if is_same:
            return state, left
    if above not in (before, left):
        context = _AS_ABOVE + 2 * fresh + (changed >> 1)
        state, is_same = code_bin(mode, state, contexts, context, level == above)
        if is_same:
            return state, above
    context = _RISES + 5 * fresh + min(max(left + above - 2 * before, -2), 2) + 2
    state, rises = code_bin(mode, state, contexts, context, level > before)
    context = _DISTANCE + LEVELS * rises
    state, distance = code_unary(mode, state, contexts, context, LEVELS - 2, abs(level - before) - 1)
    return state, min(before + distance + 1, LEVELS - 1) if rises else max(before - distance - 1, 0)


@kernel
def _code_map(mode: int, state: State, contexts: Contexts, levels: StepMap, earlier: StepMap) -> State:
    for y in range(levels.shape[0]):
        for x in range(levels.shape[1]):
            around = _around(levels, earlier, y, x)
            state, levels[y, x] = _code_level(mode, state, contexts, around, int(np.int64(levels[y, x])))
    return state


_GAINS = PASS_GAIN ** np.arange(LEVELS)


@kernel
def _choose(
    contexts: Contexts, wanted: Floats, errors: Floats, bit_price: float, levels: StepMap, earlier: StepMap
) -> float:
    """Coding an error x, in squared steps, takes `log(1 + x) - x / (1 + x)` and leaves `x / (1 + x)`."""
    bits = 0.0
    for y in range(wanted.shape[0]):
        for x in range(wanted.shape[1]):
            around, least = _around(levels, earlier, y, x), 1e30
            nearest, weighted = min(round(wanted[y, x]), LEVELS - 1), errors[y, x] * PASS_GAIN ** wanted[y, x]
            for level in (around[0], around[1], around[2], nearest):
                error = errors[y, x] * _GAINS[level]
                cost = math.log(1 + error) + (weighted - error) / (1 + error)
                cost += bit_price * _code_level(PRICE, FREE, contexts, around, level)[0][2] / BIT
                if cost < least:
                    least, levels[y, x] = cost, level
            bits += _code_level(PRICE, FREE, contexts, around, int(np.int64(levels[y, x])))[0][2] / BIT
    return bits
