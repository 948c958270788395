"""Residual vector quantization (RVQ) and its arithmetic coding, in one loop that serves both directions.

The quantizer step shrinks from pass to pass. In each pass, a flag for every token says whether it gets
another codeword, scaled by that step; after a codeword, the token has another flag. Only integers decide
which probability table codes a flag or an index.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from roadcast.codec.entropy.codeword_search import Floats, SearchBooks, best_rd_gain, correlate, nearest
from roadcast.codec.entropy.range_coder import FLAG_TOTAL, Bytes, State, code_flag, code_symbol
from roadcast.codec.jit import inlined, kernel

Ints = NDArray[np.int32]

BIT_PRICE = 1 / 14
"""The Lagrange multiplier: the squared error, in squared steps, that one bit must remove. It sets the scale
of the codewords, which are trained under it."""

# A flag's context: its plane, the pass, the token's own past, and the codewords around it. These tables are
# part of the stream format, and docs/reference/stream-format.md spells them out.
PASS_GROUP = 4
_STAGES_SEEN = 3
_AGE_CLASS = np.array([0, 1, 2, 3, 4, 4, 5], np.int32)
_AGE_CLASSES = 6
OWN_CLASSES = 1 + _STAGES_SEEN * _AGE_CLASSES
_OWN_CLASS = np.array(
    [0 * _AGE_CLASS, *(1 + n * _AGE_CLASSES + _AGE_CLASS for n in range(_STAGES_SEEN))], np.uint8
)
_ACTIVITY_CLASS = np.searchsorted([1, 2, 4, 7, 11, 17, 26, 40, 62], np.arange(64), "right").astype(np.uint8)
ACTIVITY_CLASSES = 10
_NEAR_WEIGHTS = np.array(
    [[0, 0, 1, 0, 0], [0, 2, 4, 2, 0], [1, 5, 0, 5, 1], [0, 2, 4, 2, 0], [0, 0, 1, 0, 0]], np.int32
)

_SEARCH_ENERGY = 1.6
"""No codeword is worth its bits while a residual's energy, in squared steps, is below this."""

PAUSED, OUT_OF_ROOM, OUT_OF_PASSES = range(3)

STATE_COLUMNS = 8
# Columns of `Tokens.token_state`.
STAGE, LAST_PASS, NEAR, CROSS, HEAD_START, FIRST_INDEX, LAST_INDEX, CHOICE = range(STATE_COLUMNS)
# Columns of `Tokens.log`; the contexts of the index follow.
LOG_TOKEN, LOG_BOOK, LOG_INDEX, LOG_PASS, LOG_CONTEXTS = range(5)
CONTEXT_SLOTS = 2
# Entries of `Tokens.cursor`.
AT_PASS, AT_PLANE, AT_TOKEN, CODEWORD_COUNT = range(4)
# Columns of `Tokens.planes`.
START, ROWS, COLUMNS, STRIDE, FIRST_PASS, FIRST_BOOK, BOOKS = range(7)


class RvqTables(NamedTuple):
    """What both ends hold."""

    skips: bool
    """False: every token takes one unsigned codeword in each pass, and no flags are coded."""
    steps: Floats
    own_passes: Ints
    """By pass of the frame and head start: the pass that a token is in, or -1 if it sits this one out."""
    codebooks: Floats
    """Book, codeword, dimension."""
    search_books: SearchBooks
    costs: Floats
    flag_chances: NDArray[np.uint16]
    """Plane, pass group, own class, near class, cross class."""
    index_rows: Ints
    """Book, slot, context: a row of `index_totals`."""
    index_totals: Ints


class Tokens(NamedTuple):
    """One picture's state, which each call leaves ready for the next."""

    planes: Ints
    coded: Floats
    """The sum of each token's codewords so far."""
    residuals: Floats
    """Encoding: what is left to code."""
    energies: Floats
    """Of the residuals."""
    token_state: Ints
    onset_steps: Floats
    """Encoding: the largest step at which the token might take a codeword."""
    cursor: Ints
    """Where the last codeword was taken."""
    scratch: Floats
    scratch_bits: Ints
    rounded: NDArray[np.int16]
    rows: Ints
    log: Ints
    """A row for each codeword taken, as far as there is room."""
    flag_counts: Ints
    """`flag_chances`' shape and (unset, set), or empty."""


@inlined
def _add_scaled(vector: Floats, scale: float, codeword: Floats) -> float:
    """Gives the sum's energy."""
    energy = np.float32(0)
    for j in range(len(vector)):
        vector[j] += scale * codeword[j]
        energy += vector[j] * vector[j]
    return float(energy)


def onset_steps(energies: Floats) -> Floats:
    return np.asarray(np.sqrt(energies / np.float32(_SEARCH_ENERGY)))


