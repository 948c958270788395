"""How finely a predicted frame is coded. This is the encoder's choice alone.

A depth stands for nearly a fixed quality, so a quiet scene costs little, and none more than a still.
The constants were chosen by agreement and the scene measures, on a 540p clip and on stills set in motion.
"""

from dataclasses import dataclass

import numpy as np

from roadcast.codec.entropy.codeword_search import Floats
from roadcast.codec.focus.lamps import LAMP_BYTES
from roadcast.codec.frame import PreparedFrame
from roadcast.codec.intra.budget import Budget, layer_bytes

_SIZE_SHARE = 0.2
"""A layer's bytes divided by a still's, when the quantizer ends at the step that was aimed at."""
_COARSER = 1.75
"""The step aimed at, as a multiple of the last still's. Detail is inherited, so bytes go further there."""
_ELASTICITY, _MOST_STRETCH = 2.5, 5.0
_MOST_COMPLEXITY = 1.5
_MOTION_STEP = 0.75
"""Motion is judged at this share of the step aimed at."""
_OCCLUSION_BYTES = 3.0
"""Allowed on top for each cell where something has come or gone."""
_COARSEST_WITH_OCCLUSIONS = 1100.0
"""A frame with such cells goes on until this step, at which the top focus level shows a small object."""
_USUAL_SHARE = 0.27
"""A layer's mean bytes on a drive, divided by a still's. A standing camera spends as much, on sharpening."""
_NOISE_STEP = 30.0
"""Sharpening stops at this step, before it starts to code the sensor's noise."""


@dataclass(frozen=True)
class Rate:
    frame: PreparedFrame
    reference_depth: int
    complexity: float
    """Of the last still; see `still.encode`."""

    @property
    def _budget(self) -> Budget:
        complexity = min(max(self.complexity, 1 / _MOST_COMPLEXITY), _MOST_COMPLEXITY)
        step = _COARSER * complexity * self.frame.variant.budget.reference_step
        return Budget(step, _ELASTICITY, _MOST_STRETCH)

    @property
    def motion_step(self) -> float:
        """Follows the least of the depth asked for, the reference's, and that which `max_bytes` affords."""
        affordable = (self.frame.max_bytes or np.inf) / (
            _USUAL_SHARE * layer_bytes(*self.frame.rgb.shape[:2])
        )
        depth = min(_still_depth(min(self.frame.base_depth, self.reference_depth)), max(affordable, 1))
        return _MOTION_STEP * self._budget.usual_step(depth)

    def layer_targets(self, steps: Floats, occluded_cells: int, lamps: int, standing: float) -> list[Floats]:
        """For `write_layers`. `standing` is the share of the picture that has no motion."""
        size, extra = (
            layer_bytes(*self.frame.rgb.shape[:2]),
            _OCCLUSION_BYTES * occluded_cells + LAMP_BYTES * lamps,
        )
        sharpening = (steps > _NOISE_STEP) * standing * _USUAL_SHARE * size
        unfinished = (steps > _COARSEST_WITH_OCCLUSIONS) * bool(occluded_cells) * size
        return [
            np.maximum(
                self._budget.stream_bytes(steps, _still_depth(depth), _SIZE_SHARE * size) + extra,
                np.maximum(depth * sharpening, unfinished * (depth == self.frame.base_depth)),
            ).clip(max=depth * size)
            for depth in range(1, self.frame.base_depth + 1)
        ]


def _still_depth(depth: int) -> float:
    """Deep layers go further than their number says, so that a roomy link loses nothing against stills."""
    return depth * max(depth / 4, 1.0)
