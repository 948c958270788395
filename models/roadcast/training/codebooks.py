"""Codebooks and coding tables that follow the encoder as it learns: Lloyd's algorithm, run online."""

import threading
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from roadcast.codec.entropy import rvq_coder
from roadcast.codec.entropy.codeword_search import Floats
from roadcast.codec.entropy.ngram import frequencies
from roadcast.codec.entropy.quantizer import FOCUS_LEVELS, Quantizer, RvqCoding
from roadcast.codec.entropy.range_coder import FLAG_TOTAL
from roadcast.codec.entropy.rvq_coder import Ints
from roadcast.codec.jit import kernel
from roadcast.training.machine import Machine

_UPDATE_EVERY = 8
_DEAD_SHARE = 0.04
"""A codeword used less than this share of its book's mean is replaced."""
_FLAG_PRIOR = 8.0
"""How many flags' worth of weight a coarser context's chance has."""
_OUTLIER = 6.0
"""In steps. A residual is clipped here, so that one bright spot cannot drag a codeword away."""
_USE_PRIOR = 0.05
"""Added to each codeword's count, as a share of its book's mean."""
_SETTLED_ROUNDS, _SETTLED_USES, _SETTLED_FLAGS = 4000, 200, 1000
"""The age and the counts that an exported quantizer is taken to have, so that adapting moves it slowly."""


@dataclass(frozen=True)
class QuantizerShape:
    planes: tuple[tuple[int, int, int], ...]
    """Stride, first pass, number of codebooks."""
    dimensions: int
    codewords: int
    steps: tuple[float, ...]
    skips: bool
    head_starts: tuple[int, ...] = (0,) * FOCUS_LEVELS
    head_start_taper: tuple[int, ...] = ()
    head_start_weights: tuple[int, ...] = ()


