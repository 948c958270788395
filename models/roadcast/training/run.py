"""A training run's folder: which pictures it learns from, and a checkpoint for each stage."""

import json
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from roadcast.codec.model import EVEN, FOCUS, IMPORTANCE_FILE, depth_name
from roadcast.codec.profile import SHIPPED_MODEL
from roadcast.codec.stream import BASE_DEPTH
from roadcast.media.dataset import Dataset
from roadcast.training.codebooks import Codebooks
from roadcast.training.designs import DESIGNS
from roadcast.training.graphs import importance_graph, in_8_bits, picture_feeds
from roadcast.training.importance import ImportanceStage
from roadcast.training.labelling import Labeller, with_labels
from roadcast.training.loop import read_checkpoint
from roadcast.training.machine import CPU, Machine
from roadcast.training.material import Material
from roadcast.training.networks import Autoencoder, PyramidAutoencoder
from roadcast.training.origins import IMAGENET, IMPORTANCE, Origin, model_labelled, own_pictures, read_origins
from roadcast.training.paper import PaperAutoencoder, paper_shape
from roadcast.training.trainable import copy_model

Recipe = dict[str, dict[str, Any]]
"""What must not change on resuming: for the whole run, and for each stage."""

WHOLE_RUN = "run"

LABEL_WITH, FPS, PRETRAINED = "--label-with", "--fps", "--pretrained"
"""Keys of the whole run's recipe."""

_ONCE_FIXED = {LABEL_WITH: None, PRETRAINED: True}
"""What holds for runs of earlier releases, which had no such options."""
_SOURCES_FILE = "sources.json"
_RECIPE_FILE = "recipe.json"
_START_FOLDER = "start"
_DEPTHS = {depth_name(depth): depth for depth in range(1, BASE_DEPTH + 1)}


def new_variant(design: int, where: Machine) -> tuple[PyramidAutoencoder, Codebooks]:
    return PyramidAutoencoder(DESIGNS[design].autoencoder), Codebooks(DESIGNS[design].quantizer, where)


def paper_variant(depth: int, width: int, where: Machine) -> tuple[Autoencoder, Codebooks]:
    return PaperAutoencoder(width), Codebooks(paper_shape(depth), where)


