"""The walk over passes and tokens that quantizes and codes, or decodes, in one go.

In each pass every token is asked, until it declines, whether it takes another codeword scaled by that
pass's step. Only integers decide which table codes an answer.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from roadcast.codec.entropy.codeword_search import Floats, best_paying, correlate, nearest
from roadcast.codec.entropy.range_coder import FLAG_TOTAL, Bytes, State, code_flag, code_symbol
from roadcast.codec.jit import inlined, kernel

Ints = NDArray[np.int32]

BIT_PRICE = 1 / 14
"""The squared error, in squared steps, that one bit must remove."""

# A flag's context: its plane, the pass, the token's own past, and the codewords taken around it.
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
"""No codeword pays while a residual's energy, in squared steps, is below this."""

PAUSED, OUT_OF_ROOM, OUT_OF_PASSES = range(3)

# Columns of `Tokens.facts`.
TAKEN, LAST_PASS, NEAR, CROSS, HEAD_START, FIRST_INDEX, LAST_INDEX, CHOICE = range(8)
# Columns of `Tokens.log`; the contexts of the index follow.
LOG_TOKEN, LOG_BOOK, LOG_INDEX, LOG_PASS, LOG_CONTEXTS = range(5)
CONTEXT_SLOTS = 2
# Entries of `Tokens.cursor`.
AT_PASS, AT_PLANE, AT_TOKEN, TAKES = range(4)
# Columns of `Tokens.planes`.
START, ROWS, COLUMNS, STRIDE, FIRST_PASS, FIRST_BOOK, BOOKS = range(7)


class Tables(NamedTuple):
    """What both ends hold."""

    skips: bool
    """False: every token takes one unsigned codeword in each pass, and no flags are coded."""
    steps: Floats
    codebooks: Floats
    """Book, codeword, dimension."""
    columns: Floats
    """The same, with each book transposed for the search."""
    costs: Floats
    flag_chances: NDArray[np.uint16]
    """Plane, pass group, own class, near class, cross class."""
    index_rows: Ints
    """Book, slot, context: a row of `index_totals`."""
    index_totals: Ints


class Tokens(NamedTuple):
    """One picture's state, which a walk leaves ready for the next."""

    planes: Ints
    values: Floats
    """Encoding, what is left to code; decoding, the sum of the codewords so far."""
    facts: Ints
    wake: Floats
    """Encoding: the largest step at which the token might take a codeword."""
    cursor: Ints
    """Where the last codeword was taken."""
    scratch: Floats
    scratch_bits: Ints
    rows: Ints
    log: Ints
    """A row for each codeword taken, as far as there is room."""
    flag_counts: Ints
    """`flag_chances`' shape and (unset, set), or empty."""


@inlined
def _energy(vector: Floats) -> float:
    total = np.float32(0)
    for j in range(len(vector)):
        total += vector[j] * vector[j]
    return float(total)


@kernel
def set_wake(values: Floats, wake: Floats) -> None:
    for token in range(len(values)):
        wake[token] = math.sqrt(_energy(values[token]) / _SEARCH_ENERGY)


@inlined
def _choose(tables: Tables, tokens: Tokens, token: int, book: int, step: float) -> None:
    """Search once for each codeword: the choice stands until the step is small enough for it."""
    dots, costs = tokens.scratch[0], tables.costs[book]
    correlate(tokens.values[token], tables.columns[book], dots)
    if tables.skips:
        best = best_paying(dots, costs, step, tokens.scratch[1], tokens.scratch_bits[1])
        tokens.facts[token, CHOICE] = 2 * best + (dots[best] < 0)
        tokens.wake[token] = 2 * abs(dots[best]) / costs[best]
    else:
        tokens.facts[token, CHOICE] = nearest(dots, costs, step)


