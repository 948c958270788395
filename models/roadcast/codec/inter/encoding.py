"""Encoding a predicted frame."""

from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np

from roadcast.codec import picture
from roadcast.codec.colour.spot_search import find_spots
from roadcast.codec.colour.spots import NO_SPOTS, SPOT_BYTES, code_spots, paint
from roadcast.codec.entropy.adaptive import SideCoder
from roadcast.codec.entropy.codeword_search import Floats
from roadcast.codec.entropy.layers import framing_bytes, layer_writer, leaves_room, write_layers
from roadcast.codec.entropy.quantizer import RvqCoding
from roadcast.codec.focus.importance import RoadUsers, focus_shares
from roadcast.codec.frame import PreparedFrame
from roadcast.codec.inter import residuals
from roadcast.codec.inter.compensation import Sources
from roadcast.codec.inter.frames import Frame
from roadcast.codec.inter.motion import BLOCK, Motion
from roadcast.codec.inter.motion_search import TILE_BITS, MotionSearch
from roadcast.codec.inter.persistence import Persistence, by_cell
from roadcast.codec.inter.predicted import (
    Correction,
    PredictedFrame,
    Prediction,
    Reference,
)
from roadcast.codec.inter.rate_control import Effort, Rate, is_roomy
from roadcast.codec.inter.refresh import Refresher, Sweeps
from roadcast.codec.inter.step_map import LEVELS, PASS_GAIN, StepMap, choose_step_map, code_step_map
from roadcast.codec.inter.tracking import Track, Tracker
from roadcast.codec.picture import CELL, FixedPoint, Rgb, grey, halve, rounded
from roadcast.codec.stream import MAX_DETAIL_PIXELS, Header, read_stream, write_stream

