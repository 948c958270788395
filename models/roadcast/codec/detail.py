"""The layers after the sixteenth. They code what the base layers' picture still lacks, at full size.

A linear transform and the usual quantizer do it. A predicted frame first borrows, cell by cell, the fine
detail of its reference, moved as the base layers moved it.
"""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from roadcast.codec import picture
from roadcast.codec.entropy.codeword_search import Floats
from roadcast.codec.entropy.layers import framing_bytes, layer_reader, layer_writer, read_layers, write_layers
from roadcast.codec.entropy.quantizer import FOCUS_LEVELS, Quantizer, RvqCoding
from roadcast.codec.entropy.range_coder import Coder
from roadcast.codec.focus.focus_map import FocusMap, code_focus_map
from roadcast.codec.frame import PreparedFrame
from roadcast.codec.inter import motion
from roadcast.codec.intra.budget import layer_bytes
from roadcast.codec.model import Model, Variant
from roadcast.codec.picture import CELL, Rgb
from roadcast.codec.stream import BASE_DEPTH, MAX_DETAIL_PIXELS, Header, Stream, StreamError, write_stream

FIRST_LAYER = BASE_DEPTH + 1

_ADDED_LAYERS = (4, 9, 16, 26, 40, 64, 100, 154)
"""What depths 17 and on add to depth 16, in a still's average layers. Each gains about 1.5 dB."""
_PREDICTED_SHARE = 0.6
"""A predicted frame's added bytes, divided by a still's."""
_MODEL_ID_BYTES = 3
_LEAST_BYTES = 64
_GAIN_PRICE = 400.0
"""The squared error that borrowing must save in a cell, to pay for its entry in the map."""


@dataclass(frozen=True)
class Borrowed:
    """A reference's fine detail, at the places that it has moved to."""

    values: NDArray[np.int8]

    @classmethod
    def moved(cls, reference: Rgb, finest_tier: motion.Tier, header: Header) -> "Borrowed":
        """`reference` is at full size. Its fine detail is what halving and enlarging it would lose."""
        coarse = picture.restore(
            picture.shrink(reference, True), Header("", header.width, header.height, True)
        )
        fine = cv2.subtract(reference, coarse, dtype=cv2.CV_16S)
        side = motion.SIDES[-1] << header.half_size
        vectors = finest_tier[..., [motion.MV_X, motion.MV_Y]] >> (not header.half_size)
        places = (
            vectors.astype(np.int16).repeat(side, 0).repeat(side, 1)[: header.height, : header.width].copy()
        )
        places[..., 0] += np.arange(header.width, dtype=np.int16)
        places[..., 1] += np.arange(header.height, dtype=np.int16)[:, None]
        return cls(cv2.remap(fine, places, np.empty(0), cv2.INTER_NEAREST).clip(-128, 127).astype(np.int8))


def is_wanted(frame: PreparedFrame, stream: Stream) -> bool:
    """Whether detail layers should follow these base layers."""
    room = (frame.max_bytes or np.inf) - stream.layer_ends[-1]
    return stream.depth == BASE_DEPTH < frame.depth and room >= _LEAST_BYTES + framing_bytes(FIRST_LAYER) * 8


