"""roadcast's own settings."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from roadcast.codec import Codec
from roadcast.codec.picture import CELL
from roadcast.codec.sizes import wants_half_size
from roadcast.evaluation.material import SEGMENT_FRAMES, SourceFrame
from roadcast.evaluation.peers import Importance
from roadcast.evaluation.results import FOCUS_OFF, FOCUS_ON, STILLS
from roadcast.evaluation.settings import Decode, Encode, Playback, Setting

_FINE_CELL = 8  # pixels; finer than any block that x265 takes regions on


@dataclass(frozen=True)
class Ours(Setting):
    level: int
    model: Codec = field(compare=False)
    is_rate: bool = False
    """Whether `level` is `max_bytes`. If not, it is the depth."""

    def encoder(self, first: SourceFrame) -> Encode:
        encoder = self.model.video_encoder(self.playback.key_interval)
        depth, max_bytes = (None, self.level) if self.is_rate else (self.level, None)
        return lambda frame: encoder.encode(
            frame.rgb, depth, max_bytes=max_bytes, focus=self.variant == FOCUS_ON
        )

    def decoder(self) -> Decode:
        decode = self.model.decode if self.codec == STILLS else self.model.video_decoder().decode
        return lambda data, _: decode(data)

    def fixed_length_bytes(self, data: bytes) -> int | None:
        return self.model.fixed_length_bytes(data) if self.codec == STILLS else None


def our_settings(
    model: Codec, playbacks: Mapping[str, Playback], depths: Sequence[int], rates: Sequence[int]
) -> list[Ours]:
    """`playbacks` names the codecs that run. Each runs with focus on and off."""
    offered = sorted(model.depths)
    if missing := sorted(set(depths) - set(offered)):
        raise ValueError(f"the model has no depth {missing[0]}; it offers {', '.join(map(str, offered))}")
    return [
        Ours(codec, variant, level, model, is_rate=bool(rates), playback=playback)
        for codec, playback in playbacks.items()
        for variant in (FOCUS_ON, FOCUS_OFF)
        for level in rates or depths
    ]


def shared_importance(model: Codec) -> Importance:
    """Every x265 setting asks for the same segment's maps in turn."""
    recent: dict[str, NDArray[np.float32]] = {}

    def importance(frame: SourceFrame) -> NDArray[np.float32]:
        if frame.digest not in recent:
            if len(recent) > SEGMENT_FRAMES:
                del recent[next(iter(recent))]
            recent[frame.digest] = _aligned(model.importance(frame.rgb), *frame.rgb.shape[:2])
        return recent[frame.digest]

    return importance


def _aligned(cells: NDArray[np.float32], height: int, width: int) -> NDArray[np.float32]:
    """The codec's last cells overhang the picture; this finer grid ends where the picture does."""
    repeats = CELL * (1 + wants_half_size(height, width)) // _FINE_CELL
    fine = cells.repeat(repeats, 0).repeat(repeats, 1)
    return fine[: math.ceil(height / _FINE_CELL), : math.ceil(width / _FINE_CELL)]
