"""The encoder's own small network that finds road users, and the stage that trains it on boxes."""

from collections.abc import Iterator, Sequence
from typing import Any

import cv2
import numpy as np
import timm
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from roadcast.codec.picture import CELL, Rgb
from roadcast.media.dataset import Dataset, Sample
from roadcast.media.labels import road_user
from roadcast.training.frames import Pool, recoloured, working_picture
from roadcast.training.loop import Stage
from roadcast.training.machine import Machine

_BACKBONE = "mobilenetv4_conv_small.e2400_r224_in1k"
_CROP_HEIGHT, _CROP_WIDTH = 192, 320
_BATCH = 12
_MARGIN_PIXELS = 3.0
_AROUND_AN_OBJECT = 0.7
_RECOLOURED_SHARE, _REFOCUSED_SHARE = 0.4, 0.5

# One output for each kind and size of object: (kind, least side in working pixels, worth of a cell).
# A small object is lost first and is cheap to keep, so each of its cells is worth the most.
_OUTPUTS = (
    ("vehicle", 0, 0.3),
    ("vehicle", 14, 1.0),
    ("vehicle", 32, 0.45),
    ("vehicle", 64, 0.15),
    ("person", 0, 1.0),
    ("person", 14, 3.5),
    ("person", 32, 2.0),
    ("signal", 0, 0.25),
)
_SIGNAL_BOOST = 2.4
"""A traffic light fills a small part of its cell, and would often not lift it a level."""