def encode(model: Model, frame: PreparedFrame, stream: Stream, base: Rgb, borrowed: Borrowed | None) -> bytes:
    """The whole stream, given its base layers and the picture that they decode to."""
    header, variant, count = stream.header, model.detail, frame.depth - BASE_DEPTH
    assert variant is not None
    if header.width * header.height > MAX_DETAIL_PIXELS:
        return write_stream(header, [*stream.payloads, *[b""] * count])
    lacking, coder = (
        padded_for(variant.quantizer, np.subtract(frame.rgb, base, dtype=np.float32)),
        layer_writer(FIRST_LAYER),
    )
    used = stream.layer_ends[-1] + _MODEL_ID_BYTES
    gains = _blank(lacking)
    if borrowed:
        offered = padded_for(variant.quantizer, borrowed.values.astype(np.float32))
        trial, gains = Coder.writer(0), _best_gains(lacking, offered)
        code_focus_map(trial, gains)
        if frame.max_bytes and used + 2 * trial.position + _LEAST_BYTES > frame.max_bytes:
            gains[:] = 0
        lacking -= _scaled(offered, gains)
    code_focus_map(coder, gains)
    size = layer_bytes(header.height, header.width) * (_PREDICTED_SHARE if header.predicted else 1)
    targets = (np.full_like(variant.quantizer.steps, used + added * size) for added in _ADDED_LAYERS[:count])
    coding = RvqCoding(variant.quantizer, _blank(lacking), variant.latents(lacking))
    first, *later = write_layers(used, coder, coding, targets, frame.max_bytes, first_layer=FIRST_LAYER)
    return write_stream(header, [*stream.payloads, bytes.fromhex(variant.settings.model_id) + first, *later])


def read(model: Model, stream: Stream) -> tuple[Variant, FocusMap, RvqCoding]:
    header, (first, *later) = stream.header, stream.payloads[BASE_DEPTH:]
    if header.width * header.height > MAX_DETAIL_PIXELS:
        raise StreamError(f"a picture of over {MAX_DETAIL_PIXELS:,} pixels cannot have detail layers")
    variant = model.detail_variant(first[:_MODEL_ID_BYTES].hex())
    rows, columns = picture.padded_size(header.height, header.width, variant.quantizer.largest_stride)
    levels = np.zeros((rows // CELL, columns // CELL), np.uint8)
    coder = layer_reader(first[_MODEL_ID_BYTES:], FIRST_LAYER)
    gains = code_focus_map(coder, levels.copy())
    coding = read_layers(
        [first[_MODEL_ID_BYTES:], *later], coder, RvqCoding(variant.quantizer, levels), FIRST_LAYER
    )
    return variant, gains, coding


def is_present(stream: Stream) -> bool:
    return any(stream.payloads[BASE_DEPTH:])


def decode(model: Model, stream: Stream, base: Rgb, borrowed: Borrowed | None) -> Rgb:
    """`base` is what the base layers decode to, at full size."""
    if not is_present(stream):
        return base
    variant, gains, coding = read(model, stream)
    added = variant.pixels(coding.tokens.values, coding.hints())
    if borrowed:
        added += _scaled(padded_for(variant.quantizer, borrowed.values.astype(np.float32)), gains)
    return np.asarray(cv2.add(base, added[: base.shape[0], : base.shape[1]], dtype=cv2.CV_8U), np.uint8)


def padded_for(quantizer: Quantizer, values: Floats) -> Floats:
    """With zeros, to whole tokens."""
    below, right = (-side % quantizer.largest_stride for side in values.shape[:2])
    return np.pad(values, ((0, below), (0, right), (0, 0))) if below or right else values


def _blank(padded: Floats) -> FocusMap:
    return np.zeros((padded.shape[0] // CELL, padded.shape[1] // CELL), np.uint8)


def _by_cell(padded: Floats) -> Floats:
    """Axes 1 and 3 run over the values of one cell."""
    return padded.reshape(padded.shape[0] // CELL, CELL, -1, 3 * CELL)


def _best_gains(lacking: Floats, offered: Floats) -> FocusMap:
    """For each cell, how many thirds of the offered detail leave the least error."""
    match, energy = (
        np.einsum("ivju,ivju->ij", _by_cell(each), _by_cell(offered)) for each in (lacking, offered)
    )
    gains = np.linspace(0, 1, FOCUS_LEVELS)[:, None, None]
    return np.asarray((gains**2 * energy - 2 * gains * match + _GAIN_PRICE * (gains > 0)).argmin(0), np.uint8)


def _scaled(offered: Floats, gains: FocusMap) -> Floats:
    thirds = gains[:, None, :, None] / np.float32(FOCUS_LEVELS - 1)
    return np.asarray(_by_cell(offered) * thirds, np.float32).reshape(offered.shape)
