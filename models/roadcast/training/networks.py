"""The shipped autoencoder: a linear transform, corrected at both ends by a small U-shaped network."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn
from torch.nn import functional

from roadcast.codec.picture import ALIGNMENT
from roadcast.training.linear_transform import (
    DIMENSIONS,
    PATCH,
    LinearTransform,
    Pyramid,
    Split,
    from_patches,
    from_tokens,
    to_patches,
    to_tokens,
    with_casts,
)

HINTS = 2
_INPUT_LIMIT = 8.0
"""In standard deviations. A wider range would leave fewer of the 8 bits for usual values."""
_HINT_RANGE = 3
"""Hints run from minus this to plus this."""
_ENCODER_GAIN, _DECODER_GAIN = 24.0, 6.0
"""The usual size of a correction, to a latent and to a pixel."""
_DETAIL_WIDTH = 32
"""Of the decoder's last block, at stride 4. PSNR hardly needs it, but a detector is misled by any grid."""
_ACTIVATION_STEPS, _WEIGHT_STEPS = 255, 64
"""What an exported network divides an activation's range, and a weight's magnitude, into."""


PYRAMID = Pyramid((Split(10, 96, 96), Split(8, 32, 32), Split(0, 32, 0)))
_REGROUPING = Pyramid((Split(3, 32, 32), Split(0, 12, 0, lapped=True)))
"""Splits the latents at stride 32 once more, so that their mean colours go to a plane at stride 64. It also
takes in the strongest channel at stride 16: roads have so little green that its mean ends up there."""
_WIDE = 128
"""Channels at strides 16 and 32."""


