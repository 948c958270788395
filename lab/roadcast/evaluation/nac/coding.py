"""Coding a map of indices with a fitted model: integer tables in front of the codec's range coder."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from roadcast.codec.entropy.range_coder import Bytes, Coder, State, code_symbol
from roadcast.codec.jit import kernel

Ints = NDArray[np.int32]
Longs = NDArray[np.int64]

TOTAL = 1 << 28
"""About what the frequencies that code one index add up to."""
ONE_COUNT = 1 << 16
"""One observation in fixed point, so that a smoothing below 1 is still a whole number."""
GROUP = 32
"""Indices to a group: a group's running totals then span two cache lines."""
_MOST_BYTES_AN_INDEX = 4  # the rarest index has a frequency of 1 in TOTAL, which is 28 bits


class ContextModel(ABC):
    """A map is coded in raster order, as a stream of its own."""

    def encode(self, indices: Ints) -> bytes:
        coder = Coder.writer(_MOST_BYTES_AN_INDEX * indices.size + 1)
        self._code(coder, indices.ravel())
        return coder.finish()

    def decode(self, data: bytes, shape: tuple[int, ...]) -> Ints:
        indices = np.zeros(shape, np.int32)
        self._code(Coder.reader(data), indices.ravel())
        return indices

    @property
    def size_bytes(self) -> int:
        return sum(array.nbytes for array in vars(self).values() if isinstance(array, np.ndarray))

    @abstractmethod
    def _code(self, coder: Coder, indices: Ints) -> None: ...


@dataclass(frozen=True, eq=False)
class RowMixture(ContextModel):
    """A mixture model: each slot (one context) picks a row of cumulative frequencies, and the rows add up.

    An index is coded as its group, then its place in the group. That costs the same bits, and the decoder's
    two short searches stay in the cache where one over the whole row would wait for memory at every probe.
    """

    by_group: Ints
    within_groups: Ints
    """A row for each row and group of `by_group`."""
    first_rows: Ints
    """For each position and slot, the row to which the neighbour's index is added."""
    neighbours: Ints
    """For each position and slot, an earlier position, or -1."""

    def _code(self, coder: Coder, indices: Ints) -> None:
        if len(indices) != len(self.neighbours):
            raise ValueError(f"the model is for maps of {len(self.neighbours)} indices, not {len(indices)}")
        tables = self.by_group, self.within_groups, self.first_rows, self.neighbours
        rows = np.empty(self.neighbours.shape[1], np.int32)
        coder.state = _code_rows(coder.decoding, coder.state, coder.buffer, indices, *tables, rows)


@dataclass(frozen=True, eq=False)
class SparseNgram(ContextModel):
    """Keeps only the n-grams that were seen, and writes out a context's row when it is needed."""

    grams: Longs
    """Sorted numbers of `order` digits in base `alphabet + 1`. The digit `alphabet` is before the start."""
    counts: Ints
    alphabet: int
    order: int
    smoothing: int
    """In units of which a count has `ONE_COUNT`."""

    def _code(self, coder: Coder, indices: Ints) -> None:
        contexts = (self.alphabet + 1) ** (self.order - 1)
        model = self.grams, self.counts, contexts, self.smoothing
        scratch = np.zeros((1, self.alphabet + 1), np.int32), np.zeros(1, np.int32)
        coder.state = _code_sparse(coder.decoding, coder.state, coder.buffer, indices, *model, *scratch)


@kernel
def _code_rows(
    decoding: bool,
    state: State,
    buffer: Bytes,
    indices: Ints,
    by_group: Ints,
    within_groups: Ints,
    first_rows: Ints,
    neighbours: Ints,
    rows: Ints,
) -> State:
    for position in range(len(indices)):
        for slot in range(len(rows)):
            neighbour = neighbours[position, slot]
            rows[slot] = first_rows[position, slot] + (indices[neighbour] if neighbour >= 0 else 0)
        state, group = code_symbol(decoding, state, buffer, by_group, rows, indices[position] // GROUP)
        for slot in range(len(rows)):
            rows[slot] = rows[slot] * (by_group.shape[1] - 1) + group
        state, place = code_symbol(decoding, state, buffer, within_groups, rows, indices[position] % GROUP)
        indices[position] = group * GROUP + place
    return state


@kernel
def _code_sparse(
    decoding: bool,
    state: State,
    buffer: Bytes,
    indices: Ints,
    grams: Longs,
    counts: Ints,
    contexts: int,
    smoothing: int,
    totals: Ints,
    row: Ints,
) -> State:
    base = totals.shape[1]
    context = contexts - 1
    for position in range(len(indices)):
        first, last = np.searchsorted(grams, context * base), np.searchsorted(grams, (context + 1) * base)
        weight = np.int64(counts[first:last].sum()) * ONE_COUNT + smoothing * (base - 1)
        unseen, per_count = max(TOTAL * smoothing // weight, 1), TOTAL * ONE_COUNT // weight
        start, seen = 0, 0
        for entry in range(first, last + 1):
            end = grams[entry] % base + 1 if entry < last else base
            span = totals[0, start:end]
            for step in range(len(span)):
                span[step] = seen + (start + step) * unseen
            start, seen = end, seen + (counts[entry] * per_count if entry < last else 0)
        state, indices[position] = code_symbol(decoding, state, buffer, totals, row, indices[position])
        context = (context * base + indices[position]) % contexts
    return state
