"""A frame that is coded alone."""

import math
from dataclasses import dataclass, replace

import cv2
import numpy as np

from roadcast.codec import picture
from roadcast.codec.entropy.codeword_search import Floats
from roadcast.codec.entropy.layers import (
    deepest,
    layer_reader,
    layer_writer,
    leaves_room,
    read_layers,
    write_layers,
)
from roadcast.codec.entropy.quantizer import Run
from roadcast.codec.focus.focus_map import Grid, blank_grid, code_grid
from roadcast.codec.focus.importance import Focus, find_road_users, given_importance, is_off, to_levels
from roadcast.codec.intra.budget import layer_bytes
from roadcast.codec.model import Model, Variant, depth_name
from roadcast.codec.picture import CELL, Rgb
from roadcast.codec.stream import Header, Stream, StreamError

_LEAST_LAYER = 0.55
"""Of the average. A layer of a few codewords would gain less than the networks' rounding can lose."""
_USUAL_ROUGHNESS = (0.3, 25.0)
"""The mean difference between one row and the next."""
_TINY_PIXELS = 160 * 160


@dataclass(frozen=True)
class Request:
    """A picture made ready for coding, alone or from a prediction."""

    variant: Variant
    header: Header
    rgb: Rgb
    padded: Rgb
    importance: Floats
    depth: int
    max_bytes: int | None

    @classmethod
    def checked(
        cls, model: Model, rgb: Rgb, depth: int | None, max_bytes: int | None, focus: Focus
    ) -> "Request":
        rgb = picture.checked(rgb)
        height, width = rgb.shape[:2]
        depth = deepest(depth, max_bytes)
        if max_bytes is None and depth not in model.depths:
            raise ValueError(f"this model offers depths {', '.join(map(str, model.depths))}, not {depth}")
        variant = model.still_variant(not is_off(focus))
        half_size = model.layered and picture.wants_half_size(height, width)
        header = Header(variant.settings.model_id, width, height, half_size)
        working = picture.shrink(rgb, half_size)
        importance = blank_grid(header).astype(np.float32)
        if model.layered and not is_off(focus):
            if isinstance(focus, bool | np.bool_):
                importance = find_road_users(model.importance, working)
            else:
                importance = given_importance(focus, height, width, CELL << half_size, importance.shape)
        return cls(variant, header, rgb, picture.pad(working), importance, depth, max_bytes)


def encode(model: Model, request: Request) -> tuple[bytes, float]:
    """The stream, and how busy the picture is: its step against an average picture's at that size."""
    if not model.layered:
        return _encode_fixed(model, request), 1.0
    variant, header, levels = request.variant, request.header, to_levels(request.importance)
    coder = layer_writer()
    code_grid(coder, levels)
    if not leaves_room(header, coder, request.max_bytes):
        coder = layer_writer()
        levels = code_grid(coder, blank_grid(header))
    latents = variant.latents(request.padded)
    unusual = _is_unusual(request.padded)
    run = Run(variant.quantizer, levels, latents.copy() if unusual else latents)
    improves = _Check(request, run, latents) if unusual else lambda: True
    size = layer_bytes(header.height, header.width)
    targets = (
        variant.budget.stream_bytes(variant.quantizer.steps, d, size) for d in range(1, request.depth + 1)
    )
    data = write_layers(header, coder, run, targets, request.max_bytes, _LEAST_LAYER * size, improves)
    return data, run.step / variant.budget.usual_step(len(data) / size)


def _is_unusual(padded: Rgb) -> bool:
    """Flat, noisy or tiny. A camera's picture gains from every layer, but one of these may not."""
    roughness = cv2.norm(padded[1:], padded[:-1], cv2.NORM_L1) / padded.size
    return padded.size <= 3 * _TINY_PIXELS or not _USUAL_ROUGHNESS[0] < roughness < _USUAL_ROUGHNESS[1]


@dataclass
class _Check:
    """Decodes what has been coded so far, to see whether it is the best picture yet."""

    request: Request
    run: Run
    latents: Floats
    least_error: float = math.inf

    def __call__(self) -> bool:
        padded = self.request.variant.pixels(self.latents - self.run.tokens.values, self.run.hints())
        error = cv2.norm(self.request.rgb, picture.restore(padded, self.request.header), cv2.NORM_L2SQR)
        better = error <= self.least_error
        self.least_error = min(error, self.least_error)
        return better


def _encode_fixed(model: Model, request: Request) -> bytes:
    """Each depth has its own networks, so the deepest that fits is found by trying."""
    for depth in [depth for depth in model.depths[::-1] if depth <= request.depth]:
        variant = model.variants[depth_name(depth)]
        coder = layer_writer()
        run = Run(
            variant.quantizer, code_grid(coder, blank_grid(request.header)), variant.latents(request.padded)
        )
        header = replace(request.header, model_id=variant.settings.model_id)
        data = write_layers(header, coder, run, [None] * depth, None)
        if request.max_bytes is None or len(data) <= request.max_bytes:
            return data
    raise ValueError(f"no depth of this model fits this picture into {request.max_bytes} bytes")


def read(model: Model, stream: Stream) -> tuple[Variant, Run]:
    variant = model.variant_for(stream.header)
    if variant.settings.depth not in (None, stream.depth):
        raise StreamError(
            f"this model is not layered: it needs {variant.settings.depth} layers, not {stream.depth}"
        )
    coder = layer_reader(stream)
    levels = code_grid(coder, blank_grid(stream.header))
    return variant, read_layers(stream, coder, Run(variant.quantizer, levels))


def decode(model: Model, stream: Stream) -> tuple[Rgb, Grid]:
    """The padded working picture, and its focus map."""
    variant, run = read(model, stream)
    return variant.pixels(run.tokens.values, run.hints()), run.levels
