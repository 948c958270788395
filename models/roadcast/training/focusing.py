"""The stage that teaches a trained autoencoder to follow a focus map, and to serve road users best."""

from collections.abc import Sequence
from functools import partial

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from roadcast.codec.entropy.codeword_search import Floats
from roadcast.codec.focus.importance import find_road_users, to_levels
from roadcast.codec.focus.salience import Contrast, contrast
from roadcast.codec.picture import CELL, Rgb, halve
from roadcast.inference.sessions import Session
from roadcast.media.dataset import Dataset
from roadcast.training.autoencoding import AutoencodingStage, Levels
from roadcast.training.codebooks import Codebooks
from roadcast.training.features import Features
from roadcast.training.machine import Machine
from roadcast.training.networks import Autoencoder

_OBSTACLES = 1.5
"""The mean number painted into a crop, since real roads are nearly always clear."""
_MARK_EMPHASIS, _MARK_CONTRAST = 2.0, (18, 36)
"""The weight added to what stands out on the road, as its contrast goes from the one level to the other."""


class FocusingStage(AutoencodingStage):
    false_edge_weight = 1.5
    feature_weight = 3.0
    """Against squared error, inside a window on the cells most in focus."""

    def __init__(
        self,
        autoencoder: Autoencoder,
        codebooks: Codebooks,
        datasets: Sequence[Dataset],
        where: Machine,
        importance: Session,
        features: Sequence[Features],
    ) -> None:
        super().__init__(autoencoder, codebooks, datasets, where)
        self._importance = importance
        self._features = [network.to(where.device) for network in features]  # a list stays out of checkpoints

    def example(self, rgb: Rgb, rng: np.random.Generator) -> tuple[Rgb, Levels, Floats]:
        for _ in range(rng.poisson(_OBSTACLES)):
            _paint_obstacle(rgb, rng)
        importance, road = find_road_users(
            self._importance, rgb, (rgb.shape[0] // CELL, rgb.shape[1] // CELL)
        )
        contrasts = contrast(halve(rgb))
        least, most = _MARK_CONTRAST
        marks = np.clip((contrasts - np.float32(least)) / (most - least), 0, 1)
        emphasis = 1 + _MARK_EMPHASIS * marks * cv2.resize(road, marks.shape[::-1])
        return rgb, to_levels(Contrast.by_cell(contrasts).added_to(importance, road)), emphasis

    def distortion(self, decoded: Tensor, pictures: Tensor, errors: Tensor, weights: Tensor) -> Tensor:
        squared = errors * weights
        if not self._features:
            return squared.sum()
        window = partial(_windows, _busiest_corners(weights), errors.shape[1:])
        distances = torch.stack(
            [
                network.distance(window(decoded), window(pictures).float(), window(weights))
                for network in self._features
            ]
        )
        # By its logarithm, a share of feature distance weighs as much as that share of squared error.
        by_features = window(squared).sum((1, 2)).detach() * (distances + 0.01).log().mean(0)
        # The divisor keeps the whole near the scale of squared error, which the quantizer's price assumes.
        return (squared.sum() + self.feature_weight * by_features.sum()) / (1 + self.feature_weight / 6)


def _busiest_corners(weights: Tensor) -> tuple[Tensor, Tensor]:
    """For each crop, the top row and left column of cells of the half-size window that weighs the most."""
    rows, columns = (side // 2 for side in weights.shape[1:])
    sums = functional.avg_pool2d(weights, (rows, columns), stride=1)
    best = sums.flatten(1).argmax(1)
    return best // sums.shape[2], best % sums.shape[2]


def _windows(corners: tuple[Tensor, Tensor], cells: tuple[int, ...], grids: Tensor) -> Tensor:
    """Cuts those windows from a batch of pictures, or of values for each cell."""
    for axis, (starts, side) in enumerate(zip(corners, cells, strict=True), 1):
        scale = grids.shape[axis] // side
        places = starts[:, None] * scale + torch.arange(side // 2 * scale, device=grids.device)
        shape = [len(grids), *(-1 if other == axis else 1 for other in range(1, grids.ndim))]
        sizes = [side // 2 * scale if other == axis else size for other, size in enumerate(grids.shape)]
        grids = grids.gather(axis, places.view(shape).expand(sizes))
    return grids


def _paint_obstacle(rgb: Rgb, rng: np.random.Generator) -> None:
    """A small shape of any colour, somewhere in the lower half."""
    centre = rng.uniform((0, 0.5), (1, 0.95)) * rgb.shape[1::-1]
    angles = np.linspace(0, 2 * np.pi, rng.choice([3, 4, 5, 12]), endpoint=False) + rng.uniform(0, np.pi)
    radii = rng.lognormal(np.log(4.5), 0.4) * rng.lognormal(0, 0.25, 2)
    corners = centre + radii * np.column_stack([np.cos(angles), np.sin(angles)])
    colour = np.clip(rng.uniform(0, 200) + rng.normal(0, rng.choice([5, 60]), 3), 0, 255)
    cv2.fillConvexPoly(rgb, np.rint(4 * corners).astype(np.int32), colour.tolist(), cv2.LINE_AA, shift=2)
