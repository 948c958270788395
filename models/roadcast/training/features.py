"""Frozen networks whose features a decoded picture should share with its original."""

from abc import ABC, abstractmethod

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import fuse_conv_bn_eval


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


class ResNetFeatures(Features):
    """ImageNet's ResNet-18, which knows nothing of the detector that judges the codec."""

    def __init__(self) -> None:
        super().__init__()
        network = timm.create_model(
            "resnet18.a1_in1k", pretrained=True, features_only=True, out_indices=(1, 2, 3)
        )
        for module in list(network.eval().modules()):
            for number in "12":
                conv, norm = (getattr(module, f"{name}{number}", None) for name in ("conv", "bn"))
                if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                    setattr(module, f"conv{number}", fuse_conv_bn_eval(conv, norm))
                    setattr(module, f"bn{number}", nn.Identity())
        self.network = network.requires_grad_(False).to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, pictures: Tensor) -> list[Tensor]:
        maps: list[Tensor] = self.network(pictures / 57.6 - 2.0)
        return maps
