"""The linear transform that the networks correct: a pyramid of principal components, with lifting.

Fitted in seconds by least squares, it is already a fair codec, and it keeps any picture recognisable
however unlike the training frames it is.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from roadcast.codec.picture import CELL
from roadcast.codec.transform.graphs import GREY
from roadcast.codec.transform.patches import DIMENSIONS, PATCH, PatchTransform

_CAST = 40.0
_LAP_STEPS, _LAP_RATE = 500, 0.004
_LAP_QUANTIZER_STEPS = (50.0, 100.0, 200.0, 400.0)
"""From that of road users at depth 4 to that of the background at depth 1."""
_LAP_BIT_PRICE = 0.12
"""In squared steps. Half or twice this costs 0.04 dB."""


class Split(NamedTuple):
    """What one level of the pyramid does with its principal components."""

    passed_on: int
    """The strongest go to the next level, which has twice the stride."""
    kept: int
    """The next strongest are this level's band."""
    lifted: int
    """Of those, how many are predicted from the passed-on components around them."""
    lapped: bool = False
    """Whether an invertible filter across the blocks' edges comes first, so that no edge shows."""


@dataclass(frozen=True)
class Pyramid:
    splits: tuple[Split, ...]
    """From stride 8 upwards. The last passes nothing on."""

    @property
    def band_channels(self) -> tuple[int, ...]:
        """A band is filled up with zeros to whole planes of tokens."""
        return tuple(split.kept + -split.kept % DIMENSIONS for split in self.splits)

    @property
    def largest_stride(self) -> int:
        return PATCH << len(self.splits) - 1


