"""roadcast's own settings."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from roadcast.codec import Codec
from roadcast.codec.picture import CELL, wants_half_size
from roadcast.evaluation.material import SEGMENT_FRAMES, SourceFrame
from roadcast.evaluation.peers import Importance
from roadcast.evaluation.results import FOCUS_OFF, FOCUS_ON, STILLS, VIDEO
from roadcast.evaluation.settings import LONG_KEY_INTERVAL, Decode, Encode, Setting

_FINE_CELL = 8  # pixels; finer than any block that x265 takes regions on


@dataclass(frozen=True)
class Still(Setting):
    level: int
    model: Codec = field(compare=False)

    def encoder(self, first: SourceFrame) -> Encode:
        return lambda frame: self.model.encode(frame.rgb, self.level, focus=self.variant == FOCUS_ON)

    def decoder(self) -> Decode:
        return lambda data, _: self.model.decode(data)

    def fixed_length_bytes(self, data: bytes) -> int:
        return self.model.fixed_length_bytes(data)


@dataclass(frozen=True)
class Predicted(Setting):
    level: int
    model: Codec = field(compare=False)

    def encoder(self, first: SourceFrame) -> Encode:
        encoder = self.model.video_encoder(self.key_interval)
        return lambda frame: encoder.encode(frame.rgb, self.level, focus=self.variant == FOCUS_ON)

    def decoder(self) -> Decode:
        decoder = self.model.video_decoder()
        return lambda data, _: decoder.decode(data)


class LongPredicted(Predicted):
    key_interval = LONG_KEY_INTERVAL


def our_settings(model: Codec, depths: Sequence[int], *, video: bool) -> list[Setting]:
    offered = sorted(model.depths)
    if missing := sorted(set(depths) - set(offered)):
        raise ValueError(f"the model has no depth {missing[0]}; it offers {', '.join(map(str, offered))}")
    choices = [(variant, depth) for variant in (FOCUS_ON, FOCUS_OFF) for depth in depths]
    stills: list[Setting] = [Still(STILLS, *choice, model) for choice in choices]
    return stills + [Predicted(VIDEO, *choice, model) for choice in choices if video and model.predicts]


def shared_importance(model: Codec) -> Importance:
    """Every x265 setting asks for the same segment's maps in turn."""
    recent: dict[str, NDArray[np.float32]] = {}

    def importance(frame: SourceFrame) -> NDArray[np.float32]:
        if frame.digest not in recent:
            if len(recent) > 2 * SEGMENT_FRAMES:
                del recent[next(iter(recent))]
            recent[frame.digest] = _aligned(model.importance(frame.rgb), *frame.rgb.shape[:2])
        return recent[frame.digest]

    return importance


def _aligned(cells: NDArray[np.float32], height: int, width: int) -> NDArray[np.float32]:
    """The codec's last cells overhang the picture; this finer grid ends where the picture does."""
    repeats = CELL * (1 + wants_half_size(height, width)) // _FINE_CELL
    fine = cells.repeat(repeats, 0).repeat(repeats, 1)
    return fine[: math.ceil(height / _FINE_CELL), : math.ceil(width / _FINE_CELL)]
