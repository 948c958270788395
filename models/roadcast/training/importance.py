"""The stage that trains the importance network on a data set's boxes."""

from collections.abc import Iterator, Sequence

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from roadcast.codec.picture import CELL, Rgb
from roadcast.media.dataset import Dataset, Sample
from roadcast.media.labels import road_user
from roadcast.training.frames import Pool, recoloured, working_picture
from roadcast.training.importance_network import OUTPUTS, ROAD_OUTPUT, ImportanceNetwork, ImportanceShape
from roadcast.training.loop import Stage
from roadcast.training.machine import Machine

_CROP_HEIGHT, _CROP_WIDTH = 192, 320
_CPU_BATCH, _GPU_BATCH = 12, 64
_MARGIN_PIXELS = 3.0
"""Around each box: a detector needs an object's outline too."""
_AROUND_AN_OBJECT, _RECOLOURED_SHARE, _REFOCUSED_SHARE = 0.7, 0.4, 0.5
"""The shares of crops that are placed on an object, given other colours, and blurred or sharpened."""

Boxes = NDArray[np.float32]
"""Rows of x1, y1, x2, y2 and the index of a kind."""
_KINDS = ("vehicle", "person", "signal", "sign")


class ImportanceStage(Stage):
    def __init__(
        self, shape: ImportanceShape, datasets: Sequence[Dataset], where: Machine, pretrained: bool
    ) -> None:
        super().__init__()
        self.network = ImportanceNetwork(shape, pretrained).to(memory_format=torch.channels_last)
        self._datasets = datasets
        self._where = where

    def prepare(self) -> None:
        self.network.prepare(next(self.batches(np.random.default_rng(1)))[0])

    def optimizers(self) -> list[torch.optim.Optimizer]:
        learning = [parameter for parameter in self.parameters() if parameter.requires_grad]
        return [torch.optim.AdamW(learning, 1.5e-3, weight_decay=0.05, fused=True)]

    def batches(self, rng: np.random.Generator) -> Iterator[tuple[Tensor, Tensor]]:
        pool = Pool(self._datasets, _load, rng, draws_per_load=16)
        size = _GPU_BATCH if self._where.on_gpu else _CPU_BATCH
        while True:
            # People are few and hard to find, so a frame without any is drawn again once.
            frames = (max(pool.draw(), pool.draw(), key=_has_people) for _ in range(size))
            pictures, targets = map(np.stack, zip(*(_example(*frame, rng) for frame in frames), strict=True))
            # Each crop gets part of another, or the network would learn whole scenes by heart.
            seam = int(rng.integers(_CROP_WIDTH // CELL))
            pictures[:, :, : seam * CELL] = np.roll(pictures[:, :, : seam * CELL], 1, 0)
            targets[..., :seam] = np.roll(targets[..., :seam], 1, 0)
            yield torch.from_numpy(pictures), torch.from_numpy(targets[:, : len(self.network.outputs)])

    def forward(self, batch: tuple[Tensor, Tensor]) -> tuple[Tensor, dict[str, float]]:
        device = self._where.device
        pictures, targets = (tensor.to(device) for tensor in batch)
        weights = torch.tensor([output.loss_weight for output in self.network.outputs], device=device)
        with self._where.autocast():
            logits = self.network.logits(pictures)
        loss = functional.binary_cross_entropy_with_logits(logits.float(), targets, weights[:, None, None])
        return loss, {"loss": loss.item()}


def has_road_users(dataset: Dataset) -> bool:
    return any(map(road_user, dataset.class_names))


def _kind(class_name: str) -> int:
    name = class_name.casefold()
    if kind := road_user(name):
        return _KINDS.index(kind)
    if "bike" in name or "cycle" in name or "motor" in name:
        return _KINDS.index("person")
    if "light" in name or "signal" in name:
        return _KINDS.index("signal")
    return _KINDS.index("sign") if "sign" in name else -1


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

    target = np.zeros((len(OUTPUTS), _CROP_HEIGHT // CELL, _CROP_WIDTH // CELL), np.float32)
    for x1, y1, x2, y2, kind in boxes * np.array([*zoom, *zoom, 1]):
        side = np.sqrt(abs((x2 - x1) * (y2 - y1)))
        fitting = [
            i for i, each in enumerate(OUTPUTS) if each.kind == _KINDS[int(kind)] and side >= each.least_side
        ]
        if fitting:
            rows = _overlap(y1 - top, y2 - top, target.shape[1])
            columns = _overlap(x1 - left, x2 - left, target.shape[2])
            np.maximum(target[fitting[-1]], np.outer(rows, columns), out=target[fitting[-1]])
    down, across = (np.ogrid[: target.shape[1], : target.shape[2]][axis] * CELL + CELL / 2 for axis in (0, 1))
    road = _road(boxes, rgb.shape, (down + top) / zoom[1], (across + left) / zoom[0])
    target[ROAD_OUTPUT] = road * (1 - target.max(0))
    if rng.random() < 0.5:
        return np.asarray(cv2.flip(crop, 1), np.uint8), target[:, :, ::-1]
    return crop, target


def _road(
    boxes: Boxes, shape: tuple[int, ...], down: NDArray[np.floating], across: NDArray[np.floating]
) -> NDArray[np.floating]:
    """A guess by rule, as no box marks the road: a wedge from the horizon down to the bonnet.

    The horizon runs just under the roofs of cars. Since crops hide their place in the picture, the network
    can only learn this from what a road looks like, which holds for other cameras too.
    """
    height, width = shape[:2]
    vehicles = boxes[boxes[:, 4] == _KINDS.index("vehicle")]
    horizon = np.median(0.75 * vehicles[:, 1] + 0.25 * vehicles[:, 3]) if len(vehicles) else 0.45 * height
    below = down - horizon
    in_wedge = abs(across - width / 2) < 0.08 * width + 5 * below
    return np.asarray((below > 0) * (down < 0.88 * height) * np.where(in_wedge, 1.0, 0.4), np.float32)


def _overlap(start: float, end: float, cells: int) -> NDArray[np.float64]:
    edges = np.clip(np.arange(cells + 1) * CELL, start - _MARGIN_PIXELS, end + _MARGIN_PIXELS)
    return np.diff(edges) / CELL
