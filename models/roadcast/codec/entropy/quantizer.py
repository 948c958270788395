"""A residual vector quantizer with its coding tables, and the state of coding one picture with it."""

import io
from dataclasses import dataclass, field, fields
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from roadcast.codec.entropy import rvq_coder
from roadcast.codec.entropy.codeword_search import Floats, SearchBooks, dots_length
from roadcast.codec.entropy.range_coder import Coder
from roadcast.codec.entropy.rvq_coder import Ints
from roadcast.codec.jit import kernel
from roadcast.codec.picture import CELL

FOCUS_LEVELS = 4
_MOST_BYTES_FOR_A_CODEWORD = 6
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
    head_start_taper: Ints = field(default_factory=lambda: np.zeros(0, np.int32))
    """For each pass, the sixteenths of a head start that still count. Empty if all of it always does."""
    head_start_weights: Ints = field(default_factory=lambda: np.zeros(0, np.int32))
    """For each head start, the weight of a cell's error. A token that covers several cells goes by their
    mean weight, or, if this is empty, by the highest head start."""
    side_prior: Ints = field(default_factory=lambda: np.zeros((0, 2), np.int32))
    """For video: the counts that the contexts of motion and of the step map start from."""

    @property
    def skips(self) -> bool:
        return self.flag_chances.size > 0

    @property
    def alphabet(self) -> int:
        return int(self.index_frequencies.shape[1])

    @property
    def largest_stride(self) -> int:
        return int(self.planes[:, 0].max())

    @cached_property
    def own_passes(self) -> Ints:
        """By head start and pass of the frame: the pass that a token is in, which sets its step."""
        taper = self.head_start_taper if self.head_start_taper.size else np.full(len(self.steps), 16)
        ahead = (np.arange(self.head_starts.max() + 1)[:, None] * taper + 8) // 16
        return np.maximum.accumulate(np.arange(len(self.steps)) + ahead, 1).astype(np.int32)

    def level_steps(self, step: float) -> Floats:
        """The step of each focus level, while cells without a head start are at `step`."""
        this_pass = int(np.abs(np.log(self.steps / step)).argmin())
        own = np.minimum(self.own_passes[self.head_starts, this_pass], len(self.steps) - 1)
        return np.asarray(step * self.steps[own] / self.steps[this_pass], np.float32)

    def layout(self, rows: int, columns: int) -> Ints:
        """`Tokens.planes`, for a picture of so many cells."""
        planes, start, book = [], 0, 0
        for stride, first_pass, books in self.planes.tolist():
            shape = rows * CELL // stride, columns * CELL // stride
            planes.append((start, *shape, stride, first_pass, book, books))
            start, book = start + shape[0] * shape[1], book + books
        return np.array(planes, np.int32)

    @cached_property
    def tables(self) -> rvq_coder.RvqTables:
        costs = np.square(self.codebooks).sum(2) + rvq_coder.BIT_PRICE * self.codeword_bits
        totals = np.zeros((len(self.index_frequencies), self.alphabet + 1), np.int32)
        np.cumsum(self.index_frequencies, 1, out=totals[:, 1:])
        # A token sits a pass out if it would repeat a step, or has run out of steps.
        moves_on = (np.diff(self.own_passes, prepend=-1) > 0) & (self.own_passes < len(self.steps))
        # One more head start, for tokens that sit every pass out.
        own_passes = np.pad(np.where(moves_on, self.own_passes, -1), ((0, 1), (0, 0)), constant_values=-1)
        return rvq_coder.RvqTables(
            self.skips,
            self.steps,
            np.ascontiguousarray(own_passes.T, np.int32),
            self.codebooks,
            SearchBooks.of(self.codebooks),
            costs.astype(np.float32),
            self.flag_chances,
            self.index_rows,
            totals,
        )

    def to_bytes(self) -> bytes:
        buffer = io.BytesIO()
        arrays = {each.name: getattr(self, each.name) for each in fields(self)}
        arrays["codebooks"] = self.codebooks.astype(np.float16)
        np.savez_compressed(buffer, **arrays)
        return buffer.getvalue()

    @classmethod
    def from_bytes(cls, data: bytes) -> "Quantizer":
        arrays = dict(np.load(io.BytesIO(data)))
        return cls(**arrays | {"codebooks": arrays["codebooks"].astype(np.float32)})