def to_patches(grid: Tensor, side: int) -> Tensor:
    """[batch, h, w, c] to [batch, h / side, w / side, side * side * c]. All grids here have channels last."""
    batch, height, width, channels = grid.shape
    tiles = grid.reshape(batch, height // side, side, width // side, side * channels)
    return tiles.transpose(2, 3).flatten(3)


def from_patches(grid: Tensor, side: int) -> Tensor:
    batch, rows, columns, channels = grid.shape
    tiles = grid.reshape(batch, rows, columns, side, channels // side).transpose(2, 3)
    return tiles.reshape(batch, rows * side, columns * side, channels // side**2)


def with_casts(pictures: Tensor) -> Tensor:
    """Each in a random colour cast, so that a fit passes every mean colour up to the coarsest plane."""
    return pictures + _CAST * torch.randn(len(pictures), 1, 1, 3, generator=torch.Generator().manual_seed(0))


class _Level(nn.Module):
    basis: Tensor
    lifting: Tensor
    lap: Tensor
    unlap: Tensor

    def __init__(self, side: int, inputs: int, split: Split, centre: float = 0.0) -> None:
        super().__init__()
        self.side, self.sizes, self.centre = side, split, centre
        self.gains: Tensor | None = None
        """On each component of the band."""
        self.register_buffer("basis", torch.zeros(inputs * side**2, split.passed_on + split.kept))
        self.register_buffer("lifting", torch.zeros(split.lifted or split.kept, split.passed_on, 3, 3))
        if split.lapped:
            self.register_buffer("lap", torch.eye(len(self.basis)))
            self.register_buffer("unlap", torch.eye(len(self.basis)))

    def fit(self, grid: Tensor) -> None:
        patches = to_patches(grid, self.side).flatten(0, 2).double() - self.centre
        self.basis.copy_(torch.linalg.eigh(patches.T @ patches)[1].flip(1)[:, : self.basis.shape[1]])
        if self.sizes.lifted:
            self.lifting.zero_()
            coarse, band = self.split(grid)
            around = functional.unfold(_surrounded(coarse), 3).transpose(1, 2).flatten(0, 1).double()
            gram = around.T @ around + torch.eye(around.shape[1])
            wanted = band[..., : self.sizes.lifted].flatten(0, 2).double()
            self.lifting.copy_(torch.linalg.solve(gram, around.T @ wanted).T.reshape(self.lifting.shape))

    def split(self, grid: Tensor) -> tuple[Tensor, Tensor]:
        """The components to pass on, and the band: what they do not predict of the rest."""
        grid = _across_edges(grid, self.lap) if self.sizes.lapped else grid
        components = to_patches(grid, self.side).float() @ self.basis
        if self.centre:
            components = components - self.centre * self.basis.sum(0)
        coarse, band = components[..., : self.sizes.passed_on], components[..., self.sizes.passed_on :]
        band = torch.cat(self._lift(coarse, band, -1), 3)
        band = band if self.gains is None else band * self.gains
        return coarse, functional.pad(band, (0, -self.sizes.kept % DIMENSIONS))

    def join(self, coarse: Tensor | None, band: Tensor) -> Tensor:
        """Undo `split`, up to the patches."""
        components = band[..., : self.sizes.kept]
        components = components if self.gains is None else components * (1 / self.gains)
        if coarse is not None:
            components = torch.cat([coarse, *self._lift(coarse, components, 1)], 3)
        patches = components @ self.basis.T
        return patches + self.centre if self.centre else patches

    def unsplit(self, coarse: Tensor | None, band: Tensor) -> Tensor:
        """Undo `split`."""
        grid = from_patches(self.join(coarse, band), self.side)
        return _across_edges(grid, self.unlap) if self.sizes.lapped else grid

    def _lift(self, coarse: Tensor, band: Tensor, sign: int) -> list[Tensor]:
        """The band, in parts, with its prediction added or taken away."""
        lifted = self.sizes.lifted
        if not lifted:
            return [band]
        prediction = functional.conv2d(_surrounded(coarse), sign * self.lifting).permute(0, 2, 3, 1)
        return [band[..., :lifted] + prediction] + [band[..., lifted:]] * (lifted < self.sizes.kept)


def _across_edges(grid: Tensor, matrix: Tensor) -> Tensor:
    """Multiplies each 2x2 group that straddles four blocks. Groups that the picture's edge cuts stay."""
    changes = to_patches(grid[:, 1:-1, 1:-1], 2) @ (matrix - torch.eye(len(matrix), device=matrix.device))
    return grid + functional.pad(from_patches(changes, 2), (0, 0, 1, 1, 1, 1))


def _surrounded(grid: Tensor) -> Tensor:
    return functional.pad(grid.permute(0, 3, 1, 2), (1, 1, 1, 1), "replicate")


class LinearTransform(nn.Module):
    """Between pictures and bands, the finest first."""

    fine: _Level

    def __init__(self, pyramid: Pyramid, centre: float = GREY, patch: int = PATCH, channels: int = 3) -> None:
        """`centre` is the usual value of an input: mid-grey, or 0 for residuals and latents."""
        super().__init__()
        self.pyramid = pyramid
        self._levels = [_Level(patch, channels, pyramid.splits[0], centre)]
        for finer, split in zip(pyramid.splits, pyramid.splits[1:], strict=False):
            self._levels.append(_Level(2, finer.passed_on, split))
        for name, level in zip(("fine", "middle", "coarse", "top"), self._levels, strict=False):
            self.add_module(name, level)

    def fit(self, pictures: Tensor) -> None:
        grid = pictures
        for level in self._levels:
            level.fit(grid)
            grid = level.split(grid)[0]
        if any(level.sizes.lapped for level in self._levels):
            _descend(self._levels[1:], self._levels[0].split(pictures)[0], _LAP_QUANTIZER_STEPS)

    def refit(self, residuals: Tensor, colour_gain: float) -> None:
        """Go on from `fit`, for `residuals` that are given in quantizer steps.

        Each token's error then weighs as the error in pixels that it causes, except that the colours of large
        areas weigh `colour_gain` squared times as much.
        """
        _descend(self._levels, residuals, (1.0,) * len(_LAP_QUANTIZER_STEPS))
        blank = self.analyse(torch.full((1, *[4 * self.pyramid.largest_stride] * 2, 3), self.fine.centre))
        for index, level in enumerate(self._levels[1:], 1):
            kept, middle = level.sizes.kept, blank[index].shape[1] // 2
            impulses = [torch.zeros(kept, *band.shape[1:]) for band in blank]
            impulses[index][:, middle, middle, :kept] = torch.eye(kept)
            shapes = self.synthesise(impulses) - self.fine.centre
            greys, totals = 3 * shapes.mean(3).square().sum((1, 2)), shapes.square().sum((1, 2, 3))
            level.gains = (greys + (colour_gain if index > 1 else 1) ** 2 * (totals - greys)).sqrt()

    def analyse(self, pictures: Tensor) -> list[Tensor]:
        coarse, band = self.fine.split(pictures)
        return [band, *self.coarser_bands(coarse)]

    def synthesise(self, bands: list[Tensor]) -> Tensor:
        return self.fine.unsplit(self.coarse_from(bands[1:]), bands[0])

    def coarser_bands(self, coarse: Tensor) -> list[Tensor]:
        """From what the finest level passes on."""
        bands = []
        for level in self._levels[1:]:
            coarse, band = level.split(coarse)
            bands.append(band)
        return bands

    def coarse_from(self, coarser_bands: list[Tensor]) -> Tensor:
        coarse = None
        for level, band in zip(self._levels[:0:-1], coarser_bands[::-1], strict=True):
            coarse = level.unsplit(coarse, band)
        assert coarse is not None
        return coarse

    def patch_transform(self, coarser_channels: tuple[int, ...], whitening: Tensor) -> PatchTransform:
        """The finest level, as the codec runs it."""
        basis, sizes = self.fine.basis.reshape(PATCH, PATCH, 3, -1).numpy(), self.fine.sizes
        strides = [CELL << n for n, count in enumerate(coarser_channels) for _ in range(count // DIMENSIONS)]
        return PatchTransform(
            basis[..., : sizes.passed_on],
            basis[..., sizes.passed_on :],
            self.fine.lifting[: sizes.lifted].permute(2, 3, 1, 0).numpy(),
            whitening.numpy(),
            np.array(strides[::-1], np.int32),
        )


@torch.enable_grad()
def _descend(levels: list[_Level], grids: Tensor, batch_steps: tuple[float, ...]) -> None:
    """Gradient descent on the laps and the lifting, for bits plus error under a dead-zone quantizer."""
    random, lapped = torch.Generator().manual_seed(0), [level for level in levels if level.sizes.lapped]
    learning = [level.lap.requires_grad_() for level in lapped]
    learning += [level.lifting.requires_grad_() for level in levels]
    optimizer = torch.optim.Adam(learning, _LAP_RATE)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.0, _LAP_STEPS)
    for _ in range(_LAP_STEPS):
        wanted = grids[torch.randint(len(grids), (len(batch_steps),), generator=random)]
        steps = torch.tensor(batch_steps).view(-1, 1, 1, 1)
        grid, bands, bits = wanted, [], torch.zeros(())
        for level in levels:
            grid, band = level.split(grid)
            energy = (band / steps).square()
            bits = bits + torch.log2(1 + 4 * energy).sum() / 2
            # A weak value is lost, and a strong one gets the quantizer's noise.
            coded = (energy / (energy + 0.35)).detach()
            noise = steps * (torch.rand(band.shape, generator=random) - 0.5)
            bands.append(torch.where(torch.rand(band.shape, generator=random) < coded, band + noise, 0))
        decoded = None
        for level in lapped:
            level.unlap = torch.linalg.inv(level.lap)
        for level, band in zip(levels[::-1], bands[::-1], strict=True):
            decoded = level.unsplit(decoded, band)
        assert decoded is not None
        optimizer.zero_grad()
        torch.autograd.backward(_LAP_BIT_PRICE * bits + ((decoded - wanted) / steps).square().sum())
        optimizer.step()
        schedule.step()
    for level in levels:
        level.lifting = level.lifting.detach()
    for level in lapped:
        level.lap = level.lap.detach()
        level.unlap = torch.linalg.inv(level.lap)


def from_tokens(tokens: Tensor, cells: Tensor, band_channels: tuple[int, ...]) -> list[Tensor]:
    """Undo `to_tokens`, for the bands from stride 16 on. The last two sides of `cells` are the first's."""
    rows, columns = (side // (1 << len(band_channels) - 1) for side in cells.shape[-2:])
    bands, start = [], 0
    for channels in band_channels[::-1]:
        planes = []
        for _ in range(channels // DIMENSIONS):
            planes.append(tokens[:, start : start + rows * columns].reshape(-1, rows, columns, DIMENSIONS))
            start += rows * columns
        bands.append(torch.cat(planes, 3))
        rows, columns = 2 * rows, 2 * columns
    return bands[::-1]


def to_tokens(bands: list[Tensor]) -> Tensor:
    """[batch, tokens, dimensions], the coarsest plane first."""
    return torch.cat(
        [plane.flatten(1, 2) for band in bands[::-1] for plane in torch.split(band, DIMENSIONS, 3)], 1
    )
