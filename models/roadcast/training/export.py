"""`roadcast export`: from a run's checkpoints to a model folder."""

import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import torch

from roadcast.codec.budget import LAYER_BYTES, Budget
from roadcast.codec.focus import find_road_users, to_levels
from roadcast.codec.model import (
    DECODER_FILE,
    ENCODER_FILE,
    EVEN,
    FOCUS,
    IMPORTANCE_FILE,
    QUANTIZER_FILE,
    Variant,
    write_settings,
)
from roadcast.codec.picture import CELL, Rgb, pad
from roadcast.codec.profile import PROFILE_PIXELS
from roadcast.codec.quantizer import Quantizer, Run
from roadcast.codec.rangecoder import Coder
from roadcast.codec.runtime import open_session
from roadcast.codec.search import Floats
from roadcast.codec.walk import Ints
from roadcast.media.dataset import Dataset
from roadcast.media.progress import progress
from roadcast.training.frames import read_training_sets, shuffled, working_picture
from roadcast.training.graphs import Feed, decoder_graph, encoder_graph, write_8_bit
from roadcast.training.machine import Machine
from roadcast.training.motions import sequences
from roadcast.training.networks import PyramidAutoencoder
from roadcast.training.predicting import write_predicted
from roadcast.training.profiling import write_measured_profile
from roadcast.training.run import RunFolder
from roadcast.training.tables import check_options, fit_tables

_ELASTICITY = {EVEN: 0.0, FOCUS: 0.7}
_REFERENCE_DEPTH, _FIT_DEPTH = 4, 8
_CALIBRATION_FRAMES = 48
_MOST_TAKES = 1 << 16
_CPU = Machine(torch.device("cpu"))


@dataclass(frozen=True)
class Options:
    order: int
    smoothing: float
    fit_frames: int
    profile_frames: int
    clips: list[Path]
    detector: Path | None


def export(run_path: Path, model: Path, options: Options) -> None:
    check_options(options.order, options.smoothing)
    run = RunFolder(run_path)
    datasets, aside = read_training_sets(run.sources())
    names = [name for name in (EVEN, FOCUS) if run.checkpoint(name).exists()]
    if not names:
        raise ValueError(f"{run_path} holds no checkpoint of a codec yet")
    if model.exists() and any(model.iterdir()):
        raise ValueError(f"{model} is not empty: streams that its model wrote would no longer decode")
    for path in (*options.clips, *filter(None, [options.detector])):
        if not path.is_file():
            raise ValueError(f"{path} is not a file")
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as draft_name:
        draft = Path(draft_name)
        (draft / IMPORTANCE_FILE).write_bytes(run.importance_network())
        for name in names:
            _LayeredExport(run, draft / name, datasets).write(options)
        autoencoder, codebooks = run.variant(names[0], _CPU)
        assert isinstance(autoencoder, PyramidAutoencoder)
        moving = sequences(datasets, options.clips, np.random.default_rng(0))
        frames = min(options.fit_frames, 4 * sum(map(len, datasets)))
        write_predicted(draft, autoencoder.skeleton, codebooks, moving, frames)
        write_measured_profile(draft, aside, options.profile_frames, options.detector)
        shutil.copytree(draft, model, dirs_exist_ok=True)
        model.chmod(0o755)


class _LayeredExport:
    def __init__(self, run: RunFolder, folder: Path, datasets: list[Dataset]) -> None:
        self._autoencoder, codebooks = run.variant(folder.name, _CPU)
        self._quantizer = Quantizer.from_bytes(codebooks.quantizer.to_bytes())
        self._variant = Variant(folder)
        self._datasets = datasets
        self._importance = open_session(folder.parent / IMPORTANCE_FILE) if folder.name == FOCUS else None
        self._steps_reached: list[float] = []

    def write(self, options: Options) -> None:
        folder = self._variant.folder
        folder.mkdir()
        feeds = ({"picture": pad(working)[None]} for working in self._pictures(_CALIBRATION_FRAMES))
        write_8_bit(encoder_graph(self._autoencoder), folder / ENCODER_FILE, feeds)
        write_8_bit(decoder_graph(self._autoencoder), folder / DECODER_FILE, self._decoder_feeds())
        quantizer = fit_tables(
            self._quantizer, self._logs(options.fit_frames), options.order, options.smoothing
        )
        (folder / QUANTIZER_FILE).write_bytes(quantizer.to_bytes())
        write_settings(
            folder, Budget.typical(self._steps_reached, _REFERENCE_DEPTH, _ELASTICITY[folder.name])
        )

    def _pictures(self, frames: int) -> Iterator[Rgb]:
        frames = min(frames, sum(map(len, self._datasets)))
        samples = islice(shuffled(self._datasets, np.random.default_rng(0)), frames)
        for sample, _ in progress(samples, f"Fitting {self._variant.folder.name}", frames):
            yield working_picture(sample.path)

    def _coded(self, working: Rgb, *depths: int) -> Iterator[tuple[Run, Floats]]:
        """The run at each depth in turn, and the latents that it codes."""
        padded = pad(working)
        levels = np.zeros((padded.shape[0] // CELL, padded.shape[1] // CELL), np.uint8)
        if self._importance:
            levels = to_levels(find_road_users(self._importance, working))
        latents = self._variant.latents(padded)
        run, coder = Run(self._quantizer, levels, latents.copy(), log_rows=_MOST_TAKES), Coder.writer(0)
        layer_bytes = LAYER_BYTES * 4 * working.shape[0] * working.shape[1] / PROFILE_PIXELS
        for depth in depths:
            run.advance(coder, _MOST_TAKES, np.full_like(self._quantizer.steps, depth * layer_bytes))
            yield run, latents

    def _decoder_feeds(self) -> Iterator[Feed]:
        for working, depth in zip(self._pictures(_CALIBRATION_FRAMES), cycle((2, 4, 8)), strict=False):
            for run, latents in self._coded(working, depth):
                yield {"tokens": (latents - run.tokens.values)[None], "hints": run.hints()[None]}

    def _logs(self, frames: int) -> Iterator[Ints]:
        for working in self._pictures(frames):
            runs = self._coded(working, _REFERENCE_DEPTH, _FIT_DEPTH)
            self._steps_reached.append(next(runs)[0].step)
            yield next(runs)[0].log
