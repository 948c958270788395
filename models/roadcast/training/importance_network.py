"""The encoder's own small network, which finds road users, signals and the road."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional

from roadcast.training.linear_transform import to_patches

BACKBONE = "mobilenetv4_conv_small.e2400_r224_in1k"
_PIXEL_SCALE, _PIXEL_OFFSET = 1 / 57.6, -2.0
"""ImageNet's normalisation, as one pair for all three colours."""


class Output(NamedTuple):
    """The share of each cell that one kind and size of thing covers."""

    kind: str
    least_side: int
    """In working pixels."""
    loss_weight: float
    importance: float
    """Of a cell that it fills."""


# A small object is lost first and is cheap to keep, so each of its cells is worth the most. The importances
# were chosen by AP50 and the scene measures on the frames that training sets aside.
OUTPUTS = (
    Output("vehicle", 0, 0.3, 0.1),
    Output("vehicle", 14, 1.0, 0.7),
    Output("vehicle", 32, 0.45, 0.5),
    Output("vehicle", 64, 0.15, 0.22),
    Output("person", 0, 1.0, 1.0),
    Output("person", 14, 3.5, 3.5),
    Output("person", 32, 2.0, 2.2),
    Output("signal", 0, 0.25, 0.15),
    Output("sign", 8, 0.5, 0.8),
    Output("road", 0, 0.03, 0.0),
)
ROAD_OUTPUT = len(OUTPUTS) - 1


@dataclass(frozen=True)
class ImportanceShape:
    outputs: int
    """The first so many of `OUTPUTS`."""
    patch_stem: bool
    """Whether one layer on 4x4 patches stands in for the backbone's first three, at an eighth of the time."""
    near_blocks: tuple[int, ...]
    """Which of the backbone's blocks at stride 16 are kept."""
    far_blocks: int
    """How many of those at stride 32."""


