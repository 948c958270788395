"""The layers after the sixteenth. They code what the base layers' picture still lacks, at full size.

A linear transform and the usual quantizer do it. A predicted frame first borrows, cell by cell, the fine
detail of its reference, moved as the base layers moved it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from roadcast.codec import picture
from roadcast.codec.enlarging import restore
from roadcast.codec.entropy.codeword_search import Floats
from roadcast.codec.entropy.layers import framing_bytes, layer_reader, layer_writer, read_layers, write_layers
from roadcast.codec.entropy.quantizer import FOCUS_LEVELS, RvqCoding
from roadcast.codec.entropy.range_coder import Coder
from roadcast.codec.focus.focus_map import FocusMap, code_focus_map
from roadcast.codec.frame import PreparedFrame
from roadcast.codec.inter import motion
from roadcast.codec.intra.budget import layer_bytes
from roadcast.codec.jit import kernel
from roadcast.codec.model import Model, Variant
from roadcast.codec.picture import ALIGNMENT, CELL, FIXED_POINT_SCALE, Rgb
from roadcast.codec.simd import WIDTH, broadcast, load, total
from roadcast.codec.stream import BASE_DEPTH, MAX_DETAIL_PIXELS, Header, Stream, StreamError, write_stream
from roadcast.codec.transform.patches import Shorts
from roadcast.codec.workers import ALONE

_Value = TypeVar("_Value", np.int8, np.int16)

FIRST_LAYER = BASE_DEPTH + 1

_ADDED_LAYERS = (4, 9, 16, 26, 40, 64, 100, 154)
"""What depths 17 and on add to depth 16, in a still's average layers. Each gains about 1.5 dB."""
_PREDICTED_SHARE = 0.6
"""A predicted frame's added bytes, divided by a still's."""
_MODEL_ID_BYTES = 3
_LEAST_BYTES = 64
_GAINS = np.array([0, 43, 85, 128], np.int16)
"""The share of the offered detail that a cell may take, in fixed point."""
_GAIN_PRICE = 400.0
"""The squared error that borrowing must save in a cell, to pay for its entry in the map."""


@dataclass(frozen=True)
class Borrowed:
    """A reference's fine detail, at the places that it has moved to."""

    values: NDArray[np.int8]
    """Padded."""

    @classmethod
    def moved(cls, reference: Rgb, finest_tier: motion.Tier, header: Header) -> "Borrowed":
        """`reference` is at full size. Its fine detail is what halving and enlarging it would lose."""
        coarse = restore(
            picture.shrink(reference, True), Header("", header.width, header.height, True), ALONE
        )
        fine = cv2.subtract(reference, coarse, dtype=cv2.CV_8S)
        side = motion.SIDES[-1] << header.half_size
        vectors = finest_tier[..., [motion.MV_X, motion.MV_Y]] >> (not header.half_size)
        cells = vectors.shape[:2]
        rows, columns = np.indices(cells)
        margin = int(np.abs(vectors).max())
        below, right = (side * count - size for count, size in zip(cells, fine.shape, strict=False))
        fine = cv2.copyMakeBorder(fine, margin, margin + below, margin, margin + right, cv2.BORDER_CONSTANT)
        blocks = sliding_window_view(fine.reshape(len(fine), -1), (side, 3 * side))[
            margin + side * rows + vectors[..., 1], 3 * (margin + side * columns + vectors[..., 0])
        ]
        moved = blocks.swapaxes(1, 2).reshape(side * cells[0], -1, 3)
        return cls(_padded(np.asarray(moved[: header.height, : header.width], np.int8)))


def is_wanted(frame: PreparedFrame, stream: Stream) -> bool:
    """Whether detail layers should follow these base layers."""
    room = (frame.max_bytes or np.inf) - stream.layer_ends[-1]
    return stream.depth == BASE_DEPTH < frame.depth and room >= _LEAST_BYTES + framing_bytes(FIRST_LAYER) * 8


