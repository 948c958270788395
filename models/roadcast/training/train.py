"""`roadcast train`: the stages in turn, each resuming from its checkpoint."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch

from roadcast.codec.focus import find_road_users
from roadcast.codec.runtime import open_session
from roadcast.media.dataset import Dataset
from roadcast.training.autoencoding import AutoencodingStage
from roadcast.training.features import ResNetFeatures
from roadcast.training.focusing import FocusingStage
from roadcast.training.frames import read_training_sets
from roadcast.training.importance import ImportanceStage, has_road_users
from roadcast.training.loop import is_finished, run_stage
from roadcast.training.machine import Machine, machine
from roadcast.training.run import RunFolder, new_variant

_BATCHES_TO_PREPARE = 32


@dataclass(frozen=True)
class Plan:
    """A stage of no steps is left out."""

    importance_steps: int
    even_steps: int
    focus_steps: int
    seed: int = 0


def train(sources: list[Path], folder: Path, plan: Plan, threads: int) -> None:
    datasets, _ = read_training_sets(sources)
    run = RunFolder(folder)
    with machine(threads) as where:
        if where.rank == 0:
            run.record_sources(sources)
        for name, steps, build in (
            ("importance", plan.importance_steps * any(map(has_road_users, datasets)), _importance_stage),
            ("even", plan.even_steps, _even_stage),
            ("focus", plan.focus_steps, _focus_stage),
        ):
            if not is_finished(run.checkpoint(name), steps):
                torch.manual_seed(plan.seed)
                run_stage(build(run, datasets, where), steps, run.checkpoint(name), where, plan.seed)


def _importance_stage(run: RunFolder, datasets: list[Dataset], _: Machine) -> ImportanceStage:
    return ImportanceStage(
        list(filter(has_road_users, datasets)), pretrained=not run.checkpoint("importance").exists()
    )


def _even_stage(run: RunFolder, datasets: list[Dataset], where: Machine) -> AutoencodingStage:
    stage = AutoencodingStage(*new_variant("even", where), datasets, where)
    if not run.checkpoint("even").exists():
        batches = stage.batches(np.random.default_rng(1))
        stage.autoencoder.prepare(
            torch.cat([next(batches).pictures.cpu() for _ in range(_BATCHES_TO_PREPARE)])
        )
    return stage


def _focus_stage(run: RunFolder, datasets: list[Dataset], where: Machine) -> FocusingStage:
    if not run.checkpoint("even").exists():
        raise ValueError("the focus stage starts from the even one, which has had no steps")
    importance = partial(find_road_users, open_session(run.importance_network()))
    return FocusingStage(*run.variant("even", where), datasets, where, importance, [ResNetFeatures()])