class RvqCoding:
    """One picture on its way through a quantizer: `latents` to encode it, which it uses up, or none."""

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
        planes = quantizer.layout(*levels.shape)
        count = int(planes[-1, rvq_coder.START] + planes[-1, rvq_coder.ROWS] * planes[-1, rvq_coder.COLUMNS])
        token_state = np.empty((count, rvq_coder.STATE_COLUMNS), np.int32)
        _start_tokens(planes, self._head_starts, quantizer.head_start_weights, token_state)
        _, codewords, dimensions = quantizer.codebooks.shape
        residuals = np.zeros((0, dimensions), np.float32) if latents is None else latents
        energies = np.einsum("ij,ij->i", residuals, residuals)
        scratch = np.empty((2, dots_length(codewords)), np.float32)
        self.tokens = rvq_coder.Tokens(
            planes=planes,
            coded=np.zeros((count, dimensions), np.float32),
            residuals=residuals,
            energies=energies,
            token_state=token_state,
            onset_steps=rvq_coder.onset_steps(energies),
            cursor=np.zeros(4, np.int32),
            scratch=scratch,
            scratch_bits=scratch.view(np.int32),
            rounded=np.empty(dimensions, np.int16),
            rows=np.zeros(quantizer.index_rows.shape[1], np.int32),
            log=np.empty((log_rows, rvq_coder.LOG_CONTEXTS + rvq_coder.CONTEXT_SLOTS), np.int32),
            flag_counts=np.zeros((0,) * 6, np.int32) if flag_counts is None else flag_counts,
        )
        self._stop = rvq_coder.PAUSED

    @property
    def out_of_room(self) -> bool:
        return self._stop == rvq_coder.OUT_OF_ROOM

    @property
    def codeword_count(self) -> int:
        return int(self.tokens.cursor[rvq_coder.CODEWORD_COUNT])

    @property
    def this_pass(self) -> int:
        return int(self.tokens.cursor[rvq_coder.AT_PASS])

    @property
    def step(self) -> float:
        """Of the pass that coding has reached, for cells with no head start."""
        return float(self._quantizer.steps[self.this_pass])

    @property
    def step_reached(self) -> float:
        """Between that and the step before it, by how many planes of the pass are done."""
        cursor, planes = self.tokens.cursor, self.tokens.planes
        start, rows, columns = planes[cursor[rvq_coder.AT_PLANE], : rvq_coder.STRIDE]
        done = (cursor[rvq_coder.AT_PLANE] + (cursor[rvq_coder.AT_TOKEN] - start) / (rows * columns)) / len(
            planes
        )
        return float(self.step * (self._quantizer.steps[0] / self._quantizer.steps[1]) ** (1 - done))

    @property
    def token_head_starts(self) -> Ints:
        return self.tokens.token_state[:, rvq_coder.HEAD_START]

    def squares_of_tokens(self) -> Ints:
        """For each token, the number of the token of the coarsest plane that it lies in."""
        squares = np.arange(self.tokens.planes[1, rvq_coder.START], dtype=np.int32)
        squares = squares.reshape(self.tokens.planes[0, rvq_coder.ROWS], -1)
        sides = self.tokens.planes[:, rvq_coder.ROWS] // len(squares)
        return np.concatenate([squares.repeat(side, 0).repeat(side, 1) for side in sides], None)

    def leave_out(self, tokens: NDArray[np.bool_]) -> None:
        """These take no codeword, and have no flags."""
        self.token_head_starts[tokens] = len(self._quantizer.own_passes)

    def error_left(self) -> float:
        """Encoding: the mean squared error, in pixel values, that more codewords could remove."""
        return float(self.tokens.energies.sum()) / (3 * CELL**2 * self.levels.size)

    @property
    def log(self) -> Ints:
        return self.tokens.log[: self.codeword_count]

    def advance(
        self,
        coder: Coder,
        most_codewords: int,
        enough_bytes: Floats | None = None,
        most_bytes: int = _UNLIMITED,
    ) -> int:
        """Code some more codewords, and return how many. `enough_bytes` has an entry for each pass."""
        if self._stop != rvq_coder.PAUSED or not most_codewords:
            return 0
        if enough_bytes is None:
            enough_bytes = np.full(len(self._quantizer.steps), _UNLIMITED, np.float32)
        before = self.codeword_count
        coder.state, self._stop = rvq_coder.code_passes(
            coder.decoding, coder.state, coder.buffer, self._quantizer.tables, self.tokens,
            most_codewords, enough_bytes, most_bytes - _MOST_BYTES_FOR_A_CODEWORD,
        )  # fmt: skip
        return self.codeword_count - before

    def passes_done(self) -> Floats:
        """For each cell, how many passes are done, with the cell's head start."""
        cursor = self.tokens.cursor
        own = self._quantizer.own_passes[self._head_starts, cursor[rvq_coder.AT_PASS]]
        done = own + cursor[rvq_coder.AT_TOKEN] / len(self.tokens.coded)
        return np.asarray(np.minimum(done, len(self._quantizer.steps)), np.float32)

    def hints(self) -> Floats:
        """What the decoder's network is told about each cell: how fine it is, and how much in focus."""
        return np.stack(
            [self.passes_done() / len(self._quantizer.steps), self.levels / (FOCUS_LEVELS - 1)],
            dtype=np.float32,
        )


@kernel
def _start_tokens(planes: Ints, head_starts: Ints, weights: Ints, token_state: Ints) -> None:
    """Give each token no codewords yet, and a head start from those of the cells that it covers."""
    for plane in planes:
        stride, token = plane[rvq_coder.STRIDE], plane[rvq_coder.START]
        side = max(stride // CELL, 1)
        for y in range(plane[rvq_coder.ROWS]):
            for x in range(plane[rvq_coder.COLUMNS]):
                top, left = np.uint32(y * stride) // CELL, np.uint32(x * stride) // CELL
                head_start, total = head_starts[top, left], 0
                if side > 1:
                    for v in range(top, top + side):
                        for u in range(left, left + side):
                            head_start = max(head_start, head_starts[v, u])
                            total += weights[head_starts[v, u]] if len(weights) else 0
                    while (
                        total
                        and head_start
                        and 2 * total < (weights[head_start - 1] + weights[head_start]) * side**2
                    ):
                        head_start -= 1
                for column in range(rvq_coder.STATE_COLUMNS):
                    token_state[token, column] = 0 if column < rvq_coder.FIRST_INDEX else -1
                token_state[token, rvq_coder.HEAD_START] = head_start
                token += 1
