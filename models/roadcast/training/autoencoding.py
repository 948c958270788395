"""The stage that trains an autoencoder through the real quantizer and coder."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from roadcast.codec.entropy.codeword_search import Floats
from roadcast.codec.entropy.quantizer import RvqCoding
from roadcast.codec.entropy.range_coder import Coder
from roadcast.codec.intra.budget import LAYER_BYTES, Budget
from roadcast.codec.picture import CELL, Rgb
from roadcast.codec.profile import PROFILE_PIXELS
from roadcast.media.dataset import Dataset, Sample
from roadcast.training.codebooks import Codebooks
from roadcast.training.cuda_graphs import Function, replayed
from roadcast.training.frames import POOL_SIZE, Pool, recoloured, working_picture
from roadcast.training.loop import Stage
from roadcast.training.machine import Machine
from roadcast.training.networks import HINTS, Autoencoder, bear_rounding, muon_and_adam

Levels = NDArray[np.uint8]

_MOST_CODEWORDS = 1 << 15
_PIXELS_TO_PREPARE = 12_000_000
_TRAINING_BUDGET = Budget(reference_step=260.0, elasticity=1.0)
_GPU_BATCH, _GPU_CROP = 8, (320, 576)
_NOISE_FROM = 0.75
"""The share of the steps after which a CPU, where it is dear, adds the noise of 8 bits. A GPU always does."""


class Batch(NamedTuple):
    pictures: Tensor
    levels: Tensor
    """Each picture's focus map."""
    depths: Tensor
    emphasis: Tensor
    """By how much each block of 2x2 pixels counts more than the rest of its cell."""