# The choices below were made by PSNR, agreement and the scene measures, on drives that fitting set aside.
_ROAD_USER_PASSES, _MARK_PASSES = 9.0, 6.0
"""The largest head starts for what is in a cell."""
_STANDING_PASSES, _STANDING_RELIEF = 5.5, 0.2
"""Before a standing camera, whatever moves matters, even if the network does not know it from above. So with
focus on it gets the head start of the background, and known road users give up this share of theirs."""
_OVERLAP = 0.6
"""A cell in full focus forgoes this share of its head start for staying in view."""
_MOTION_STEP = 0.7
"""Motion is judged at this share of the expected step."""
_MAP_PRICE = 0.25
"""Of a bit of the step map, against one of codewords. A change to the map serves several frames."""
_WORTH_PREDICTING = 0.65
"""Past this share of a still's estimated cost, as at a scene cut, the still's networks do better."""
_PRICE_SCALES = (1, 2, 5, 16, 256, 4096)
"""The price of a bit of motion, or of the map, is multiplied by each in turn until that fits."""
_MOTION_SHARE, _MAP_SHARE, _SIDE_SHARE = 0.5, 0.15, 0.92
"""Of `max_bytes`, at most: for the motion, for the step map, and for all side information."""
_BITS_FOR_A_MEAN = 0.75
"""What a still spends on a tile's mean colour."""
_STILL_NOISE = 2.0
"""In levels: what a still's networks leave even on a flat picture, so a prediction may leave as much."""
_CELL_TILES = (CELL // BLOCK) ** 2


class Notes(NamedTuple):
    """What an encoder remembers of a frame, besides what a decoder does."""

    depth: int
    complexity: float
    """Of the last still; see `still.encode`."""
    persistence: Persistence
    sweeps: Sweeps = Sweeps()


class Encoded(NamedTuple):
    data: bytes
    frame: Frame
    notes: Notes
    track: Track


class FrameEncoder:
    """For one frame. `earlier` is its reference, cut to the layers that receivers hold."""

    def __init__(
        self, frame: PreparedFrame, earlier: Frame, notes: Notes, tracker: Tracker, *, welcome: bool
    ) -> None:
        self._frame, self._notes, self._tracker = frame, notes, tracker
        # Receivers will probably hold no more layers of this frame, unless it is cut by bytes alone.
        goes_by_bytes = frame.max_bytes is not None and earlier.stream.depth == notes.depth
        depth = frame.depth if goes_by_bytes else min(frame.depth, earlier.stream.depth)
        roomy, header = is_roomy(frame), frame.header
        enlarged = roomy and header.half_size and header.width * header.height <= MAX_DETAIL_PIXELS
        self._padded = picture.pad(frame.rgb, header.alignment) if enlarged else frame.padded
        self._scale = 2 if enlarged else 1
        """Against the frame's usual working picture. The same error is longer by this factor too."""
        self._variant = frame.model.video_variant(fine=roomy)
        self._header = replace(
            header,
            model_id=self._variant.settings.model_id,
            half_size=header.half_size and not enlarged,
            reference=earlier.stream.checksums[-1],
            welcome=welcome,
        )
        self._reference = Reference.of(earlier, self._header)
        steps = self._variant.quantizer.steps / np.float32(self._scale)
        self._rate = Rate(frame, steps, notes.complexity, notes.persistence.standing)
        step, self._expected_bytes = self._rate.expected(depth, _effort(earlier, header))
        self._step = step * self._scale

    def encode(self) -> Encoded | None:
        """Gives None where a still serves better."""
        frame, variant, carried = self._frame, self._variant, self._reference.carried
        now, sources = grey(self._padded), Sources(self._reference.picture)
        if not (found := self._find_motion(now, sources)):
            return None
        motion, coder = found
        moved, vectors = sources.moved(motion), motion.vectors()
        shown, spots = rounded(moved), NO_SPOTS
        if frame.focused:
            spots = find_spots(self._padded, shown, frame.first_layer_bytes)
        if len(spots):
            paint(moved, code_spots(coder, spots, moved.shape))
        residual, errors = residuals.difference(self._padded, moved)
        latents = frame.model.workers.start(lambda: variant.transform.latents(residual))

        persistence = self._notes.persistence.followed_by(halve(now), halve(grey(shown)), vectors)
        track = self._tracker.track(
            by_cell(vectors)[:: self._scale, :: self._scale] / np.float32(self._scale)
        )
        levels = self._write_levels(coder, self._wanted(track.road_users, persistence), errors)
        refresh, sweeps = self._refresh(moved, levels, coder)
        header = replace(self._header, has_spots=len(spots) > 0, has_refresh=bool(refresh))
        used = header.size_bytes + len(refresh)
        if not leaves_room(used, coder.coder, frame.max_bytes, _SIDE_SHARE):
            return None

        coding = RvqCoding(variant.quantizer, levels, latents())
        rate, extra = (
            replace(self._rate, standing=persistence.standing),
            len(refresh) + SPOT_BYTES * len(spots),
        )
        targets = rate.targets(extra)
        first, *later = write_layers(used, coder.coder, coding, targets, frame.max_bytes)
        data = write_stream(header, [refresh + first, *later])
        correction = frame.model.workers.start(lambda: Correction.of(variant, coding))
        result = PredictedFrame(
            frame.model, read_stream(data), Prediction(moved, vectors, levels, carried), correction
        )
        return Encoded(
            data, result, Notes(1 + len(later), self._notes.complexity, persistence, sweeps), track
        )

    def _wanted(self, road_users: RoadUsers, persistence: Persistence) -> Floats:
        """Each cell's level, for what is in it and for how long that will stay."""
        marks = self._frame.importance(road_users._replace(importance=np.zeros_like(road_users.importance)))
        focus = np.maximum(
            _ROAD_USER_PASSES * focus_shares(road_users.importance), _MARK_PASSES * focus_shares(marks)
        )
        focus = focus * (1 - _STANDING_RELIEF * persistence.standing)
        rows, columns = (side // CELL for side in self._padded.shape[:2])
        wanted = focus.repeat(self._scale, 0).repeat(self._scale, 1)[:rows, :columns]
        if persistence.head_starts is not None:
            lasting = cv2.resize(persistence.head_starts, (columns, rows))
            wanted = wanted + lasting * (1 - _OVERLAP * wanted / _ROAD_USER_PASSES)
        least = _STANDING_PASSES * persistence.standing * self._frame.focused
        return np.asarray(wanted.clip(least, LEVELS - 1), np.float32)

    def _find_motion(self, now: Rgb, sources: Sources) -> tuple[Motion, SideCoder] | None:
        """With a coder that has written it."""
        search, header = MotionSearch(now, sources), self._header
        by_cells = PASS_GAIN ** self._wanted(self._tracker.expected_road_users(), self._notes.persistence)
        by_blocks = np.pad(by_cells.repeat(2, 0).repeat(2, 1), 1, "edge") / (_MOTION_STEP * self._step) ** 2
        weights = np.ascontiguousarray(cv2.blur(by_blocks, (2, 2))[1:, 1:], np.float32)
        for scale in _PRICE_SCALES:
            coder = SideCoder(layer_writer(), self._variant.quantizer.side_prior)
            motion = Motion.starting_from(self._reference.carried.base, *now.shape)
            choices, bits = search.choices(motion, weights / np.float32(scale), coder.contexts)
            motion.code(coder, choices)
            if scale == 1 and bits + 8 * coder.coder.position > _WORTH_PREDICTING * _bits_alone(now, weights):
                return None
            if leaves_room(header.size_bytes, coder.coder, self._frame.max_bytes, _MOTION_SHARE):
                break
        return motion, coder

    def _write_levels(self, coder: SideCoder, wanted: Floats, errors: Floats) -> StepMap:
        earlier, errors = self._reference.carried.levels, errors / np.float32(3 * _CELL_TILES * self._step**2)
        for scale in _PRICE_SCALES:
            price = scale * _MAP_PRICE / (_CELL_TILES * TILE_BITS)
            levels, bits = choose_step_map(wanted, errors, price, coder.contexts, earlier)
            if bits / 8 <= _MAP_SHARE * (self._frame.max_bytes or np.inf):
                break
        return code_step_map(coder, levels, earlier)

    def _refresh(self, moved: FixedPoint, levels: StepMap, coder: SideCoder) -> tuple[bytes, Sweeps]:
        frame, sweeps, header = self._frame, self._notes.sweeps, self._header
        if not (header.welcome or (sweeps.pending and not header.disposable)):
            return b"", sweeps
        refresher = Refresher(self._variant, moved, levels, self._expected_bytes, frame.focused)
        room = (
            (frame.max_bytes or np.inf)
            - header.size_bytes
            - framing_bytes(1)
            - coder.coder.position / _SIDE_SHARE
        )
        if header.welcome:
            return refresher.welcome(sweeps, room - 1)
        return refresher.sweep(sweeps, self._step, room - 1)


def _effort(earlier: Frame, usual: Header) -> Effort | None:
    """A still's says little of a predicted frame."""
    if not isinstance(earlier, PredictedFrame):
        return None
    scale = 2 if usual.half_size and not earlier.stream.header.half_size else 1
    return Effort(earlier.step / scale, earlier.stream.layer_ends[-1])


def _bits_alone(now: Rgb, weights: Floats) -> float:
    """What the picture would cost as a still, going by how it differs from itself four pixels away."""
    details = np.square(cv2.absdiff(now[4::2, 4::2], now[:-4:2, :-4:2]), dtype=np.float32)
    errors = BLOCK**2 * (
        cv2.resize(details, weights.shape[::-1], interpolation=cv2.INTER_AREA) + _STILL_NOISE**2
    )
    return float(TILE_BITS * np.log1p(weights * errors).sum() + _BITS_FOR_A_MEAN * weights.size)
