"""The variants without a network, `predicted` and `detail`, fitted to the residuals that they code."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from roadcast.codec import detail
from roadcast.codec.codec import Codec
from roadcast.codec.entropy.codeword_search import Floats
from roadcast.codec.entropy.quantizer import RvqCoding
from roadcast.codec.entropy.range_coder import Coder
from roadcast.codec.focus.focus_map import FocusMap
from roadcast.codec.frame import PreparedFrame
from roadcast.codec.inter import motion_compensation, predicted
from roadcast.codec.inter.rate_control import Rate
from roadcast.codec.inter.tracking import Tracker
from roadcast.codec.intra import still
from roadcast.codec.intra.budget import layer_bytes
from roadcast.codec.model import (
    DETAIL,
    PREDICTED,
    QUANTIZER_FILE,
    Model,
    write_settings,
)
from roadcast.codec.picture import CELL, FIXED_POINT_SCALE, Rgb
from roadcast.codec.stream import BASE_DEPTH, read_stream
from roadcast.codec.transform.graphs import PATCHES_FILE, SplitTransform, Transform
from roadcast.codec.transform.patches import DIMENSIONS, Shorts
from roadcast.media.progress import progress
from roadcast.training.codebooks import Codebooks, QuantizerShape
from roadcast.training.designs import DESIGNS, NEWEST_DESIGN, steps
from roadcast.training.graphs import linear_graphs, write_graphs
from roadcast.training.linear_transform import LinearTransform, Pyramid, Split, with_casts
from roadcast.training.machine import CPU
from roadcast.training.motions import LENGTH

_MOST_CODEWORDS = 1 << 17

# Of nine pyramids tried, these splits gave the best PSNR by the linear transform alone.
_PREDICTED_PYRAMID = Pyramid(
    (Split(9, 64, 32), Split(5, 31, 31, True), Split(3, 17, 17, True), Split(0, 12, 0, True))
)
_PREDICTED_QUANTIZER = replace(
    DESIGNS[NEWEST_DESIGN].quantizer,
    planes=((64, 0, 3), (32, 4, 3), (16, 6, 4), (8, 9, 4), (8, 13, 2)),
    # Further ahead than in a still: the background is mostly inherited, while road users change.
    head_starts=(0, 3, 6, 9),
    # They build up over the first passes, so that a frame of few bytes is coarse all over.
    head_start_taper=(*range(0, 16, 2), *DESIGNS[NEWEST_DESIGN].quantizer.head_start_taper[8:]),
)
_PREDICTED_DEPTHS = (2, 4, 4, 8, 12)

_DETAIL_PYRAMID = Pyramid((Split(4, 128, 0), Split(0, 16, 0)))
_DETAIL_QUANTIZER = QuantizerShape(
    planes=((16, 0, 2), (8, 0, 5), (8, 0, 4), (8, 0, 2), (8, 0, 2)),
    dimensions=DIMENSIONS,
    codewords=512,
    steps=steps(240, 20),
    skips=True,
)
_DETAIL_LAYERS = (10, 30, 70)
"""How far the fitting codes a picture's detail, in average layers."""
_TURNS = 6
_SIDE_TO_FIT = 320


