"""A residual vector quantizer with its coding tables, and one picture's run through it."""

import io
from dataclasses import dataclass, fields
from functools import cached_property
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from roadcast.codec.entropy import rvq_coder
from roadcast.codec.entropy.codeword_search import Floats
from roadcast.codec.entropy.range_coder import Coder
from roadcast.codec.entropy.rvq_coder import Ints
from roadcast.codec.picture import CELL

_Number = TypeVar("_Number", np.uint8, np.int32, np.float32)

FOCUS_LEVELS = 4
_BYTES_FOR_A_TAKE = 6
"""A flag, an index and the coder's last byte never need more."""
_UNLIMITED = 1 << 30


@dataclass(frozen=True, eq=False)
class Quantizer:
    planes: Ints
    """A row for each plane of tokens: stride in working pixels, first pass, number of codebooks."""
    steps: Floats
    """The scale of the codewords in each pass."""
    codebooks: Floats
    """Book, codeword, dimension. A token's nth codeword comes from its plane's nth book, or the last."""
    codeword_bits: Floats
    """What the search charges for each codeword."""
    flag_chances: NDArray[np.uint16]
    """Empty for a quantizer that never skips a token, as in the paper."""
    index_rows: Ints
    index_frequencies: NDArray[np.uint16]
    head_starts: Ints
    """By how many passes each level of the focus map is ahead."""

    @property
    def skips(self) -> bool:
        return self.flag_chances.size > 0

    @property
    def alphabet(self) -> int:
        return int(self.index_frequencies.shape[1])

    @cached_property
    def tables(self) -> rvq_coder.Tables:
        costs = np.square(self.codebooks).sum(2) + rvq_coder.BIT_PRICE * self.codeword_bits
        totals = np.zeros((len(self.index_frequencies), self.alphabet + 1), np.int32)
        np.cumsum(self.index_frequencies, 1, out=totals[:, 1:])
        columns = np.ascontiguousarray(self.codebooks.transpose(0, 2, 1))
        return rvq_coder.Tables(
            self.skips,
            self.steps,
            self.codebooks,
            columns,
            costs.astype(np.float32),
            self.flag_chances,
            self.index_rows,
            totals,
        )

    def by_token(self, cells: Floats) -> Floats:
        return np.concatenate([per_token(cells, stride) for stride in self.planes[:, 0].tolist()], None)

    def to_bytes(self) -> bytes:
        buffer = io.BytesIO()
        arrays = {field.name: getattr(self, field.name) for field in fields(self)}
        arrays["codebooks"] = self.codebooks.astype(np.float16)
        np.savez_compressed(buffer, **arrays)
        return buffer.getvalue()

    @classmethod
    def from_bytes(cls, data: bytes) -> "Quantizer":
        arrays = dict(np.load(io.BytesIO(data)))
        return cls(**arrays | {"codebooks": arrays["codebooks"].astype(np.float32)})


class Run:
    """One picture on its way through a quantizer: `latents` to encode it, or none to decode it."""

    def __init__(
        self,
        quantizer: Quantizer,
        levels: NDArray[np.uint8],
        latents: Floats | None = None,
        *,
        log_rows: int = 0,
        flag_counts: Ints | None = None,
    ) -> None:
        """`levels` is the focus map, a cell for each `CELL` pixels of the padded working picture."""
        self._quantizer = quantizer
        self.levels = levels
        self._head_starts = quantizer.head_starts[levels]
        planes, head_starts, start, book = [], [], 0, 0
        for stride, first_pass, books in quantizer.planes.tolist():
            head_starts.append(per_token(self._head_starts, stride))
            planes.append((start, *head_starts[-1].shape, stride, first_pass, book, books))
            start, book = start + head_starts[-1].size, book + books
        facts = np.zeros((start, 8), np.int32)
        facts[:, rvq_coder.FIRST_INDEX :] = -1
        facts[:, rvq_coder.HEAD_START] = np.concatenate(head_starts, None)
        _, codewords, dimensions = quantizer.codebooks.shape
        values = np.zeros((start, dimensions), np.float32) if latents is None else latents
        scratch = np.empty((2, codewords), np.float32)
        self.tokens = rvq_coder.Tokens(
            planes=np.array(planes, np.int32),
            values=values,
            facts=facts,
            wake=np.zeros(start, np.float32),
            cursor=np.zeros(4, np.int32),
            scratch=scratch,
            scratch_bits=scratch.view(np.int32),
            rows=np.zeros(quantizer.index_rows.shape[1], np.int32),
            log=np.zeros((log_rows, rvq_coder.LOG_CONTEXTS + rvq_coder.CONTEXT_SLOTS), np.int32),
            flag_counts=np.zeros((0,) * 6, np.int32) if flag_counts is None else flag_counts,
        )
        if latents is not None:
            rvq_coder.set_wake(values, self.tokens.wake)
        self._stop = rvq_coder.PAUSED

    @property
    def out_of_room(self) -> bool:
        return self._stop == rvq_coder.OUT_OF_ROOM

    @property
    def takes(self) -> int:
        return int(self.tokens.cursor[rvq_coder.TAKES])

    @property
    def step(self) -> float:
        """Of the pass that the walk is in, for cells with no head start."""
        return float(self._quantizer.steps[self.tokens.cursor[rvq_coder.AT_PASS]])

    def error_left(self) -> float:
        """Encoding: the mean squared error, in pixel values, that more codewords could remove."""
        values = self.tokens.values
        return float(np.einsum("ij,ij->", values, values)) / (3 * CELL**2 * self.levels.size)

    @property
    def log(self) -> Ints:
        return self.tokens.log[: self.takes]

    def advance(
        self, coder: Coder, most_takes: int, enough_bytes: Floats | None = None, most_bytes: int = _UNLIMITED
    ) -> int:
        """Code some more codewords, and return how many. `enough_bytes` has an entry for each pass."""
        if self._stop != rvq_coder.PAUSED or not most_takes:
            return 0
        if enough_bytes is None:
            enough_bytes = np.full(len(self._quantizer.steps), _UNLIMITED, np.float32)
        before = self.takes
        coder.state, self._stop = rvq_coder.walk(
            coder.decoding, coder.state, coder.buffer, self._quantizer.tables, self.tokens,
            most_takes, enough_bytes, most_bytes - _BYTES_FOR_A_TAKE,
        )  # fmt: skip
        return self.takes - before

    def passes_done(self) -> Floats:
        """For each cell, how far the walk has come, with the cell's head start."""
        cursor = self.tokens.cursor
        done = cursor[rvq_coder.AT_PASS] + cursor[rvq_coder.AT_TOKEN] / len(self.tokens.values)
        return np.asarray(np.minimum(self._head_starts + done, len(self._quantizer.steps)), np.float32)

    def hints(self) -> Floats:
        """What the decoder's network is told about each cell: how fine it is, and how much in focus."""
        return np.stack(
            [self.passes_done() / len(self._quantizer.steps), self.levels / (FOCUS_LEVELS - 1)],
            dtype=np.float32,
        )


def per_token(cells: NDArray[_Number], stride: int) -> NDArray[_Number]:
    """A value for each token of a plane: its cell's, or the highest of its cells'."""
    if stride <= CELL:
        return cells.repeat(CELL // stride, 0).repeat(CELL // stride, 1)
    factor = stride // CELL
    highest: NDArray[_Number] = cells.reshape(len(cells) // factor, factor, -1, factor).max((1, 3))
    return highest
