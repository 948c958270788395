"""A refresh: part of a frame's prediction, coded alone, for decoders that joined without its reference.

Such a *newcomer* starts from a coarse refresh of the whole picture, and from then on applies the same motion
and residuals as the others. Further refreshes sweep over the picture and sharpen it. Decoders that hold the
true reference skip them all, and so lose only the bytes.
"""

import struct
from bisect import bisect
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from roadcast.backports import cached_property
from roadcast.codec.colour.spot_search import find_spots
from roadcast.codec.colour.spots import NO_SPOTS, SPOT_BYTES, Spots, code_spots, paint
from roadcast.codec.entropy.adaptive import SideCoder
from roadcast.codec.entropy.codeword_search import Floats
from roadcast.codec.entropy.quantizer import RvqCoding
from roadcast.codec.entropy.range_coder import Coder
from roadcast.codec.inter import residuals
from roadcast.codec.inter.motion_search import TILE_BITS
from roadcast.codec.inter.step_map import PASS_GAIN, StepMap
from roadcast.codec.model import Variant
from roadcast.codec.picture import CELL, FIXED_POINT_SCALE, LARGEST_ALIGNMENT, FixedPoint, rounded
from roadcast.codec.stream import StreamError
from roadcast.codec.transform.graphs import GREY
from roadcast.codec.transform.patches import Shorts

Fineness = NDArray[np.int16]
"""For each *square* of 64 pixels, the pass that its finest refresh reached, or -1."""

_WELCOME_SHARE, _QUICK_SHARE, _FINE_SHARE = 0.6, 0.38, 0.15
"""Of a frame's bytes, for each kind of refresh. With a join every 2 s, the others lose about 0.6 dB."""
_QUICK_FRAMES = 7
"""The quick sweep is as fine as it can be in so many frames. The welcome and it take under a second."""
_FINE_BATCH = 0.44
"""Of a frame's bytes. The fine sweep saves up so many, since a refresh takes time however small it is."""
_FINE_GAIN = PASS_GAIN**0.75
"""The fine sweep's step is the frame's own over this, since its error adds to the others'."""
_FIELDS = struct.Struct(">HHHH?")
"""The length of what follows, the first square, the number of squares and of codewords, and any spots."""
EMPTY_REFRESH = _FIELDS.pack(0, 0, 1, 0, False)
_GREY = GREY * FIXED_POINT_SCALE
_LEAST_BYTES, _MOST_BYTES = 32, 6000
"""With the most, a first layer still fits its limit."""
_LEAST_TURNS = 8
"""Frames that the fine sweep gets before a welcome may interrupt it, so that welcomes cannot starve it."""
_SPOT_SHARE = 0.12


@dataclass(frozen=True)
class Refresh:
    squares: NDArray[np.bool_]
    coding: RvqCoding
    spots: Spots

    @classmethod
    def read(cls, variant: Variant, data: bytes, levels: StepMap) -> "Refresh":
        _, first, squares, codewords, has_spots = _FIELDS.unpack_from(data)
        coder, coding = Coder.reader(data[_FIELDS.size :]), RvqCoding(variant.quantizer, levels)
        chosen = _run_of_squares(levels, first, squares)
        coding.leave_out(_tokens_outside(chosen, coding))
        if coding.advance(coder, codewords) != codewords:
            raise StreamError("the frame's refresh claims more codewords than its passes hold")
        side, shape = (
            SideCoder(coder, variant.quantizer.side_prior),
            tuple(CELL * each for each in levels.shape),
        )
        return cls(chosen, coding, code_spots(side, NO_SPOTS, shape) if has_spots else NO_SPOTS)

    def applied(
        self, variant: Variant, picture: FixedPoint, fineness: Fineness, latents: Floats | None = None
    ) -> tuple[FixedPoint, Fineness]:
        """Replaces the tokens of the squares that have had no refresh as fine as this."""
        coding = self.coding
        taken = self.squares & (fineness < coding.this_pass)
        if not taken.any():
            return picture, fineness
        changes = coding.tokens.coded - (
            variant.transform.latents(_centred(picture)) if latents is None else latents
        )
        changes[_tokens_outside(taken, coding)] = 0
        picture = residuals.corrected(picture, variant.transform.pixels(changes, coding.hints()))
        paint(picture, self.spots)
        return picture, np.where(taken, coding.this_pass, fineness).astype(np.int16)


def split_off(payload: bytes) -> tuple[bytes, bytes]:
    """A first layer's refresh, and the rest."""
    end = _FIELDS.size + int.from_bytes(payload[:2], "big")
    if len(payload) < end:
        raise StreamError("layer 1 is too short to hold its refresh")
    return payload[:end], payload[end:]


def blank_picture(height: int, width: int) -> FixedPoint:
    return np.full((height, width, 3), _GREY, np.uint16)


