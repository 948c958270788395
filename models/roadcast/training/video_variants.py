"""The variants for predicted frames, fitted to what the encoder itself meets on real video."""

import math
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from roadcast.codec import picture
from roadcast.codec.entropy.adaptive import LEARNING_STEP, PRIOR_TOTAL, Counts
from roadcast.codec.entropy.codeword_search import Floats
from roadcast.codec.inter import residuals, step_map
from roadcast.codec.inter.predicted import PredictedFrame, SideInformation
from roadcast.codec.inter.refresh import blank_picture
from roadcast.codec.inter.video import VideoEncoder
from roadcast.codec.intra.budget import layer_bytes
from roadcast.codec.model import VIDEO, VIDEO_FINE, Model
from roadcast.codec.picture import FIXED_POINT_SCALE, Rgb
from roadcast.codec.sizes import wants_half_size
from roadcast.codec.transform.graphs import GREY
from roadcast.codec.transform.patches import DIMENSIONS
from roadcast.media.progress import progress
from roadcast.training.clips import Clip, clip_runs
from roadcast.training.codebooks import Codebooks, QuantizerShape
from roadcast.training.designs import head_start_weights, steps
from roadcast.training.linear_transform import LinearTransform, Pyramid, Split, with_casts
from roadcast.training.linear_variants import crops, learn, write_quantizer, write_transform
from roadcast.training.machine import CPU

_COARSER_SPLITS = (Split(5, 31, 31, True), Split(3, 17, 17, True), Split(0, 12, 0, True))
"""Of nine pyramids tried, these splits gave the best PSNR by the linear transform alone."""
_COARSER_PLANES = ((64, 0, 3), (32, 4, 3), (16, 6, 4))
_PASSES = 36
_PICTURES_FOR_THE_TRANSFORM = 96
_COLOUR_GAIN = 1.3
"""With it, no more large areas are off in colour than x265 leaves. It costs about 0.01 dB."""
_REFRESH_STEP = 300.0
_MOST_FRUITLESS_RUNS = 50
_WELCOME_SHARE = 0.08
"""Of the frames. Those also teach the tables a whole picture, as a refresh codes it."""


@dataclass(frozen=True)
class VideoDesign:
    finest_planes: tuple[tuple[int, int, int], ...]
    codewords: int
    layers: tuple[float, float]
    """The range of the frames' sizes that it is fitted on, in a still's layers."""
    run_length: int
    frames_share: float
    """Of the frames that are asked for. A large frame teaches more, and takes longer."""

    @property
    def pyramid(self) -> Pyramid:
        return Pyramid((Split(9, DIMENSIONS * len(self.finest_planes), DIMENSIONS), *_COARSER_SPLITS))

    @property
    def quantizer(self) -> QuantizerShape:
        return QuantizerShape(
            planes=_COARSER_PLANES + self.finest_planes,
            dimensions=DIMENSIONS,
            codewords=self.codewords,
            steps=steps(8263, _PASSES),
            skips=True,
            head_starts=tuple(range(step_map.LEVELS)),
            # Head starts build up over the first passes, so that every cell can take the longest codewords.
            head_start_taper=tuple(min(2 * each, 16) for each in range(_PASSES)),
            head_start_weights=head_start_weights(step_map.LEVELS - 1),
        )


VIDEO_DESIGNS = {
    VIDEO: VideoDesign(((8, 9, 4), (8, 13, 2)), 2048, (0.4, 4.5), 24, 1),
    VIDEO_FINE: VideoDesign(
        ((8, 9, 4), (8, 13, 3), (8, 17, 2), (8, 19, 2), (8, 21, 1)), 1024, (6, 50), 8, 1 / 8
    ),
}


class Coded(NamedTuple):
    rgb: Rgb
    padded: Rgb
    """The source, and its working picture."""
    frame: PredictedFrame


def coded_frames(model: Model, name: str, clips: Sequence[Clip], rng: np.random.Generator) -> Iterator[Coded]:
    """Predicted frames that the variant `name` has coded, at sizes that it is meant for."""
    design = VIDEO_DESIGNS[name]
    fruitless = 0
    for run in clip_runs(clips, design.run_length, rng):
        if (fruitless := fruitless + 1) > _MOST_FRUITLESS_RUNS:
            raise ValueError("no frame of these clips can be predicted from the one before it")
        max_bytes = int(np.exp(rng.uniform(*np.log(design.layers))) * layer_bytes(*run[0].shape[:2]))
        encoder, focus = VideoEncoder(model, len(run)), rng.random() < 0.75
        for rgb in run:
            welcome = rng.random() < _WELCOME_SHARE / 4
            frame = encoder.held(encoder.encode(rgb, max_bytes=max_bytes, focus=focus, welcome=welcome))
            assert frame is not None
            frame.prepare()
            if isinstance(frame, PredictedFrame):
                header, fruitless = frame.stream.header, 0
                yield Coded(rgb, picture.pad(picture.shrink(rgb, header.half_size), header.alignment), frame)


