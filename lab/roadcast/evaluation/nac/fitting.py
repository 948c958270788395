"""Fitting context models to maps of indices, given as [map, row, column, depth]."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from roadcast.evaluation.nac.coding import (
    GROUP,
    ONE_COUNT,
    TOTAL,
    ContextModel,
    Ints,
    RowMixture,
    SparseNgram,
)

Shares = NDArray[np.float32]

MOST_ORDER = 3
"""An n-gram is kept as one 64-bit number, which holds three indices of the largest alphabet."""
MOST_DENSE_ALPHABET = 4096
"""A table with a row for every index then takes 67 MB."""

_NEIGHBOURS = ((0, -1, 0), (-1, 0, 0), (-1, -1, 0), (-1, 1, 0), (0, -2, 0), (-2, 0, 0), (0, 0, -1))
"""Steps in row, column and depth."""
_HELD_OUT_SHARE = 0.1
_EM_ROUNDS = 60


def fit_ngram(maps: Ints, alphabet: int, order: int, smoothing: float) -> ContextModel:
    """The paper's model: the `order - 1` indices before, with `smoothing` added to every count."""
    flat = maps.reshape(len(maps), -1)
    if order > 2 or alphabet > MOST_DENSE_ALPHABET:
        padded = np.pad(flat, ((0, 0), (order - 1, 0)), constant_values=alphabet)
        digits = tuple(padded[:, start : start + flat.shape[1]] for start in range(order))
        grams, counts = np.unique(np.ravel_multi_index(digits, (alphabet + 1,) * order), return_counts=True)
        return SparseNgram(grams, counts.astype(np.int32), alphabet, order, round(smoothing * ONE_COUNT))
    positions = np.arange(flat.shape[1])
    slot = _Slot(0 * positions) if order == 1 else _Slot.following(positions - 1, alphabet)
    counted = slot.counts(flat, alphabet) + np.float32(smoothing)
    return _mixture([slot], iter([counted / counted.sum(1, keepdims=True)]), alphabet)


def fit_neighbours(maps: Ints, alphabet: int) -> ContextModel:
    """A weighted sum of 2-grams on each near neighbour, and of a 1-gram for the row.

    Each 2-gram is smoothed by one that pools all directions, and the row's 1-gram by the whole map's. All
    weights are those under which the last tenth of `maps` is likeliest, given the counts of the rest.
    """
    flat = maps.reshape(len(maps), -1)
    slots = list(_slots_around(maps.shape[1:], alphabet))
    counted, held_out = np.split(flat, [len(flat) - max(int(_HELD_OUT_SHARE * len(flat)), 1)])
    likelihoods = np.stack(
        [
            table[slot.contexts(held_out), held_out].ravel()
            for slot, tables in zip(slots, _estimates(slots, counted, alphabet), strict=True)
            for table in tables
        ]
    )
    weights = np.full(len(likelihoods), 1 / len(likelihoods), np.float32)
    for _ in range(_EM_ROUNDS):  # expectation-maximisation
        weights *= likelihoods @ (1 / (weights @ likelihoods)) / held_out.size
    pairs = zip(weights.reshape(-1, 2), _estimates(slots, flat, alphabet), strict=True)
    return _mixture(slots, (a * own + b * wide for (a, b), (own, wide) in pairs), alphabet)


class _Slot:
    """One way to choose a context: by the position, and by the index at a neighbour if there is one."""

    def __init__(self, first_rows: NDArray[np.int64], neighbours: NDArray[np.int64] | None = None) -> None:
        self.first_rows = first_rows
        self.neighbours = np.full_like(first_rows, -1) if neighbours is None else neighbours

    @classmethod
    def following(cls, neighbours: NDArray[np.int64], alphabet: int) -> "_Slot":
        return cls(np.where(neighbours < 0, alphabet, 0), neighbours)

    @property
    def rows(self) -> int:
        return int(self.first_rows.max()) + 1

    @property
    def looks_back(self) -> bool:
        return bool((self.neighbours >= 0).any())

    def contexts(self, flat: Ints) -> NDArray[np.int64]:
        return self.first_rows + flat[:, self.neighbours] * (self.neighbours >= 0)

    def counts(self, flat: Ints, alphabet: int) -> Shares:
        cells = (self.contexts(flat) * alphabet + flat).ravel()
        return np.bincount(cells, minlength=self.rows * alphabet).reshape(-1, alphabet).astype(np.float32)


def _estimates(slots: list[_Slot], flat: Ints, alphabet: int) -> Iterator[tuple[Shares, Shares]]:
    """For each slot, shares from its own counts, and smoother ones from a wider sample."""
    usual = np.bincount(flat.ravel(), minlength=alphabet) + 1
    prior = (usual / usual.sum()).astype(np.float32)

    def shares(counts: Shares) -> Shares:
        counts += prior  # fills a context that was never seen
        counts /= counts.sum(1, keepdims=True)
        return counts

    pooled = np.zeros((alphabet + 1, alphabet), np.float32)
    for slot in slots:
        if slot.looks_back:
            pooled += slot.counts(flat, alphabet)
    pooled[:-1] += pooled[:-1].T
    pooled = shares(pooled)
    for slot in slots:
        own = shares(slot.counts(flat, alphabet))
        yield own, pooled if slot.looks_back else np.broadcast_to(prior, own.shape)


def _slots_around(shape: tuple[int, ...], alphabet: int) -> Iterator[_Slot]:
    places = np.indices(shape).reshape(len(shape), -1)
    yield _Slot(places[0] * shape[2] + places[2])
    for step in _NEIGHBOURS:
        there = places + np.array(step)[:, None]
        inside = ((there >= 0) & (there < np.array(shape)[:, None])).all(0)
        if inside.any():
            positions = np.ravel_multi_index(tuple(there), shape, mode="clip")
            yield _Slot.following(np.where(inside, positions, -1), alphabet)


def _mixture(slots: list[_Slot], tables: Iterator[Shares], alphabet: int) -> RowMixture:
    """No frequency falls to zero, so any map can be coded."""
    starts = np.cumsum([0, *(slot.rows for slot in slots)])
    groups = -(-alphabet // GROUP)
    within = np.zeros((starts[-1], groups, GROUP + 1), np.int32)
    for start, shares in zip(starts, tables, strict=False):
        frequencies = np.pad((shares * TOTAL).astype(np.int32) + 1, ((0, 0), (0, -alphabet % GROUP)))
        within[start : start + len(shares), :, 1:] = frequencies.reshape(-1, groups, GROUP).cumsum(
            2, np.int32
        )
    by_group = np.pad(within[..., -1].cumsum(1, np.int32), ((0, 0), (1, 0)))
    first_rows = np.column_stack([slot.first_rows for slot in slots]) + starts[:-1]
    neighbours = np.column_stack([slot.neighbours for slot in slots])
    return RowMixture(
        by_group, within.reshape(-1, GROUP + 1), first_rows.astype(np.int32), neighbours.astype(np.int32)
    )