def encode(
    model: Model, frame: PreparedFrame, stream: Stream, base: Rgb, borrowed: Borrowed | None
) -> tuple[bytes, Callable[[], Rgb] | None]:
    """The whole stream, given its base layers and the picture that they decode to.

    The second result rebuilds the decoder's picture, without reading the stream.
    """
    header, variant, count = stream.header, model.detail, frame.depth - BASE_DEPTH
    assert variant is not None
    if header.width * header.height > MAX_DETAIL_PIXELS:
        return write_stream(header, [*stream.payloads, *[b""] * count]), None
    lacking, coder = difference(frame.rgb, base), layer_writer(FIRST_LAYER)
    used = stream.layer_ends[-1] + _MODEL_ID_BYTES
    gains = _blank(lacking)
    if borrowed:
        trial, gains = Coder.writer(0), _best_gains(lacking, borrowed.values)
        code_focus_map(trial, gains)
        if frame.max_bytes and used + 2 * trial.position + _LEAST_BYTES > frame.max_bytes:
            gains[:] = 0
        lacking = np.asarray(cv2.subtract(lacking, _scaled(borrowed.values, gains)), np.int16)
    code_focus_map(coder, gains)
    size = layer_bytes(header.height, header.width) * (_PREDICTED_SHARE if header.predicted else 1)
    targets = (np.full_like(variant.quantizer.steps, used + added * size) for added in _ADDED_LAYERS[:count])
    coding = RvqCoding(variant.quantizer, _blank(lacking), variant.transform.latents(lacking))
    first, *later = write_layers(used, coder, coding, targets, frame.max_bytes, first_layer=FIRST_LAYER)
    data = write_stream(header, [*stream.payloads, bytes.fromhex(variant.settings.model_id) + first, *later])
    return data, partial(_added_to, base, borrowed, variant, gains, coding)


def read(model: Model, stream: Stream) -> tuple[Variant, FocusMap, RvqCoding]:
    header, (first, *later) = stream.header, stream.payloads[BASE_DEPTH:]
    if header.width * header.height > MAX_DETAIL_PIXELS:
        raise StreamError(f"a picture of over {MAX_DETAIL_PIXELS:,} pixels cannot have detail layers")
    variant = model.detail_variant(first[:_MODEL_ID_BYTES].hex())
    rows, columns = picture.padded_size(header.height, header.width)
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
    return _added_to(base, borrowed, *read(model, stream)) if is_present(stream) else base


def _added_to(
    base: Rgb, borrowed: Borrowed | None, variant: Variant, gains: FocusMap, coding: RvqCoding
) -> Rgb:
    added = variant.transform.pixels(coding.tokens.coded, coding.hints())
    if borrowed:
        added = cv2.add(added, _scaled(borrowed.values, gains))
    added = added[: base.shape[0], : base.shape[1]]
    return np.asarray(cv2.addWeighted(base, 1, added, 1 / FIXED_POINT_SCALE, 0, dtype=cv2.CV_8U), np.uint8)


def difference(rgb: Rgb, base: Rgb) -> Shorts:
    """What `base` lacks: padded, and in fixed point."""
    lacking = np.subtract(rgb, base, dtype=np.int16)
    lacking *= FIXED_POINT_SCALE
    return _padded(lacking)


def _padded(values: NDArray[_Value]) -> NDArray[_Value]:
    below, right = (-side % ALIGNMENT for side in values.shape[:2])
    return np.asarray(cv2.copyMakeBorder(values, 0, below, 0, right, cv2.BORDER_CONSTANT), values.dtype)


def _blank(padded: Shorts) -> FocusMap:
    return np.zeros((padded.shape[0] // CELL, padded.shape[1] // CELL), np.uint8)


def _best_gains(lacking: Shorts, offered: NDArray[np.int8]) -> FocusMap:
    """For each cell, how many thirds of the offered detail leave the least error."""
    match, energy = sums = np.empty((2, *_blank(lacking).shape), np.float32)
    _sum_products(lacking, offered, sums)
    gains = np.linspace(0, 1, FOCUS_LEVELS)[:, None, None]
    costs = gains**2 * energy - 2 * gains * match / FIXED_POINT_SCALE + _GAIN_PRICE * (gains > 0)
    return np.asarray(costs.argmin(0), np.uint8)


@kernel
def _sum_products(lacking: Shorts, offered: NDArray[np.int8], sums: Floats) -> None:
    """For each cell: of `offered` with `lacking`, and with itself."""
    for row in range(sums.shape[1]):
        for column in range(sums.shape[2]):
            match = energy = broadcast(0.0)
            for y in range(row * CELL, (row + 1) * CELL):
                for x in range(3 * column * CELL, 3 * (column + 1) * CELL, WIDTH):
                    value = load(offered[y], x)
                    match, energy = match + value * load(lacking[y], x), energy + value * value
            sums[0, row, column], sums[1, row, column] = total(match), total(energy)


def _scaled(offered: NDArray[np.int8], gains: FocusMap) -> Shorts:
    """In fixed point."""
    factors = _GAINS[gains].repeat(3 * CELL, 1)[:, None]
    return np.asarray(offered.reshape(len(gains), CELL, -1) * factors, np.int16).reshape(offered.shape)
