"""A frame that starts from an earlier picture, moved by a motion field.

Only the linear skeleton is inside the loop, and pictures stay unrounded in it, so nothing amplifies the
small differences between machines. No value of the prediction ever chooses a coding table.
"""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from roadcast.codec import motion
from roadcast.codec.budget import Budget, layer_bytes
from roadcast.codec.grids import Grid, blank_grid, code_grid
from roadcast.codec.layers import layer_reader, layer_writer, leaves_room, read_layers, write_layers
from roadcast.codec.model import Variant
from roadcast.codec.picture import CELL, Rgb
from roadcast.codec.quantizer import FOCUS_LEVELS, Quantizer, Run, per_token
from roadcast.codec.rangecoder import Coder
from roadcast.codec.search import Floats
from roadcast.codec.still import Request
from roadcast.codec.stream import Stream
from roadcast.codec.walk import BIT_PRICE
from roadcast.codec.warp import warp

_RESTARTS = 3
"""By cell: 0 keeps the prediction; 1 starts the stride-8 tokens from zero; 2, the stride-16 token too."""
_RESTART_BITS = np.array([0, 8, 10], np.float32)[:, None, None]
_SAMPLES_PER_CELL = CELL // motion.SAMPLE

_SIZE_SHARE = 0.2
"""Of a still's layer, when the step is as wished."""
_COARSER = 1.5
"""The wished step against the last still's. Its detail is inherited, so bytes go further there."""
_ELASTICITY, _MOST_STRETCH = 2.5, 5.0
_MOST_BUSYNESS = 3.0
_PLANNING_DEPTH = 4
"""Motion is priced for this depth whatever is asked, so that a deep stream begins with the shallow one."""
_WORTH_PREDICTING = 0.8
"""Past this share of a still's estimated cost, as at a scene cut, the still's networks do better."""


@dataclass(frozen=True)
class Plan:
    coder: Coder
    """With the side information written."""
    start: Floats
    residuals: Floats
    cost_share: float


def plan(variant: Variant, quantizer: Quantizer, request: Request, earlier: Floats) -> Plan:
    """Find the motion, and which tokens should start from it."""
    step = request.variant.budget.usual_step(_PLANNING_DEPTH)
    finer = quantizer.steps[quantizer.head_starts] / quantizer.steps[0]
    squared_steps = np.square(step * finer, dtype=np.float32)[request.levels]
    greys = (
        np.asarray(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), np.uint8)
        for rgb in (request.padded, rounded(earlier))
    )
    heights = motion.estimate(next(greys), next(greys), BIT_PRICE * per_token(squared_steps, motion.SAMPLE))
    start = _moved(variant, earlier, heights)
    latents = variant.latents(request.padded.astype(np.float32))

    strides = quantizer.planes[:, 0].tolist()
    scales = np.concatenate([per_token(1 / squared_steps, stride) for stride in strides], None)
    alone, after = (_rough_bits(tokens, scales) for tokens in (latents, latents - start))
    saved = np.zeros((_RESTARTS, *request.levels.shape), np.float32)
    for stride, plane in _planes(quantizer, request.levels, alone - after):
        if stride <= CELL:
            side = CELL // stride
            saved[stride // motion.SAMPLE :] += sum(
                plane[y::side, x::side] for y, x in np.ndindex(side, side)
            )
    restarts = (saved + _RESTART_BITS).argmin(0).astype(np.uint8)
    _restart(quantizer, start, restarts)

    coder = layer_writer()
    _code_side(coder, request.levels, heights, restarts)
    cost = after.sum() + saved.min(0).sum() + 8 * coder.position
    return Plan(coder, start, latents - start, float(cost / (alone.sum() + 1)))