@inlined
def _search(tables: RvqTables, tokens: Tokens, token: int, book: int, step: float) -> None:
    """Search once for each codeword: the choice stands until the step is small enough for it."""
    dots, costs = tokens.scratch[0], tables.costs[book]
    correlate(
        tokens.residuals[token], tokens.energies[token], tables.search_books, book, tokens.rounded, dots
    )
    if tables.skips:
        best = best_rd_gain(dots, costs, step, tokens.scratch[1], tokens.scratch_bits[1])
        tokens.token_state[token, CHOICE] = 2 * best + (dots[best] < 0)
        tokens.onset_steps[token] = 2 * abs(dots[best]) / costs[best]
    else:
        tokens.token_state[token, CHOICE] = nearest(dots, costs, step)


@inlined
def _is_worth_its_bits(
    tables: RvqTables, tokens: Tokens, token: int, book: int, step: float, chance: int
) -> bool:
    if tokens.token_state[token, CHOICE] < 0:
        _search(tables, tokens, token, book, step)
    gain = tables.costs[book, tokens.token_state[token, CHOICE] >> 1] * (tokens.onset_steps[token] / step - 1)
    return bool(gain > 0 and gain > BIT_PRICE * math.log2((FLAG_TOTAL - chance) / chance))


@inlined
def _neighbour_index(token_state: Ints, token: int, offset: int, before: bool, after: bool) -> int:
    if before and token_state[token - offset, STAGE]:
        return int(token_state[token - offset, FIRST_INDEX])
    return int(token_state[token + offset, FIRST_INDEX]) if after else -1


@inlined
def _tally(token_state: Ints, token: int, column: int, weight: int) -> None:
    token_state[np.uint64(token), column] += weight