@dataclass(frozen=True)
class RunFolder:
    path: Path

    def checkpoint(self, stage: str) -> Path:
        return self.path / f"{stage}.pt"

    def stages(self) -> list[str]:
        """Those that have a checkpoint."""
        return sorted(path.stem for path in self.path.glob("*.pt"))

    def depths(self) -> list[int]:
        """Those trained in the paper's configuration."""
        return [_DEPTHS[name] for name in self.stages() if name in _DEPTHS]

    def recipe(self) -> Recipe:
        file = self.path / _RECIPE_FILE
        recipe: Recipe = json.loads(file.read_text()) if file.exists() else {}
        return recipe

    def setting(self, name: str, default: Any = None) -> Any:
        """Of the whole run."""
        return (_ONCE_FIXED | self.recipe().get(WHOLE_RUN, {})).get(name, default)

    def design(self) -> int:
        """The key in `DESIGNS`. Release 0.1.0 had one design, and recorded none."""
        return int(self.setting("design", 1))

    def check(self, recipe: Recipe) -> None:
        """Refuses to go on from checkpoints that were made in another way."""
        stages = self.stages()
        for part, before in self.recipe().items():
            if part in recipe and (part in stages or (stages and part == WHOLE_RUN)):
                unrecorded = {name: value for name, value in _ONCE_FIXED.items() if name in recipe[part]}
                for name, old in (unrecorded | before).items():
                    if (new := recipe[part].get(name)) != old:
                        raise ValueError(
                            f"{self.path} was trained with other {name}: {old} then, {new} now. "
                            "Resume it as it began, or choose another folder"
                        )

    def record(self, sources: list[Path], recipe: Recipe, start: Path | None = None) -> None:
        """It keeps a copy of the model that the run adapts, which `export` compares the result with."""
        self.path.mkdir(parents=True, exist_ok=True)
        if start and not (self.stages() and self.start()):
            copy_model(start, partial := self.path / f"{_START_FOLDER}.partial")
            shutil.rmtree(self.path / _START_FOLDER, ignore_errors=True)
            partial.rename(self.path / _START_FOLDER)
        (self.path / _SOURCES_FILE).write_text(json.dumps([str(source.resolve()) for source in sources]))
        (self.path / _RECIPE_FILE).write_text(json.dumps(self.recipe() | recipe, indent=1) + "\n")

    def sources(self) -> list[Path]:
        if not (self.path / _SOURCES_FILE).is_file():
            raise ValueError(f"{self.path} is not a run folder: `roadcast train` writes one")
        return [Path(source) for source in json.loads((self.path / _SOURCES_FILE).read_text())]

    def prepare(self, material: Material, where: Machine, labeller: Labeller | None = None) -> Material:
        """With its videos' frames, and with the boxes that `labeller` gives now or that one gave before."""
        material = material.with_frames(self.path / "frames", self.setting(FPS, 1), where)
        if not (detector := self.setting(LABEL_WITH)):
            return material
        folder, aside = self.path / "labels" / detector["hash"], material.aside
        if labeller:
            labeller.label([*material.datasets, *filter(None, [aside])], folder, where)
        datasets = [with_labels(dataset, folder) for dataset in material.datasets]
        return replace(material, datasets=datasets, aside=aside and with_labels(aside, folder))

    def start(self) -> Path | None:
        """Earlier releases kept no copy, only its importance network and origins, in the run's own folder."""
        folder = self.path / _START_FOLDER
        return folder if self.setting("--init") and folder.exists() else None

    def variant(self, name: str, where: Machine) -> tuple[Autoencoder, Codebooks]:
        if name in _DEPTHS:
            if name not in self.recipe():
                raise ValueError(f"{self.path / _RECIPE_FILE} does not say how {name} was trained")
            autoencoder, codebooks = paper_variant(_DEPTHS[name], self.recipe()[name]["--width"], where)
        else:
            autoencoder, codebooks = new_variant(self.design(), where)
        parts = torch.nn.ModuleDict({"autoencoder": autoencoder, "codebooks": codebooks})
        state = read_checkpoint(self.checkpoint(name))["stage"]
        parts.load_state_dict({key: state[key] for key in parts.state_dict()})
        return autoencoder, codebooks

    def origins(self, part: str) -> list[Origin]:
        """Of the importance network, or of a variant that the run trained."""
        own, lent = own_pictures(self.sources()), read_origins(self._lender(), (IMPORTANCE, EVEN, FOCUS))
        if part != IMPORTANCE:
            return [*lent.get(EVEN, []), *lent.get(FOCUS, []), own] if self.setting("--init") else [own]
        if not self.checkpoint(IMPORTANCE).exists():
            return lent[IMPORTANCE]
        origins = [IMAGENET, own] if self.setting(PRETRAINED) else [own]
        detector = self.setting(LABEL_WITH)
        return [*origins, model_labelled(detector["name"])] if detector else origins

    def importance_network(self, datasets: Sequence[Dataset]) -> bytes:
        """As ONNX: the run's own if it trained one, or else the adapted or the shipped model's."""
        if not self.checkpoint(IMPORTANCE).exists():
            return (self._lender() / IMPORTANCE_FILE).read_bytes()
        stage = ImportanceStage(DESIGNS[self.design()].importance, [], CPU, pretrained=False)
        stage.load_state_dict(read_checkpoint(self.checkpoint(IMPORTANCE))["stage"])
        return in_8_bits(importance_graph(stage.network), picture_feeds(datasets))

    def _lender(self) -> Path:
        """Where the importance network comes from, if the run trains none."""
        return self.start() or (self.path if self.setting("--init") else SHIPPED_MODEL)
