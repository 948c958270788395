"""Fitting a variant without a network to the residuals that it codes, and the `detail` variant."""

from collections.abc import Iterable
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from roadcast.codec import detail
from roadcast.codec.codec import Codec
from roadcast.codec.entropy.quantizer import Quantizer, RvqCoding
from roadcast.codec.entropy.range_coder import Coder
from roadcast.codec.focus.focus_map import FocusMap
from roadcast.codec.intra.budget import layer_bytes
from roadcast.codec.model import DETAIL, QUANTIZER_FILE, Model, write_settings
from roadcast.codec.picture import CELL, FIXED_POINT_SCALE, Rgb
from roadcast.codec.stream import BASE_DEPTH
from roadcast.codec.transform.graphs import PATCHES_FILE, SplitTransform, Transform
from roadcast.codec.transform.patches import DIMENSIONS, Shorts
from roadcast.training.codebooks import Codebooks, QuantizerShape
from roadcast.training.designs import steps
from roadcast.training.graphs import linear_graphs, write_graphs
from roadcast.training.linear_transform import LinearTransform, Pyramid, Split
from roadcast.training.machine import CPU

_MOST_CODEWORDS = 1 << 17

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
_TURNS = 4
_SIDE_TO_FIT = 320


def write_detail(folder: Path, pictures: Iterable[Rgb]) -> None:
    """`folder` already holds the stills' variants."""
    codec, rng = Codec(Model(folder)), np.random.default_rng(0)
    residuals = (
        detail.difference(rgb, codec.decode(codec.encode(rgb, BASE_DEPTH, focus=index % 2 > 0)))
        for index, rgb in enumerate(pictures)
    )
    first = list(islice(residuals, 16))
    transform = LinearTransform(_DETAIL_PYRAMID, centre=0.0)
    transform.fit(crops(first) / FIXED_POINT_SCALE)
    written, codebooks = write_transform(folder / DETAIL, transform), Codebooks(_DETAIL_QUANTIZER, CPU)
    for padded in chain(first, residuals):
        levels = np.zeros((padded.shape[0] // CELL, padded.shape[1] // CELL), np.uint8)
        size = rng.choice(_DETAIL_LAYERS) * layer_bytes(*padded.shape[:2])
        learn(written, codebooks, padded, levels, size, rng)
    write_quantizer(folder / DETAIL, codebooks.quantizer)


def learn(
    transform: Transform,
    codebooks: Codebooks,
    errors: Shorts,
    levels: FocusMap,
    size_bytes: float,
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
        coding.advance(Coder.writer(0), _MOST_CODEWORDS, most_bytes=int(size_bytes))
        codebooks.observe(coding)
        codebooks.end_round()


def crops(pictures: Iterable[NDArray[Any]]) -> torch.Tensor:
    """Squares of one size, from the middle of each."""
    crops = []
    for picture in pictures:
        lacking = np.maximum(_SIDE_TO_FIT - np.array(picture.shape[:2]), 0)
        picture = np.pad(picture, ((0, lacking[0]), (0, lacking[1]), (0, 0)), "symmetric")
        top, left = ((side - _SIDE_TO_FIT) // 2 for side in picture.shape[:2])
        crops.append(picture[top : top + _SIDE_TO_FIT, left : left + _SIDE_TO_FIT])
    return torch.from_numpy(np.stack(crops))


def write_transform(folder: Path, transform: LinearTransform) -> Transform:
    """Of the finest level only the weights are written, so it serves residuals whatever its centre."""
    folder.mkdir()
    transform.patch_transform(transform.pyramid.band_channels[1:], torch.zeros(0)).save(folder / PATCHES_FILE)
    write_graphs(folder, *linear_graphs(transform))
    return SplitTransform(folder)


def write_quantizer(folder: Path, quantizer: Quantizer) -> None:
    (folder / QUANTIZER_FILE).write_bytes(quantizer.to_bytes())
    write_settings(folder)