class Codebooks(nn.Module):
    """Holds no parameters: it is a module so that checkpoints carry its state."""

    def __init__(self, shape: QuantizerShape, where: Machine) -> None:
        super().__init__()
        self.shape = shape
        self._where = where
        size = (sum(books for _, _, books in shape.planes), shape.codewords)
        start = np.random.default_rng(0).normal(size=(*size, shape.dimensions)) / np.sqrt(shape.dimensions)
        self.vectors = start.astype(np.float32)
        self.uses = np.zeros(size, np.float32)
        groups = -(-len(shape.steps) // rvq_coder.PASS_GROUP)
        classes = (rvq_coder.OWN_CLASSES, rvq_coder.ACTIVITY_CLASSES, rvq_coder.ACTIVITY_CLASSES)
        self.flags = np.zeros((len(shape.planes), groups, *classes, 2), np.float32)
        self.rounds = 0
        self._new_flags: dict[int, Ints] = {}
        self._sums = np.zeros_like(self.vectors)
        self._new_uses = np.zeros_like(self.uses)
        self.quantizer = self._frozen()

    def get_extra_state(self) -> dict[str, Any]:
        return {name: torch.tensor(getattr(self, name)) for name in ("vectors", "uses", "flags", "rounds")}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.vectors, self.uses, self.flags = (
            state[name].numpy().copy() for name in ("vectors", "uses", "flags")
        )
        self.rounds = int(state["rounds"])
        self.quantizer = self._frozen()

    def start_at(self, vectors: Floats) -> None:
        self.vectors = vectors.copy()
        self.quantizer = self._frozen()

    def follow(self, exported: Quantizer) -> None:
        """Go on from a quantizer, with counts that give its tables back."""
        if (exported.codebooks.shape, exported.flag_chances.shape) != (
            self.vectors.shape,
            self.flags.shape[:-1],
        ):
            raise ValueError("the model's quantizer has another shape than this release trains")
        shares = np.exp2(-exported.codeword_bits)
        relative = shares / shares.mean(1, keepdims=True) * (1 + _USE_PRIOR) - _USE_PRIOR
        self.uses = (_SETTLED_USES * relative.clip(0)).astype(np.float32)
        chances = exported.flag_chances / FLAG_TOTAL
        self.flags = (_SETTLED_FLAGS * np.stack([1 - chances, chances], -1)).astype(np.float32)
        self.rounds = _SETTLED_ROUNDS
        self.start_at(exported.codebooks)

    def forget(self) -> None:
        """Keep the codewords as a start, but let new data outweigh all that was counted."""
        self.uses *= 20 / max(self.uses.mean(), 20)
        self.flags *= 1e5 / max(self.flags.sum(), 1e5)
        self.quantizer = self._frozen()

    def flag_counter(self) -> Ints:
        """Where a run counts its flags. Each thread has its own."""
        if (thread := threading.get_ident()) not in self._new_flags:
            self._new_flags[thread] = np.zeros(self.flags.shape, np.int32)
        return self._new_flags[thread]

    def observe(self, coding: RvqCoding) -> None:
        """`coding` has coded a picture, with a log and with `flag_counter`. Its residuals are overwritten."""
        _gather(coding.log, coding.tokens.residuals, self.quantizer.tables, self._sums, self._new_uses)

    def end_round(self) -> None:
        self.rounds += 1
        if self.rounds % _UPDATE_EVERY:
            return
        new_flags = sum(self._new_flags.values(), np.zeros(self.flags.shape, np.int32))
        for array in (self._sums, self._new_uses, new_flags):
            self._where.total(array)
        # Memory grows with age: codewords move freely at first, and average over more as they settle.
        keep = 1 - _UPDATE_EVERY / np.clip(self.rounds / 8, 2 * _UPDATE_EVERY, 2500)
        self.uses = (keep * self.uses + self._new_uses).astype(np.float32)
        self.flags = (keep * self.flags + new_flags).astype(np.float32)
        pull = self._sums - self._new_uses[..., None] * self.vectors
        self.vectors = self.vectors + pull / (self.uses[..., None] + 1)
        self._split_busiest()
        for array in (self._sums, self._new_uses, *self._new_flags.values()):
            array[...] = 0
        self.quantizer = self._frozen()

    def _split_busiest(self) -> None:
        rng = np.random.default_rng(self.rounds)  # the same in every process
        for vectors, uses in zip(self.vectors, self.uses, strict=True):
            dead = np.flatnonzero(uses < _DEAD_SHARE * uses.mean())[: len(uses) // 8]
            busy = np.argsort(-uses)[: len(dead)]
            dead, busy = dead[uses[busy] > 6], busy[uses[busy] > 6]
            spread = np.sqrt(uses @ np.square(vectors) / (uses.sum() + 1e-9))
            if not self.shape.skips:
                # A token cannot decline, so a flat one needs the short codewords to stay short.
                spread = (
                    np.linalg.norm(vectors[busy], axis=1, keepdims=True)
                    * spread
                    / (np.linalg.norm(spread) + 1e-9)
                )
            nudge = (0.15 * spread * rng.normal(size=vectors[busy].shape)).astype(np.float32)
            vectors[dead], vectors[busy] = vectors[busy] + nudge, vectors[busy] - nudge
            uses[dead] = uses[busy] = uses[busy] / 2

    def _frozen(self) -> Quantizer:
        shape = self.shape
        books, signs = len(self.vectors), 1 + shape.skips
        smoothed = self.uses + 1 + _USE_PRIOR * self.uses.mean(1, keepdims=True)
        bits = np.log2(signs * smoothed.sum(1, keepdims=True) / smoothed)
        return Quantizer(
            planes=np.array(shape.planes, np.int32),
            steps=np.array(shape.steps, np.float32),
            codebooks=self.vectors,
            codeword_bits=(bits * shape.skips).astype(np.float32),
            flag_chances=flag_chances(self.flags) if shape.skips else np.zeros((1, 0, 0, 0, 0), np.uint16),
            index_rows=np.arange(books, dtype=np.int32)
            .repeat(signs * shape.codewords + 1)
            .reshape(books, 1, -1),
            index_frequencies=frequencies(smoothed.repeat(signs, 1)),
            head_starts=np.array(shape.head_starts, np.int32),
            head_start_taper=np.array(shape.head_start_taper, np.int32),
            head_start_weights=np.array(shape.head_start_weights, np.int32),
        )


def flag_chances(counts: Floats) -> NDArray[np.uint16]:
    """A context seldom seen leans on a coarser one: without the pass, then without the other planes."""
    chance: NDArray[np.floating] = np.array(0.1, np.float32)
    by_place = counts.sum(1, keepdims=True)
    for seen in (by_place.sum(4, keepdims=True), by_place, counts):
        chance = (seen[..., 1] + _FLAG_PRIOR * chance) / (seen[..., 0] + seen[..., 1] + _FLAG_PRIOR)
    return np.asarray(np.clip(np.rint(chance * FLAG_TOTAL), 2, FLAG_TOTAL - 1024), np.uint16)


@kernel
def _gather(log: Ints, residuals: Floats, tables: rvq_coder.RvqTables, sums: Floats, uses: Floats) -> None:
    """Undo a coding, adding to each codeword the residual that it stood for."""
    for take in range(len(log) - 1, -1, -1):
        entry = log[take]
        book, index = entry[rvq_coder.LOG_BOOK], entry[rvq_coder.LOG_INDEX]
        scale = tables.steps[entry[rvq_coder.LOG_PASS]] * (-1 if tables.skips and index & 1 else 1)
        index >>= tables.skips
        residual = residuals[entry[rvq_coder.LOG_TOKEN]]
        uses[book, index] += 1
        for j in range(len(residual)):
            residual[j] += scale * tables.codebooks[book, index, j]
            sums[book, index, j] += min(max(residual[j] / scale, -_OUTLIER), _OUTLIER)
