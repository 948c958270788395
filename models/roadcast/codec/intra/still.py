"""The base layers of a frame that is coded alone."""

import math
from dataclasses import dataclass, replace
from functools import partial

import cv2

from roadcast.codec.enlarging import restore
from roadcast.codec.entropy.layers import layer_reader, layer_writer, read_layers, write_layers
from roadcast.codec.entropy.quantizer import RvqCoding
from roadcast.codec.focus.focus_map import FocusMap, blank_focus_map, code_focus_map
from roadcast.codec.focus.importance import to_levels
from roadcast.codec.frame import PreparedFrame
from roadcast.codec.intra.budget import layer_bytes
from roadcast.codec.intra.side_information import SideInformation
from roadcast.codec.model import Model, Variant, depth_name
from roadcast.codec.picture import Rgb
from roadcast.codec.stream import BASE_DEPTH, Stream, StreamError, write_stream

_LEAST_LAYER = 0.55
"""The least size of a layer, as a share of the average. A smaller one could gain less than rounding loses."""
_USUAL_ROUGHNESS = (0.3, 25.0)
"""The range, in a camera's pictures, of the mean difference between one row and the next."""
_TINY_PIXELS = 192 * 192


def encode(model: Model, frame: PreparedFrame) -> tuple[bytes, float]:
    """The stream, and the picture's complexity: its quantizer step over an average one's at that size."""
    if not model.layered:
        return _encode_fixed(model, frame), 1.0
    variant, size = frame.variant, layer_bytes(*frame.rgb.shape[:2])
    latents = model.workers.start(partial(variant.transform.latents, frame.padded))
    side = SideInformation.of(frame, to_levels(frame.importance(frame.road_users)))
    header, coder, side = side.written(frame.header, frame.max_bytes)
    coding = RvqCoding(variant.quantizer, side.levels, latents())
    steps, depths = variant.quantizer.steps, range(1, frame.base_depth + 1)
    payloads = write_layers(
        header.size_bytes,
        coder,
        coding,
        (variant.budget.stream_bytes(steps, depth, size) for depth in depths),
        frame.max_bytes,
        least_bytes=_LEAST_LAYER * size,
        improves=_ImprovementCheck(frame, coding, side) if _is_unusual(frame.padded) else lambda: True,
    )
    data = write_stream(header, payloads)
    return data, coding.step / variant.budget.usual_step(len(data) / size)


def _is_unusual(padded: Rgb) -> bool:
    """Flat, noisy or tiny. A camera's picture gains from every layer, but one of these may not."""
    roughness = cv2.norm(padded[1:], padded[:-1], cv2.NORM_L1) / padded.size
    return padded.size <= 3 * _TINY_PIXELS or not _USUAL_ROUGHNESS[0] < roughness < _USUAL_ROUGHNESS[1]


@dataclass
class _ImprovementCheck:
    """Decodes what has been coded so far, to see whether it is the best picture yet."""

    frame: PreparedFrame
    coding: RvqCoding
    side: SideInformation
    least_error: float = math.inf

    def __call__(self) -> bool:
        padded = self.frame.variant.transform.pixels(self.coding.tokens.coded, self.coding.hints())
        self.side.uphold(padded)
        error = cv2.norm(
            self.frame.rgb, restore(padded, self.frame.header, self.frame.model.workers), cv2.NORM_L2SQR
        )
        better = error <= self.least_error
        self.least_error = min(error, self.least_error)
        return better


def _encode_fixed(model: Model, frame: PreparedFrame) -> bytes:
    """Each depth has its own networks, so the deepest that fits is found by trying."""
    for depth in [depth for depth in model.depths[::-1] if depth <= frame.depth]:
        variant, coder = model.variants[depth_name(depth)], layer_writer()
        coding = RvqCoding(
            variant.quantizer,
            code_focus_map(coder, blank_focus_map(frame.header)),
            variant.transform.latents(frame.padded),
        )
        header = replace(frame.header, model_id=variant.settings.model_id)
        data = write_stream(header, write_layers(header.size_bytes, coder, coding, [None] * depth, None))
        if frame.max_bytes is None or len(data) <= frame.max_bytes:
            return data
    raise ValueError(f"no depth of this model fits this picture into {frame.max_bytes} bytes")


def read(model: Model, stream: Stream) -> tuple[Variant, RvqCoding, SideInformation]:
    variant = model.variant_for(stream.header)
    if variant.settings.depth not in (None, stream.depth):
        raise StreamError(
            f"this model is not layered: it needs {variant.settings.depth} layers, not {stream.depth}"
        )
    coder = layer_reader(stream.payloads[0])
    side = SideInformation.read(coder, stream.header)
    coding = read_layers(stream.payloads[:BASE_DEPTH], coder, RvqCoding(variant.quantizer, side.levels))
    return variant, coding, side


def decode(model: Model, stream: Stream) -> tuple[Rgb, FocusMap]:
    """The padded working picture, and its focus map."""
    variant, coding, side = read(model, stream)
    padded = variant.transform.pixels(coding.tokens.coded, coding.hints())
    side.uphold(padded)
    return padded, side.levels
