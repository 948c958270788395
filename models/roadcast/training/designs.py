"""The shapes of the networks and of the quantizer. A run or a model records its design's number."""

from dataclasses import dataclass

import numpy as np

from roadcast.codec.inter.step_map import PASS_GAIN
from roadcast.codec.transform.patches import DIMENSIONS
from roadcast.training.codebooks import QuantizerShape
from roadcast.training.importance_network import ImportanceShape
from roadcast.training.networks import AutoencoderShape


@dataclass(frozen=True)
class Design:
    autoencoder: AutoencoderShape
    quantizer: QuantizerShape
    importance: ImportanceShape


def steps(first: float, passes: int) -> tuple[float, ...]:
    return tuple(first * PASS_GAIN ** (-np.arange(passes) / 2))


def head_start_weights(most: int) -> tuple[int, ...]:
    """An error weighs as the inverse square of the step at which it is coded."""
    return tuple(round(16 * PASS_GAIN**passes) for passes in range(most + 1))


DESIGNS = {
    # What runs and models of release 0.1.0 hold.
    1: Design(
        AutoencoderShape(regroups=False, encoder_hidden=(64, 128), decoder_hidden=(96, 128)),
        QuantizerShape(
            planes=((32, 0, 8), (16, 4, 6), (8, 6, 5), (8, 10, 3), (8, 12, 2)),
            dimensions=DIMENSIONS,
            codewords=512,
            steps=steps(3000, 28),
            skips=True,
            head_starts=(0, 3, 5, 8),
        ),
        ImportanceShape(outputs=8, patch_stem=False, near_blocks=(0, 1, 2, 3, 4, 5), far_blocks=3),
    ),
    # Most codewords of a shallow stream would go to the plane at stride 32, largely for mean colours.
    2: Design(
        AutoencoderShape(regroups=True, encoder_hidden=(32, 64), decoder_hidden=(64, 64)),
        QuantizerShape(
            planes=((64, 0, 5), (32, 4, 6), (16, 8, 6), (8, 10, 5), (8, 14, 3), (8, 16, 2)),
            dimensions=DIMENSIONS,
            codewords=512,
            steps=steps(8263, 32),
            skips=True,
            head_starts=(0, 4, 6, 9),
            # Road users gain little from a step under 20, so the rest of the picture then catches up.
            head_start_taper=(16,) * 15 + (*range(15, -1, -1), 0),
            head_start_weights=head_start_weights(9),
        ),
        ImportanceShape(outputs=10, patch_stem=True, near_blocks=(0, 1, 3, 5), far_blocks=2),
    ),
}
NEWEST_DESIGN = max(DESIGNS)
