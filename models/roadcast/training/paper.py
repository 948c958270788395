"""The paper's configuration: one plane of wide tokens, one shared codebook, and a model for each depth."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from roadcast.codec.entropy.quantizer import RvqCoding
from roadcast.codec.entropy.range_coder import Coder
from roadcast.codec.picture import ALIGNMENT, CELL
from roadcast.codec.transform.patches import PATCH
from roadcast.media.dataset import Dataset
from roadcast.training.adversary import Adversary
from roadcast.training.autoencoding import AutoencodingStage, Batch
from roadcast.training.codebooks import Codebooks, QuantizerShape
from roadcast.training.linear_transform import from_patches, to_patches
from roadcast.training.machine import Machine
from roadcast.training.networks import Autoencoder, Conv, Head

DIMENSIONS = 256
CODEWORDS = 2048
SMOOTHING = 0.1

_HALF_RANGE = 127.5
_LATENT_UNIT = 12.0
"""A white or black patch then has a length under 5, which the codebooks do not take for an outlier."""
_COMMITMENT = 0.25


@dataclass(frozen=True)
class PaperOptions:
    width: int
    batch: int
    lpips_weight: float
    lpips_side: int
    """LPIPS costs far more than a small codec, so it sees one window of each crop."""
    gan_weight: float


def paper_shape(depth: int) -> QuantizerShape:
    return QuantizerShape(((ALIGNMENT, 0, 1),), DIMENSIONS, CODEWORDS, steps=(1.0,) * depth, skips=False)


class PaperAutoencoder(Autoencoder):
    """Convolutions beside a shortcut of principal components, so that a short training gives pictures."""

    basis: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("basis", torch.zeros(3 * ALIGNMENT**2, DIMENSIONS))
        self.encoder = nn.Sequential(
            _level(3, width, PATCH),
            _level(width, 2 * width, 2),
            _level(2 * width, 4 * width, 2),
            Head(4 * width, DIMENSIONS),
        )
        self.coarse = nn.Sequential(_level(DIMENSIONS, 4 * width), Conv(4 * width, 8 * width))
        self.middle = nn.Sequential(_level(2 * width, 2 * width), Conv(2 * width, 4 * width))
        self.fine = nn.Sequential(_level(width + 3 * PATCH**2, width), Head(width, 3 * PATCH**2))

    def prepare(self, pictures: Tensor) -> None:
        patches = to_patches(_centred(pictures), ALIGNMENT).flatten(0, 2)
        self.basis.copy_(torch.svd_lowrank(patches, DIMENSIONS)[2])

    def encode(self, pictures: Tensor) -> Tensor:
        centred = _centred(pictures)
        with torch.autocast(pictures.device.type, enabled=False):
            shortcut = to_patches(centred, ALIGNMENT) @ self.basis
        latents: Tensor = (shortcut + self.encoder(centred)) / _LATENT_UNIT
        return latents.flatten(1, 2)

    def decode(self, tokens: Tensor, hints: Tensor) -> Tensor:
        rows, columns = (side // (ALIGNMENT // CELL) for side in hints.shape[2:])
        grid = _LATENT_UNIT * tokens.reshape(-1, rows, columns, DIMENSIONS)
        with torch.autocast(tokens.device.type, enabled=False):
            shortcut = to_patches(from_patches(grid @ self.basis.T, ALIGNMENT), PATCH)
        features = from_patches(self.middle(from_patches(self.coarse(grid), 2)), 2)
        patches = shortcut + self.fine(torch.cat([features.float(), shortcut], 3)) / 4
        return (from_patches(patches, PATCH) + 1) * _HALF_RANGE


def _level(inputs: int, width: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(Conv(inputs, width, stride), Conv(width, width, 3, gain=2**0.5), nn.ReLU())


def _centred(pictures: Tensor) -> Tensor:
    return pictures.float() / _HALF_RANGE - 1


class PaperStage(AutoencodingStage):
    """Squared error, LPIPS and an optional adversary, on full-size pictures at one depth."""

    may_halve = False
    pool_size = 96
    recoloured_share = 0.0

    def __init__(
        self,
        autoencoder: Autoencoder,
        codebooks: Codebooks,
        datasets: Sequence[Dataset],
        where: Machine,
        options: PaperOptions,
        lpips: nn.Module | None,
    ) -> None:
        super().__init__(autoencoder, codebooks, datasets, where)
        self.batch_size, self.crop = options.batch, AutoencodingStage.crop
        self.adversary = Adversary(options.width) if options.gan_weight else None
        self._options = options
        self._lpips = [lpips.to(where.device)] if lpips else []  # a list stays out of checkpoints

    def optimizers(self) -> list[torch.optim.Optimizer]:
        return super().optimizers() + ([self.adversary.optimizer()] if self.adversary else [])

    @torch.no_grad()
    def prepare(self) -> None:
        """Codewords start as samples of what each step of depth has left to code."""
        pictures = self.first_pictures()
        self.autoencoder.prepare(pictures)
        latents = self.autoencoder.encode(pictures).flatten(0, 1).numpy()
        latents = np.random.default_rng(0).choice(latents, CODEWORDS, replace=False)
        vectors = np.zeros_like(self.codebooks.vectors)
        for step, chosen in enumerate(np.array_split(np.arange(CODEWORDS), len(self.codebooks.shape.steps))):
            one_row = np.zeros((1, len(chosen)), np.uint8).repeat(2, 0).repeat(2, 1)
            coding = RvqCoding(self.codebooks.quantizer, one_row, latents[chosen])
            coding.advance(Coder.writer(0), step * len(chosen))
            # Residuals are little alike, so at full length one is seldom nearer to another than zero is.
            vectors[0, chosen] = coding.tokens.residuals / (2 if step else 1)
            self.codebooks.start_at(vectors)

    def record(self) -> None:
        """Its loss draws windows at random, so it cannot be replayed."""

    def advance(self, coding: RvqCoding, coder: Coder, depth: float) -> None:
        coding.advance(coder, len(coding.tokens.residuals) * len(self.codebooks.shape.steps))

    def forward(self, batch: Batch) -> tuple[Tensor, dict[str, float]]:
        batch = batch._replace(pictures=batch.pictures.to(self._where.device))
        with self._where.autocast():
            latents = self.autoencoder.encode(batch.pictures).float()
            left_out, hints, _, _ = self.through_quantizer(latents, batch)
            decoded, wanted = (
                _centred(pictures).permute(0, 3, 1, 2)
                for pictures in (self.autoencoder.decode(latents - left_out, hints), batch.pictures)
            )
            error = functional.mse_loss(decoded, wanted)
            latent_error = (latents - (latents - left_out).detach()).square().sum() * _LATENT_UNIT**2
            loss = error + _COMMITMENT * latent_error / wanted.numel()
            shown = {"psnr": (10 * torch.log10(4 / error)).item()}
            for lpips in self._lpips:
                side = min(self._options.lpips_side, self.crop[0])
                top, left = torch.randint(self.crop[0] - side + 1, (2,)).tolist()
                window = ..., slice(top, top + side), slice(left, left + side)
                distance = lpips(decoded[window], wanted[window]).float().mean()
                loss, shown["lpips"] = loss + self._options.lpips_weight * distance, distance.item()
            if self.adversary:
                unconvincing, fooled = self.adversary(decoded, wanted)
                loss, shown["adversary"] = (
                    loss + self._options.gan_weight * (unconvincing + fooled),
                    fooled.item(),
                )
        return loss, shown
