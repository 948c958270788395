"""A still's layers after the sixteenth. They code what the base layers' picture lacks, at full size.

A linear transform and the usual quantizer do it.
"""

from collections.abc import Callable

import cv2
import numpy as np

from roadcast.codec import picture
from roadcast.codec.entropy.layers import framing_bytes, layer_reader, layer_writer, read_layers, write_layers
from roadcast.codec.entropy.quantizer import RvqCoding
from roadcast.codec.focus.focus_map import FocusMap, code_focus_map
from roadcast.codec.frame import PreparedFrame
from roadcast.codec.intra.budget import ADDED_LAYERS, layer_bytes
from roadcast.codec.model import Model
from roadcast.codec.picture import ALIGNMENT, CELL, FIXED_POINT_SCALE, Rgb
from roadcast.codec.stream import BASE_DEPTH, MAX_DETAIL_PIXELS, Header, Stream, StreamError, write_stream
from roadcast.codec.transform.patches import Shorts

FIRST_LAYER = BASE_DEPTH + 1

_MODEL_ID_BYTES = 3
_LEAST_BYTES = 64


def is_wanted(frame: PreparedFrame, stream: Stream) -> bool:
    """Whether detail layers should follow these base layers."""
    room = (frame.max_bytes or np.inf) - stream.layer_ends[-1]
    return stream.depth == BASE_DEPTH < frame.depth and room >= _LEAST_BYTES + framing_bytes(FIRST_LAYER) * 8


def encode(frame: PreparedFrame, stream: Stream, base: Rgb) -> tuple[bytes, Callable[[], Rgb] | None]:
    """The whole stream, given its base layers and the picture that they decode to.

    The second result rebuilds the decoder's picture, without reading the stream.
    """
    header, variant, count = stream.header, frame.model.detail, frame.depth - BASE_DEPTH
    assert variant is not None
    if header.width * header.height > MAX_DETAIL_PIXELS:
        return write_stream(header, [*stream.payloads, *[b""] * count]), None
    used, size = stream.layer_ends[-1] + _MODEL_ID_BYTES, layer_bytes(header.height, header.width)
    targets = (np.full_like(variant.quantizer.steps, used + added * size) for added in ADDED_LAYERS[:count])
    coding = RvqCoding(
        variant.quantizer, _blank(header), variant.transform.latents(difference(frame.rgb, base))
    )
    first, *later = write_layers(
        used, layer_writer(FIRST_LAYER), coding, targets, frame.max_bytes, first_layer=FIRST_LAYER
    )
    data = write_stream(header, [*stream.payloads, bytes.fromhex(variant.settings.model_id) + first, *later])
    return data, lambda: added_to(base, variant.transform.pixels(coding.tokens.coded, coding.hints()))


def read(model: Model, stream: Stream) -> tuple[Shorts, FocusMap]:
    """What the layers add, and the map of gains that they begin with in format version 2."""
    header, (first, *later) = stream.header, stream.payloads[BASE_DEPTH:]
    if header.width * header.height > MAX_DETAIL_PIXELS:
        raise StreamError(f"a picture of over {MAX_DETAIL_PIXELS:,} pixels cannot have detail layers")
    variant, first = model.detail_variant(first[:_MODEL_ID_BYTES].hex()), first[_MODEL_ID_BYTES:]
    coder, gains = layer_reader(first, FIRST_LAYER), _blank(header)
    if header.version < 3:
        code_focus_map(coder, gains)
    coding = read_layers([first, *later], coder, RvqCoding(variant.quantizer, _blank(header)), FIRST_LAYER)
    return variant.transform.pixels(coding.tokens.coded, coding.hints()), gains


def is_present(stream: Stream) -> bool:
    return any(stream.payloads[BASE_DEPTH:])


def decode(model: Model, stream: Stream, base: Rgb) -> Rgb:
    """`base` is what the base layers decode to, at full size."""
    return added_to(base, read(model, stream)[0]) if is_present(stream) else base


def added_to(base: Rgb, added: Shorts) -> Rgb:
    added = added[: base.shape[0], : base.shape[1]]
    return np.asarray(cv2.addWeighted(base, 1, added, 1 / FIXED_POINT_SCALE, 0, dtype=cv2.CV_8U), np.uint8)


def difference(rgb: Rgb, base: Rgb) -> Shorts:
    """What `base` lacks: padded, and in fixed point."""
    lacking = np.subtract(rgb, base, dtype=np.int16)
    lacking *= FIXED_POINT_SCALE
    below, right = (-side % ALIGNMENT for side in rgb.shape[:2])
    return np.asarray(cv2.copyMakeBorder(lacking, 0, below, 0, right, cv2.BORDER_CONSTANT), np.int16)


def _blank(header: Header) -> FocusMap:
    rows, columns = picture.padded_size(header.height, header.width)
    return np.zeros((rows // CELL, columns // CELL), np.uint8)
