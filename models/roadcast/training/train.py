"""`roadcast train`: the stages in turn, each resuming from its checkpoint."""

import hashlib
import shutil
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

import torch

from roadcast.codec.model import EVEN, FOCUS, IMPORTANCE_FILE, depth_name
from roadcast.inference.sessions import open_session
from roadcast.media.dataset import Dataset
from roadcast.training.autoencoding import AutoencodingStage
from roadcast.training.codebooks import Codebooks
from roadcast.training.designs import DESIGNS, NEWEST_DESIGN
from roadcast.training.features import Features
from roadcast.training.focusing import FocusingStage
from roadcast.training.frames import fingerprint, read_training_sets
from roadcast.training.importance import ImportanceStage, has_road_users
from roadcast.training.loop import Stage, is_finished, run_stage, say
from roadcast.training.machine import Machine, machine
from roadcast.training.networks import Autoencoder
from roadcast.training.origins import IMPORTANCE, read_origins, write_origins
from roadcast.training.paper import PaperOptions, PaperStage
from roadcast.training.pretrained import YoloFeatures, downloading, lpips
from roadcast.training.run import WHOLE_RUN, Recipe, RunFolder, new_variant, paper_variant
from roadcast.training.trainable import StartingModel

_ADAPTING_RATE = 0.3
"""A share of the usual learning rate. At the full one, a short run would end worse than it began."""

_Job = tuple[str, int, Callable[[], Stage]]


@dataclass(frozen=True)
class LayeredRun:
    """A stage of no steps is left out."""

    importance_steps: int
    even_steps: int
    focus_steps: int
    seed: int = 0
    init: Path | None = None
    detector: Path | None = None


@dataclass(frozen=True)
class PaperRun:
    depths: tuple[int, ...]
    steps: int
    options: PaperOptions
    seed: int = 0


def train(sources: list[Path], folder: Path, plan: LayeredRun | PaperRun, threads: int) -> None:
    datasets, _ = read_training_sets(sources)
    run = RunFolder(folder)
    with machine(threads) as where:
        preset = (
            _Paper(plan, run, datasets, where)
            if isinstance(plan, PaperRun)
            else _Layered(plan, run, datasets, where)
        )
        recipe = preset.recipe()
        recipe[WHOLE_RUN]["pictures"] = fingerprint(datasets)
        run.check(recipe)
        jobs = list(preset.jobs())  # whatever can fail does so now, and not hours from now
        where.wait_for_all()
        if where.rank == 0:
            run.record(sources, recipe)
            if isinstance(plan, LayeredRun) and plan.init:
                shutil.copyfile(plan.init / IMPORTANCE_FILE, folder / IMPORTANCE_FILE)
                write_origins(folder, read_origins(plan.init, (IMPORTANCE, EVEN, FOCUS)))
        where.wait_for_all()
        for name, steps, build in jobs:
            torch.manual_seed(plan.seed)
            run_stage(build(), steps, run.checkpoint(name), where, plan.seed)
        if not run.stages():
            raise ValueError("no stage has any steps to do")
        if where.rank == 0:
            say(f"{'Done' if jobs else 'Already done'}. Next: roadcast export {folder} -o MODEL")


