"""How finely a predicted frame is coded, and at what size. This is the encoder's choice alone.

A depth stands for nearly a fixed quality, so a quiet scene costs little, and none more than a still.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from roadcast.backports import cached_property
from roadcast.codec.entropy.codeword_search import Floats
from roadcast.codec.frame import PreparedFrame
from roadcast.codec.intra.budget import ADDED_LAYERS, Budget, layer_bytes
from roadcast.codec.stream import BASE_DEPTH

_ROOMY_LAYERS = 5
"""In a still's layers. Sharp video gains from full size at half as many, but takes three times as long."""
_COARSER = 1.75
"""The step aimed at, as a multiple of the last still's. Detail is inherited, so bytes go further there."""
_SIZE_SHARE = 0.2
"""A layer's bytes divided by a still's, when the quantizer ends at the step that was aimed at."""
_ADDED_SHARE = 0.6
"""The same for what the layers past `BASE_DEPTH` add."""
_ELASTICITY, _MOST_STRETCH = 2.5, 5.0
_MOST_COMPLEXITY = 1.5
_USUAL_SHARE = 0.27
"""A layer's mean bytes on a drive, divided by a still's. A standing camera spends as much, on sharpening."""
_NOISE_STEP = 30.0
"""Sharpening stops at this step, before it starts to code the sensor's noise."""
_DEMAND = 2.0
"""A frame's bytes grow about as this power of one over its step."""
_MOST_EASE = 6.0
"""However quiet its reference was, a frame expects no finer a step than the usual one over this."""


class Effort(NamedTuple):
    """Where a frame's layers end. The step is that of a halved picture's cells without a head start."""

    step: float
    size_bytes: float


def is_roomy(frame: PreparedFrame) -> bool:
    """Whether there are bytes enough for what halving would lose."""
    enough = _ROOMY_LAYERS * layer_bytes(*frame.rgb.shape[:2])
    return frame.depth > BASE_DEPTH and (frame.max_bytes or enough) >= enough


@dataclass(frozen=True)
class Rate:
    frame: PreparedFrame
    steps: Floats
    """Of each pass, as a halved picture's."""
    complexity: float
    """Of the last still; see `still.encode`."""
    standing: float
    """The share of the picture that has no motion."""

    @cached_property
    def _size(self) -> float:
        return layer_bytes(*self.frame.rgb.shape[:2])

    @cached_property
    def _budget(self) -> Budget:
        complexity = min(max(self.complexity, 1 / _MOST_COMPLEXITY), _MOST_COMPLEXITY)
        step = _COARSER * complexity * self.frame.variant.budget.reference_step
        return Budget(step, _ELASTICITY, _MOST_STRETCH)

    def target(self, depth: int) -> Floats:
        """For each pass, the size at which a stream that is in that pass has reached `depth`."""
        if depth > BASE_DEPTH:
            return self.target(BASE_DEPTH) + _ADDED_SHARE * ADDED_LAYERS[depth - BASE_DEPTH - 1] * self._size
        moving = self._budget.stream_bytes(self.steps, _still_depth(depth), _SIZE_SHARE * self._size)
        sharpening = (self.steps > _NOISE_STEP) * self.standing * _USUAL_SHARE * self._size * depth
        return np.asarray(np.maximum(moving, sharpening).clip(max=depth * self._size), np.float32)

    def targets(self, extra_bytes: float) -> Iterator[Floats]:
        """Of each layer. A frame at full size goes past `BASE_DEPTH`, so that its depth tells its cost."""
        most_bytes = (is_roomy(self.frame) and self.frame.header.half_size and self.frame.max_bytes) or np.inf
        for depth in range(1, self.frame.depth + 1):
            share = depth / (BASE_DEPTH + 1) if depth <= BASE_DEPTH else np.inf
            yield np.asarray((self.target(depth) + extra_bytes).clip(max=share * most_bytes), np.float32)

    def expected(self, depth: int, earlier: Effort | None) -> Effort:
        """Where a frame as hard as the earlier one, or else a usual one, would end."""
        usual = Effort(self._budget.usual_step(1), _SIZE_SHARE * self._size)
        steps, allowed = (
            np.log(self.steps),
            np.log(self.target(depth).clip(max=self.frame.max_bytes or np.inf)),
        )

        def end(like: Effort) -> Effort:
            excess = np.log(like.size_bytes) + _DEMAND * (np.log(like.step) - steps) - allowed
            return Effort(*(math.exp(np.interp(0, excess, each)) for each in (steps, allowed)))

        step, size_bytes = end(earlier or usual)
        return Effort(max(step, end(usual).step / _MOST_EASE), size_bytes)


def _still_depth(depth: int) -> float:
    """Deep layers go further than their number says, so that a roomy link loses nothing against stills.

    The first also pays for the motion.
    """
    return max(depth**2 / 4, 0.8 * depth + 0.9)