class _Stem(nn.Module):
    """The backbone's first convolution, on four pixels at a time: in 8 bits, three channels are slow."""

    def __init__(self, conv: nn.Conv2d, norm: nn.BatchNorm2d) -> None:
        super().__init__()
        fused = nn.utils.fuse_conv_bn_eval(conv.eval(), norm.eval())
        assert fused.bias is not None
        weight = torch.zeros(2, len(fused.weight), 3, 3, 8)
        weight[0, ..., 3:6] = weight[1, ..., 5:8] = fused.weight.detach()
        self.weight = nn.Parameter(weight.reshape(-1, 3, 3, 2, 4).permute(0, 4, 1, 2, 3).flatten(1, 2))
        self.bias = nn.Parameter(fused.bias.detach().repeat(2))

    def forward(self, pictures: Tensor) -> Tensor:
        batch, height, width, _ = pictures.shape
        fours = (
            pictures.reshape(batch, height, width // 4, 12).float() * _PIXEL_SCALE + _PIXEL_OFFSET
        ).permute(0, 3, 1, 2)
        pairs = functional.conv2d(functional.pad(fours, (1, 0, 1, 0)), self.weight, self.bias, (2, 1)).relu()
        return pairs.permute(0, 2, 3, 1).reshape(batch, height // 2, width // 2, -1).permute(0, 3, 1, 2)


class _PatchStem(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.conv, self.norm = nn.Conv2d(3 * 4**2, channels, 1), nn.BatchNorm2d(channels)

    def forward(self, pictures: Tensor) -> Tensor:
        """The normalisation is put into the weights, so that the 8-bit graph reads pixels as they are."""
        assert self.conv.bias is not None
        bias = self.conv.bias + _PIXEL_OFFSET * self.conv.weight.sum((1, 2, 3))
        # Rows of four pixels are a view of the picture, where patches would need a slow copy.
        fours = (
            pictures.reshape(-1, pictures.shape[1], pictures.shape[2] // 4, 12).float().permute(0, 3, 1, 2)
        )
        weight = _PIXEL_SCALE * self.conv.weight.view(-1, 4, 1, 12).permute(0, 3, 1, 2)
        with torch.autocast(pictures.device.type, enabled=False):
            features: Tensor = self.norm(functional.conv2d(fours, weight, bias, (4, 1)))
        return features.relu()


class _Depthwise(nn.Module):
    """Fixed, and in float32. On a CPU, its gradients would otherwise take most of a step."""

    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__()
        self.conv = conv.requires_grad_(False)

    def forward(self, grid: Tensor) -> Tensor:
        with torch.autocast(grid.device.type, enabled=False):
            filtered: Tensor = self.conv(grid.float())
        return filtered.to(grid.dtype)


class _Features(nn.Module):
    def __init__(self, shape: ImportanceShape, pretrained: bool) -> None:
        super().__init__()
        backbone: Any = timm.create_model(BACKBONE, pretrained=pretrained)
        first, second, near, far, _ = backbone.blocks
        self.frozen = nn.Sequential(_Stem(backbone.conv_stem, backbone.bn1), first).requires_grad_(False)
        self.stem = _PatchStem(32) if shape.patch_stem else None
        self.body = nn.Sequential(second, nn.Sequential(*(near[index] for index in shape.near_blocks)))
        self.far = nn.Sequential(far[: shape.far_blocks], nn.Conv2d(128, 96, 1), nn.Upsample(scale_factor=2))
        self.head = nn.Sequential(nn.Conv2d(96, 64, 3, padding=1), nn.ReLU())
        for name, module in list(self.named_modules()):
            if isinstance(module, nn.Conv2d) and module.groups > 1:
                self.set_submodule(name, _Depthwise(module))
        self.frozen.eval()

    def forward(self, pictures: Tensor) -> Tensor:
        near = self.body((self.stem or self.frozen)(pictures))
        features: Tensor = self.head(near + self.far(near))
        return features


class ImportanceNetwork(nn.Module):
    def __init__(self, shape: ImportanceShape, pretrained: bool = False) -> None:
        super().__init__()
        self.outputs = OUTPUTS[: shape.outputs]
        self.features = _Features(shape, pretrained)
        self.last = nn.Conv2d(64, shape.outputs, 1)
        nn.init.constant_(self.last.get_parameter("bias"), -4.0)  # most cells are empty

    @torch.no_grad()
    def prepare(self, pictures: Tensor) -> None:
        """Start a patch stem as the least-squares fit to the layers that it replaces."""
        if stem := self.features.stem:
            wanted = self.features.frozen(pictures).permute(0, 2, 3, 1).flatten(0, 2).double()
            patches = to_patches(pictures, 4).flatten(0, 2).double() * _PIXEL_SCALE + _PIXEL_OFFSET
            patches = patches - patches.mean(0)
            gram = patches.T @ patches + 1e-3 * len(patches) * torch.eye(patches.shape[1])
            stem.conv.weight.copy_(torch.linalg.solve(gram, patches.T @ wanted).T[..., None, None])
            stem.norm.weight.copy_(wanted.std(0))
            stem.norm.bias.copy_(wanted.mean(0))

    def logits(self, pictures: Tensor) -> Tensor:
        """From uint8 [batch, height, width, 3] to each output's share of each cell."""
        logits: Tensor = self.last(self.features(pictures))
        return logits

    def forward(self, pictures: Tensor) -> tuple[Tensor, ...]:
        """Each cell's expected importance, [batch, rows, columns] from 0 to 1; then its share of road."""
        shares = self.logits(pictures).sigmoid()
        worth = torch.tensor([output.importance for output in self.outputs], device=pictures.device)
        importance = (shares * worth[:, None, None]).sum(1).clamp(max=1.0)
        return (importance, shares[:, ROAD_OUTPUT]) if len(self.outputs) > ROAD_OUTPUT else (importance,)
