"""The linear transform that the networks correct: a pyramid of principal components, with lifting.

Fitted in seconds by least squares, it is already a fair codec, and it keeps any picture recognisable
however unlike the training frames it is.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

PATCH = 8
DIMENSIONS = 32
FINE_PLANES = 3
PASSED_ON = (10, 8)
"""How many of the strongest components go from stride 8 to 16, and from 16 to 32."""
BAND_CHANNELS = (FINE_PLANES * DIMENSIONS, DIMENSIONS, DIMENSIONS)


def to_patches(grid: Tensor, side: int) -> Tensor:
    """[batch, h, w, c] to [batch, h / side, w / side, side * side * c]. All grids here have channels last."""
    batch, height, width, channels = grid.shape
    tiles = grid.reshape(batch, height // side, side, width // side, side * channels)
    return tiles.transpose(2, 3).flatten(3)


def from_patches(grid: Tensor, side: int) -> Tensor:
    batch, rows, columns, channels = grid.shape
    tiles = grid.reshape(batch, rows, columns, side, channels // side).transpose(2, 3)
    return tiles.reshape(batch, rows * side, columns * side, channels // side**2)


class _Level(nn.Module):
    basis: Tensor
    lifting: Tensor

    def __init__(self, side: int, inputs: int, passed_on: int, kept: int, centre: float = 0.0) -> None:
        super().__init__()
        self.side, self.passed_on, self.centre = side, passed_on, centre
        self.register_buffer("basis", torch.zeros(inputs * side**2, passed_on + kept))
        self.register_buffer("lifting", torch.zeros(kept, passed_on, 3, 3))

    def fit(self, grid: Tensor) -> None:
        patches = to_patches(grid, self.side).flatten(0, 2).double() - self.centre
        self.basis.copy_(torch.linalg.eigh(patches.T @ patches)[1].flip(1)[:, : self.basis.shape[1]])
        if self.passed_on:
            self.lifting.zero_()
            coarse, fine = self.split(grid)
            around = functional.unfold(_surrounded(coarse), 3).transpose(1, 2).flatten(0, 1).double()
            gram = around.T @ around + torch.eye(around.shape[1])
            weights = torch.linalg.solve(gram, around.T @ fine.flatten(0, 2).double())
            self.lifting.copy_(weights.T.reshape(self.lifting.shape))

    def split(self, grid: Tensor) -> tuple[Tensor, Tensor]:
        """The components to pass on, and what they do not predict of the rest."""
        components = to_patches(grid, self.side).float() @ self.basis - self.centre * self.basis.sum(0)
        coarse, fine = components[..., : self.passed_on], components[..., self.passed_on :]
        return coarse, fine - self._predict(coarse) if self.passed_on else fine

    def join(self, coarse: Tensor | None, band: Tensor) -> Tensor:
        """Undo `split`, up to the patches."""
        components = band if coarse is None else torch.cat([coarse, band + self._predict(coarse)], 3)
        return components @ self.basis.T + self.centre

    def _predict(self, coarse: Tensor) -> Tensor:
        return functional.conv2d(_surrounded(coarse), self.lifting).permute(0, 2, 3, 1)


def _surrounded(grid: Tensor) -> Tensor:
    return functional.pad(grid.permute(0, 3, 1, 2), (1, 1, 1, 1), "replicate")


class Skeleton(nn.Module):
    """Between pictures and bands at strides 8, 16 and 32. Both ways also give the coarse stride-8 grid."""

    def __init__(self) -> None:
        super().__init__()
        self.fine = _Level(PATCH, 3, PASSED_ON[0], BAND_CHANNELS[0], centre=128.0)
        self.middle = _Level(2, PASSED_ON[0], PASSED_ON[1], BAND_CHANNELS[1])
        self.coarse = _Level(2, PASSED_ON[1], 0, BAND_CHANNELS[2])

    def fit(self, pictures: Tensor) -> None:
        grid = pictures
        for level in (self.fine, self.middle, self.coarse):
            level.fit(grid)
            grid = level.split(grid)[0]

    def analyse(self, pictures: Tensor) -> tuple[list[Tensor], Tensor]:
        at_8, fine = self.fine.split(pictures)
        at_16, middle = self.middle.split(at_8)
        return [fine, middle, self.coarse.split(at_16)[1]], at_8

    def synthesise(self, bands: list[Tensor]) -> tuple[Tensor, Tensor]:
        """Gives the picture as its 8x8 patches."""
        at_16 = from_patches(self.coarse.join(None, bands[2]), 2)
        at_8 = from_patches(self.middle.join(at_16, bands[1]), 2)
        return self.fine.join(at_8, bands[0]), at_8


def to_tokens(bands: list[Tensor]) -> Tensor:
    """[batch, tokens, dimensions], the coarsest plane first."""
    return torch.cat(
        [plane.flatten(1, 2) for band in bands[::-1] for plane in torch.split(band, DIMENSIONS, 3)], 1
    )


def from_tokens(tokens: Tensor, cells: Tensor) -> list[Tensor]:
    """`cells` gives the size: its last two sides are the stride-16 grid's."""
    rows, columns = cells.shape[-2] // 2, cells.shape[-1] // 2
    bands, start = [], 0
    for factor, channels in zip((1, 2, 4), BAND_CHANNELS[::-1], strict=True):
        planes = []
        for _ in range(channels // DIMENSIONS):
            size = rows * columns * factor**2
            planes.append(
                tokens[:, start : start + size].reshape(-1, rows * factor, columns * factor, DIMENSIONS)
            )
            start += size
        bands.append(torch.cat(planes, 3))
    return bands[::-1]
