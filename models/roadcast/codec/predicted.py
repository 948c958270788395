"""A frame that starts from an earlier picture, moved by a motion field.

Only the linear skeleton is inside the loop, and pictures stay unrounded in it, so the small differences
between machines fade. No value of the prediction ever chooses a coding table.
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
_FADINGS = 8
"""Faint detail in a prediction is mostly old coding noise. Fading n halves a token whose energy is 4**n."""
_SAMPLES_PER_CELL = CELL // motion.SAMPLE

_UPHEAVAL, _UPHEAVAL_EDGE = 40.0, 10.0
"""A coarsest token's root mean square error where something has come or gone, and beside it."""
_CLEAN_STEP = 120.0
"""At this step or finer, what is left of it does not show."""
_UPHEAVAL_BYTES = 5.0
"""Allowed on top, for each such cell."""

_SIZE_SHARE = 0.2
"""Of a still's layer, when the step is as wished."""
_COARSER = 1.5
"""The wished step against the last still's. Its detail is inherited, so bytes go further there."""
_ELASTICITY, _MOST_STRETCH = 2.5, 5.0
_MOST_BUSYNESS = 3.0
_WORTH_PREDICTING = 0.8
"""Past this share of a still's estimated cost, as at a scene cut, the still's networks do better."""


@dataclass(frozen=True)
class Earlier:
    """What an encoder knows of the frame that it predicts from."""

    picture: Floats
    depth: int
    busyness: float
    """Of the last still; see `still.encode`."""

    def budget(self, request: Request) -> Budget:
        """A depth is nearly a fixed quality here: a quiet scene costs little, and none more than a still."""
        busyness = min(max(self.busyness, 1 / _MOST_BUSYNESS), _MOST_BUSYNESS)
        return Budget(_COARSER * busyness * request.variant.budget.reference_step, _ELASTICITY, _MOST_STRETCH)


@dataclass(frozen=True)
class _Side:
    levels: Grid
    heights: motion.Heights
    fading: Grid
    """One number."""
    restarts: Grid

    def code(self, coder: Coder) -> "_Side":
        code_grid(coder, self.levels, FOCUS_LEVELS)
        motion.code_motion(coder, self.heights, *_samples(self.levels))
        code_grid(coder, self.fading, _FADINGS)
        code_grid(coder, self.restarts, _RESTARTS)
        return self

    @classmethod
    def read(cls, stream: Stream, coder: Coder) -> "_Side":
        cells = blank_grid(stream.header)
        return cls(cells, motion.no_motion(*_samples(cells)), np.zeros((1, 1), np.uint8), cells.copy()).code(
            coder
        )


@dataclass(frozen=True)
class Plan:
    coder: Coder
    """With the side information written."""
    levels: Grid
    start: Floats
    residuals: Floats
    targets: list[Floats]
    cost_share: float


