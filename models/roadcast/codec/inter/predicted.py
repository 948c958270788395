"""The base layers of a frame that starts from an earlier picture, moved block by block.

No network is inside the loop, only a linear transform, so the small differences between machines fade.
No value of the prediction ever chooses a coding table.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from roadcast.codec.entropy.codeword_search import Floats
from roadcast.codec.entropy.layers import layer_reader, layer_writer, leaves_room, read_layers, write_layers
from roadcast.codec.entropy.quantizer import FOCUS_LEVELS, Quantizer, RvqCoding
from roadcast.codec.entropy.range_coder import Coder
from roadcast.codec.focus import lamps
from roadcast.codec.focus.focus_map import FocusMap
from roadcast.codec.focus.importance import to_levels
from roadcast.codec.inter import motion, motion_compensation, rate_control
from roadcast.codec.inter.motion_compensation import BORDER, FixedPoint
from roadcast.codec.inter.motion_estimation import estimate_motion
from roadcast.codec.inter.occlusions import find_occlusions
from roadcast.codec.inter.tracking import Track, Tracker
from roadcast.codec.intra.budget import layer_bytes
from roadcast.codec.model import Variant
from roadcast.codec.picture import FIXED_POINT_SCALE, padded_working_size
from roadcast.codec.side_information import read_side_information, write_side_information
from roadcast.codec.stream import BASE_DEPTH, Header, Stream, write_stream
from roadcast.codec.transform.graphs import Transform
from roadcast.codec.transform.patches import Shorts

_CLEAN_STEP = 150.0
"""At this quantizer step or finer, what is left of a small object that has gone does not show."""
_LAMBDA_SCALES = (1, 16, 256, 4096)
"""The price of a bit of motion is multiplied by each in turn, until the motion fits into `max_bytes`."""
_MOST_MAP_SHARE, _MOST_SIDE_SHARE = 0.25, 0.8
"""Of `max_bytes`: for the focus map and the lamps, and for those with the motion."""
_WORTH_PREDICTING = 0.8
"""Past this share of a still's estimated cost, as at a scene cut, the still's networks do better."""


@dataclass(frozen=True)
class Reference:
    """A decoded working picture, and its focus map."""

    picture: FixedPoint
    levels: FocusMap


@dataclass(frozen=True)
class Prediction:
    """With this, a predicted frame's base layers decode at any depth, without their reference."""

    picture: FixedPoint
    """With a border."""
    reference_levels: FocusMap
    finest_tier: motion.Tier


class Correction(NamedTuple):
    """What a frame's layers add to its prediction. They decode without it, and so beside it."""

    residual: Shorts
    levels: FocusMap
    listed: lamps.Lamps

    @classmethod
    def of(cls, transform: Transform, coding: RvqCoding, listed: lamps.Lamps) -> "Correction":
        return cls(transform.pixels(coding.tokens.coded, coding.hints()), coding.levels, listed)

    def applied(self, prediction: Prediction) -> Reference:
        """It uses up `residual`."""
        picture = motion_compensation.corrected(prediction.picture, self.residual)
        lamps.uphold(picture, self.listed, FIXED_POINT_SCALE)
        return Reference(picture, self.levels)


@dataclass(frozen=True)
class Residual:
    """What motion leaves to code, and how."""

    header: Header
    coder: Coder
    """With the side information written."""
    levels: FocusMap
    lamps: lamps.Lamps
    prediction: Prediction
    latents: Floats
    targets: list[Floats]
    track: Track


class Encoded(NamedTuple):
    data: bytes
    prediction: Prediction
    track: Track
    rebuilt: Callable[[], Reference]
    """Call it once, for the picture that a decoder will have."""