class Autoencoder(nn.Module, ABC):
    largest_stride = ALIGNMENT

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

    quantization_noise = False
    """Whether training adds the noise that rounding to 8 bits will, so that the network learns to bear it."""

    def __init__(self, inputs: int, outputs: int, side: int = 1, gain: float = 1.0) -> None:
        super().__init__()
        self.side = side
        fan_in = inputs * side**2
        self.weight = nn.Parameter(torch.randn(outputs, fan_in) * gain / fan_in**0.5)
        self.bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, grid: Tensor) -> Tensor:
        """An even side is also the stride."""
        side, weight = self.side, self.weight.view_as(self.weight)
        if self.quantization_noise:
            grid = _with_noise(grid, (grid.amax((1, 2, 3)) - grid.amin((1, 2, 3))).mean() / _ACTIVATION_STEPS)
            weight = _with_noise(weight, weight.abs().amax(1, keepdim=True) / _WEIGHT_STEPS)
        weight = weight.view(len(weight), side, side, -1).permute(0, 3, 1, 2)
        stride, padding = (1, side // 2) if side % 2 else (side, 0)
        return functional.conv2d(grid.permute(0, 3, 1, 2), weight, self.bias, stride, padding).permute(
            0, 2, 3, 1
        )


def _with_noise(values: Tensor, step: Tensor) -> Tensor:
    """The step has a gradient too, which teaches the network to avoid outliers."""
    return torch.addcmul(values, torch.empty_like(values).uniform_(-0.5, 0.5), step.to(values.dtype))


class Head(Conv):
    """Starts at zero, so that an untrained network leaves the linear transform as it is."""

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
    """A U-Net that reads a grid, and gives features, at strides 8, 16 and 32."""

    def __init__(self, inputs: int, width: int, blocks_down: int, blocks_up: int) -> None:
        super().__init__()
        self.enter = Conv(inputs, width)
        self.fine_down = nn.Sequential(*(_Block(width) for _ in range(blocks_down)))
        self.to_middle, self.enter_middle = Conv(width, _WIDE, 2, 0.7), Conv(DIMENSIONS, _WIDE, gain=0.7)
        self.middle_down = _Block(_WIDE)
        self.to_coarse, self.enter_coarse = Conv(_WIDE, _WIDE, 2, 0.7), Conv(DIMENSIONS, _WIDE, gain=0.7)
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

    def __init__(self, regroups: bool) -> None:
        super().__init__()
        # Checkpoints and `trainable.npz` store the linear transform under this name.
        self.skeleton = LinearTransform(PYRAMID)
        self.regroup = LinearTransform(_REGROUPING, 0.0, 1, DIMENSIONS + 4) if regroups else None
        self.largest_stride = PYRAMID.largest_stride << regroups
        fine, *coarser = PYRAMID.band_channels
        self._channels = [fine + 2 * PYRAMID.splits[0].passed_on, *coarser]
        self.register_buffer("whitening", torch.ones(sum(self._channels)))
        self.encoder = _Trunk(self._channels[0], 64, blocks_down=1, blocks_up=1)
        self.encoder_heads = nn.ModuleList(map(Head, (64, _WIDE, _WIDE), PYRAMID.band_channels))
        self.decoder = _Trunk(self._channels[0] + HINTS, 96, blocks_down=0, blocks_up=2)
        self.decoder.enter.weight.data[:, -HINTS:] = 0
        self.to_detail = Conv(96, 4 * _DETAIL_WIDTH)
        self.detail = _Block(_DETAIL_WIDTH)
        self.decoder_head = Head(_DETAIL_WIDTH, 3 * (PATCH // 2) ** 2)

    def prepare(self, pictures: Tensor) -> None:
        self.skeleton.fit(pictures)
        views = _views(*self.skeleton.analyse(pictures))
        deviations = torch.cat([grid.square().mean((0, 1, 2)).sqrt() for grid in views])
        self.whitening.copy_(1 / (deviations + 8))  # the 8 keeps faint channels from growing into noise
        if self.regroup:
            self.regroup.fit(_to_regroup(self.skeleton.analyse(with_casts(pictures))[0]))

    def ignore_focus(self) -> None:
        """Trained without maps, the decoder used the focus hint as a constant; make it one."""
        enter = self.decoder.enter
        enter.bias.data -= _HINT_RANGE * enter.weight.data[:, -1]
        enter.weight.data[:, -1] = 0

    def _inputs(self, bands: list[Tensor], coarse: Tensor) -> list[Tensor]:
        scales = torch.split(self.whitening, self._channels)
        return [
            (grid * scale).clamp(-_INPUT_LIMIT, _INPUT_LIMIT)
            for grid, scale in zip(_views(bands, coarse), scales, strict=True)
        ]

    def encode(self, pictures: Tensor) -> Tensor:
        bands = self._corrected_bands(pictures)
        if self.regroup:
            with torch.autocast(pictures.device.type, enabled=False):
                regrouped = self.regroup.analyse(_to_regroup(bands))[0]
                bands[1:] = [functional.pad(bands[1][..., 1:], (1, 0)), *regrouped]
        return to_tokens(bands)

    def _corrected_bands(self, pictures: Tensor) -> list[Tensor]:
        with torch.autocast(pictures.device.type, enabled=False):
            bands, coarse = self.skeleton.analyse(pictures)
            inputs = self._inputs(bands, coarse)
        heads = zip(bands, self.encoder_heads, self.encoder(inputs), strict=True)
        return [band + _ENCODER_GAIN * head(features) for band, head, features in heads]

    def decode(self, tokens: Tensor, hints: Tensor) -> Tensor:
        with torch.autocast(tokens.device.type, enabled=False):
            bands = from_tokens(tokens, hints, PYRAMID.band_channels + (DIMENSIONS,) * bool(self.regroup))
            if self.regroup:
                coarse, taken = torch.split(self.regroup.synthesise(bands[2:])[0], DIMENSIONS, 3)
                bands[1:] = [torch.cat([from_patches(taken, 2), bands[1][..., 1:]], 3), coarse]
            patches, coarse = self.skeleton.synthesise(bands)
            fine, *others = self._inputs(bands, coarse)
            hints = functional.interpolate(2 * _HINT_RANGE * hints - _HINT_RANGE, scale_factor=2.0)
        features = self.decoder([torch.cat([fine, hints.permute(0, 2, 3, 1)], 3), *others])[0]
        quarters = self.decoder_head(self.detail(from_patches(self.to_detail(features), 2)))
        return from_patches(patches, PATCH) + from_patches(_DECODER_GAIN * quarters, PATCH // 2)


def _to_regroup(bands: list[Tensor]) -> Tensor:
    return torch.cat([bands[2], to_patches(bands[1][..., :1], 2)], 3)


def _views(bands: list[Tensor], coarse: Tensor) -> list[Tensor]:
    """What a trunk reads. Brightness would drown the small steps between patches, so those come apart too."""
    channels = coarse.shape[3]
    widened = functional.pad(coarse, (0, -channels % 16))  # ONNX Runtime pools whole sixteens quickly
    blurred = functional.avg_pool2d(widened.permute(0, 3, 1, 2), 3, 1, 1, count_include_pad=False)
    return [
        torch.cat([bands[0], coarse, coarse - blurred.permute(0, 2, 3, 1)[..., :channels]], 3),
        *bands[1:],
    ]
