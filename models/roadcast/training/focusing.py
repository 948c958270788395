"""The stage that teaches a trained autoencoder to follow a focus map, and to serve road users best."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from roadcast.codec.entropy.codeword_search import Floats
from roadcast.codec.focus.importance import to_levels
from roadcast.codec.picture import CELL, Rgb
from roadcast.media.dataset import Dataset, Sample
from roadcast.training.autoencoding import AutoencodingStage, Batch, Levels
from roadcast.training.codebooks import Codebooks
from roadcast.training.features import Features
from roadcast.training.machine import Machine
from roadcast.training.networks import Autoencoder

_WINDOW_CELLS = 8


class FocusingStage(AutoencodingStage):
    recolour_from = 0.0
    feature_weight = 3.0
    """Against squared error, inside a window on the cells most in focus."""

    def __init__(
        self,
        autoencoder: Autoencoder,
        codebooks: Codebooks,
        datasets: Sequence[Dataset],
        where: Machine,
        importance: Callable[[Rgb], Floats],
        features: Sequence[Features],
    ) -> None:
        super().__init__(autoencoder, codebooks, datasets, where)
        self._importance = importance
        self._features = [network.to(where.device) for network in features]  # a list stays out of checkpoints

    def load(self, sample: Sample, dataset: Dataset) -> tuple[Rgb, Levels]:
        rgb, _ = super().load(sample, dataset)
        return rgb, to_levels(self._importance(rgb))

    def cut(self, rgb: Rgb, levels: Levels, rng: np.random.Generator) -> tuple[Rgb, Levels]:
        """The better of two crops, since sky and bonnet teach little about road users."""
        crops = [AutoencodingStage.cut(self, rgb, levels, rng) for _ in range(2)]
        return max(crops, key=lambda crop: int(crop[1].sum()))

    def distortion(self, decoded: Tensor, batch: Batch, errors: Tensor, weights: Tensor) -> Tensor:
        if not self._features:
            return super().distortion(decoded, batch, errors, weights)
        corners = [_busiest_window(levels) for levels in batch.levels]

        def windows(grids: Tensor, scale: int) -> Tensor:
            side = scale * _WINDOW_CELLS
            return torch.stack(
                [
                    grid[y * scale :, x * scale :][:side, :side]
                    for grid, (y, x) in zip(grids, corners, strict=True)
                ]
            )

        squared = errors * weights
        inside = windows(squared, 1).sum((1, 2))
        pictures = windows(decoded, CELL), windows(batch.pictures, CELL).float(), windows(weights, 1)
        distances = torch.stack([network.distance(*pictures) for network in self._features])
        # By its logarithm, a share of feature distance weighs as much as that share of squared error.
        by_features = inside.detach() * (distances + 0.01).log().mean(0)
        # The divisor keeps the whole near the scale of squared error, which the quantizer's price assumes.
        return (squared.sum() + self.feature_weight * by_features.sum()) / (1 + self.feature_weight / 6)


def _busiest_window(levels: Levels) -> tuple[int, int]:
    windows = np.lib.stride_tricks.sliding_window_view(2.0**levels, (_WINDOW_CELLS, _WINDOW_CELLS))
    middle = np.hanning(_WINDOW_CELLS + 2)[1:-1] + 0.5
    y, x = np.unravel_index((windows @ middle @ middle).argmax(), windows.shape[:2])
    return int(y), int(x)