@inlined
def _update_contexts(tokens: Tokens, plane: int, y: int, x: int) -> None:
    planes, token_state = tokens.planes, tokens.token_state
    stride = planes[plane, STRIDE]
    for other in range(len(planes)):
        start, rows, columns, size = (
            planes[other, START],
            planes[other, ROWS],
            planes[other, COLUMNS],
            planes[other, STRIDE],
        )
        if other == plane:
            for v in range(max(y - 2, 0), min(y + 3, rows)):
                for u in range(max(x - 2, 0), min(x + 3, columns)):
                    _tally(
                        token_state,
                        start + v * columns + u,
                        NEAR,
                        _NEAR_WEIGHTS[np.uint32(v - y + 2), np.uint32(u - x + 2)],
                    )
        elif size == stride:
            _tally(token_state, start + y * columns + x, CROSS, 7)
            for v, u in ((y, x - 1), (y, x + 1), (y - 1, x), (y + 1, x)):
                if 0 <= v < rows and 0 <= u < columns:
                    _tally(token_state, start + v * columns + u, CROSS, 1)
        elif size == 2 * stride:
            _tally(token_state, start + y // 2 * columns + x // 2, CROSS, 2)
        elif 2 * size == stride:
            for v in range(2 * y, 2 * y + 2):
                for u in range(2 * x, 2 * x + 2):
                    _tally(token_state, start + v * columns + u, CROSS, 2)


@inlined
def _code_codeword(
    decoding: bool,
    state: State,
    buffer: Bytes,
    tables: RvqTables,
    tokens: Tokens,
    plane: int,
    token: int,
    book: int,
    at: int,
) -> State:
    """Code the token's next index and apply its codeword, scaled for pass `at`."""
    token_state, planes = tokens.token_state, tokens.planes
    columns = planes[plane, COLUMNS]
    y, x = divmod(token - planes[plane, START], columns)
    previous = token_state[token, LAST_INDEX]
    if previous < 0:
        previous = _neighbour_index(token_state, token, 1, x > 0, x + 1 < columns)
    contexts = (
        previous + 1,
        _neighbour_index(token_state, token, columns, y > 0, y + 1 < planes[plane, ROWS]) + 1,
    )
    for slot in range(len(tokens.rows)):
        tokens.rows[slot] = tables.index_rows[book, slot, contexts[slot]]
    state, index = code_symbol(
        decoding, state, buffer, tables.index_totals, tokens.rows, token_state[token, CHOICE]
    )

    scale = -tables.steps[at] if tables.skips and index & 1 else tables.steps[at]
    codeword = tables.codebooks[book, index >> tables.skips]
    _add_scaled(tokens.coded[token], scale, codeword)
    if not decoding:
        tokens.energies[token] = _add_scaled(tokens.residuals[token], -scale, codeword)
        tokens.onset_steps[token] = math.sqrt(tokens.energies[token] / _SEARCH_ENERGY)

    if not token_state[token, STAGE]:
        token_state[token, FIRST_INDEX] = index
    token_state[token, STAGE] += 1
    token_state[token, LAST_PASS], token_state[token, LAST_INDEX], token_state[token, CHOICE] = at, index, -1
    _update_contexts(tokens, plane, y, x)
    if tokens.cursor[CODEWORD_COUNT] < len(tokens.log):
        entry = tokens.log[tokens.cursor[CODEWORD_COUNT]]
        entry[LOG_TOKEN], entry[LOG_BOOK], entry[LOG_INDEX], entry[LOG_PASS] = token, book, index, at
        entry[LOG_CONTEXTS], entry[LOG_CONTEXTS + 1] = contexts
    tokens.cursor[CODEWORD_COUNT] += 1
    return state


@inlined
def _book(planes: Ints, plane: int, taken: int) -> int:
    return int(planes[plane, FIRST_BOOK] + min(taken, planes[plane, BOOKS] - 1))


@inlined
def _next_set_flag(
    decoding: bool,
    state: State,
    buffer: Bytes,
    tables: RvqTables,
    tokens: Tokens,
    plane: int,
    start: int,
    end: int,
    this_pass: int,
    most_bytes: int,
) -> tuple[State, int]:
    """Code flags up to one that is set. Gives its token; `end` if there is none, or -1 for lack of room.

    Most of the coder's time goes here. Unsigned indices spare Numba its checks for negative ones.
    """
    token_state, first_pass = tokens.token_state, tokens.planes[plane, FIRST_PASS]
    own_passes = tables.own_passes[this_pass]
    if this_pass + len(own_passes) <= first_pass:  # not even the largest head start reaches the plane
        return state, end
    for token in range(np.uint64(start), np.uint64(end)):
        if own_passes[np.uint32(token_state[token, HEAD_START])] < first_pass:
            continue
        at = np.uint32(own_passes[np.uint32(token_state[token, HEAD_START])])
        if state[2] > most_bytes:
            return state, -1
        taken = token_state[token, STAGE]
        own = _OWN_CLASS[
            np.uint32(min(taken, _STAGES_SEEN)),
            np.uint32(min(at - token_state[token, LAST_PASS], len(_AGE_CLASS) - 1)),
        ]
        near = _ACTIVITY_CLASS[np.uint32(min(token_state[token, NEAR], len(_ACTIVITY_CLASS) - 1))]
        cross = _ACTIVITY_CLASS[np.uint32(min(token_state[token, CROSS], len(_ACTIVITY_CLASS) - 1))]
        context = np.uint32(plane), np.uint32(at // PASS_GROUP), own, near, cross
        chance, step = int(tables.flag_chances[context]), tables.steps[at]
        flag = (
            not decoding
            and step < tokens.onset_steps[token]
            and _is_worth_its_bits(tables, tokens, token, _book(tokens.planes, plane, taken), step, chance)
        )
        state, flag = code_flag(decoding, state, buffer, chance, flag)
        if len(tokens.flag_counts):
            tokens.flag_counts[context][int(flag)] += 1
        if flag:
            return state, int(np.int64(token))
    return state, end


@kernel
def code_passes(
    decoding: bool,
    state: State,
    buffer: Bytes,
    tables: RvqTables,
    tokens: Tokens,
    most_codewords: int,
    enough_bytes: Floats,
    most_bytes: int,
) -> tuple[State, int]:
    """Go on from the cursor. Returns the coder's state, and why it stopped.

    Stops after `most_codewords` codewords, or after the first that brings the buffer to `enough_bytes` of
    its pass. Short of `most_bytes`, or after the last pass, it stops for good.
    """
    planes, token_state, cursor = tokens.planes, tokens.token_state, tokens.cursor
    plane, token = int(cursor[AT_PLANE]), int(cursor[AT_TOKEN])
    for this_pass in range(cursor[AT_PASS], len(tables.steps)):
        while plane < len(planes):
            end = planes[plane, START] + planes[plane, ROWS] * planes[plane, COLUMNS]
            while True:
                if tables.skips:
                    state, token = _next_set_flag(
                        decoding, state, buffer, tables, tokens, plane, token, end, this_pass, most_bytes
                    )
                else:
                    while token < end and token_state[token, STAGE] > this_pass:
                        token += 1
                if token == end:
                    break
                if token < 0 or (not tables.skips and state[2] > most_bytes):
                    return state, OUT_OF_ROOM
                book = _book(planes, plane, token_state[token, STAGE])
                at = tables.own_passes[this_pass, token_state[token, HEAD_START]]
                if not (decoding or tables.skips):
                    _search(tables, tokens, token, book, tables.steps[at])
                state = _code_codeword(decoding, state, buffer, tables, tokens, plane, token, book, at)
                cursor[AT_PASS], cursor[AT_PLANE], cursor[AT_TOKEN] = this_pass, plane, token
                most_codewords -= 1
                if not most_codewords or state[2] >= enough_bytes[this_pass]:
                    return state, PAUSED
            plane += 1
        plane, token = 0, 0
    return state, OUT_OF_PASSES