def plan(variant: Variant, quantizer: Quantizer, request: Request, earlier: Earlier) -> Plan:
    """Find the motion, and how much of the moved picture each token should start from."""
    budget, levels = earlier.budget(request), request.levels
    squared_step = (budget.usual_step(_reach(min(request.depth, earlier.depth))) / _COARSER) ** 2
    squared_steps = np.float32(squared_step) * _fineness(quantizer, levels)
    now, before = (
        cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY) for rgb in (request.padded, rounded(earlier.picture))
    )
    prices = BIT_PRICE * per_token(squared_steps, motion.SAMPLE)
    heights = motion.estimate(np.asarray(now, np.uint8), np.asarray(before, np.uint8), prices)
    start = _moved(variant, earlier.picture, heights)
    latents = variant.latents(request.padded.astype(np.float32))

    scales = quantizer.by_token(1 / squared_steps)
    wanted, shared, offered = _dots(latents, latents), _dots(latents, start), _dots(start, start)

    def bits_from(share: Floats) -> Floats:
        """Bits plus error in bits: linear while a token would be skipped, logarithmic once it is coded."""
        error = np.maximum(wanted - 2 * share * shared + share**2 * offered, 0)
        return np.asarray(29 * np.log1p(error * scales / 3), np.float32)

    strongest = int(np.clip(np.log(squared_step / 2) / np.log(4), 1, _FADINGS - 1))
    tried = {n: bits_from(_kept(quantizer, levels, n, offered)) for n in (0, strongest - 1, strongest)}
    fading = min(tried, key=lambda n: tried[n].sum())
    alone, after = bits_from(np.zeros_like(wanted)), tried[fading]
    change = np.zeros((_RESTARTS, *levels.shape), np.float32)
    for stride, plane in _detail_planes(quantizer, levels, alone - after):
        side = CELL // stride
        change[stride // motion.SAMPLE :] += sum(plane[y::side, x::side] for y, x in np.ndindex(side, side))
    restarts = (change + _RESTART_BITS).argmin(0).astype(np.uint8)

    upheavals = _upheavals(quantizer, levels, wanted - 2 * shared + offered, squared_step)
    levels, extra = np.maximum(levels, upheavals), _UPHEAVAL_BYTES * int(np.count_nonzero(upheavals))
    coder = layer_writer()
    _weaken(quantizer, start, _Side(levels, heights, np.full((1, 1), fading, np.uint8), restarts).code(coder))
    size = layer_bytes(request.header.height, request.header.width)
    targets = [
        (budget.stream_bytes(quantizer.steps, _reach(depth), _SIZE_SHARE * size) + extra).clip(
            max=depth * size
        )
        for depth in range(1, request.depth + 1)
    ]
    cost = after.sum() + change.min(0).sum() + 8 * coder.position
    return Plan(
        coder,
        levels,
        start,
        np.subtract(latents, start, out=latents),
        targets,
        float(cost / (alone.sum() + 1)),
    )


def encode(
    variant: Variant, request: Request, reference: int, earlier: Earlier
) -> tuple[bytes, Floats] | None:
    """The stream and the tokens that it starts from; or None where a still serves better."""
    header = replace(request.header, model_id=variant.settings.model_id, reference=reference)
    chosen = plan(variant, variant.quantizer, request, earlier)
    if chosen.cost_share > _WORTH_PREDICTING or not leaves_room(header, chosen.coder, request.max_bytes):
        return None
    run = Run(variant.quantizer, chosen.levels, chosen.residuals)
    return write_layers(header, chosen.coder, run, chosen.targets, request.max_bytes), chosen.start


def start_of(variant: Variant, stream: Stream, earlier: Floats) -> Floats:
    side = _Side.read(stream, layer_reader(stream))
    start = _moved(variant, earlier, side.heights)
    _weaken(variant.quantizer, start, side)
    return start


def decode(variant: Variant, stream: Stream, start: Floats) -> Floats:
    """The padded working picture, unrounded."""
    coder = layer_reader(stream)
    run = read_layers(stream, coder, Run(variant.quantizer, _Side.read(stream, coder).levels))
    return variant.pixels(np.add(run.tokens.values, start, out=run.tokens.values), run.hints())


def rounded(picture: Floats) -> Rgb:
    """The variant's decoder has already held it between 0 and 255."""
    return np.asarray(cv2.convertScaleAbs(picture), np.uint8)


def _upheavals(quantizer: Quantizer, cells: Grid, errors: Floats, squared_step: float) -> Grid:
    """Focus levels for where the prediction is far off, so that even a shallow frame leaves no ghost."""
    stride = int(quantizer.planes[0, 0])
    rows, columns = (side * CELL // stride for side in cells.shape)
    squares = errors[: rows * columns].reshape(rows, columns) / (3 * stride**2)
    far_off = (cv2.dilate(squares, np.ones((3, 3), np.uint8)) > _UPHEAVAL**2) & (squares > _UPHEAVAL_EDGE**2)
    level = np.clip(1.5 * np.log2(np.sqrt(squared_step) / _CLEAN_STEP), 0, FOCUS_LEVELS - 1).astype(np.uint8)
    return np.asarray(np.kron(far_off * level, np.ones((stride // CELL,) * 2)), np.uint8)


def _reach(depth: int) -> float:
    """Deep layers go further than their number says, so that a roomy link loses nothing against stills."""
    return float(depth * max(depth / 4, 1) ** 0.8)


def _moved(variant: Variant, earlier: Floats, heights: motion.Heights) -> Floats:
    field = motion.field_of(heights, earlier.shape[0] // motion.SAMPLE, earlier.shape[1] // motion.SAMPLE)
    return variant.latents(warp(earlier, field))


def _weaken(quantizer: Quantizer, start: Floats, side: _Side) -> None:
    kept = _kept(quantizer, side.levels, int(side.fading[0, 0]), _dots(start, start))
    for stride, plane in _detail_planes(quantizer, side.levels, kept):
        plane *= per_token(side.restarts, stride) < stride // motion.SAMPLE
    start *= kept[:, None]


def _kept(quantizer: Quantizer, levels: Grid, fading: int, energies: Floats) -> Floats:
    """The share of each predicted token that a fading leaves."""
    kept = np.ones_like(energies)
    if fading:
        halved = np.float32(4**fading) * _fineness(quantizer, levels)
        for (stride, shares), (_, energy) in zip(
            *(_detail_planes(quantizer, levels, x) for x in (kept, energies)), strict=True
        ):
            shares[:] = energy / (energy + per_token(halved, stride))
    return kept


def _fineness(quantizer: Quantizer, levels: Grid) -> Floats:
    """Each cell's squared step, against that of a cell out of focus."""
    squares: Floats = np.square(quantizer.steps[quantizer.head_starts] / quantizer.steps[0])[levels]
    return squares


def _dots(first: Floats, second: Floats) -> Floats:
    dots: Floats = np.einsum("ij,ij->i", first, second)
    return dots


def _detail_planes(quantizer: Quantizer, cells: Grid, by_token: Floats) -> list[tuple[int, Floats]]:
    """Views of `by_token`: a grid for each plane whose tokens are no larger than a cell."""
    planes, start = [], 0
    for stride in quantizer.planes[:, 0].tolist():
        rows, columns = (side * CELL // stride for side in cells.shape)
        if stride <= CELL:
            planes.append((stride, by_token[start : start + rows * columns].reshape(rows, columns)))
        start += rows * columns
    return planes


def _samples(cells: Grid) -> tuple[int, int]:
    return cells.shape[0] * _SAMPLES_PER_CELL, cells.shape[1] * _SAMPLES_PER_CELL