Boxes = NDArray[np.float32]
"""Rows of x1, y1, x2, y2 and the index of a kind."""
_KINDS = ("vehicle", "person", "signal")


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
        fours = (pictures.reshape(batch, height, width // 4, 12).float() * (1 / 57.6) - 2.0).permute(
            0, 3, 1, 2
        )
        pairs = functional.conv2d(functional.pad(fours, (1, 0, 1, 0)), self.weight, self.bias, (2, 1)).relu()
        return pairs.permute(0, 2, 3, 1).reshape(batch, height // 2, width // 2, -1).permute(0, 3, 1, 2)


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
    def __init__(self, pretrained: bool) -> None:
        super().__init__()
        backbone: Any = timm.create_model(_BACKBONE, pretrained=pretrained)
        first, *body, far, _ = backbone.blocks
        self.frozen = nn.Sequential(_Stem(backbone.conv_stem, backbone.bn1), first).requires_grad_(False)
        self.body = nn.Sequential(*body)
        self.far = nn.Sequential(far[:3], nn.Conv2d(128, 96, 1), nn.Upsample(scale_factor=2))
        self.head = nn.Sequential(nn.Conv2d(96, 64, 3, padding=1), nn.ReLU())
        for name, module in list(self.named_modules()):
            if isinstance(module, nn.Conv2d) and module.groups > 1:
                self.set_submodule(name, _Depthwise(module))
        self.frozen.eval()

    def forward(self, pictures: Tensor) -> Tensor:
        near = self.body(self.frozen(pictures))
        features: Tensor = self.head(near + self.far(near))
        return features


class ImportanceNetwork(nn.Module):
    def __init__(self, pretrained: bool = False) -> None:
        super().__init__()
        self.features = _Features(pretrained)
        self.last = nn.Conv2d(64, len(_OUTPUTS), 1)
        nn.init.constant_(self.last.get_parameter("bias"), -4.0)

    def logits(self, pictures: Tensor) -> Tensor:
        """From uint8 [batch, height, width, 3] to each output's share of each cell."""
        logits: Tensor = self.last(self.features(pictures))
        return logits

    def forward(self, pictures: Tensor) -> Tensor:
        """The expected worth of each cell, [batch, rows, columns], from 0 to 1."""
        worth = torch.tensor([worth for _, _, worth in _OUTPUTS], device=pictures.device)
        worth = worth * torch.tensor(
            [_SIGNAL_BOOST if kind == "signal" else 1.0 for kind, _, _ in _OUTPUTS], device=pictures.device
        )
        return (self.logits(pictures).sigmoid() * worth[:, None, None]).sum(1).clamp(max=1.0)


class ImportanceStage(Stage):
    def __init__(self, datasets: Sequence[Dataset], where: Machine, pretrained: bool) -> None:
        super().__init__()
        self.network = ImportanceNetwork(pretrained).to(memory_format=torch.channels_last)
        self._datasets = datasets
        self._where = where

    def optimizers(self) -> list[torch.optim.Optimizer]:
        learning = [parameter for parameter in self.parameters() if parameter.requires_grad]
        return [torch.optim.AdamW(learning, 1.5e-3, weight_decay=0.05, fused=True)]

    def batches(self, rng: np.random.Generator) -> Iterator[tuple[Tensor, Tensor]]:
        pool = Pool(self._datasets, _load, rng, draws_per_load=8)
        while True:
            # People are few and hard to find, so a frame without any is drawn again once.
            frames = (max(pool.draw(), pool.draw(), key=_has_people) for _ in range(_BATCH))
            pictures, targets = zip(*(_example(*frame, rng) for frame in frames), strict=True)
            batch = torch.from_numpy(np.stack(pictures)), torch.from_numpy(np.stack(targets))
            # Each crop gets part of another, or the network would learn whole scenes by heart.
            seam = int(rng.integers(_CROP_WIDTH // CELL))
            batch[0][:, :, : seam * CELL] = batch[0][:, :, : seam * CELL].roll(1, 0)
            batch[1][..., :seam] = batch[1][..., :seam].roll(1, 0)
            yield batch

    def forward(self, batch: tuple[Tensor, Tensor]) -> tuple[Tensor, dict[str, float]]:
        device = self._where.device
        pictures, targets = (tensor.to(device) for tensor in batch)
        worth = torch.tensor([worth for _, _, worth in _OUTPUTS], device=device)[:, None, None]
        with self._where.autocast():
            logits = self.network.logits(pictures)
        loss = functional.binary_cross_entropy_with_logits(logits.float(), targets, worth)
        return loss, {"loss": loss.item()}


def has_road_users(dataset: Dataset) -> bool:
    return any(map(road_user, dataset.class_names))


def _kind(class_name: str) -> int:
    name = class_name.casefold()
    if kind := road_user(name):
        return _KINDS.index(kind)
    if "bike" in name or "cycle" in name or "motor" in name:
        return _KINDS.index("person")
    return _KINDS.index("signal") if "light" in name else -1


def _load(sample: Sample, dataset: Dataset) -> tuple[Rgb, Boxes]:
    assert sample.labels is not None
    rgb = working_picture(sample.path)
    kinds = np.array([_kind(name) for name in dataset.class_names], np.float32)[sample.labels.class_ids]
    return rgb, np.column_stack([sample.labels.pixel_boxes(rgb.shape[1], rgb.shape[0]), kinds])[kinds >= 0]


def _has_people(frame: tuple[Rgb, Boxes]) -> bool:
    return bool((frame[1][:, 4] == _KINDS.index("person")).any())


def _example(rgb: Rgb, boxes: Boxes, rng: np.random.Generator) -> tuple[Rgb, NDArray[np.float32]]:
    """A random crop, zoomed, mirrored and lit anew, with each output's share of each of its cells."""
    zoom = np.exp(rng.uniform(-0.4, 0.45) + rng.normal(0, 0.08, 2))  # across and down
    spare = np.maximum(zoom[::-1] * rgb.shape[:2] - (_CROP_HEIGHT, _CROP_WIDTH), 0)
    top, left = rng.uniform(0, spare)
    if len(boxes) and rng.random() < _AROUND_AN_OBJECT:
        odds = np.where(boxes[:, 4] == _KINDS.index("person"), 8.0, 1.0)
        x, y = zoom * boxes[rng.choice(len(boxes), p=odds / odds.sum()), :4].reshape(2, 2).mean(0)
        top, left = np.clip(
            (y, x) - rng.uniform((0.2, 0.1), (0.8, 0.9)) * (_CROP_HEIGHT, _CROP_WIDTH), 0, spare
        )
    to_crop = np.column_stack([np.diag(zoom), (zoom - 1) / 2 - (left, top)])
    crop = cv2.warpAffine(rgb, to_crop, (_CROP_WIDTH, _CROP_HEIGHT), borderMode=cv2.BORDER_REPLICATE)
    tone = (
        255 * np.linspace(0, 1, 256)[:, None, None] ** np.exp(rng.normal(rng.uniform(-0.4, 0.4), 0.07, 3))
    ).astype(np.uint8)
    crop = np.asarray(cv2.LUT(crop, tone), np.uint8)
    if rng.random() < _RECOLOURED_SHARE:
        crop = recoloured(crop, rng)
    if rng.random() < _REFOCUSED_SHARE:
        sharpening = rng.uniform(-1, 1.5)
        crop = np.asarray(
            cv2.addWeighted(crop, 1 + sharpening, cv2.blur(crop, (3, 3)), -sharpening, 0), np.uint8
        )

    target = np.zeros((len(_OUTPUTS), _CROP_HEIGHT // CELL, _CROP_WIDTH // CELL), np.float32)
    for x1, y1, x2, y2, kind in boxes * np.array([*zoom, *zoom, 1]):
        side = np.sqrt(abs((x2 - x1) * (y2 - y1)))
        output = max(
            i for i, (name, least, _) in enumerate(_OUTPUTS) if name == _KINDS[int(kind)] and side >= least
        )
        rows = _overlap(y1 - top, y2 - top, target.shape[1])
        columns = _overlap(x1 - left, x2 - left, target.shape[2])
        np.maximum(target[output], np.outer(rows, columns), out=target[output])
    return (crop[:, ::-1], target[:, :, ::-1]) if rng.random() < 0.5 else (crop, target)


def _overlap(start: float, end: float, cells: int) -> NDArray[np.float64]:
    edges = np.clip(np.arange(cells + 1) * CELL, start - _MARGIN_PIXELS, end + _MARGIN_PIXELS)
    return np.diff(edges) / CELL
