"""A training run's folder: which pictures it learns from, and a checkpoint for each stage."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from roadcast.codec.model import IMPORTANCE_FILE
from roadcast.codec.profile import SHIPPED_MODEL
from roadcast.training.codebooks import Codebooks, Shape
from roadcast.training.graphs import importance_graph
from roadcast.training.importance import ImportanceStage
from roadcast.training.loop import read_checkpoint
from roadcast.training.machine import Machine
from roadcast.training.networks import Autoencoder, PyramidAutoencoder
from roadcast.training.skeleton import DIMENSIONS

_PYRAMID = Shape(
    planes=((32, 0, 8), (16, 4, 6), (8, 6, 5), (8, 10, 3), (8, 12, 2)),
    dimensions=DIMENSIONS,
    codewords=512,
    steps=tuple(3000 * 10 ** (-2.2 * np.arange(28) / 20)),
    skips=True,
    head_starts=(0, 3, 5, 8),
)
_SOURCES_FILE = "sources.json"


def new_variant(name: str, where: Machine) -> tuple[Autoencoder, Codebooks]:
    return PyramidAutoencoder(), Codebooks(_PYRAMID, where)


@dataclass(frozen=True)
class RunFolder:
    path: Path

    def checkpoint(self, stage: str) -> Path:
        return self.path / f"{stage}.pt"

    def record_sources(self, sources: list[Path]) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        (self.path / _SOURCES_FILE).write_text(json.dumps([str(source.resolve()) for source in sources]))

    def sources(self) -> list[Path]:
        if not (self.path / _SOURCES_FILE).is_file():
            raise ValueError(f"{self.path} is not a run folder: `roadcast train` writes one")
        return [Path(source) for source in json.loads((self.path / _SOURCES_FILE).read_text())]

    def variant(self, name: str, where: Machine) -> tuple[Autoencoder, Codebooks]:
        autoencoder, codebooks = new_variant(name, where)
        parts = torch.nn.ModuleDict({"autoencoder": autoencoder, "codebooks": codebooks})
        state = read_checkpoint(self.checkpoint(name))["stage"]
        parts.load_state_dict({key: state[key] for key in parts.state_dict()})
        return autoencoder, codebooks

    def importance_network(self) -> bytes:
        """As ONNX: the run's own if it had boxes to learn from, or else the shipped one."""
        if not self.checkpoint("importance").exists():
            return (SHIPPED_MODEL / IMPORTANCE_FILE).read_bytes()
        stage = ImportanceStage([], pretrained=False)
        stage.load_state_dict(read_checkpoint(self.checkpoint("importance"))["stage"])
        return importance_graph(stage.network)
