"""roadcast's own settings."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from roadcast.codec import Codec
from roadcast.codec.picture import CELL, wants_half_size
from roadcast.evaluation.material import KEY_INTERVAL, Shot
from roadcast.evaluation.peers import Importance
from roadcast.evaluation.results import EVEN, FOCUS, STILLS, VIDEO
from roadcast.evaluation.settings import Decode, Encode, Setting

_FINE_CELL = 8


@dataclass(frozen=True)
class Still(Setting):
    level: int
    model: Codec = field(compare=False)

    def encoder(self, first: Shot) -> Encode:
        return lambda shot: self.model.encode(shot.rgb, self.level, focus=self.variant == FOCUS)

    def decoder(self) -> Decode:
        return lambda data, _: self.model.decode(data)

    def fixed_length_bytes(self, data: bytes) -> int:
        return self.model.fixed_length_bytes(data)


@dataclass(frozen=True)
class Predicted(Setting):
    level: int
    model: Codec = field(compare=False)

    def encoder(self, first: Shot) -> Encode:
        encoder = self.model.video_encoder(KEY_INTERVAL)
        return lambda shot: encoder.encode(shot.rgb, self.level, focus=self.variant == FOCUS)

    def decoder(self) -> Decode:
        decoder = self.model.video_decoder()
        return lambda data, _: decoder.decode(data)


def our_settings(model: Codec, depths: Sequence[int] | None, *, video: bool) -> list[Setting]:
    """`depths` defaults to all that the model offers."""
    offered = sorted(model.depths)
    if missing := sorted(set(depths or ()) - set(offered)):
        raise ValueError(f"the model has no depth {missing[0]}; it offers {', '.join(map(str, offered))}")
    choices = [(variant, depth) for variant in (FOCUS, EVEN) for depth in depths or offered]
    stills: list[Setting] = [Still(STILLS, *choice, model) for choice in choices]
    return stills + [Predicted(VIDEO, *choice, model) for choice in choices if video and model.predicts]


def shared_importance(model: Codec) -> Importance:
    """Every x265 setting asks for the same run's maps in turn."""
    recent: dict[str, NDArray[np.float32]] = {}

    def importance(shot: Shot) -> NDArray[np.float32]:
        if shot.digest not in recent:
            if len(recent) > 2 * KEY_INTERVAL:
                del recent[next(iter(recent))]
            recent[shot.digest] = _aligned(model.importance(shot.rgb), *shot.rgb.shape[:2])
        return recent[shot.digest]

    return importance


def _aligned(cells: NDArray[np.float32], height: int, width: int) -> NDArray[np.float32]:
    """The codec's last cells overhang the picture; this finer grid ends where the picture does."""
    repeats = CELL * (1 + wants_half_size(height, width)) // _FINE_CELL
    fine = cells.repeat(repeats, 0).repeat(repeats, 1)
    return fine[: math.ceil(height / _FINE_CELL), : math.ceil(width / _FINE_CELL)]
