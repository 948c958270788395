"""`roadcast export`: from a run's checkpoints to a model folder."""

import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
import torch

from roadcast.codec.budget import LAYER_BYTES, Budget
from roadcast.codec.codec import latents_of
from roadcast.codec.focus import find_road_users, to_levels
from roadcast.codec.model import DECODER_FILE, ENCODER_FILE, IMPORTANCE_FILE, QUANTIZER_FILE, write_settings
from roadcast.codec.picture import CELL, pad
from roadcast.codec.profile import PROFILE_PIXELS
from roadcast.codec.quantizer import Quantizer, Run
from roadcast.codec.rangecoder import Coder
from roadcast.codec.runtime import Session, open_session
from roadcast.codec.walk import Ints
from roadcast.media.dataset import Dataset
from roadcast.media.progress import progress
from roadcast.training.frames import read_training_sets, shuffled, working_picture
from roadcast.training.graphs import decoder_graph, encoder_graph
from roadcast.training.machine import Machine
from roadcast.training.profiling import write_measured_profile
from roadcast.training.run import LAYERED_VARIANTS, RunFolder
from roadcast.training.tables import check_options, fit_tables

_ELASTICITY = {"even": 0.0, "focus": 0.7}
_FIT_DEPTH = 8
_REFERENCE_DEPTH = 4
_MOST_TAKES = 1 << 16


@dataclass(frozen=True)
class Options:
    order: int
    smoothing: float
    fit_frames: int
    profile_frames: int
    detector: Path | None


def export(run_path: Path, model: Path, options: Options) -> None:
    check_options(options.order, options.smoothing)
    run = RunFolder(run_path)
    datasets, aside = read_training_sets(run.sources())
    names = [name for name in LAYERED_VARIANTS if run.checkpoint(name).exists()]
    if not names:
        raise ValueError(f"{run_path} holds no checkpoint of a codec yet")
    if model.exists() and any(model.iterdir()):
        raise ValueError(f"{model} is not empty: streams that its model wrote would no longer decode")
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as draft_name:
        draft = Path(draft_name)
        (draft / IMPORTANCE_FILE).write_bytes(run.importance_network())
        for name in names:
            _export_variant(run, draft / name, datasets, options)
        write_measured_profile(draft, aside, options.profile_frames, options.detector)
        model.mkdir(parents=True, exist_ok=True)
        for part in draft.iterdir():
            shutil.move(part, model)


def _export_variant(run: RunFolder, folder: Path, datasets: list[Dataset], options: Options) -> None:
    autoencoder, codebooks = run.variant(folder.name, Machine(torch.device("cpu")))
    folder.mkdir()
    (folder / ENCODER_FILE).write_bytes(encoder_graph(autoencoder))
    (folder / DECODER_FILE).write_bytes(decoder_graph(autoencoder))
    quantizer = Quantizer.from_bytes(codebooks.quantizer.to_bytes())
    importance = open_session(folder.parent / IMPORTANCE_FILE) if folder.name == "focus" else None
    steps_reached: list[float] = []
    logs = _logs(
        quantizer,
        open_session(folder / ENCODER_FILE),
        importance,
        datasets,
        options.fit_frames,
        steps_reached,
    )
    (folder / QUANTIZER_FILE).write_bytes(
        fit_tables(quantizer, logs, options.order, options.smoothing).to_bytes()
    )
    write_settings(folder, Budget.typical(steps_reached, _REFERENCE_DEPTH, _ELASTICITY[folder.name]))


def _logs(
    quantizer: Quantizer,
    encoder: Session,
    importance: Session | None,
    datasets: list[Dataset],
    frames: int,
    steps_reached: list[float],
) -> Iterator[Ints]:
    """Codes training frames, and notes the step that each has reached at the reference depth."""
    frames = min(frames, sum(map(len, datasets)))
    samples = islice(shuffled(datasets, np.random.default_rng(0)), frames)
    for sample, _ in progress(samples, "Fitting tables", frames):
        working = working_picture(sample.path)
        padded = pad(working)
        levels = np.zeros((padded.shape[0] // CELL, padded.shape[1] // CELL), np.uint8)
        if importance:
            levels = to_levels(find_road_users(importance, working))
        run, coder = (
            Run(quantizer, levels, latents_of(encoder, working), log_rows=_MOST_TAKES),
            Coder.writer(4 * _MOST_TAKES),
        )
        layer = LAYER_BYTES * 4 * working.shape[0] * working.shape[1] / PROFILE_PIXELS
        run.advance(coder, _MOST_TAKES // 2, np.full_like(quantizer.steps, _REFERENCE_DEPTH * layer))
        steps_reached.append(run.step)
        run.advance(coder, _MOST_TAKES // 2, np.full_like(quantizer.steps, _FIT_DEPTH * layer))
        yield run.log