class AutoencodingStage(Stage):
    """Minimises squared error in units of the step, plus the same error among the latents.

    The quantizer trades latent error against bits, so pulling a latent towards what it was coded as
    lowers that sum: the second term stands in for the rate, and no model of the rate is needed.
    """

    batch_size = 6
    crop = (256, 256)
    may_halve = True
    pool_size = POOL_SIZE
    learning_rate = 0.0022
    recoloured_share = 0.1
    false_edge_weight = 0.0
    """Against squared error, for a step between neighbours that is higher than the original's."""

    def __init__(
        self, autoencoder: Autoencoder, codebooks: Codebooks, datasets: Sequence[Dataset], where: Machine
    ) -> None:
        super().__init__()
        self.autoencoder = autoencoder
        self.codebooks = codebooks
        self._datasets = datasets
        self._where = where
        self._quantizing = ThreadPoolExecutor(_GPU_BATCH if where.on_gpu else where.threads)
        self._encode = [Function(autoencoder, type(autoencoder).encode)]  # a list stays out of checkpoints
        self._loss = [Function(autoencoder, self._losses)]
        if where.on_gpu:
            self.batch_size, self.crop = _GPU_BATCH, _GPU_CROP

    def optimizers(self) -> list[torch.optim.Optimizer]:
        return muon_and_adam(self.autoencoder, self.learning_rate)

    def prepare(self) -> None:
        """Fit whatever is fitted before the first step, on the CPU."""
        self.autoencoder.prepare(self.first_pictures())

    def first_pictures(self) -> Tensor:
        batches = self.batches(np.random.default_rng(1))
        count = -(-_PIXELS_TO_PREPARE // (self.batch_size * self.crop[0] * self.crop[1]))
        return torch.cat([next(batches).pictures for _ in range(min(count, 32))])

    def batches(self, rng: np.random.Generator) -> Iterator[Batch]:
        pool = Pool(self._datasets, self._load, rng, draws_per_load=8, size=self.pool_size)
        while True:
            examples = (self.example(self._cut(pool.draw(), rng), rng) for _ in range(self.batch_size))
            pictures, levels, emphasis = map(torch.from_numpy, map(np.stack, zip(*examples, strict=True)))
            # Like depths take a like time to quantize, so no thread waits for another.
            depths = np.clip(rng.lognormal(rng.normal(np.log(3.6), 0.75), 0.15, self.batch_size), 0.5, 20)
            yield Batch(pictures, levels, torch.from_numpy(depths), emphasis)

    def _load(self, sample: Sample, _: Dataset) -> Rgb:
        return working_picture(sample.path, may_halve=self.may_halve, least_size=self.crop)

    def _cut(self, rgb: Rgb, rng: np.random.Generator) -> Rgb:
        """Starts at any pixel, so that no two crops meet the token grid alike."""
        top, left = rng.integers(np.subtract(rgb.shape[:2], self.crop) + 1)
        rgb = rgb[top : top + self.crop[0], left : left + self.crop[1]]
        rgb = np.asarray(cv2.flip(rgb, 1), np.uint8) if rng.random() < 0.5 else rgb.copy()
        return recoloured(rgb, rng) if rng.random() < self.recoloured_share else rgb

    def example(self, rgb: Rgb, rng: np.random.Generator) -> tuple[Rgb, Levels, Floats]:
        """One entry of a batch's pictures, levels and emphasis."""
        return (
            rgb,
            np.zeros((rgb.shape[0] // CELL, rgb.shape[1] // CELL), np.uint8),
            np.ones((1, 1), np.float32),
        )

    def advance(self, coding: RvqCoding, coder: Coder, depth: float) -> None:
        layer_bytes = LAYER_BYTES * 4 * self.crop[0] * self.crop[1] / PROFILE_PIXELS
        steps = self.codebooks.quantizer.steps
        coding.advance(coder, _MOST_CODEWORDS, _TRAINING_BUDGET.stream_bytes(steps, depth, layer_bytes))

    def distortion(self, decoded: Tensor, pictures: Tensor, errors: Tensor, weights: Tensor) -> Tensor:
        """The distortion, given each cell's squared error and its weight."""
        return (errors * weights).sum()

    def record(self) -> None:
        bear_rounding(self.autoencoder, True)
        batch = next(self.batches(np.random.default_rng(0)))
        pictures, emphasis = batch.pictures.to(self._where.device), batch.emphasis.to(self._where.device)
        hints = torch.full((len(pictures), HINTS, *batch.levels.shape[1:]), 0.5, device=pictures.device)
        with torch.no_grad():
            latents = self.autoencoder.encode(pictures)
        left_out = torch.zeros_like(latents)
        examples = (
            (pictures,),
            (latents.requires_grad_(), left_out, hints, hints[:, 0].clone(), pictures, emphasis),
        )
        with self._where.autocast():
            self._encode[0], self._loss[0] = replayed((self._encode[0], self._loss[0]), examples)

    def forward(self, batch: Batch) -> tuple[Tensor, dict[str, float]]:
        device = self._where.device
        pictures, emphasis = (each.to(device, non_blocking=True) for each in (batch.pictures, batch.emphasis))
        if self.share_done >= _NOISE_FROM and not self._where.replays:
            bear_rounding(self.autoencoder, True)
        with self._where.autocast():
            latents = self._encode[0](pictures)
            left_out, hints, weights, size_bytes = self.through_quantizer(latents, batch)
            loss, psnr = self._loss[0](latents, left_out, hints, weights, pictures, emphasis)
        return loss, {"bytes": size_bytes, "psnr": psnr.item()}

    def _losses(
        self,
        autoencoder: Autoencoder,
        latents: Tensor,
        left_out: Tensor,
        hints: Tensor,
        weights: Tensor,
        pictures: Tensor,
        emphasis: Tensor,
    ) -> tuple[Tensor, Tensor]:
        """The loss, and the PSNR."""
        decoded = autoencoder.decode(latents - left_out, hints).float()  # gradients pass straight through
        squares = functional.mse_loss(decoded, pictures.float(), reduction="none")
        wrong = squares
        if self.false_edge_weight:
            wrong = squares + self.false_edge_weight * _false_edges(decoded, pictures.float())
        errors = _summed(_summed(wrong.flatten(2), 2, 2 * 3) * emphasis, CELL // 2, CELL // 2)
        # This has the gradient of the squared latent error, with the quantized latents held still.
        by_token = torch.cat([_by_token(weights, stride) for stride, _, _ in self.codebooks.shape.planes], 1)
        pull = 2 * (latents * (left_out * by_token[..., None])).sum()
        psnr = 10 * torch.log10(255**2 / (squares.detach().mean((1, 2, 3)) + 0.01))
        return (self.distortion(decoded, pictures, errors, weights) + pull) / errors.numel(), psnr.mean()

    def through_quantizer(self, latents: Tensor, batch: Batch) -> tuple[Tensor, Tensor, Tensor, float]:
        """What coding leaves out, the decoder's hints, 1 / step**2 by cell, and the mean bytes.

        The codebooks learn from it.
        """
        quantizer = self.codebooks.quantizer
        # Page-locked memory halves the time of the copies to and from a GPU.
        residuals = torch.empty(latents.shape, pin_memory=self._where.on_gpu).copy_(latents.detach())
        rows = residuals.numpy(), batch.levels.numpy(), batch.depths.tolist()
        codings, sizes = zip(*self._quantizing.map(self._code, *rows), strict=True)
        left_out = residuals.to(latents.device, copy=True)
        for coding in codings:
            self.codebooks.observe(coding)
        self.codebooks.end_round()
        hints, passes = np.stack([coding.hints() for coding in codings]), len(quantizer.steps)
        log_steps = np.interp(hints[:, 0] * passes - 0.5, np.arange(passes), np.log(quantizer.steps))
        weights = torch.from_numpy(np.exp(-2 * log_steps)).float().to(latents.device)
        return left_out, torch.from_numpy(hints).to(latents.device), weights, float(np.mean(sizes))

    def _code(self, latents: Floats, levels: Levels, depth: float) -> tuple[RvqCoding, int]:
        counter, coder = self.codebooks.flag_counter(), Coder.writer(0)
        coding = RvqCoding(
            self.codebooks.quantizer, levels, latents, log_rows=_MOST_CODEWORDS, flag_counts=counter
        )
        self.advance(coding, coder, depth)
        return coding, coder.position


def _false_edges(decoded: Tensor, pictures: Tensor) -> Tensor:
    """Blocking and ringing, squared, at each pixel."""
    down, across = (
        (decoded.diff(dim=axis).abs() - pictures.diff(dim=axis).abs()).relu().square() for axis in (1, 2)
    )
    return functional.pad(down, (0, 0, 0, 0, 0, 1)) + functional.pad(across, (0, 0, 0, 1))


def _by_token(cells: Tensor, stride: int) -> Tensor:
    """For each token of a plane, its cell's value, or the mean of its cells'."""
    if stride < CELL:
        return functional.interpolate(cells[:, None], scale_factor=CELL / stride).flatten(1)
    return functional.avg_pool2d(cells, stride // CELL).flatten(1)


def _summed(grids: Tensor, rows: int, columns: int) -> Tensor:
    """Sums over blocks of [batch, height, width]."""
    return grids.view(len(grids), -1, rows, grids.shape[2] // columns, columns).sum((2, 4))
