"""Where a layer ends. This is the encoder's choice alone: a decoder reads it from the stream."""

import math
from dataclasses import dataclass

import numpy as np

from roadcast.codec.entropy.codeword_search import Floats
from roadcast.codec.profile import size_scale

LAYER_BYTES = 1000
"""On an average 720p frame."""

ADDED_LAYERS = (4, 9, 16, 26, 40, 64, 100, 154)
"""What depths 17 and on add to depth 16, in a still's average layers. Each gains about 1.5 dB."""

_STEP_DECAY = 0.7
"""On an average frame, the step reached at depth d is about `reference_step / d ** _STEP_DECAY`."""


@dataclass(frozen=True)
class Budget:
    reference_step: float
    elasticity: float
    """At 0 every frame gets the same bytes; the higher, the more a busy frame gets and an empty one saves."""
    most_stretch: float = 2.0
    """How far from the average, as a factor either way, a frame may be."""

    @classmethod
    def typical(cls, steps_reached: list[float], depth: int, elasticity: float) -> "Budget":
        """From the steps that frames reach with `depth` average layers; their mean size then stays put."""
        power = max(elasticity / (1 + elasticity * _STEP_DECAY), 1e-3)
        step = float(np.mean(np.power(steps_reached, power)) ** (1 / power))
        return cls(round(step * math.pow(depth, _STEP_DECAY), 2), elasticity)

    def usual_step(self, depth: float) -> float:
        return self.reference_step / math.pow(depth, _STEP_DECAY)

    def stream_bytes(self, steps: Floats, depth: float, layer_bytes: float) -> Floats:
        """For each pass, the size at which a stream that is in that pass has reached `depth`."""
        stretch = (steps / self.usual_step(depth)) ** self.elasticity
        return np.asarray(
            depth * layer_bytes * np.clip(stretch, 1 / self.most_stretch, self.most_stretch), np.float32
        )


def layer_bytes(height: int, width: int) -> float:
    return LAYER_BYTES * size_scale(height, width)
