"""`roadcast train`: the stages in turn, each resuming from its checkpoint."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

import torch

from roadcast.codec.model import EVEN, FOCUS, depth_name
from roadcast.inference.sessions import open_session
from roadcast.media.dataset import Dataset
from roadcast.training.autoencoding import AutoencodingStage
from roadcast.training.codebooks import Codebooks
from roadcast.training.designs import DESIGNS, NEWEST_DESIGN
from roadcast.training.features import Features
from roadcast.training.focusing import FocusingStage
from roadcast.training.importance import ImportanceStage, has_road_users
from roadcast.training.labelling import Labeller
from roadcast.training.loop import Stage, is_finished, run_stage, say
from roadcast.training.machine import Machine, machine
from roadcast.training.material import Material
from roadcast.training.networks import Autoencoder
from roadcast.training.origins import IMPORTANCE
from roadcast.training.paper import PaperOptions, PaperStage
from roadcast.training.pretrained import YoloFeatures, downloading, lpips
from roadcast.training.run import (
    FPS,
    LABEL_WITH,
    PRETRAINED,
    WHOLE_RUN,
    Recipe,
    RunFolder,
    new_variant,
    paper_variant,
)
from roadcast.training.trainable import StartingModel

_ADAPTING_RATE = 0.3
"""A share of the usual learning rate. At the full one, a short run would end worse than it began."""

_Job = tuple[str, int, Callable[[list[Dataset]], Stage]]


@dataclass(frozen=True)
class LayeredRun:
    """A stage of no steps is left out."""

    importance_steps: int
    even_steps: int
    focus_steps: int
    seed: int = 0
    init: Path | None = None
    detector: Path | None = None
    label_with: str | None = None
    """A detector's name, for the pictures and videos that have no boxes."""
    pretrained: bool = True
    """Whether the importance network may start from ImageNet's weights, or be the shipped one."""


@dataclass(frozen=True)
class PaperRun:
    depths: tuple[int, ...]
    steps: int
    options: PaperOptions
    seed: int = 0


def train(sources: list[Path], folder: Path, plan: LayeredRun | PaperRun, threads: int, fps: float) -> None:
    material, run = Material.read(sources), RunFolder(folder)
    with machine(threads) as where:
        preset = (
            _Paper(plan, run, where) if isinstance(plan, PaperRun) else _Layered(plan, run, material, where)
        )
        recipe = preset.recipe()
        recipe[WHOLE_RUN] |= material.fingerprints() | ({FPS: fps} if material.clips else {})
        run.check(recipe)
        jobs = list(preset.jobs())  # whatever can fail does so now, and not hours from now
        where.wait_for_all()
        if where.rank == 0:
            run.record(sources, recipe, plan.init if isinstance(plan, LayeredRun) else None)
        where.wait_for_all()
        datasets = run.prepare(material, where, preset.labeller).datasets
        for name, steps, build in jobs:
            torch.manual_seed(plan.seed)
            run_stage(build(datasets), steps, run.checkpoint(name), where, plan.seed)
        if not run.stages():
            raise ValueError("no stage has any steps to do")
        if where.rank == 0:
            say(f"{'Done' if jobs else 'Already done'}. Next: roadcast export {folder} -o MODEL")


