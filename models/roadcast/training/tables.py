"""Fitting a quantizer's n-gram tables to the indices that it really produces."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from roadcast.codec.entropy import rvq_coder
from roadcast.codec.entropy.ngram import frequencies
from roadcast.codec.entropy.quantizer import Quantizer
from roadcast.codec.entropy.rvq_coder import Ints

MOST_ORDER = 1 + rvq_coder.CONTEXT_SLOTS

_SAMPLES_PER_ENTRY = 16
"""A book gets as many rows as its counts fill this well; a sparser table would code worse than one row."""
_MOST_ROWS = 32
_EMBEDDING = 12
"""The singular vectors by which contexts are compared."""


def fit_tables(quantizer: Quantizer, logs: Iterable[Ints], order: int, smoothing: float) -> Quantizer:
    """Order 1 knows only the codebook; 2 adds the index before; 3 mixes in the index above as well."""
    check_options(order, smoothing)
    books, alphabet, slots = len(quantizer.codebooks), quantizer.alphabet, max(order - 1, 1)
    counts = np.zeros((books, slots, alphabet + 1, alphabet), np.int32)
    for log in logs:
        for slot in range(slots):
            np.add.at(
                counts[:, slot],
                tuple(log[:, [rvq_coder.LOG_BOOK, rvq_coder.LOG_CONTEXTS + slot, rvq_coder.LOG_INDEX]].T),
                1,
            )
    index_rows = np.zeros(counts.shape[:3], np.int32)
    rows: list[NDArray[np.float64]] = []
    for book, slot in np.ndindex(books, slots):
        seen = counts[book, slot].astype(np.float32)
        wanted = (
            1 if order == 1 else int(np.clip(seen.sum() // (_SAMPLES_PER_ENTRY * alphabet), 1, _MOST_ROWS))
        )
        groups = _group_contexts(seen, wanted)
        index_rows[book, slot] = len(rows) + groups
        rows += [seen[groups == group].sum(0) + smoothing for group in range(groups.max() + 1)]
    return replace(quantizer, index_rows=index_rows, index_frequencies=frequencies(np.array(rows)))


def check_options(order: int, smoothing: float) -> None:
    if not 1 <= order <= MOST_ORDER:
        raise ValueError(f"the order must be from 1 to {MOST_ORDER}, not {order}")
    if not 0 < smoothing < float("inf"):
        raise ValueError(f"the smoothing must be above 0, not {smoothing}")


def _group_contexts(counts: NDArray[np.float32], groups: int) -> NDArray[np.int64]:
    """Contexts that are followed by much the same indices share a row, so tables stay small and full.

    This is k-means on the leading singular vectors of the table, the rest of which is mostly noise.
    """
    if groups == 1:
        return np.zeros(len(counts), np.int64)
    sizes = counts.sum(1, keepdims=True) + 1
    usual = (counts.sum(0) + 1) / (counts.sum() + counts.shape[1])
    surprise = (counts - sizes * usual) / np.sqrt(sizes * usual)
    strengths, directions = np.linalg.eigh(surprise @ surprise.T)
    signal = np.sqrt(np.maximum(strengths[-_EMBEDDING:] - 4 * np.median(strengths), 1e-6))
    points = directions[:, -_EMBEDDING:] * signal / np.sqrt(sizes)
    centres = points[
        np.random.default_rng(0).choice(
            len(points), groups, replace=False, p=(sizes / sizes.sum(dtype=float))[:, 0]
        )
    ]
    for _ in range(25):
        nearest = np.square(points[:, None] - centres).sum(2).argmin(1)
        members = (nearest[:, None] == np.arange(groups)) * sizes
        centres = members.T @ points / (members.sum(0)[:, None] + 1e-9)
    labels: NDArray[np.int64] = np.unique(nearest, return_inverse=True)[1]
    return labels
