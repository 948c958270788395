"""A frame that starts from an earlier picture, moved block by block.

No network is inside the loop, only the linear skeleton, so the small differences between machines fade.
No value of the prediction ever chooses a coding table.
"""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from roadcast.codec.entropy.codeword_search import Floats
from roadcast.codec.entropy.layers import layer_reader, layer_writer, leaves_room, read_layers, write_layers
from roadcast.codec.entropy.quantizer import FOCUS_LEVELS, Quantizer, Run
from roadcast.codec.entropy.range_coder import Coder
from roadcast.codec.focus.focus_map import Grid, blank_grid, code_grid
from roadcast.codec.focus.importance import to_levels
from roadcast.codec.inter import motion, motion_compensation
from roadcast.codec.inter.motion_compensation import Fine
from roadcast.codec.inter.motion_estimation import track
from roadcast.codec.intra.budget import Budget, layer_bytes
from roadcast.codec.intra.still import Request
from roadcast.codec.model import Variant
from roadcast.codec.picture import CELL
from roadcast.codec.stream import Stream

_UPHEAVAL, _UPHEAVAL_EDGE = 40.0, 10.0
"""A coarsest token's root mean square error where something has come or gone, and beside it."""
_CLEAN_STEP = 120.0
"""At this step or finer, what is left of it does not show."""
_UPHEAVAL_BYTES = 5.0
"""Allowed on top, for each such cell."""

_SIZE_SHARE = 0.2
"""Of a still's layer, when the step is as wished."""
_COARSER = 2.1
"""The wished step against the last still's. Its detail is inherited, so bytes go further there."""
_ELASTICITY, _MOST_STRETCH = 2.5, 5.0
_MOST_BUSYNESS = 1.5
_MOTION_STEP = 0.75
"""Motion is judged at this share of the wished step."""
_THRIFTS = (1, 16, 256, 4096)
"""By how much a bit of motion is made dearer, until it fits into `max_bytes`."""
_WORTH_PREDICTING = 0.8
"""Past this share of a still's estimated cost, as at a scene cut, the still's networks do better."""


@dataclass(frozen=True)
class Reference:
    picture: Fine
    levels: Grid


@dataclass(frozen=True)
class Start:
    """With this, a predicted frame decodes at any depth by itself."""

    prediction: Fine
    earlier_levels: Grid


@dataclass(frozen=True)
class Earlier:
    """What an encoder knows of the frame that it predicts from."""

    reference: Reference
    depth: int
    busyness: float
    """Of the last still; see `still.encode`."""

    def budget(self, request: Request) -> Budget:
        """A depth is nearly a fixed quality here: a quiet scene costs little, and none more than a still."""
        busyness = min(max(self.busyness, 1 / _MOST_BUSYNESS), _MOST_BUSYNESS)
        return Budget(_COARSER * busyness * request.variant.budget.reference_step, _ELASTICITY, _MOST_STRETCH)


@dataclass(frozen=True)
class Plan:
    coder: Coder
    """With the side information written."""
    levels: Grid
    start: Start
    residuals: Floats
    targets: list[Floats]


def plan(variant: Variant, quantizer: Quantizer, request: Request, earlier: Earlier) -> Plan | None:
    """Find the motion, and what it leaves to code; or None where a still serves better."""
    budget, reference = earlier.budget(request), earlier.reference
    levels = to_levels(request.importance, reference.levels)
    step = _MOTION_STEP * budget.usual_step(_reach(min(request.depth, earlier.depth)))
    squared_steps = np.square(step * quantizer.steps[quantizer.head_starts] / quantizer.steps[0])[levels]
    for thrift in _THRIFTS:
        coder, tracked = layer_writer(), track(request.padded, reference.picture, thrift * squared_steps)
        motion.write_tiers(coder, tracked.tiers)
        if tracked.bits + 8 * coder.position > _WORTH_PREDICTING * tracked.bits_alone:
            return None
        if leaves_room(request.header, coder, request.max_bytes):
            break

    start = Start(tracked.prediction, reference.levels)
    residuals = variant.latents(motion_compensation.difference(request.padded, start.prediction))
    upheavals = _upheavals(quantizer, levels, residuals, step)
    levels, extra = np.maximum(levels, upheavals), _UPHEAVAL_BYTES * int(np.count_nonzero(upheavals))
    code_grid(coder, levels, reference.levels)
    size = layer_bytes(request.header.height, request.header.width)
    targets = [
        (budget.stream_bytes(quantizer.steps, _reach(depth), _SIZE_SHARE * size) + extra).clip(
            max=depth * size
        )
        for depth in range(1, request.depth + 1)
    ]
    return Plan(coder, levels, start, residuals, targets)


def encode(variant: Variant, request: Request, name: int, earlier: Earlier) -> tuple[bytes, Start] | None:
    header = replace(request.header, model_id=variant.settings.model_id, reference=name)
    chosen = plan(variant, variant.quantizer, replace(request, header=header), earlier)
    if chosen is None or not leaves_room(header, chosen.coder, request.max_bytes):
        return None
    run = Run(variant.quantizer, chosen.levels, chosen.residuals)
    return write_layers(header, chosen.coder, run, chosen.targets, request.max_bytes), chosen.start


def start_of(stream: Stream, reference: Reference) -> Start:
    tiers = motion.read_tiers(layer_reader(stream), *reference.picture.shape[:2])
    return Start(motion_compensation.predict(reference.picture, tiers), reference.levels)


def read(variant: Variant, stream: Stream, earlier_levels: Grid) -> Run:
    coder, levels = layer_reader(stream), blank_grid(stream.header)
    motion.read_tiers(coder, CELL * levels.shape[0], CELL * levels.shape[1])
    code_grid(coder, levels, earlier_levels)
    return read_layers(stream, coder, Run(variant.quantizer, levels))


def decode(variant: Variant, stream: Stream, start: Start) -> Reference:
    run = read(variant, stream, start.earlier_levels)
    residual = variant.pixels(run.tokens.values, run.hints())
    return Reference(motion_compensation.corrected(start.prediction, residual), run.levels)


def _upheavals(quantizer: Quantizer, cells: Grid, residuals: Floats, step: float) -> Grid:
    """Focus levels for where the prediction is far off, so that even a shallow frame leaves no ghost."""
    stride = int(quantizer.planes[0, 0])
    rows, columns = (side * CELL // stride for side in cells.shape)
    squares = np.square(residuals[: rows * columns]).sum(1).reshape(rows, columns) / (3 * stride**2)
    far_off = (cv2.dilate(squares, np.ones((3, 3), np.uint8)) > _UPHEAVAL**2) & (squares > _UPHEAVAL_EDGE**2)
    level = np.clip(1.5 * np.log2(step / _CLEAN_STEP), 0, FOCUS_LEVELS - 1).astype(np.uint8)
    return np.asarray((far_off * level).repeat(stride // CELL, 0).repeat(stride // CELL, 1), np.uint8)


def _reach(depth: int) -> float:
    """Deep layers go further than their number says, so that a roomy link loses nothing against stills."""
    return depth * max(depth / 4, 1.0)