@inlined
def _pays(tables: Tables, tokens: Tokens, token: int, book: int, step: float, chance: int) -> bool:
    if tokens.facts[token, CHOICE] < 0:
        _choose(tables, tokens, token, book, step)
    gain = tables.costs[book, tokens.facts[token, CHOICE] >> 1] * (tokens.wake[token] / step - 1)
    return bool(gain > 0 and gain > BIT_PRICE * math.log2((FLAG_TOTAL - chance) / chance))


@inlined
def _neighbour_index(facts: Ints, token: int, offset: int, before: bool, after: bool) -> int:
    if before and facts[token - offset, TAKEN]:
        return int(facts[token - offset, FIRST_INDEX])
    return int(facts[token + offset, FIRST_INDEX]) if after else -1


@inlined
def _tally(facts: Ints, token: int, column: int, weight: int) -> None:
    facts[np.uint64(token), column] += weight


@inlined
def _tell_neighbours(tokens: Tokens, plane: int, y: int, x: int) -> None:
    planes, facts = tokens.planes, tokens.facts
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
                        facts,
                        start + v * columns + u,
                        NEAR,
                        _NEAR_WEIGHTS[np.uint32(v - y + 2), np.uint32(u - x + 2)],
                    )
        elif size == stride:
            _tally(facts, start + y * columns + x, CROSS, 7)
            for v, u in ((y, x - 1), (y, x + 1), (y - 1, x), (y + 1, x)):
                if 0 <= v < rows and 0 <= u < columns:
                    _tally(facts, start + v * columns + u, CROSS, 1)
        elif size == 2 * stride:
            _tally(facts, start + y // 2 * columns + x // 2, CROSS, 2)
        elif 2 * size == stride:
            for v in range(2 * y, 2 * y + 2):
                for u in range(2 * x, 2 * x + 2):
                    _tally(facts, start + v * columns + u, CROSS, 2)


@inlined
def _take(
    decoding: bool,
    state: State,
    buffer: Bytes,
    tables: Tables,
    tokens: Tokens,
    plane: int,
    token: int,
    book: int,
    at: int,
) -> State:
    """Code the token's next index and apply its codeword, scaled for pass `at`."""
    facts, planes = tokens.facts, tokens.planes
    columns = planes[plane, COLUMNS]
    y, x = divmod(token - planes[plane, START], columns)
    previous = facts[token, LAST_INDEX]
    if previous < 0:
        previous = _neighbour_index(facts, token, 1, x > 0, x + 1 < columns)
    contexts = previous + 1, _neighbour_index(facts, token, columns, y > 0, y + 1 < planes[plane, ROWS]) + 1
    for slot in range(len(tokens.rows)):
        tokens.rows[slot] = tables.index_rows[book, slot, contexts[slot]]
    state, index = code_symbol(
        decoding, state, buffer, tables.index_totals, tokens.rows, facts[token, CHOICE]
    )

    scale = tables.steps[at] if decoding else -tables.steps[at]
    if tables.skips and index & 1:
        scale = -scale
    value, codeword = tokens.values[token], tables.codebooks[book, index >> tables.skips]
    for j in range(len(value)):
        value[j] += scale * codeword[j]
    if not decoding:
        tokens.wake[token] = math.sqrt(_energy(value) / _SEARCH_ENERGY)

    if not facts[token, TAKEN]:
        facts[token, FIRST_INDEX] = index
    facts[token, TAKEN] += 1
    facts[token, LAST_PASS], facts[token, LAST_INDEX], facts[token, CHOICE] = at, index, -1
    _tell_neighbours(tokens, plane, y, x)
    if tokens.cursor[TAKES] < len(tokens.log):
        entry = tokens.log[tokens.cursor[TAKES]]
        entry[LOG_TOKEN], entry[LOG_BOOK], entry[LOG_INDEX], entry[LOG_PASS] = token, book, index, at
        entry[LOG_CONTEXTS], entry[LOG_CONTEXTS + 1] = contexts
    tokens.cursor[TAKES] += 1
    return state


@inlined
def _book(planes: Ints, plane: int, taken: int) -> int:
    return int(planes[plane, FIRST_BOOK] + min(taken, planes[plane, BOOKS] - 1))


@inlined
def _next_taker(
    decoding: bool,
    state: State,
    buffer: Bytes,
    tables: Tables,
    tokens: Tokens,
    plane: int,
    start: int,
    end: int,
    this_pass: int,
    most_bytes: int,
) -> tuple[State, int]:
    """Code flags up to one that is set. Gives its token; `end` if there is none, or -1 for lack of room.

    Most of the walk's time goes here. Unsigned indices spare Numba its checks for negative ones.
    """
    facts, first_pass = tokens.facts, tokens.planes[plane, FIRST_PASS]
    for token in range(np.uint64(start), np.uint64(end)):
        at = np.uint32(this_pass + facts[token, HEAD_START])
        if at < first_pass or at >= len(tables.steps):
            continue
        if state[2] > most_bytes:
            return state, -1
        taken = facts[token, TAKEN]
        own = _OWN_CLASS[
            np.uint32(min(taken, _STAGES_SEEN)),
            np.uint32(min(at - facts[token, LAST_PASS], len(_AGE_CLASS) - 1)),
        ]
        near = _ACTIVITY_CLASS[np.uint32(min(facts[token, NEAR], len(_ACTIVITY_CLASS) - 1))]
        cross = _ACTIVITY_CLASS[np.uint32(min(facts[token, CROSS], len(_ACTIVITY_CLASS) - 1))]
        context = np.uint32(plane), np.uint32(at // PASS_GROUP), own, near, cross
        chance, step = int(tables.flag_chances[context]), tables.steps[at]
        flag = (
            not decoding
            and step < tokens.wake[token]
            and _pays(tables, tokens, token, _book(tokens.planes, plane, taken), step, chance)
        )
        state, flag = code_flag(decoding, state, buffer, chance, flag)
        if len(tokens.flag_counts):
            tokens.flag_counts[context][int(flag)] += 1
        if flag:
            return state, int(np.int64(token))
    return state, end


@kernel
def walk(
    decoding: bool,
    state: State,
    buffer: Bytes,
    tables: Tables,
    tokens: Tokens,
    most_takes: int,
    enough_bytes: Floats,
    most_bytes: int,
) -> tuple[State, int]:
    """Go on from the cursor. Returns the coder's state, and why the walk stopped.

    Stops after `most_takes` codewords, or after the first that brings the buffer to `enough_bytes` of
    its pass. Short of `most_bytes`, or after the last pass, it stops for good.
    """
    planes, facts, cursor = tokens.planes, tokens.facts, tokens.cursor
    plane, token = int(cursor[AT_PLANE]), int(cursor[AT_TOKEN])
    for this_pass in range(cursor[AT_PASS], len(tables.steps)):
        while plane < len(planes):
            end = planes[plane, START] + planes[plane, ROWS] * planes[plane, COLUMNS]
            while True:
                if tables.skips:
                    state, token = _next_taker(
                        decoding, state, buffer, tables, tokens, plane, token, end, this_pass, most_bytes
                    )
                else:
                    while token < end and facts[token, TAKEN] > this_pass:
                        token += 1
                if token == end:
                    break
                if token < 0 or (not tables.skips and state[2] > most_bytes):
                    return state, OUT_OF_ROOM
                book, at = _book(planes, plane, facts[token, TAKEN]), this_pass + facts[token, HEAD_START]
                if not (decoding or tables.skips):
                    _choose(tables, tokens, token, book, tables.steps[at])
                state = _take(decoding, state, buffer, tables, tokens, plane, token, book, at)
                cursor[AT_PASS], cursor[AT_PLANE], cursor[AT_TOKEN] = this_pass, plane, token
                most_takes -= 1
                if not most_takes or state[2] >= enough_bytes[this_pass]:
                    return state, PAUSED
            plane += 1
        plane, token = 0, 0
    return state, OUT_OF_PASSES