def blank_fineness(picture: FixedPoint) -> Fineness:
    return np.full((len(picture) // LARGEST_ALIGNMENT, picture.shape[1] // LARGEST_ALIGNMENT), -1, np.int16)


def _centred(picture: FixedPoint) -> Shorts:
    return picture.view(np.int16) - np.int16(_GREY)


def _run_of_squares(levels: StepMap, first: int, count: int) -> NDArray[np.bool_]:
    """In raster order, going on from the last square to the first."""
    rows, columns = (side * CELL // LARGEST_ALIGNMENT for side in levels.shape)
    return np.roll(np.arange(rows * columns) < count, first).reshape(rows, columns)


def _tokens_outside(squares: NDArray[np.bool_], coding: RvqCoding) -> NDArray[np.bool_]:
    return ~squares.reshape(-1)[coding.squares_of_tokens()]


class _Sweep(NamedTuple):
    next_square: int = 0
    squares_left: int = 0


class Sweeps(NamedTuple):
    """What newcomers still lack after a frame. A quick sweep follows each welcome, and a fine one that."""

    quick: _Sweep = _Sweep()
    fine: _Sweep = _Sweep()
    quick_step: float = 0.0
    fine_turns: int = _LEAST_TURNS
    saved_bytes: float = 0.0

    @property
    def pending(self) -> bool:
        return bool(self.quick.squares_left or self.fine.squares_left)

    def restarted(self, squares: int, quick_step: float) -> "Sweeps":
        turns = self.fine_turns if self.fine.squares_left else _LEAST_TURNS
        quick, fine = (_Sweep(each.next_square % squares, squares) for each in (self.quick, self.fine))
        return self._replace(quick=quick, fine=fine, quick_step=quick_step, fine_turns=turns)


class Refresher:
    """Codes one frame's refresh."""

    def __init__(
        self, variant: Variant, prediction: FixedPoint, levels: StepMap, frame_bytes: float, focused: bool
    ) -> None:
        self._variant, self._prediction, self._frame_bytes, self._focused = (
            variant,
            prediction,
            frame_bytes,
            focused,
        )
        self._levels = levels
        self._squares = blank_fineness(prediction).size

    @cached_property
    def _latents(self) -> Floats:
        return self._variant.transform.latents(_centred(self._prediction))

    @cached_property
    def _coding(self) -> RvqCoding:
        return RvqCoding(self._variant.quantizer, self._levels, self._latents.copy())

    def welcome(self, sweeps: Sweeps, room_bytes: float) -> tuple[bytes, Sweeps]:
        steps, quick_bytes = self._variant.quantizer.steps, _QUICK_FRAMES * _QUICK_SHARE * self._frame_bytes
        steps = np.geomspace(steps[0], steps[-1], 4 * len(steps))
        too_fine = bisect(steps[1:].tolist(), quick_bytes, key=lambda step: self._bytes_by_square(step).sum())
        data = self._coded(0, self._squares, self._most_bytes(room_bytes))
        return data, sweeps.restarted(self._squares, steps[too_fine])

    def sweep(self, sweeps: Sweeps, step: float, room_bytes: float) -> tuple[bytes, Sweeps]:
        """`step` is the frame's own. A square that needs more than a frame's share waits for several."""
        if (most_bytes := self._most_bytes(room_bytes)) < _LEAST_BYTES:
            return b"", sweeps
        is_quick = sweeps.quick.squares_left > 0 and sweeps.fine_turns >= _LEAST_TURNS
        is_quick |= not sweeps.fine.squares_left
        first, left = sweeps.quick if is_quick else sweeps.fine
        step = max(step / _FINE_GAIN, sweeps.quick_step * is_quick)
        share = _QUICK_SHARE if is_quick else _FINE_SHARE
        saved = min(sweeps.saved_bytes + share * self._frame_bytes, most_bytes)
        if not is_quick and saved < min(_FINE_BATCH * self._frame_bytes, most_bytes):
            return b"", sweeps._replace(saved_bytes=saved, fine_turns=sweeps.fine_turns + 1)
        needed = np.roll(self._bytes_by_square(step), -first)[:left].cumsum() + _FIELDS.size
        count = int(needed.searchsorted(saved)) or int(saved == most_bytes)
        data = self._coded(first, count, min(saved, needed[count - 1])) if count else b""
        after = _Sweep((first + count) % self._squares, left - count)
        sweeps = sweeps._replace(saved_bytes=max(saved - len(data), 0))
        if is_quick:
            return data, sweeps._replace(quick=after, fine_turns=_LEAST_TURNS * (after.squares_left > 0))
        return data, sweeps._replace(fine=after, fine_turns=sweeps.fine_turns + 1)

    def _most_bytes(self, room_bytes: float) -> float:
        return min(max(_WELCOME_SHARE * self._frame_bytes, _LEAST_BYTES), room_bytes, _MOST_BYTES)

    def _bytes_by_square(self, step: float) -> NDArray[np.float64]:
        errors = self._coding.tokens.energies * PASS_GAIN**self._coding.token_head_starts / (3 * step**2)
        bits = TILE_BITS * (np.log1p(errors) - errors / (1 + errors))
        return np.asarray(np.bincount(self._coding.squares_of_tokens(), bits / 8), np.float64)

    def _coded(self, first: int, count: int, size_bytes: float) -> bytes:
        coding, size = self._coding, max(size_bytes, _LEAST_BYTES) - _FIELDS.size
        squares, coder = _run_of_squares(coding.levels, first, count), Coder.writer(_MOST_BYTES)
        coding.leave_out(_tokens_outside(squares, coding))
        for_spots = _SPOT_SHARE * size * self._focused
        codewords = coding.advance(coder, 0xFFFF, most_bytes=int(size - for_spots))
        spots = NO_SPOTS
        if for_spots >= SPOT_BYTES:
            shown, _ = Refresh(squares, coding, spots).applied(
                self._variant, self._prediction, blank_fineness(self._prediction), self._latents
            )
            spots = find_spots(rounded(self._prediction), rounded(shown), size)[: int(for_spots / SPOT_BYTES)]
        if len(spots):
            code_spots(SideCoder(coder, self._variant.quantizer.side_prior), spots, self._prediction.shape)
        coded = coder.finish()
        return _FIELDS.pack(len(coded), first, count, codewords, len(spots) > 0) + coded