class _Layered:
    def __init__(self, plan: LayeredRun, run: RunFolder, material: Material, where: Machine) -> None:
        if plan.init and not plan.pretrained:
            raise ValueError("--no-pretrained starts from nothing, and --init from a model: choose one")
        if plan.label_with and not plan.importance_steps:
            raise ValueError("--label-with is for the importance stage, which has no steps")
        if plan.label_with and not material.clips and all(each.class_names for each in material.datasets):
            raise ValueError("--label-with is for videos and unlabelled pictures, but all these have labels")
        self._plan, self._run, self._where = plan, run, where
        self.labeller = Labeller(plan.label_with, where.threads) if plan.label_with else None
        self._has_boxes = bool(self.labeller) or any(map(has_road_users, material.datasets))
        self._start = StartingModel(plan.init) if plan.init else None
        self._design = run.design() if run.stages() else self._start.design if self._start else NEWEST_DESIGN

    def recipe(self) -> Recipe:
        recipe: Recipe = {WHOLE_RUN: {"--preset": "layered", "--init": self._start and self._start.digest}}
        recipe[WHOLE_RUN] |= {
            "design": self._design,
            LABEL_WITH: self.labeller and {"name": self.labeller.name, "hash": self.labeller.digest},
            PRETRAINED: self._plan.pretrained,
        }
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
        learns_focus = plan.importance_steps and self._has_boxes
        if not (learns_focus or plan.pretrained or checkpoint(IMPORTANCE).exists()):
            raise ValueError(
                "--no-pretrained needs an importance network of your own: "
                "give it steps, and boxes of vehicles or people or --label-with"
            )
        if not is_finished(checkpoint(IMPORTANCE), plan.importance_steps):
            if learns_focus:
                yield IMPORTANCE, plan.importance_steps, self._importance_stage
            elif self._where.rank == 0:
                whose = (
                    "that of --init"
                    if self._start
                    else "the shipped one, with BDD100K's non-commercial terms"
                )
                say(
                    f"No boxes of vehicles or people to learn from: the importance network will be {whose}. "
                    "--label-with has a detector draw boxes."
                )
        if not is_finished(checkpoint(EVEN), plan.even_steps):
            yield EVEN, plan.even_steps, self._even_stage
        if not is_finished(checkpoint(FOCUS), plan.focus_steps):
            if not (plan.even_steps or self._start or checkpoint(EVEN).exists()):
                raise ValueError("the focus stage starts from the even one, which has had no steps")
            features: list[Features] = [YoloFeatures(plan.detector)] if plan.detector else []
            yield FOCUS, plan.focus_steps, partial(self._focus_stage, features)

    def _importance_stage(self, datasets: list[Dataset]) -> Stage:
        labelled = list(filter(has_road_users, datasets))
        pretrained = self._plan.pretrained and not self._run.checkpoint(IMPORTANCE).exists()
        with downloading("The importance stage's MobileNetV4", "--no-pretrained or --importance-steps 0"):
            stage = ImportanceStage(DESIGNS[self._design].importance, labelled, self._where, pretrained)
        if pretrained:
            stage.prepare()
        return stage

    def _even_stage(self, datasets: list[Dataset]) -> Stage:
        stage = AutoencodingStage(*new_variant(self._design, self._where), datasets, self._where)
        if self._start:
            self._start.load(EVEN, stage.autoencoder, stage.codebooks)
        elif not self._run.checkpoint(EVEN).exists():
            stage.prepare()
        return self._at_adapting_rate(stage)

    def _focus_stage(self, features: list[Features], datasets: list[Dataset]) -> Stage:
        parts: tuple[Autoencoder, Codebooks]
        if self._start and (self._start.has(FOCUS) or not self._run.checkpoint(EVEN).exists()):
            parts = new_variant(self._design, self._where)
            self._start.load(FOCUS, *parts)
        else:
            parts = self._run.variant(EVEN, self._where)
            parts[0].ignore_focus()
        importance = open_session(self._run.importance_network(datasets))
        return self._at_adapting_rate(FocusingStage(*parts, datasets, self._where, importance, features))

    def _at_adapting_rate(self, stage: AutoencodingStage) -> Stage:
        if self._start:
            stage.learning_rate *= _ADAPTING_RATE
        return stage


class _Paper:
    labeller = None

    def __init__(self, plan: PaperRun, run: RunFolder, where: Machine) -> None:
        self._plan, self._run, self._where = plan, run, where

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

    def _stage(self, depth: int, network: torch.nn.Module | None, datasets: list[Dataset]) -> Stage:
        options = self._plan.options
        parts = paper_variant(depth, options.width, self._where)
        stage = PaperStage(*parts, datasets, self._where, options, network)
        if not self._run.checkpoint(depth_name(depth)).exists():
            stage.prepare()
        return stage
