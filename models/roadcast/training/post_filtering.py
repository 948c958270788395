"""Training the post-filter on frames that the codec has really coded."""

from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from roadcast.codec.enlarging import restore
from roadcast.codec.inter.post_filter import QUAD, Features
from roadcast.codec.model import POST_FILTER_FILE, VIDEO, Model
from roadcast.codec.picture import CELL, FIXED_POINT_SCALE
from roadcast.codec.workers import ALONE
from roadcast.training.clips import Clip
from roadcast.training.graphs import CALIBRATION_FRAMES, in_8_bits, post_filter_graph
from roadcast.training.linear_transform import to_patches
from roadcast.training.loop import Stage
from roadcast.training.networks import PostFilter, bear_rounding, muon_and_adam
from roadcast.training.trainable import TRAINABLE_FILE, read_trainable, write_trainable
from roadcast.training.video_variants import Coded, coded_frames

_BATCH, _CROP = 12, 28
"""The crop's side is in quads."""
_POOL, _FIRST_FRAMES, _STEPS_FOR_A_FRAME = 900, 0.02, 4
"""Frames held; those coded before the first step, for each step; and how often one more is."""
_LEARNING_RATE = 0.006
_EMPHASIS = 1.35
"""An error weighs this much more for each pass of head start, about the root of what the encoder gives it."""
_NOISY_SHARE = 0.15
"""The last steps, which train under the noise that rounding to 8 bits will add."""


class _Example(NamedTuple):
    features: Features
    lacking: NDArray[np.int8]
    weights: NDArray[np.float32]


class PostFilterStage(Stage):
    def __init__(self, folder: Path, clips: Sequence[Clip], steps: int) -> None:
        """`folder` is a model's, and holds the variant to filter. Training goes on from any filter there."""
        super().__init__()
        self.network, self._folder, self._clips, self._steps = PostFilter(), folder, clips, steps
        if (folder / VIDEO / TRAINABLE_FILE).exists():
            read_trainable(folder / VIDEO, self.network)

    def optimizers(self) -> list[torch.optim.Optimizer]:
        return muon_and_adam(self.network, _LEARNING_RATE)

    def batches(self, rng: np.random.Generator) -> Iterator[list[Tensor]]:
        examples = map(_example, coded_frames(Model(self._folder), VIDEO, self._clips, rng))
        pool = list(islice(examples, 1 + min(int(_FIRST_FRAMES * self._steps), _POOL)))
        while True:
            pool = [*pool[-_POOL:], next(examples)]
            for _ in range(_STEPS_FOR_A_FRAME):
                cuts = (_cut(pool[index], rng) for index in rng.integers(len(pool), size=_BATCH))
                yield [torch.from_numpy(np.stack(parts)) for parts in zip(*cuts, strict=True)]

    def forward(self, batch: list[Tensor]) -> tuple[Tensor, dict[str, float]]:
        features, lacking, weights = (each.to(self.network.head.weight.device) for each in batch)
        bear_rounding(self.network, self.share_done > 1 - _NOISY_SHARE)
        errors = lacking.float(), lacking - self.network(features)
        before, after = ((each.square().mean(3) * weights).mean() for each in errors)
        return after, {"gain dB": float(10 * torch.log10(before / after.detach()))}

    def write(self) -> None:
        bear_rounding(self.network, False)
        coded = coded_frames(Model(self._folder), VIDEO, self._clips, np.random.default_rng(0))
        count = min(4 * CALIBRATION_FRAMES, self._steps)
        feeds = ({"features": each.frame.features()[None]} for each in islice(coded, 0, count, 4))
        graph = in_8_bits(post_filter_graph(self.network.cpu()), feeds)
        (self._folder / VIDEO / POST_FILTER_FILE).write_bytes(graph)
        write_trainable(self._folder / VIDEO, self.network)


def _example(coded: Coded) -> _Example:
    """Each frame weighs alike, as it does in a mean of decibels."""
    frame = coded.frame
    lacking = _best_working_picture(coded) - frame.picture / np.float32(FIXED_POINT_SCALE)
    quads = to_patches(torch.from_numpy(lacking)[None], QUAD)[0].numpy()
    weights = (_EMPHASIS**frame.prediction.levels).repeat(CELL // QUAD, 0).repeat(CELL // QUAD, 1)
    weights /= (weights * (np.square(quads).mean(2) + 1)).mean()
    return _Example(
        frame.features(), np.rint(quads.clip(-127, 127)).astype(np.int8), weights.astype(np.float32)
    )


def _best_working_picture(coded: Coded) -> NDArray[np.float32]:
    """Nearer than the plain means of 2x2 pixels to what looks most like the source once it is enlarged."""
    header, best = coded.frame.stream.header, coded.padded.astype(np.float32)
    if header.half_size:
        lost = cv2.subtract(coded.rgb, restore(coded.padded, header, ALONE), dtype=cv2.CV_32F)
        halved = cv2.resize(
            lost[: len(lost) & ~1, : lost.shape[1] & ~1], None, fx=0.5, fy=0.5, interpolation=cv2.INTER_CUBIC
        )
        best[: len(halved), : halved.shape[1]] += halved
    return best


def _cut(example: _Example, rng: np.random.Generator) -> list[NDArray[np.generic]]:
    rows, columns = (
        np.arange(_CROP) + 2 * rng.integers(max(side - _CROP, 0) // 2 + 1) for side in example.weights.shape
    )
    return [part[np.ix_(rows % len(part), columns % part.shape[1])] for part in example]
