"""Decoding a frame that starts from an earlier picture, moved block by block.

No network is inside the loop, only a linear transform, so the differences between decoders fade. No value of
a picture ever chooses a coding table.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from roadcast.backports import cached_property
from roadcast.codec import detail, picture
from roadcast.codec.colour.spots import NO_SPOTS, Spots, code_spots, paint
from roadcast.codec.enlarging import restore
from roadcast.codec.entropy.adaptive import SideCoder
from roadcast.codec.entropy.layers import layer_reader, read_layers
from roadcast.codec.entropy.quantizer import RvqCoding
from roadcast.codec.inter import post_filter, refresh, residuals
from roadcast.codec.inter.compensation import Sources
from roadcast.codec.inter.frames import Frame
from roadcast.codec.inter.motion import Motion, Vectors, next_base
from roadcast.codec.inter.refresh import Fineness, Refresh
from roadcast.codec.inter.step_map import StepMap, code_step_map
from roadcast.codec.model import Model, Variant
from roadcast.codec.picture import CELL, FixedPoint, Rgb, padded_working_size
from roadcast.codec.stream import Header, Stream
from roadcast.codec.transform.patches import Shorts


class Carried(NamedTuple):
    """What reading a frame takes from its reference. All decoders hold it exactly; a welcome takes none."""

    base: Vectors | None = None
    levels: StepMap | None = None


class Reference(NamedTuple):
    picture: FixedPoint
    carried: Carried
    fineness: Fineness | None
    """None unless the picture is a newcomer's."""

    @classmethod
    def of(cls, earlier: Frame | None, header: Header) -> "Reference":
        """For a frame with this header. Only a welcome can do without an earlier frame."""
        if earlier is None:
            blank = refresh.blank_picture(*padded_working_size(header))
            return cls(blank, Carried(), refresh.blank_fineness(blank))
        start = earlier.prediction if isinstance(earlier, PredictedFrame) else None
        has_detail = not start and detail.is_present(earlier.stream)
        if earlier.stream.header.half_size != header.half_size or (has_detail and not header.half_size):
            resized = picture.pad(picture.shrink(earlier.full_size(), header.half_size), header.alignment)
            fixed, is_newcomer = picture.to_fixed_point(resized), start and start.fineness is not None
            return cls(fixed, Carried(), refresh.blank_fineness(fixed) if is_newcomer else None)
        carried = start.passed_on if start and not header.welcome else Carried()
        return cls(earlier.picture, carried, start.fineness if start else None)


@dataclass(frozen=True)
class Prediction:
    """With this, a predicted frame decodes at any depth, without its reference."""

    picture: FixedPoint
    vectors: Vectors
    levels: StepMap
    carried: Carried
    fineness: Fineness | None = None

    @cached_property
    def passed_on(self) -> Carried:
        return Carried(next_base(self.vectors), self.levels)


class SideInformation(NamedTuple):
    """What a first layer holds before its codewords."""

    refresh: bytes
    motion: Motion
    spots: Spots
    levels: StepMap
    coder: SideCoder

    @classmethod
    def read(cls, variant: Variant, stream: Stream, carried: Carried) -> "SideInformation":
        header, shape = stream.header, padded_working_size(stream.header)
        refreshing, payload = _split_first_layer(stream)
        coder = SideCoder(layer_reader(payload), variant.quantizer.side_prior)
        motion = Motion.starting_from(carried.base, *shape)
        motion.code(coder, motion.blank_choices())
        spots = code_spots(coder, NO_SPOTS, shape) if header.has_spots else NO_SPOTS
        levels = np.zeros((shape[0] // CELL, shape[1] // CELL), np.uint8)
        return cls(refreshing, motion, spots, code_step_map(coder, levels, carried.levels), coder)


def _split_first_layer(stream: Stream) -> tuple[bytes, bytes]:
    """Its refresh, and the rest."""
    return refresh.split_off(stream.payloads[0]) if stream.header.has_refresh else (b"", stream.payloads[0])


class Correction(NamedTuple):
    """What a frame's layers add to its prediction."""

    residual: Shorts
    step: float

    @classmethod
    def of(cls, variant: Variant, coding: RvqCoding) -> "Correction":
        return cls(variant.transform.pixels(coding.tokens.coded, coding.hints()), coding.step_reached)

    @classmethod
    def read(cls, variant: Variant, stream: Stream, side: SideInformation) -> "Correction":
        payloads, coding = (
            (_split_first_layer(stream)[1], *stream.payloads[1:]),
            RvqCoding(variant.quantizer, side.levels),
        )
        return cls.of(variant, read_layers(payloads, side.coder.coder.copy(), coding))


class PredictedFrame(Frame):
    def __init__(
        self,
        model: Model,
        stream: Stream,
        prediction: Prediction,
        correction: Callable[[], Correction] | None = None,
    ) -> None:
        """A caller who has begun on the `correction` gives a way to finish it."""
        super().__init__(model, stream)
        self.prediction, self._correction = prediction, correction

    @classmethod
    def read(cls, model: Model, stream: Stream, earlier: Frame | None) -> "PredictedFrame":
        variant, reference = model.variant_for(stream.header), Reference.of(earlier, stream.header)
        side = SideInformation.read(variant, stream, reference.carried)
        correction = model.workers.start(lambda: Correction.read(variant, stream, side))
        moved = reference.picture if earlier is None else Sources(reference.picture).moved(side.motion)
        fineness = reference.fineness
        if fineness is not None and side.refresh:
            moved, fineness = Refresh.read(variant, side.refresh, side.levels).applied(
                variant, moved, fineness
            )
        paint(moved, side.spots)
        prediction = Prediction(moved, side.motion.vectors(), side.levels, reference.carried, fineness)
        return cls(model, stream, prediction, correction)

    def cut(self, depth: int) -> "PredictedFrame":
        return PredictedFrame(self.model, self.stream.cut(depth), self.prediction)

    @property
    def picture(self) -> FixedPoint:
        return self._corrected[0]

    @property
    def step(self) -> float:
        """Where its layers end, for cells without a head start."""
        return self._corrected[1]

    def features(self) -> post_filter.Features:
        start = self.prediction
        return post_filter.features(self.picture, start.picture, start.vectors, start.levels, self.step)

    def shown(self) -> Rgb:
        """Depth 1 is what a busy processor falls back on, so it goes without the post-filter.

        There the filter gains 0.1 dB, and takes about as long as the rest of decoding.
        """
        network = self.model.variant_for(self.stream.header).post_filter
        if network is None or self.stream.depth == 1:
            return self.full_size()
        padded = post_filter.filtered(network, self.picture, self.features())
        return restore(padded, self.stream.header, self.model.workers)

    def prepare(self) -> None:
        _ = self.picture, self.prediction.passed_on

    @cached_property
    def _corrected(self) -> tuple[FixedPoint, float]:
        shortcut, self._correction = self._correction, None
        residual, step = (shortcut or self._read_correction)()
        return residuals.corrected(self.prediction.picture, residual), step

    def _read_correction(self) -> Correction:
        variant = self.model.variant_for(self.stream.header)
        side = SideInformation.read(variant, self.stream, self.prediction.carried)
        return Correction.read(variant, self.stream, side)
