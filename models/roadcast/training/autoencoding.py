"""The stage that trains an autoencoder through the real quantizer and coder."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from roadcast.codec.entropy.codeword_search import Floats
from roadcast.codec.entropy.quantizer import Run
from roadcast.codec.entropy.range_coder import Coder
from roadcast.codec.intra.budget import LAYER_BYTES, Budget
from roadcast.codec.picture import CELL, Rgb, pad
from roadcast.codec.profile import PROFILE_PIXELS
from roadcast.media.dataset import Dataset, Sample
from roadcast.training.codebooks import Codebooks
from roadcast.training.frames import POOL_SIZE, Pool, recoloured, working_picture
from roadcast.training.loop import Stage
from roadcast.training.machine import Machine
from roadcast.training.networks import Autoencoder, Conv, Head

Levels = NDArray[np.uint8]

_MOST_TAKES = 1 << 14
_RECOLOURED_SHARE = 0.17
_BATCHES_TO_PREPARE = 32
_TRAINING_BUDGET = Budget(reference_step=260.0, elasticity=1.0)


@dataclass(frozen=True)
class Batch:
    pictures: Tensor
    levels: Levels
    depths: NDArray[np.float64]


class AutoencodingStage(Stage):
    """Minimises squared error in units of the step, plus the same error among the latents.

    The quantizer trades latent error against bits, so pulling a latent towards what it was coded as
    lowers that sum: the second term stands in for the rate, and no model of the rate is needed.
    """

    batch_size = 6
    crop = 256
    may_halve = True
    pool_size = POOL_SIZE
    learning_rate = 0.0022
    recolour_from = 0.65
    """The share of the steps after which some crops get other colours."""

    def __init__(
        self, autoencoder: Autoencoder, codebooks: Codebooks, datasets: Sequence[Dataset], where: Machine
    ) -> None:
        super().__init__()
        self.autoencoder = autoencoder
        self.codebooks = codebooks
        self._datasets = datasets
        self._where = where

    def optimizers(self) -> list[torch.optim.Optimizer]:
        convs = [module for module in self.autoencoder.modules() if isinstance(module, Conv)]
        hidden: list[nn.Parameter] = [conv.weight for conv in convs if not isinstance(conv, Head)]
        rest = [p for p in self.autoencoder.parameters() if not any(p is weight for weight in hidden)]
        return [
            torch.optim.Muon(hidden, self.learning_rate, weight_decay=0.05),
            torch.optim.AdamW(rest, self.learning_rate / 4, (0.9, 0.99), weight_decay=0.0, fused=True),
        ]

    def prepare(self) -> None:
        """Fit whatever is fitted before the first step, on the CPU."""
        self.autoencoder.prepare(self.first_pictures())

    def first_pictures(self) -> Tensor:
        batches = self.batches(np.random.default_rng(1))
        return torch.cat([next(batches).pictures.cpu() for _ in range(_BATCHES_TO_PREPARE)])

    def load(self, sample: Sample, _: Dataset) -> tuple[Rgb, Levels]:
        rgb = pad(working_picture(sample.path, may_halve=self.may_halve, least_side=self.crop))
        return rgb, np.zeros((rgb.shape[0] // CELL, rgb.shape[1] // CELL), np.uint8)

    def batches(self, rng: np.random.Generator) -> Iterator[Batch]:
        pool = Pool(self._datasets, self.load, rng, draws_per_load=self.batch_size, size=self.pool_size)
        while True:
            pictures, levels = zip(
                *(self.cut(*pool.draw(), rng) for _ in range(self.batch_size)), strict=True
            )
            share = _RECOLOURED_SHARE * (self.share_done >= self.recolour_from)
            pictures = tuple(recoloured(rgb, rng) if rng.random() < share else rgb for rgb in pictures)
            depths = np.clip(rng.lognormal(np.log(4.5), 0.75, self.batch_size), 0.5, 24)
            yield Batch(torch.from_numpy(np.stack(pictures)).to(self._where.device), np.stack(levels), depths)

    def cut(self, rgb: Rgb, levels: Levels, rng: np.random.Generator) -> tuple[Rgb, Levels]:
        """Starts at any pixel, so that no two crops meet the token grid alike."""
        top, left = (int(rng.integers(side - self.crop + 1)) for side in rgb.shape[:2])
        row, column, cells = round(top / CELL), round(left / CELL), self.crop // CELL
        way = int(rng.choice([1, -1]))
        return (
            rgb[top : top + self.crop, left : left + self.crop][:, ::way],
            levels[row : row + cells, column : column + cells][:, ::way],
        )

    def advance(self, run: Run, coder: Coder, depth: float) -> None:
        layer_bytes = LAYER_BYTES * (2 * self.crop) ** 2 / PROFILE_PIXELS
        steps = self.codebooks.quantizer.steps
        run.advance(coder, _MOST_TAKES, _TRAINING_BUDGET.stream_bytes(steps, depth, layer_bytes))

    def distortion(self, decoded: Tensor, batch: Batch, errors: Tensor, weights: Tensor) -> Tensor:
        """The distortion, given each cell's squared error and its weight."""
        return (errors * weights).sum()

    def forward(self, batch: Batch) -> tuple[Tensor, dict[str, float]]:
        with self._where.autocast():
            latents = self.autoencoder.encode(batch.pictures).float()
            (left_out, hints, cell_weights, token_weights), size_bytes = self.through_quantizer(
                latents, batch
            )
            # Gradients pass straight through.
            decoded = self.autoencoder.decode(latents - left_out, hints).float()
            cells = self.crop // CELL
            squares = functional.mse_loss(decoded, batch.pictures.float(), reduction="none")
            errors = squares.view(-1, cells, CELL, cells, CELL * 3).sum((2, 4))
            distortion = self.distortion(decoded, batch, errors, cell_weights)
        # This has the gradient of the squared latent error, with the quantized latents held still.
        pull = 2 * (latents * (left_out * token_weights[..., None])).sum()
        psnr = 10 * torch.log10(255**2 * 3 * CELL**2 / (errors.detach().mean((1, 2)) + 1))
        return (distortion + pull) / errors.numel(), {"bytes": size_bytes, "psnr": psnr.mean().item()}

    def through_quantizer(self, latents: Tensor, batch: Batch) -> tuple[list[Tensor], float]:
        """The arrays of `_code` for the whole batch, and the mean bytes. The codebooks learn from it."""
        coded = list(map(self._code, latents.detach().cpu().numpy(), batch.levels, batch.depths))
        self.codebooks.end_round()
        *arrays, sizes = map(np.stack, zip(*coded, strict=True))
        return [torch.from_numpy(array).to(latents.device) for array in arrays], float(sizes.mean())

    def _code(
        self, latents: Floats, levels: Levels, depth: float
    ) -> tuple[Floats, Floats, Floats, Floats, int]:
        """What coding leaves out, the decoder's hints, 1 / step**2 by cell and by token, and the bytes."""
        quantizer = self.codebooks.quantizer
        run = Run(
            quantizer, levels, latents.copy(), log_rows=_MOST_TAKES, flag_counts=self.codebooks.new_flags
        )
        coder = Coder.writer(4 * _MOST_TAKES)
        self.advance(run, coder, depth)
        self.codebooks.observe(run, latents)
        log_steps = np.interp(
            run.passes_done() - 0.5, np.arange(len(quantizer.steps)), np.log(quantizer.steps)
        )
        weights = np.exp(-2 * log_steps).astype(np.float32)
        by_token = quantizer.by_token(weights)
        return run.tokens.values, run.hints(), weights, by_token, len(coder.finish())