def analyse(
    transform: Transform,
    quantizer: Quantizer,
    rate: rate_control.Rate,
    header: Header,
    reference: Reference,
    tracker: Tracker,
) -> Residual | None:
    """Find the motion and what it leaves; or None where a still serves better."""
    frame, workers = rate.frame, rate.frame.model.workers
    levels = to_levels(tracker.expected_importance(), reference.levels)
    steps = quantizer.level_steps(rate.motion_step)
    # Motion counts where the reference was in focus too: it can cover what has gone with the road beside it.
    squared_steps = np.square(steps)[np.maximum(levels, reference.levels)]
    for scale in _LAMBDA_SCALES:
        coder = layer_writer()
        estimate = estimate_motion(frame.padded, frame.halved, reference.picture, scale * squared_steps)
        motion.write_tiers(coder, estimate.tiers)
        if estimate.bits + 8 * coder.position > _WORTH_PREDICTING * estimate.bits_alone:
            return None
        if leaves_room(header, coder, frame.max_bytes):
            break

    latents = workers.start(
        lambda: transform.latents(motion_compensation.difference(frame.padded, estimate.prediction))
    )
    track = tracker.track(estimate.tiers[-1])
    levels = to_levels(frame.importance(track.road_users), reference.levels)
    shown = motion_compensation.rounded(estimate.prediction[BORDER:-BORDER, BORDER:-BORDER])
    clean_level = np.uint8(min(int(np.count_nonzero(steps > _CLEAN_STEP)), FOCUS_LEVELS - 1))
    occluded = find_occlusions(frame.halved, shown, track.road_users.road * frame.focused) * clean_level
    levels = np.maximum(levels, occluded)
    listed = lamps.NO_LAMPS
    if frame.focused:
        listed = lamps.mispredicted(frame.padded, shown, motion_compensation.rounded(reference.picture))
    room = min(layer_bytes(*frame.rgb.shape[:2]), frame.max_bytes or np.inf)
    if frame.max_bytes:
        trial = coder.copy()
        write_side_information(trial, header, levels, reference.levels, listed, room)
        if trial.position - coder.position > _MOST_MAP_SHARE * frame.max_bytes:
            levels = np.zeros_like(levels)  # with so few bytes, coarse all over
    header, listed = write_side_information(coder, header, levels, reference.levels, listed, room)
    finest = estimate.tiers[-1]
    standing = (
        np.count_nonzero((finest[..., motion.MV_X] | finest[..., motion.MV_Y]) == 0) / finest[..., 0].size
    )
    return Residual(
        header,
        coder,
        levels,
        listed,
        Prediction(estimate.prediction, reference.levels, finest),
        latents(),
        rate.layer_targets(quantizer.steps, int(np.count_nonzero(occluded)), len(listed), standing),
        track,
    )


def encode(
    variant: Variant, rate: rate_control.Rate, name: int, reference: Reference, tracker: Tracker
) -> Encoded | None:
    """`name` is the reference's checksum. Gives None where a still serves better."""
    max_bytes = rate.frame.max_bytes
    header = replace(rate.frame.header, model_id=variant.settings.model_id, reference=name)
    residual = analyse(variant.transform, variant.quantizer, rate, header, reference, tracker)
    if residual is None or not leaves_room(header, residual.coder, max_bytes, _MOST_SIDE_SHARE):
        return None
    coding = RvqCoding(variant.quantizer, residual.levels, residual.latents)
    payloads = write_layers(header.size_bytes, residual.coder, coding, residual.targets, max_bytes)
    rebuilt = rate.frame.model.workers.start(
        lambda: Correction.of(variant.transform, coding, residual.lamps).applied(residual.prediction)
    )
    return Encoded(write_stream(residual.header, payloads), residual.prediction, residual.track, rebuilt)


def predict(stream: Stream, reference: Reference) -> Prediction:
    tiers = motion.read_tiers(layer_reader(stream.payloads[0]), *reference.picture.shape[:2])
    return Prediction(motion_compensation.predict(reference.picture, tiers), reference.levels, tiers[-1])


def read(variant: Variant, stream: Stream, reference_levels: FocusMap) -> tuple[RvqCoding, lamps.Lamps]:
    coder = layer_reader(stream.payloads[0])
    motion.read_tiers(coder, *padded_working_size(stream.header))
    levels, listed = read_side_information(coder, stream.header, reference_levels)
    return read_layers(stream.payloads[:BASE_DEPTH], coder, RvqCoding(variant.quantizer, levels)), listed


def correction(variant: Variant, stream: Stream, reference_levels: FocusMap) -> Correction:
    return Correction.of(variant.transform, *read(variant, stream, reference_levels))


def decode(variant: Variant, stream: Stream, prediction: Prediction) -> Reference:
    return correction(variant, stream, prediction.reference_levels).applied(prediction)