def write_predicted(folder: Path, sequences: Iterator[list[Rgb]], frames: int) -> None:
    """`folder` already holds the stills' variants."""
    model, count = Model(folder), -(-frames // LENGTH)
    rng = np.random.default_rng(0)
    first = list(islice(sequences, min(count, 48)))
    transform = LinearTransform(_PREDICTED_PYRAMID)
    transform.fit(
        with_casts(_crops(PreparedFrame.checked(model, rgb, 1, None, False).padded for rgb, *_ in first))
    )
    written, codebooks = _write_transform(folder / PREDICTED, transform), Codebooks(_PREDICTED_QUANTIZER, CPU)
    model.alignment = transform.pyramid.largest_stride  # as it will be, once the folder holds this variant
    for index, pictures in enumerate(
        progress(islice(chain(first, sequences), count), "Fitting predicted frames", count)
    ):
        depth, focus = _PREDICTED_DEPTHS[index % len(_PREDICTED_DEPTHS)], index % 4 > 0
        key, *later = (PreparedFrame.checked(model, rgb, depth, None, focus) for rgb in pictures)
        data, complexity = still.encode(model, key)
        padded, levels = still.decode(model, read_stream(data))
        reference = predicted.Reference(motion_compensation.to_fixed_point(padded), levels)
        for frame in later:
            quantizer, rate = codebooks.quantizer, Rate(frame, depth, complexity)
            residual = predicted.analyse(written, quantizer, rate, frame.header, reference, Tracker(frame))
            if residual is None:
                break
            target = residual.targets[-1].astype(np.float32)
            coding = RvqCoding(quantizer, residual.levels, residual.latents)
            side_bytes = residual.coder.position
            coding.advance(residual.coder, _MOST_CODEWORDS, target)
            reference = predicted.Correction.of(written, coding, residual.lamps).applied(residual.prediction)
            errors = motion_compensation.difference(frame.padded, residual.prediction.picture)
            _learn(written, codebooks, errors, residual.levels, target - side_bytes, rng)
    _write_quantizer(folder / PREDICTED, codebooks)


def write_detail(folder: Path, pictures: Iterable[Rgb]) -> None:
    """`folder` already holds the stills' variants."""
    codec, rng = Codec(Model(folder)), np.random.default_rng(0)
    residuals = (
        detail.difference(rgb, codec.decode(codec.encode(rgb, BASE_DEPTH, focus=index % 2 > 0)))
        for index, rgb in enumerate(pictures)
    )
    first = list(islice(residuals, 16))
    transform = LinearTransform(_DETAIL_PYRAMID, centre=0.0)
    transform.fit(_crops(first) / FIXED_POINT_SCALE)
    written, codebooks = _write_transform(folder / DETAIL, transform), Codebooks(_DETAIL_QUANTIZER, CPU)
    for padded in chain(first, residuals):
        levels = np.zeros((padded.shape[0] // CELL, padded.shape[1] // CELL), np.uint8)
        size = rng.choice(_DETAIL_LAYERS) * layer_bytes(*padded.shape[:2])
        _learn(written, codebooks, padded, levels, np.full_like(codebooks.quantizer.steps, size), rng)
    _write_quantizer(folder / DETAIL, codebooks)


def _learn(
    transform: Transform,
    codebooks: Codebooks,
    errors: Shorts,
    levels: FocusMap,
    target: Floats,
    rng: np.random.Generator,
) -> None:
    """A residual takes far longer to make than to learn from, so it serves several times.

    It is mirrored and shifted, which also keeps the codebooks from learning a JPEG source's block grid.
    """
    for turn in range(_TURNS):
        way = (-1) ** turn
        moved = np.roll(errors[:, ::way], rng.integers(-4, 5, 2) * (turn > 1), (0, 1))
        if turn == _TURNS - 1:  # other cameras see more green than a road has
            moved = np.ascontiguousarray(moved[..., rng.permutation(3)])
        latents, counter = transform.latents(moved), codebooks.flag_counter()
        coding = RvqCoding(
            codebooks.quantizer, levels[:, ::way], latents, log_rows=_MOST_CODEWORDS, flag_counts=counter
        )
        coding.advance(Coder.writer(0), _MOST_CODEWORDS, target)
        codebooks.observe(coding)
        codebooks.end_round()


def _crops(pictures: Iterable[NDArray[Any]]) -> torch.Tensor:
    """Squares of one size, from the middle of each."""
    crops = []
    for picture in pictures:
        lacking = np.maximum(_SIDE_TO_FIT - np.array(picture.shape[:2]), 0)
        picture = np.pad(picture, ((0, lacking[0]), (0, lacking[1]), (0, 0)), "symmetric")
        top, left = ((side - _SIDE_TO_FIT) // 2 for side in picture.shape[:2])
        crops.append(picture[top : top + _SIDE_TO_FIT, left : left + _SIDE_TO_FIT])
    return torch.from_numpy(np.stack(crops))


def _write_transform(folder: Path, transform: LinearTransform) -> Transform:
    """Of the finest level only the weights are written, so it serves residuals whatever its centre."""
    folder.mkdir()
    transform.patch_transform(transform.pyramid.band_channels[1:], torch.zeros(0)).save(folder / PATCHES_FILE)
    write_graphs(folder, *linear_graphs(transform))
    return SplitTransform(folder)


def _write_quantizer(folder: Path, codebooks: Codebooks) -> None:
    (folder / QUANTIZER_FILE).write_bytes(codebooks.quantizer.to_bytes())
    write_settings(folder)