class _Layered:
    def __init__(self, plan: LayeredRun, run: RunFolder, datasets: list[Dataset], where: Machine) -> None:
        self._plan, self._run, self._datasets, self._where = plan, run, datasets, where
        self._start = StartingModel(plan.init) if plan.init else None
        self._design = run.design() if run.stages() else self._start.design if self._start else NEWEST_DESIGN

    def recipe(self) -> Recipe:
        recipe: Recipe = {WHOLE_RUN: {"--preset": "layered", "--init": self._start and self._start.digest}}
        recipe[WHOLE_RUN]["design"] = self._design
        detector = self._plan.detector
        if self._plan.focus_steps:
            recipe[FOCUS] = {
                "--detector": detector and hashlib.sha256(detector.read_bytes()).hexdigest()[:12]
            }
        elif detector:
            raise ValueError("--detector acts on the focus stage, which has no steps")
        return recipe

    def jobs(self) -> Iterator[_Job]:
        plan, checkpoint = self._plan, self._run.checkpoint
        if not is_finished(checkpoint(IMPORTANCE), plan.importance_steps):
            if any(map(has_road_users, self._datasets)):
                yield IMPORTANCE, plan.importance_steps, self._importance_stage
            elif self._where.rank == 0:
                whose = (
                    "that of --init"
                    if self._start
                    else "the shipped one, with BDD100K's non-commercial terms"
                )
                say(f"No boxes of vehicles or people to learn from: the importance network will be {whose}.")
        if not is_finished(checkpoint(EVEN), plan.even_steps):
            yield EVEN, plan.even_steps, self._even_stage
        if not is_finished(checkpoint(FOCUS), plan.focus_steps):
            if not (plan.even_steps or self._start or checkpoint(EVEN).exists()):
                raise ValueError("the focus stage starts from the even one, which has had no steps")
            features: list[Features] = [YoloFeatures(plan.detector)] if plan.detector else []
            yield FOCUS, plan.focus_steps, partial(self._focus_stage, features)

    def _importance_stage(self) -> Stage:
        labelled = list(filter(has_road_users, self._datasets))
        new = not self._run.checkpoint(IMPORTANCE).exists()
        with downloading("The importance stage's MobileNetV4", "--importance-steps 0"):
            stage = ImportanceStage(DESIGNS[self._design].importance, labelled, self._where, pretrained=new)
        if new:
            stage.prepare()
        return stage

    def _even_stage(self) -> Stage:
        stage = AutoencodingStage(*new_variant(self._design, self._where), self._datasets, self._where)
        if self._start:
            self._start.load(EVEN, stage.autoencoder, stage.codebooks)
        elif not self._run.checkpoint(EVEN).exists():
            stage.prepare()
        return self._at_adapting_rate(stage)

    def _focus_stage(self, features: list[Features]) -> Stage:
        parts: tuple[Autoencoder, Codebooks]
        if self._start and (self._start.has(FOCUS) or not self._run.checkpoint(EVEN).exists()):
            parts = new_variant(self._design, self._where)
            self._start.load(FOCUS, *parts)
        else:
            parts = self._run.variant(EVEN, self._where)
            parts[0].ignore_focus()
        importance = open_session(self._run.importance_network(self._datasets))
        return self._at_adapting_rate(
            FocusingStage(*parts, self._datasets, self._where, importance, features)
        )

    def _at_adapting_rate(self, stage: AutoencodingStage) -> Stage:
        if self._start:
            stage.learning_rate *= _ADAPTING_RATE
        return stage


class _Paper:
    def __init__(self, plan: PaperRun, run: RunFolder, datasets: list[Dataset], where: Machine) -> None:
        self._plan, self._run, self._datasets, self._where = plan, run, datasets, where

    def recipe(self) -> Recipe:
        options = {f"--{name.replace('_', '-')}": value for name, value in asdict(self._plan.options).items()}
        del options["--batch"]  # it may follow the machine
        return {WHOLE_RUN: {"--preset": "paper"}} | {
            depth_name(depth): options for depth in self._plan.depths
        }

    def jobs(self) -> Iterator[_Job]:
        plan = self._plan
        depths = [d for d in plan.depths if not is_finished(self._run.checkpoint(depth_name(d)), plan.steps)]
        network = lpips() if depths and plan.options.lpips_weight else None
        for depth in depths:
            yield depth_name(depth), plan.steps, partial(self._stage, depth, network)

    def _stage(self, depth: int, network: torch.nn.Module | None) -> Stage:
        options = self._plan.options
        parts = paper_variant(depth, options.width, self._where)
        stage = PaperStage(*parts, self._datasets, self._where, options, network)
        if not self._run.checkpoint(depth_name(depth)).exists():
            stage.prepare()
        return stage
