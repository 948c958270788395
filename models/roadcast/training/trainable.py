"""A variant's weights in a form that training can go on from, which its folded ONNX files are not."""

import hashlib
import shutil
import zipfile
from itertools import chain
from pathlib import Path

import numpy as np
import torch
from torch import nn

from roadcast.codec.model import FOCUS, IMPORTANCE_FILE, Model
from roadcast.training.codebooks import Codebooks
from roadcast.training.networks import Autoencoder
from roadcast.training.origins import ORIGINS_FILE

TRAINABLE_FILE = "trainable.npz"

_SCALES = ".scales"
_LARGEST = 127


def write_trainable(folder: Path, network: nn.Module) -> None:
    """Learned matrices take 8 bits a weight, with a scale for each row. The little else is kept exactly."""
    arrays = {name: tensor.numpy() for name, tensor in network.state_dict().items()}
    for name, weight in network.named_parameters():
        if weight.ndim == 2:
            scales = np.abs(arrays[name]).max(1, keepdims=True).clip(1e-12) / _LARGEST
            arrays |= {name: np.rint(arrays[name] / scales).astype(np.int8), name + _SCALES: scales}
    np.savez_compressed(folder / TRAINABLE_FILE, **arrays)


def read_trainable(folder: Path, network: nn.Module) -> None:
    file = folder / TRAINABLE_FILE
    try:
        with np.load(file) as arrays:
            weights = {key: arrays[key] * arrays.get(key + _SCALES, 1) for key in network.state_dict()}
        network.load_state_dict({key: torch.from_numpy(array) for key, array in weights.items()})
    except (ValueError, KeyError, RuntimeError, EOFError, zipfile.BadZipFile) as error:
        raise ValueError(f"{file} is damaged, or is for another network") from error


def copy_model(model: Path, to: Path) -> None:
    """Only the model's own files, and writable even if those are not. Replaces `to`."""
    shutil.rmtree(to, ignore_errors=True)
    opened = Model(model)
    folders = [variant.folder for variant in (*opened.variants.values(), *opened.retired)]
    files = [model / name for name in (IMPORTANCE_FILE, ORIGINS_FILE, "profile.json")]
    for file in filter(Path.is_file, chain(files, *map(Path.iterdir, folders))):
        copy = to / file.relative_to(model)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)


class StartingModel:
    """A model folder to adapt."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._model = Model(folder)
        if not self._model.layered:
            raise ValueError(f"{folder} holds the paper's configuration; --init needs a layered model")
        files = [self._model.still_variant(focus).folder / TRAINABLE_FILE for focus in (False, True)]
        if missing := [file for file in files if not file.is_file()]:
            raise ValueError(f"{missing[0]} is missing, so this model cannot be trained further")
        self.design = 2 if self._model.still_variant(True).quantizer.largest_stride == 64 else 1
        self.digest = hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()[:12]

    def has(self, name: str) -> bool:
        return name in self._model.variants

    def load(self, name: str, autoencoder: Autoencoder, codebooks: Codebooks) -> None:
        variant = self._model.still_variant(name == FOCUS)
        read_trainable(variant.folder, autoencoder)
        codebooks.follow(variant.quantizer)