def targets(request: Request, steps: Floats, busyness: float) -> list[Floats]:
    """A depth is nearly a fixed quality here: a quiet scene costs little, and none more than a still."""
    busyness = min(max(busyness, 1 / _MOST_BUSYNESS), _MOST_BUSYNESS)
    budget = Budget(_COARSER * busyness * request.variant.budget.reference_step, _ELASTICITY, _MOST_STRETCH)
    size = _SIZE_SHARE * layer_bytes(request.header.height, request.header.width)
    return [budget.stream_bytes(steps, depth, size) for depth in range(1, request.depth + 1)]


def encode(
    variant: Variant, request: Request, reference: int, earlier: Floats, busyness: float
) -> tuple[bytes, Floats] | None:
    """The stream and the tokens that it starts from; or None where a still serves better."""
    header = replace(request.header, model_id=variant.settings.model_id, reference=reference)
    chosen = plan(variant, variant.quantizer, request, earlier)
    if chosen.cost_share > _WORTH_PREDICTING or not leaves_room(header, chosen.coder, request.max_bytes):
        return None
    run = Run(variant.quantizer, request.levels, chosen.residuals)
    layers = targets(request, variant.quantizer.steps, busyness)
    return write_layers(header, chosen.coder, run, layers, request.max_bytes), chosen.start


def start_of(variant: Variant, stream: Stream, earlier: Floats) -> Floats:
    _, heights, restarts = _read_side(stream, layer_reader(stream))
    start = _moved(variant, earlier, heights)
    _restart(variant.quantizer, start, restarts)
    return start


def decode(variant: Variant, stream: Stream, start: Floats) -> Floats:
    """The padded working picture, unrounded."""
    coder = layer_reader(stream)
    run = read_layers(stream, coder, Run(variant.quantizer, _read_side(stream, coder)[0]))
    return variant.pixels(np.add(run.tokens.values, start, out=run.tokens.values), run.hints())


def rounded(picture: Floats) -> Rgb:
    """The variant's decoder has already held it between 0 and 255."""
    return np.asarray(cv2.convertScaleAbs(picture), np.uint8)


def _moved(variant: Variant, earlier: Floats, heights: motion.Heights) -> Floats:
    field = motion.field_of(heights, earlier.shape[0] // motion.SAMPLE, earlier.shape[1] // motion.SAMPLE)
    return variant.latents(warp(earlier, field))


def _rough_bits(tokens: Floats, scales: Floats) -> Floats:
    """Bits plus error in bits: linear while a token would be skipped, and logarithmic once it is coded."""
    bits: Floats = 29 * np.log1p(np.einsum("ij,ij->i", tokens, tokens) * scales / 3)
    return bits


def _planes(quantizer: Quantizer, cells: Grid, by_token: Floats) -> list[tuple[int, Floats]]:
    """Views of `by_token`, a grid for each plane."""
    planes, start = [], 0
    for stride in quantizer.planes[:, 0].tolist():
        rows, columns = (side * CELL // stride for side in cells.shape)
        planes.append(
            (stride, by_token[start : start + rows * columns].reshape(rows, columns, *by_token.shape[1:]))
        )
        start += rows * columns
    return planes


def _restart(quantizer: Quantizer, start: Floats, restarts: Grid) -> None:
    for stride, plane in _planes(quantizer, restarts, start):
        if stride <= CELL:
            plane[per_token(restarts, stride) >= stride // motion.SAMPLE] = 0


def _read_side(stream: Stream, coder: Coder) -> tuple[Grid, motion.Heights, Grid]:
    levels = blank_grid(stream.header)
    side = levels, motion.no_motion(*_samples(levels)), levels.copy()
    _code_side(coder, *side)
    return side


def _code_side(coder: Coder, levels: Grid, heights: motion.Heights, restarts: Grid) -> None:
    code_grid(coder, levels, FOCUS_LEVELS)
    motion.code_motion(coder, heights, *_samples(levels))
    code_grid(coder, restarts, _RESTARTS)


def _samples(cells: Grid) -> tuple[int, int]:
    return cells.shape[0] * _SAMPLES_PER_CELL, cells.shape[1] * _SAMPLES_PER_CELL
