"""A model folder: the profile, the importance network, and a subfolder for each variant.

A variant is an encoder, a decoder and a quantizer that were trained together. Layered ones are named
`even` and `focus`; one that serves a single depth, as in the paper, is named `depth-NN`.
"""

import hashlib
import json
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path

from roadcast.codec.budget import Budget
from roadcast.codec.quantizer import Quantizer
from roadcast.codec.runtime import Provider, Session, open_session

IMPORTANCE_FILE = "importance.onnx"
ENCODER_FILE = "encoder.onnx"
DECODER_FILE = "decoder.onnx"
QUANTIZER_FILE = "quantizer.npz"
_SETTINGS_FILE = "variant.json"


@dataclass(frozen=True)
class Settings:
    model_id: str
    budget: Budget | None
    """None for a variant of one depth, whose every layer is one pass."""
    depth: int | None = None


class Variant:
    """Reads its files when they are first needed: a receiver never opens an encoder."""

    def __init__(self, folder: Path, threads: int, provider: Provider) -> None:
        self.folder = folder
        self._threads, self._provider = threads, provider
        try:
            fields = json.loads((folder / _SETTINGS_FILE).read_text())
            self.settings = Settings(**fields | {"budget": fields["budget"] and Budget(**fields["budget"])})
        except (ValueError, TypeError, KeyError) as error:
            raise ValueError(f"{folder / _SETTINGS_FILE} is damaged: {error}") from None

    @cached_property
    def quantizer(self) -> Quantizer:
        if _model_id(self.folder) != self.settings.model_id:
            raise ValueError(f"the files in {self.folder} are damaged, or were changed after export")
        return Quantizer.from_bytes((self.folder / QUANTIZER_FILE).read_bytes())

    @cached_property
    def encoder(self) -> Session:
        return open_session(self.folder / ENCODER_FILE, threads=self._threads, provider=self._provider)

    @cached_property
    def decoder(self) -> Session:
        return open_session(self.folder / DECODER_FILE, threads=self._threads, provider=self._provider)


def read_variants(model: Path, threads: int, provider: Provider) -> dict[str, Variant]:
    folders = sorted(file.parent for file in model.glob(f"*/{_SETTINGS_FILE}"))
    if not folders:
        raise ValueError(f"{model} is not a model folder: `roadcast export` writes one")
    return {folder.name: Variant(folder, threads, provider) for folder in folders}


def write_settings(folder: Path, budget: Budget | None, depth: int | None = None) -> None:
    """Call it last: it names the variant after the files that a decoder needs."""
    settings = Settings(_model_id(folder), budget, depth)
    (folder / _SETTINGS_FILE).write_text(json.dumps(asdict(settings), indent=1) + "\n")


def depth_name(depth: int) -> str:
    return f"depth-{depth:02}"


def _model_id(folder: Path) -> str:
    digest = hashlib.sha256()
    for name in (QUANTIZER_FILE, DECODER_FILE):
        digest.update((folder / name).read_bytes())
    return digest.hexdigest()[:6]
