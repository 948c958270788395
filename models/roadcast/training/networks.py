"""The shipped autoencoder: a linear transform, corrected at both ends by a small U-shaped network."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from roadcast.codec.inter.post_filter import FEATURES, QUAD_VALUES, ZERO
from roadcast.codec.picture import ALIGNMENT
from roadcast.codec.transform.patches import DIMENSIONS, QUARTER, VIEW_STEPS, VIEW_ZERO, PatchTransform
from roadcast.training.linear_transform import (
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
_INPUT_LIMIT = VIEW_ZERO / VIEW_STEPS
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
_BAND = PYRAMID.band_channels[0]
_REGROUPING = Pyramid((Split(3, 32, 32), Split(0, 12, 0, lapped=True)))
"""Splits the latents at stride 32 once more, so that their mean colours go to a plane at stride 64. It also
takes in the strongest channel at stride 16: roads have so little green that its mean ends up there."""
_WIDE = 128
"""Channels at strides 16 and 32."""


@dataclass(frozen=True)
class AutoencoderShape:
    regroups: bool
    """Whether the latents have a plane at stride 64."""
    encoder_hidden: tuple[int, int]
    decoder_hidden: tuple[int, int]
    """The channels inside a residual block, at strides 8 and 16. Their 3x3 filters take most of the time."""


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
    scale = 1.0
    """Of the output. It goes into the weights, where an exported graph pays nothing for it."""

    def __init__(
        self, inputs: int, outputs: int, side: int = 1, gain: float = 1.0, relu: bool = False
    ) -> None:
        super().__init__()
        self.side, self.relu = side, relu
        fan_in = inputs * side**2
        self.weight = nn.Parameter(torch.randn(outputs, fan_in) * gain / fan_in**0.5)
        self.bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, grid: Tensor) -> Tensor:
        """An even side is also the stride."""
        side, weight = self.side, self.weight * self.scale
        if self.quantization_noise:
            grid = _with_noise(grid, (grid.amax((1, 2, 3)) - grid.amin((1, 2, 3))).mean() / _ACTIVATION_STEPS)
            weight = _with_noise(weight, weight.abs().amax(1, keepdim=True) / _WEIGHT_STEPS)
        weight = weight.view(len(weight), side, side, -1).permute(0, 3, 1, 2)
        stride, padding = (1, side // 2) if side % 2 else (side, 0)
        grid = functional.conv2d(grid.permute(0, 3, 1, 2), weight, self.bias * self.scale, stride, padding)
        # Only straight after its convolution does a ReLU become part of it in an 8-bit graph.
        return (grid.relu() if self.relu else grid).permute(0, 2, 3, 1)


def _with_noise(values: Tensor, step: Tensor) -> Tensor:
    """The step has a gradient too, which teaches the network to avoid outliers."""
    return torch.addcmul(values, torch.empty_like(values).uniform_(-0.5, 0.5), step.to(values.dtype))


class Head(Conv):
    """Starts at zero, so that an untrained network leaves the linear transform as it is."""

    def __init__(self, inputs: int, outputs: int, scale: float = 1.0) -> None:
        super().__init__(inputs, outputs, gain=0.0)
        self.scale = scale


class _Block(nn.Module):
    def __init__(self, channels: int, hidden: int) -> None:
        super().__init__()
        self.spread = Conv(channels, hidden, 3, relu=True)
        self.mix = Conv(hidden, channels, gain=0.5)

    def forward(self, grid: Tensor) -> Tensor:
        change: Tensor = self.mix(self.spread(grid))
        return grid + change


class _Trunk(nn.Module):
    """A U-Net that reads a grid, and gives features, at strides 8, 16 and 32."""

    def __init__(
        self, inputs: int, width: int, hidden: tuple[int, int], blocks_down: int, blocks_up: int
    ) -> None:
        super().__init__()
        self.enter = Conv(inputs, width)
        self.fine_down = nn.Sequential(*(_Block(width, hidden[0]) for _ in range(blocks_down)))
        self.to_middle, self.enter_middle = Conv(width, _WIDE, 2, 0.7), Conv(DIMENSIONS, _WIDE, gain=0.7)
        self.middle_down = _Block(_WIDE, hidden[1])
        self.to_coarse, self.enter_coarse = Conv(_WIDE, _WIDE, 2, 0.7), Conv(DIMENSIONS, _WIDE, gain=0.7)
        self.coarse = _Block(_WIDE, _WIDE)
        self.from_coarse = Conv(_WIDE, 4 * _WIDE, gain=0.5)
        self.middle_up = _Block(_WIDE, hidden[1])
        self.from_middle = Conv(_WIDE, 4 * width, gain=0.5)
        self.fine_up = nn.Sequential(*(_Block(width, hidden[0]) for _ in range(blocks_up)))

    def forward(self, inputs: list[Tensor]) -> list[Tensor]:
        fine = self.fine_down(self.enter(inputs[0]))
        middle = self.middle_down(self.to_middle(fine) + self.enter_middle(inputs[1]))
        coarse = self.coarse(self.to_coarse(middle) + self.enter_coarse(inputs[2]))
        middle = self.middle_up(middle + from_patches(self.from_coarse(coarse), 2))
        return [self.fine_up(fine + from_patches(self.from_middle(middle), 2)), middle, coarse]


class PostFilter(nn.Module):
    """About 0.6 GMAC for a 720p frame."""

    def __init__(self) -> None:
        super().__init__()
        self.enter, self.first = Conv(FEATURES, _DETAIL_WIDTH), _Block(_DETAIL_WIDTH, _DETAIL_WIDTH)
        self.down, self.wide = Conv(_DETAIL_WIDTH, 64, 2), _Block(64, 64)
        self.up, self.last = Conv(64, 4 * _DETAIL_WIDTH, gain=0.5), _Block(_DETAIL_WIDTH, _DETAIL_WIDTH)
        self.head = Head(_DETAIL_WIDTH, QUAD_VALUES, _DECODER_GAIN)

    def forward(self, features: Tensor) -> Tensor:
        near = self.first(self.enter((features.float() - ZERO) * (1 / VIEW_STEPS)))
        corrections: Tensor = self.head(
            self.last(near + from_patches(self.up(self.wide(self.down(near))), 2))
        )
        return corrections


def bear_rounding(network: nn.Module, noisy: bool) -> None:
    for module in network.modules():
        if isinstance(module, Conv):
            module.quantization_noise = noisy


def muon_and_adam(network: nn.Module, learning_rate: float) -> list[torch.optim.Optimizer]:
    convs = [module for module in network.modules() if isinstance(module, Conv)]
    hidden: list[nn.Parameter] = [conv.weight for conv in convs if not isinstance(conv, Head)]
    rest = [p for p in network.parameters() if not any(p is weight for weight in hidden)]
    return [
        torch.optim.Muon(hidden, learning_rate, weight_decay=0.05),
        torch.optim.AdamW(rest, learning_rate / 4, (0.9, 0.99), weight_decay=0.0, fused=True),
    ]


class PyramidAutoencoder(Autoencoder):
    """About 0.6 GMAC to encode a 720p frame and 1.2 to decode it."""

    whitening: Tensor

    def __init__(self, shape: AutoencoderShape) -> None:
        super().__init__()
        # Checkpoints and `trainable.npz` store the linear transform under this name.
        self.skeleton = LinearTransform(PYRAMID)
        self.regroup = LinearTransform(_REGROUPING, 0.0, 1, DIMENSIONS + 4) if shape.regroups else None
        self.largest_stride = PYRAMID.largest_stride << shape.regroups
        self._coarser_channels = PYRAMID.band_channels[1:] + (DIMENSIONS,) * shape.regroups
        self._channels = [_BAND, 2 * PYRAMID.splits[0].passed_on, *PYRAMID.band_channels[1:]]
        fine = sum(self._channels[:2])
        self.register_buffer("whitening", torch.ones(sum(self._channels)))
        self.encoder = _Trunk(fine, 64, shape.encoder_hidden, blocks_down=1, blocks_up=1)
        self.encoder_heads = nn.ModuleList(
            map(partial(Head, scale=_ENCODER_GAIN), (64, _WIDE, _WIDE), PYRAMID.band_channels)
        )
        self.decoder = _Trunk(fine + HINTS, 96, shape.decoder_hidden, blocks_down=0, blocks_up=2)
        self.decoder.enter.weight.data[:, -HINTS:] = 0
        self.to_detail = Conv(96, 4 * _DETAIL_WIDTH)
        self.detail = _Block(_DETAIL_WIDTH, _DETAIL_WIDTH)
        self.decoder_head = Head(_DETAIL_WIDTH, 3 * QUARTER**2, _DECODER_GAIN)

    def prepare(self, pictures: Tensor) -> None:
        self.skeleton.fit(pictures)
        coarse, band = self.skeleton.fine.split(pictures)
        views = [band, _coarse_view(coarse), *self.skeleton.coarser_bands(coarse)]
        deviations = torch.cat([grid.square().mean((0, 1, 2)).sqrt() for grid in views])
        self.whitening.copy_(1 / (deviations + 8))  # the 8 keeps faint channels from growing into noise
        if self.regroup:
            self.regroup.fit(_to_regroup(self.skeleton.analyse(with_casts(pictures))[1:]))

    def ignore_focus(self) -> None:
        """Trained without maps, the decoder used the focus hint as a constant; make it one."""
        enter = self.decoder.enter
        enter.bias.data -= _HINT_RANGE * enter.weight.data[:, -1]
        enter.weight.data[:, -1] = 0

    def patch_transform(self) -> PatchTransform:
        return self.skeleton.patch_transform(self._coarser_channels, self.whitening[:_BAND])

    def encode(self, pictures: Tensor) -> Tensor:
        with torch.autocast(pictures.device.type, enabled=False):
            coarse, band = self.skeleton.fine.split(pictures)
        tokens, correction = self.encode_coarse(coarse, band)
        return torch.cat([tokens, to_tokens([band + correction])], 1)

    def decode(self, tokens: Tensor, hints: Tensor) -> Tensor:
        rows, columns = (2 * side for side in hints.shape[2:])
        planes = [rows * columns] * (_BAND // DIMENSIONS)
        coarser, *finest = torch.split(tokens, [tokens.shape[1] - sum(planes), *planes], 1)
        band = torch.unflatten(torch.cat(finest, 2), 1, (rows, columns))
        coarse, correction = self.decode_coarse(coarser, hints, band)
        with torch.autocast(tokens.device.type, enabled=False):
            return self.skeleton.fine.unsplit(coarse, band) + from_patches(correction, QUARTER)

    def encode_coarse(self, coarse: Tensor, band: Tensor) -> tuple[Tensor, Tensor]:
        """The exported encoder: gives the coarser planes' tokens, and a correction to the band."""
        with torch.autocast(coarse.device.type, enabled=False):
            bands = self.skeleton.coarser_bands(coarse)
            inputs = self._inputs(band, coarse, bands)
        correction, *others = (
            head(grid) for head, grid in zip(self.encoder_heads, self.encoder(inputs), strict=True)
        )
        bands = [each + other for each, other in zip(bands, others, strict=True)]
        if self.regroup:
            with torch.autocast(coarse.device.type, enabled=False):
                bands = [functional.pad(bands[0][..., 1:], (1, 0)), *self.regroup.analyse(_to_regroup(bands))]
        return to_tokens(bands), correction

    def decode_coarse(self, tokens: Tensor, hints: Tensor, band: Tensor) -> tuple[Tensor, Tensor]:
        """The exported decoder: gives the coarse components, and a correction to each 4x4 pixels."""
        with torch.autocast(tokens.device.type, enabled=False):
            bands = from_tokens(tokens, hints, self._coarser_channels)
            if self.regroup:
                coarsest, taken = torch.split(self.regroup.synthesise(bands[1:]), DIMENSIONS, 3)
                bands = [torch.cat([from_patches(taken, 2), bands[0][..., 1:]], 3), coarsest]
            coarse = self.skeleton.coarse_from(bands)
            hints = functional.interpolate(2 * _HINT_RANGE * hints - _HINT_RANGE, scale_factor=2.0)
            inputs = self._inputs(band, coarse, bands, hints.permute(0, 2, 3, 1))
        features = self.decoder(inputs)[0]
        return coarse, self.decoder_head(self.detail(from_patches(self.to_detail(features), 2)))

    def _inputs(self, band: Tensor, coarse: Tensor, coarser: list[Tensor], *hints: Tensor) -> list[Tensor]:
        """A `band` of bytes is `PatchTransform.view`. The rest of its grid then joins it as bytes too."""
        band_scale, *scales = torch.split(self.whitening, self._channels)
        fine, *others = (
            (grid * scale).clamp(-_INPUT_LIMIT, _INPUT_LIMIT)
            for grid, scale in zip([_coarse_view(coarse), *coarser], scales, strict=True)
        )
        if band.dtype != torch.uint8:
            band = (band * band_scale).clamp(-_INPUT_LIMIT, _INPUT_LIMIT)
            return [torch.cat([band, fine, *hints], 3), *others]
        rest = [
            (grid * VIEW_STEPS + (VIEW_ZERO + 0.5)).clamp(max=255).to(torch.uint8) for grid in (fine, *hints)
        ]
        return [(torch.cat([band, *rest], 3).float() - VIEW_ZERO) * (1 / VIEW_STEPS), *others]


def _to_regroup(coarser: list[Tensor]) -> Tensor:
    return torch.cat([coarser[1], to_patches(coarser[0][..., :1], 2)], 3)


def _coarse_view(coarse: Tensor) -> Tensor:
    """For a trunk. Brightness would drown the small steps between patches, so those come apart too."""
    channels = coarse.shape[3]
    widened = functional.pad(coarse, (0, -channels % 16))  # ONNX Runtime pools whole sixteens quickly
    blurred = functional.avg_pool2d(widened.permute(0, 3, 1, 2), 3, 1, 1, count_include_pad=False)
    return torch.cat([coarse, coarse - blurred.permute(0, 2, 3, 1)[..., :channels]], 3)