def write_video_variant(folder: Path, name: str, clips: Sequence[Clip], frames: int) -> None:
    """`folder` holds the stills' variants. No other video variant takes part, so it inherits no terms.

    Residuals exist only once there is a variant. So a first one is fitted to the pictures themselves, and
    the transform is fitted again to the residuals that this one meets.
    """
    design, rng = VIDEO_DESIGNS[name], np.random.default_rng(0)
    frames = math.ceil(frames * design.frames_share)
    first_frames = min(frames, 3 * _PICTURES_FOR_THE_TRANSFORM)
    sources = islice(chain.from_iterable(clip_runs(clips, design.run_length, rng)), 0, first_frames, 3)
    working = (picture.shrink(rgb, name == VIDEO and wants_half_size(*rgb.shape[:2])) for rgb in sources)
    pictures = with_casts(crops(working)) - GREY
    transform, codebooks = LinearTransform(design.pyramid, centre=0.0), Codebooks(design.quantizer, CPU)
    transform.fit(pictures)
    write_transform(folder / name, transform)
    met = islice(_fitting_tables(folder, name, codebooks, clips, first_frames, rng), 0, None, 3)
    # Fitted to residuals alone, it would draw a grid over a refresh, and over a change of exposure.
    transform.refit(torch.cat([crops(map(_in_steps, met)), pictures[::2] / _REFRESH_STEP]), _COLOUR_GAIN)
    shutil.rmtree(folder / name)
    write_transform(folder / name, transform)
    for _ in _fitting_tables(folder, name, codebooks, clips, frames, rng):
        pass


def _in_steps(coded: Coded) -> Floats:
    prediction = coded.frame.prediction
    step = coded.frame.step / step_map.PASS_GAIN ** (prediction.levels.mean() / 2)
    residual, _ = residuals.difference(coded.padded, prediction.picture)
    return np.asarray(residual / (FIXED_POINT_SCALE * step), np.float32)


def _fitting_tables(
    folder: Path,
    name: str,
    codebooks: Codebooks,
    clips: Sequence[Clip],
    frames: int,
    rng: np.random.Generator,
) -> Iterator[Coded]:
    """Gives each frame that it learns from, and writes the quantizer after the last."""
    seen = np.zeros((step_map.CONTEXTS, 2))
    write_quantizer(folder / name, replace(codebooks.quantizer, side_prior=_prior(seen)))
    model = Model(folder)
    variant = model.variants[name]
    coded = islice(coded_frames(model, name, clips, rng), frames)
    for each in progress(coded, f"Fitting {name}", frames):
        yield each
        _, padded, frame = each
        stream, prediction = frame.stream, frame.prediction
        side = SideInformation.read(variant, stream, prediction.carried)
        seen *= max(1 - 4 / frames, 0)  # the last quarter counts most, as the codebooks have settled by then
        seen += (side.coder.contexts.counts - variant.quantizer.side_prior) / LEARNING_STEP
        start = blank_picture(*padded.shape[:2]) if rng.random() < _WELCOME_SHARE else prediction.picture
        size_bytes = stream.layer_ends[-1] - side.coder.coder.position
        learn(
            variant.transform,
            codebooks,
            residuals.difference(padded, start)[0],
            prediction.levels,
            size_bytes,
            rng,
        )
        if variant.quantizer.codebooks is not codebooks.quantizer.codebooks:
            variant.quantizer = replace(codebooks.quantizer, side_prior=_prior(seen))
    write_quantizer(folder / name, variant.quantizer)


def _prior(seen: NDArray[np.float64]) -> Counts:
    """A context that was seldom seen weighs less."""
    totals = seen.sum(1, keepdims=True) + 1
    weights = np.minimum(LEARNING_STEP * (totals + 1), PRIOR_TOTAL)
    return np.asarray(np.maximum(np.rint(weights * (seen + 0.5) / totals), 1), np.int32)
