"""The shipped autoencoder: the linear skeleton, corrected at both ends by a small U-shaped network."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn
from torch.nn import functional

from roadcast.training.skeleton import (
    BAND_CHANNELS,
    PASSED_ON,
    PATCH,
    Skeleton,
    from_patches,
    from_tokens,
    to_tokens,
)

HINTS = 2
_INPUT_LIMIT = 8.0
_HINT_RANGE = 3
_WIDE = 128


class Autoencoder(nn.Module, ABC):
    def prepare(self, pictures: Tensor) -> None:
        """Fit whatever is fitted before the first gradient step."""

    def ignore_focus(self) -> None:
        """Called on one that was trained without focus maps, before it meets any."""

    @abstractmethod
    def encode(self, pictures: Tensor) -> Tensor:
        """From uint8 [batch, height, width, 3] to [batch, tokens, dimensions]."""

    @abstractmethod
    def decode(self, tokens: Tensor, hints: Tensor) -> Tensor:
        """To unrounded pictures. `hints` is [batch, HINTS, height / 16, width / 16]."""


class Conv(nn.Module):
    """A convolution on a channels-last grid. Its weight is a matrix, which is what Muon optimizes."""

    def __init__(self, inputs: int, outputs: int, side: int = 1, gain: float = 1.0) -> None:
        super().__init__()
        self.side = side
        fan_in = inputs * side**2
        self.weight = nn.Parameter(torch.randn(outputs, fan_in) * gain / fan_in**0.5)
        self.bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, grid: Tensor) -> Tensor:
        """An even side is also the stride."""
        side = self.side
        weight = self.weight.view(len(self.weight), side, side, -1).permute(0, 3, 1, 2)
        stride, padding = (1, side // 2) if side % 2 else (side, 0)
        return functional.conv2d(grid.permute(0, 3, 1, 2), weight, self.bias, stride, padding).permute(
            0, 2, 3, 1
        )


class Head(Conv):
    """Starts at zero, so that an untrained network leaves the skeleton as it is."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, gain=0.0)


class _Block(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.spread = Conv(channels, channels, 3)
        self.mix = Conv(channels, channels, gain=0.5)

    def forward(self, grid: Tensor) -> Tensor:
        change: Tensor = self.mix(self.spread(grid).relu())
        return grid + change


class _Trunk(nn.Module):
    """Features at strides 8, 16 and 32, each of which has seen the other two."""

    def __init__(self, inputs: int, width: int, blocks_down: int, blocks_up: int) -> None:
        super().__init__()
        self.enter = Conv(inputs, width)
        self.fine_down = nn.Sequential(*(_Block(width) for _ in range(blocks_down)))
        self.to_middle, self.enter_middle = (
            Conv(width, _WIDE, 2, 0.7),
            Conv(BAND_CHANNELS[1], _WIDE, gain=0.7),
        )
        self.middle_down = _Block(_WIDE)
        self.to_coarse, self.enter_coarse = (
            Conv(_WIDE, _WIDE, 2, 0.7),
            Conv(BAND_CHANNELS[2], _WIDE, gain=0.7),
        )
        self.coarse = _Block(_WIDE)
        self.from_coarse = Conv(_WIDE, 4 * _WIDE, gain=0.5)
        self.middle_up = _Block(_WIDE)
        self.from_middle = Conv(_WIDE, 4 * width, gain=0.5)
        self.fine_up = nn.Sequential(*(_Block(width) for _ in range(blocks_up)))

    def forward(self, inputs: list[Tensor]) -> list[Tensor]:
        fine = self.fine_down(self.enter(inputs[0]))
        middle = self.middle_down(self.to_middle(fine) + self.enter_middle(inputs[1]))
        coarse = self.coarse(self.to_coarse(middle) + self.enter_coarse(inputs[2]))
        middle = self.middle_up(middle + from_patches(self.from_coarse(coarse), 2))
        return [self.fine_up(fine + from_patches(self.from_middle(middle), 2)), middle, coarse]


class PyramidAutoencoder(Autoencoder):
    """About 0.8 GMAC to encode a 720p frame and 1.5 to decode it."""

    whitening: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.skeleton = Skeleton()
        self._channels = (BAND_CHANNELS[0] + 2 * PASSED_ON[0], *BAND_CHANNELS[1:])
        self.register_buffer("whitening", torch.ones(sum(self._channels)))
        self.encoder = _Trunk(self._channels[0], 64, blocks_down=1, blocks_up=1)
        self.encoder_heads = nn.ModuleList(map(Head, (64, _WIDE, _WIDE), BAND_CHANNELS))
        self.decoder = _Trunk(self._channels[0] + HINTS, 96, blocks_down=0, blocks_up=2)
        self.decoder.enter.weight.data[:, -HINTS:] = 0
        self.to_detail = Conv(96, 4 * 32)
        self.detail = _Block(32)
        self.decoder_head = Head(32, 3 * (PATCH // 2) ** 2)

    def prepare(self, pictures: Tensor) -> None:
        self.skeleton.fit(pictures)
        bands, coarse = self.skeleton.analyse(pictures)
        deviations = torch.cat([grid.square().mean((0, 1, 2)).sqrt() for grid in _views(bands, coarse)])
        self.whitening.copy_(1 / (deviations + 8))

    def ignore_focus(self) -> None:
        """Trained without maps, the decoder used the focus hint as a constant; make it one."""
        enter = self.decoder.enter
        enter.bias.data -= _HINT_RANGE * enter.weight.data[:, -1]
        enter.weight.data[:, -1] = 0

    def _inputs(self, bands: list[Tensor], coarse: Tensor) -> list[Tensor]:
        scales = torch.split(self.whitening, list(self._channels))
        return [
            (grid * scale).clamp(-_INPUT_LIMIT, _INPUT_LIMIT)
            for grid, scale in zip(_views(bands, coarse), scales, strict=True)
        ]

    def encode(self, pictures: Tensor) -> Tensor:
        with torch.autocast(pictures.device.type, enabled=False):
            bands, coarse = self.skeleton.analyse(pictures)
            inputs = self._inputs(bands, coarse)
        features = self.encoder(inputs)
        return to_tokens(
            [
                band + 24 * head(grid)
                for band, head, grid in zip(bands, self.encoder_heads, features, strict=True)
            ]
        )

    def decode(self, tokens: Tensor, hints: Tensor) -> Tensor:
        with torch.autocast(tokens.device.type, enabled=False):
            bands = from_tokens(tokens, hints)
            patches, coarse = self.skeleton.synthesise(bands)
            fine, *others = self._inputs(bands, coarse)
            hints = functional.interpolate(2 * _HINT_RANGE * hints - _HINT_RANGE, scale_factor=2.0).permute(
                0, 2, 3, 1
            )
        features = self.decoder([torch.cat([fine, hints], 3), *others])[0]
        detail = self.decoder_head(self.detail(from_patches(self.to_detail(features), 2)))
        return from_patches(patches, PATCH) + from_patches(6 * detail, PATCH // 2)


def _views(bands: list[Tensor], coarse: Tensor) -> list[Tensor]:
    """What a trunk reads. Brightness would drown the small steps between patches, so those come apart too."""
    channels = PASSED_ON[0]
    widened = functional.pad(
        coarse, (0, -channels % 16)
    )  # ONNX Runtime pools 16 channels quickly, but not 10
    blurred = functional.avg_pool2d(widened.permute(0, 3, 1, 2), 3, 1, 1, count_include_pad=False)
    return [
        torch.cat([bands[0], coarse, coarse - blurred.permute(0, 2, 3, 1)[..., :channels]], 3),
        *bands[1:],
    ]
