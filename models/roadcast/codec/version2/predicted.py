"""A predicted frame. Past depth 16 it has detail layers, which borrow the reference's fine detail."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from roadcast.backports import cached_property
from roadcast.codec import detail, picture
from roadcast.codec.enlarging import restore
from roadcast.codec.entropy.layers import layer_reader, read_layers
from roadcast.codec.entropy.quantizer import RvqCoding
from roadcast.codec.focus.focus_map import FocusMap, blank_focus_map, code_focus_map
from roadcast.codec.inter import residuals
from roadcast.codec.inter.frames import Frame, Still
from roadcast.codec.model import Model
from roadcast.codec.picture import CELL, FIXED_POINT_SCALE, FixedPoint, Rgb, padded_working_size
from roadcast.codec.stream import BASE_DEPTH, Header, Stream, StreamError
from roadcast.codec.version2 import lamps, motion, motion_compensation
from roadcast.codec.workers import ALONE

_GAINS = np.array([0, 43, 85, 128], np.int16)
"""The share of the borrowed detail that a cell may take, in fixed point."""


class _Prediction(NamedTuple):
    picture: FixedPoint
    reference_levels: FocusMap
    borrowed: NDArray[np.int8] | None


class Version2Frame(Frame):
    def __init__(self, model: Model, stream: Stream, prediction: _Prediction) -> None:
        super().__init__(model, stream)
        self._prediction = prediction

    @classmethod
    def read(cls, model: Model, stream: Stream, earlier: Frame | None) -> "Version2Frame":
        assert isinstance(earlier, Still | Version2Frame)
        if earlier.stream.header.half_size != stream.header.half_size:
            raise StreamError("the frame is predicted from one of another size")
        reference, levels = earlier.base
        tiers, borrowed = motion.read_tiers(layer_reader(stream.payloads[0]), *reference.shape[:2]), None
        if detail.is_present(stream) and detail.is_present(earlier.stream):
            borrowed = _moved_detail(earlier.full_size(), tiers[-1], stream.header)
        return cls(
            model, stream, _Prediction(motion_compensation.predict(reference, tiers), levels, borrowed)
        )

    def cut(self, depth: int) -> "Version2Frame":
        return Version2Frame(self.model, self.stream.cut(depth), self._prediction)

    @cached_property
    def base(self) -> tuple[FixedPoint, FocusMap]:
        """What the base layers decode to."""
        header, payloads = self.stream.header, self.stream.payloads[:BASE_DEPTH]
        variant, coder, shape = (
            self.model.variant_for(header),
            layer_reader(payloads[0]),
            padded_working_size(header),
        )
        motion.read_tiers(coder, *shape)
        levels = code_focus_map(coder, blank_focus_map(header), self._prediction.reference_levels)
        listed = lamps.read_lamps(coder, shape) if header.has_spots else None
        coding = read_layers(payloads, coder, RvqCoding(variant.quantizer, levels))
        residual = variant.transform.pixels(coding.tokens.coded, coding.hints())
        corrected = residuals.corrected(self._prediction.picture, residual)
        if listed is not None:
            lamps.uphold_lamps(corrected, listed, FIXED_POINT_SCALE)
        return corrected, levels

    @property
    def picture(self) -> FixedPoint:
        return self.base[0]

    def full_size(self) -> Rgb:
        return self._detailed.copy() if detail.is_present(self.stream) else super().full_size()

    @cached_property
    def _detailed(self) -> Rgb:
        base, borrowed = super().full_size(), self._prediction.borrowed
        added, gains = detail.read(self.model, self.stream)
        if borrowed is not None:
            factors = _GAINS[gains].repeat(3 * CELL, 1)[:, None]
            scaled = (borrowed.reshape(len(gains), CELL, -1) * factors).reshape(borrowed.shape)
            added = np.asarray(cv2.add(added, scaled), np.int16)
        return detail.added_to(base, added)


def _moved_detail(reference: Rgb, finest_tier: motion.Tier, header: Header) -> NDArray[np.int8]:
    """What halving and enlarging `reference` would lose, at the places that it has moved to. It is padded."""
    coarse = restore(picture.shrink(reference, True), Header("", header.width, header.height, True), ALONE)
    fine = cv2.subtract(reference, coarse, dtype=cv2.CV_8S)
    side = motion.SIDES[-1] << header.half_size
    vectors = finest_tier[..., [motion.MV_X, motion.MV_Y]] >> (not header.half_size)
    cells = vectors.shape[:2]
    rows, columns = np.indices(cells)
    margin = int(np.abs(vectors).max())
    below, right = (side * count - size for count, size in zip(cells, fine.shape, strict=False))
    fine = cv2.copyMakeBorder(fine, margin, margin + below, margin, margin + right, cv2.BORDER_CONSTANT)
    blocks = sliding_window_view(fine.reshape(len(fine), -1), (side, 3 * side))[
        margin + side * rows + vectors[..., 1], 3 * (margin + side * columns + vectors[..., 0])
    ]
    moved = blocks.swapaxes(1, 2).reshape(side * cells[0], -1, 3)[: header.height, : header.width]
    return np.pad(moved, [*((0, -side % picture.ALIGNMENT) for side in moved.shape[:2]), (0, 0)])
