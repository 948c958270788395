"""Adaptive binary contexts for side information, as in CABAC.

The same function writes a syntax element, reads it, or only adds up its price for an encoder's search.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from roadcast.codec.entropy.range_coder import FLAG_TOTAL, Bytes, Coder, State, code_flag
from roadcast.codec.jit import inlined

Counts = NDArray[np.int32]
"""For each context, how often its flag is unset and set."""

WRITE, READ, PRICE = range(3)
FREE: State = (0, 0, 0)
"""The state that pricing starts from. Its last entry adds up the price, in `BIT`s."""
BIT = 256
PRIOR_TOTAL = 4096
"""What a fitted prior's two counts add up to."""
LEARNING_STEP = 64
"""What a flag adds to its count, so a prior weighs as much as 64 flags."""
NUMBER_CONTEXTS = 12


class Contexts(NamedTuple):
    buffer: Bytes
    counts: Counts
    prices: Counts


class SideCoder:
    """A range coder with contexts that start from `prior`."""

    def __init__(self, coder: Coder, prior: Counts) -> None:
        prices = np.rint(BIT * np.log2(prior.sum(1, keepdims=True) / prior)).astype(np.int32)
        self.coder, self.contexts = coder, Contexts(coder.buffer, prior.copy(), prices)

    def run(self, code: Callable[..., State], *arguments: object) -> None:
        """`code` is a kernel that takes a mode, the coder's state and the contexts before `arguments`."""
        mode = READ if self.coder.decoding else WRITE
        self.coder.state = code(mode, self.coder.state, self.contexts, *arguments)


def even_prior(contexts: int) -> Counts:
    """It weighs as much as two flags."""
    return np.full((contexts, 2), LEARNING_STEP, np.int32)


@inlined
def code_bin(mode: int, state: State, contexts: Contexts, context: int, flag: bool) -> tuple[State, bool]:
    if mode == PRICE:
        return (0, 0, state[2] + contexts.prices[np.uint32(context), np.uint32(flag)]), flag
    counts = contexts.counts[context]
    chance = max(FLAG_TOTAL * np.int64(counts[1]) // (counts[0] + counts[1]), 1)
    state, flag = code_flag(mode == READ, state, contexts.buffer, chance, flag)
    counts[int(flag)] += LEARNING_STEP
    return state, flag


@inlined
def code_bits(mode: int, state: State, contexts: Contexts, count: int, value: int) -> tuple[State, int]:
    """The lowest `count` bits of `value`, the highest first, at even odds."""
    if mode == PRICE:
        return (0, 0, state[2] + BIT * count), value & (1 << count) - 1
    result = 0
    for bit in range(count - 1, -1, -1):
        state, one = code_flag(mode == READ, state, contexts.buffer, FLAG_TOTAL // 2, value >> bit & 1 == 1)
        result = 2 * result + one
    return state, result


@inlined
def code_unary(
    mode: int, state: State, contexts: Contexts, first: int, most: int, value: int
) -> tuple[State, int]:
    """From 0 to `most`, with the `most` contexts from `first` on."""
    for count in range(most):
        state, more = code_bin(mode, state, contexts, first + count, value > count)
        if not more:
            return state, count
    return state, most


@inlined
def code_natural(mode: int, state: State, contexts: Contexts, first: int, value: int) -> tuple[State, int]:
    """Exp-Golomb: the count of binary digits in unary, then the digits under the leading one."""
    digits = 0
    while value >> digits > 0:
        digits += 1
    state, digits = code_unary(mode, state, contexts, first, NUMBER_CONTEXTS, digits)
    if not digits:
        return state, 0
    state, rest = code_bits(mode, state, contexts, digits - 1, value)
    return state, (1 << digits - 1) + rest


@inlined
def code_signed(mode: int, state: State, contexts: Contexts, first: int, value: int) -> tuple[State, int]:
    state, size = code_natural(mode, state, contexts, first, abs(value))
    state, negative = code_bits(mode, state, contexts, int(size > 0), int(value < 0))
    return state, -size if negative else size
