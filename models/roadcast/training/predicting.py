"""The `predicted` variant: the linear skeleton, with codebooks and tables refitted to what motion leaves."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path

from roadcast.codec.entropy.quantizer import Run
from roadcast.codec.inter import motion_compensation, predicted
from roadcast.codec.intra import still
from roadcast.codec.model import (
    DECODER_FILE,
    ENCODER_FILE,
    PREDICTED,
    QUANTIZER_FILE,
    Model,
    Variant,
    write_settings,
)
from roadcast.codec.picture import Rgb
from roadcast.codec.stream import read_stream
from roadcast.media.progress import progress
from roadcast.training.codebooks import Codebooks
from roadcast.training.graphs import analysis_graph, synthesis_graph
from roadcast.training.motions import LENGTH
from roadcast.training.skeleton import Skeleton

_MOST_TAKES = 1 << 15
_DEPTHS = (2, 4, 4, 8, 12)
_HEAD_STARTS = (0, 3, 6, 9)
"""Further ahead than in a still: the background is mostly inherited, while road users change."""


def write_predicted(
    folder: Path, skeleton: Skeleton, codebooks: Codebooks, sequences: Iterator[list[Rgb]], frames: int
) -> None:
    """`folder` already holds the stills' variants, and `codebooks` start as one of theirs."""
    model, variant = Model(folder), Variant(folder / PREDICTED)
    variant.folder.mkdir()
    skeleton.fine.centre = 0.0  # it now sees differences
    (variant.folder / ENCODER_FILE).write_bytes(analysis_graph(skeleton))
    (variant.folder / DECODER_FILE).write_bytes(synthesis_graph(skeleton))
    codebooks.shape = replace(codebooks.shape, head_starts=_HEAD_STARTS)
    codebooks.forget()
    count = -(-frames // LENGTH)
    for index, pictures in enumerate(progress(islice(sequences, count), "Fitting predicted frames", count)):
        depth, focus = _DEPTHS[index % len(_DEPTHS)], index % 4 > 0
        first, *later = (still.Request.checked(model, rgb, depth, None, focus) for rgb in pictures)
        data, busyness = still.encode(model, first)
        padded, levels = still.decode(model, read_stream(data))
        reference = predicted.Reference(motion_compensation.fine(padded), levels)
        for request in later:
            quantizer = codebooks.quantizer
            plan = predicted.plan(variant, quantizer, request, predicted.Earlier(reference, depth, busyness))
            if plan is None:
                break
            run = Run(
                quantizer,
                plan.levels,
                plan.residuals.copy(),
                log_rows=_MOST_TAKES,
                flag_counts=codebooks.new_flags,
            )
            run.advance(plan.coder, _MOST_TAKES, plan.targets[-1])
            codebooks.observe(run, plan.residuals)
            codebooks.end_round()
            residual = variant.pixels(plan.residuals - run.tokens.values, run.hints())
            reference = predicted.Reference(
                motion_compensation.corrected(plan.start.prediction, residual), plan.levels
            )
    (variant.folder / QUANTIZER_FILE).write_bytes(codebooks.quantizer.to_bytes())
    write_settings(variant.folder)
