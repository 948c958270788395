"""Frozen networks whose features a decoded picture should share with its original."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn
from torch.nn import functional


class Features(nn.Module, ABC):
    @abstractmethod
    def forward(self, pictures: Tensor) -> list[Tensor]:
        """Maps for pictures of [batch, 3, height, width], from 0 to 255."""

    def distance(self, decoded: Tensor, originals: Tensor, weights: Tensor) -> Tensor:
        """For each picture, a weighted mean over places of how far the features' directions lie apart.

        Directions, as in LPIPS, make a dim car at night count as much as a bright one.
        """
        with torch.no_grad():
            wanted = self(originals.permute(0, 3, 1, 2))
        total = torch.zeros(len(decoded), device=decoded.device)
        for got, want in zip(self(decoded.permute(0, 3, 1, 2)), wanted, strict=True):
            got, want = got.permute(0, 2, 3, 1).float(), want.permute(0, 2, 3, 1).float()
            lengths = torch.linalg.vector_norm(got, dim=3) * torch.linalg.vector_norm(want, dim=3)
            apart = 1 - (got * want).sum(3) / (lengths + 1e-6)
            here = functional.interpolate(weights[:, None], apart.shape[1:], mode="area")[:, 0]
            total = total + (apart * here).sum((1, 2)) / here.sum((1, 2))
        return total
