"""A small network that cleans a predicted frame before it is shown.

It is outside the prediction loop, so it may round differently on each machine, and wears nothing away.
It reads and corrects the picture in *quads* of 4x4 pixels.
"""

import cv2
import numpy as np
from numpy.typing import NDArray

from roadcast.codec.entropy.codeword_search import Floats
from roadcast.codec.inter import blurring
from roadcast.codec.inter.motion import PHASES, Vectors
from roadcast.codec.inter.step_map import PASS_GAIN, StepMap
from roadcast.codec.jit import kernel
from roadcast.codec.picture import CELL, FIXED_POINT_SCALE, FixedPoint, Rgb
from roadcast.codec.simd import DOZEN, broadcast, clip, load_dozen, store_dozen
from roadcast.inference.sessions import Session

Features = NDArray[np.uint8]
"""For each quad: its fine detail, the green of its residual, its brightness, and what `_hints` gives."""

QUAD = 4
QUAD_VALUES = 3 * QUAD**2
FEATURES = QUAD_VALUES + QUAD**2 + 4
ZERO = 128

_RESIDUAL_GAIN = 2


def features(
    picture: FixedPoint, prediction: FixedPoint, vectors: Vectors, levels: StepMap, step: float
) -> Features:
    """The fine detail goes in, and not the picture, since 8-bit weights would let its brightness leak."""
    smooth = blurring.blurred(blurring.quartered(picture))
    quads = np.empty((len(picture) // QUAD, picture.shape[1] // QUAD, FEATURES), np.uint8)
    _gather(picture, smooth, prediction, _hints(vectors, levels, step), quads)
    return quads


def filtered(network: Session, picture: FixedPoint, quads: Features) -> Rgb:
    shown = np.empty(picture.shape, np.uint8)
    _correct(picture, network.run(None, {"features": quads[None]})[0][0], shown)
    return shown


def _hints(vectors: Vectors, levels: StepMap, step: float) -> Rgb:
    """For each cell: its step, its head start, and how fast it moves."""
    passes = np.log(step / 100) / np.log(PASS_GAIN) * 2 - levels
    speed = np.log1p(np.abs(vectors[1::2, 1::2]).sum(2) / PHASES)
    hints = np.dstack([12 * passes, 12.0 * levels - 48, 32 * speed - 32])
    return np.asarray(cv2.convertScaleAbs(np.maximum(hints + ZERO, 0)), np.uint8)


@kernel
def _gather(
    picture: FixedPoint, smooth: FixedPoint, prediction: FixedPoint, hints: Rgb, quads: Features
) -> None:
    rows, columns, _ = quads.shape
    scale, zero, least, most = (
        broadcast(1 / FIXED_POINT_SCALE),
        broadcast(float(ZERO)),
        broadcast(0.0),
        broadcast(255.0),
    )
    for row in range(rows):
        for column in range(columns):
            quad, top, left = quads[row, column], row * QUAD, column * QUAD
            for y in range(QUAD):
                at = ((top + y) * columns + column) * DOZEN
                fine = (load_dozen(picture, at) - load_dozen(smooth, at)) * scale
                store_dozen(quad, y * DOZEN, clip(fine + zero, least, most))
                for x in range(QUAD):
                    place = np.uint32(top + y), np.uint32(left + x), 1
                    added = (np.int32(picture[place]) - np.int32(prediction[place])) * _RESIDUAL_GAIN
                    quad[QUAD_VALUES + y * QUAD + x] = min(max((added + 64 >> 7) + ZERO, 0), 255)
            quad[FEATURES - 4] = smooth[top + 1, left + 1, 1] // (2 * FIXED_POINT_SCALE) + ZERO // 2
            for hint in range(3):
                quad[FEATURES - 3 + hint] = hints[top // CELL, left // CELL, hint]


@kernel
def _correct(picture: FixedPoint, corrections: Floats, shown: Rgb) -> None:
    rows, columns, _ = corrections.shape
    for y in range(rows * QUAD):
        for column in range(columns):
            at = (y * columns + column) * DOZEN
            value = load_dozen(picture, at) * broadcast(1 / FIXED_POINT_SCALE)
            value = value + load_dozen(corrections[y // QUAD, column], y % QUAD * DOZEN)
            store_dozen(shown, at, clip(value, broadcast(0.0), broadcast(255.0)))
