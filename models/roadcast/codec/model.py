"""A model folder: the profile, the importance network, and a subfolder for each variant.

A variant is an encoder, a decoder and a quantizer that belong together. `even` and `focus` code layered
stills, `predicted` codes what motion does not predict, and `depth-NN` serves one depth, as in the paper.
"""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from roadcast.codec.entropy.codeword_search import Floats
from roadcast.codec.entropy.quantizer import Quantizer
from roadcast.codec.intra.budget import Budget
from roadcast.codec.profile import SHIPPED_MODEL
from roadcast.codec.stream import MAX_DEPTH, Header, StreamError
from roadcast.inference.sessions import Provider, Session, open_session

EVEN, FOCUS, PREDICTED = "even", "focus", "predicted"
IMPORTANCE_FILE = "importance.onnx"
ENCODER_FILE = "encoder.onnx"
DECODER_FILE = "decoder.onnx"
QUANTIZER_FILE = "quantizer.npz"
_SETTINGS_FILE = "variant.json"


@dataclass(frozen=True)
class Settings:
    model_id: str
    budget: Budget | None = None
    """For a variant that codes layered stills."""
    depth: int | None = None
    """For a variant of one depth, whose every layer is one pass."""


class Variant:
    """Reads its files when they are first needed."""

    def __init__(self, folder: Path, threads: int = 1, provider: Provider = "cpu") -> None:
        self.folder = folder
        self._threads, self._provider = threads, provider

    @cached_property
    def settings(self) -> Settings:
        try:
            fields = json.loads((self.folder / _SETTINGS_FILE).read_text())
            return Settings(**fields | {"budget": fields["budget"] and Budget(**fields["budget"])})
        except (ValueError, TypeError, KeyError) as error:
            raise ValueError(f"{self.folder / _SETTINGS_FILE} is damaged: {error}") from None

    @property
    def budget(self) -> Budget:
        if self.settings.budget is None:
            raise ValueError(f"{self.folder / _SETTINGS_FILE} has no budget")
        return self.settings.budget

    @cached_property
    def quantizer(self) -> Quantizer:
        if _model_id(self.folder) != self.settings.model_id:
            raise ValueError(f"the files in {self.folder} are damaged, or were changed after export")
        return Quantizer.from_bytes((self.folder / QUANTIZER_FILE).read_bytes())

    def latents(self, padded: NDArray[Any]) -> Floats:
        latents: Floats = self._encoder.run(None, {"picture": padded[None]})[0][0]
        return latents

    def pixels(self, tokens: Floats, hints: Floats) -> NDArray[Any]:
        padded: NDArray[Any] = self._decoder.run(None, {"tokens": tokens[None], "hints": hints[None]})[0][0]
        return padded

    @cached_property
    def _encoder(self) -> Session:
        return open_session(self.folder / ENCODER_FILE, threads=self._threads, provider=self._provider)

    @cached_property
    def _decoder(self) -> Session:
        return open_session(self.folder / DECODER_FILE, threads=self._threads, provider=self._provider)


class Model:
    def __init__(self, folder: Path, threads: int = 1, provider: Provider = "cpu") -> None:
        self.folder = folder
        self._threads, self._provider = threads, provider
        files = sorted(folder.glob(f"*/{_SETTINGS_FILE}"))
        self.variants = {file.parent.name: Variant(file.parent, threads, provider) for file in files}
        self.layered = EVEN in self.variants or FOCUS in self.variants
        self.predicted = self.variants.get(PREDICTED) if self.layered else None
        depths = range(1, MAX_DEPTH + 1)
        self.depths = tuple(depth for depth in depths if self.layered or depth_name(depth) in self.variants)
        if not self.depths:
            raise ValueError(f"{folder} is not a model folder: `roadcast export` writes one")

    def still_variant(self, focus: bool) -> Variant:
        """A model that was trained for one mode only serves the other with the same networks."""
        names = ((FOCUS, EVEN) if focus else (EVEN, FOCUS)) + (depth_name(self.depths[0]),)
        return next(self.variants[name] for name in names if name in self.variants)

    def variant_for(self, header: Header) -> Variant:
        for variant in self._readable():
            if variant.settings.model_id == header.model_id:
                if header.predicted != (variant.folder.name == PREDICTED):
                    raise StreamError(
                        f"the stream's header names model {header.model_id} for the wrong kind of frame"
                    )
                return variant
        raise StreamError(f"the stream needs model {header.model_id}, which is not among those loaded")

    @cached_property
    def importance(self) -> Session:
        return open_session(self.folder / IMPORTANCE_FILE, threads=self._threads, provider=self._provider)

    def _readable(self) -> Iterator[Variant]:
        """A model of the user's own still reads what the shipped one wrote."""
        yield from self.variants.values()
        yield from self._shipped.variants.values()

    @cached_property
    def _shipped(self) -> "Model":
        return self if self.folder == SHIPPED_MODEL else Model(SHIPPED_MODEL, self._threads, self._provider)


def write_settings(folder: Path, budget: Budget | None = None, depth: int | None = None) -> None:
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
