"""A model folder: the profile, the importance network, and a subfolder for each variant.

A variant is an encoder, a decoder and a quantizer that belong together. `even` and `focus` code layered
stills and `detail` their layers at full size. `video` and `video-fine` code what motion does not predict.
`depth-NN` serves one depth, as in the paper.
"""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path

import numpy as np

from roadcast.codec.entropy.quantizer import Quantizer, RvqCoding
from roadcast.codec.intra.budget import Budget
from roadcast.codec.picture import ALIGNMENT, CELL, LARGEST_ALIGNMENT
from roadcast.codec.profile import SHIPPED_MODEL
from roadcast.codec.stream import BASE_DEPTH, MAX_DEPTH, Header, StreamError
from roadcast.codec.transform.graphs import DECODER_FILE, PATCHES_FILE, Transform, open_transform
from roadcast.codec.workers import ALONE, Workers
from roadcast.inference.sessions import Provider, Session, open_session

EVEN, FOCUS, DETAIL, VIDEO, VIDEO_FINE = "even", "focus", "detail", "video", "video-fine"
_PREDICTED_VARIANTS = {1: ("predicted",), 2: ("predicted",), 3: (VIDEO, VIDEO_FINE)}
"""By format version."""
POST_FILTER_FILE = "post_filter.onnx"
RETIRED_FOLDER = "retired"
"""Holds a folder for each earlier model, with only what is needed to decode its streams."""
IMPORTANCE_FILE = "importance.onnx"
QUANTIZER_FILE = "quantizer.npz"
_SETTINGS_FILE = "variant.json"


@dataclass(frozen=True)
class VariantSettings:
    model_id: str
    budget: Budget | None = None
    """For a variant that codes layered stills."""
    depth: int | None = None
    """For a variant of one depth, whose every layer is one pass."""


class Variant:
    """Reads its files when they are first needed."""

    def __init__(self, folder: Path, workers: Workers = ALONE, provider: Provider = "cpu") -> None:
        self.folder, self.workers, self._provider = folder, workers, provider

    @cached_property
    def settings(self) -> VariantSettings:
        try:
            fields = json.loads((self.folder / _SETTINGS_FILE).read_text())
            return VariantSettings(**fields | {"budget": fields["budget"] and Budget(**fields["budget"])})
        except (ValueError, TypeError, KeyError) as error:
            raise ValueError(f"{self.folder / _SETTINGS_FILE} is damaged: {error}") from None

    @property
    def budget(self) -> Budget:
        if self.settings.budget is None:
            raise ValueError(f"{self.folder / _SETTINGS_FILE} has no budget")
        return self.settings.budget

    @cached_property
    def quantizer(self) -> Quantizer:
        return Quantizer.from_bytes((self._intact_folder / QUANTIZER_FILE).read_bytes())

    @cached_property
    def transform(self) -> Transform:
        return open_transform(self._intact_folder, self.workers, self._provider)

    @cached_property
    def post_filter(self) -> Session | None:
        """It is outside the prediction loop, so it is no part of the variant's name."""
        file = self.folder / POST_FILTER_FILE
        return (
            open_session(file, threads=self.workers.threads, provider=self._provider)
            if file.exists()
            else None
        )

    def warm_up_decoding(self) -> None:
        cells = max(self.quantizer.largest_stride, ALIGNMENT) // CELL
        coding = RvqCoding(self.quantizer, np.zeros((cells, cells), np.uint8))
        self.transform.pixels(coding.tokens.coded, coding.hints())

    @cached_property
    def _intact_folder(self) -> Path:
        if _model_id(self.folder) != self.settings.model_id:
            raise ValueError(f"the files in {self.folder} are damaged, or were changed after export")
        return self.folder


class Model:
    def __init__(self, folder: Path, threads: int = 1, provider: Provider = "cpu") -> None:
        self.folder = folder
        self.workers, self._provider = Workers(threads), provider
        files = sorted(folder.glob(f"*/{_SETTINGS_FILE}"))
        self.variants = {file.parent.name: Variant(file.parent, self.workers, provider) for file in files}
        self.layered = EVEN in self.variants or FOCUS in self.variants
        self.detail = self.variants.get(DETAIL) if self.layered else None
        retired = sorted(folder.glob(f"{RETIRED_FOLDER}/*/*/{_SETTINGS_FILE}"))
        self.retired = [Variant(file.parent, self.workers, provider) for file in retired]
        depths = range(1, (MAX_DEPTH if self.detail else BASE_DEPTH) + 1)
        self.depths = tuple(depth for depth in depths if self.layered or depth_name(depth) in self.variants)
        if not self.depths:
            raise ValueError(f"{folder} is not a model folder: `roadcast export` writes one")

    def still_variant(self, focus: bool) -> Variant:
        """A model that was trained for one mode only serves the other with the same networks."""
        names = ((FOCUS, EVEN) if focus else (EVEN, FOCUS)) + (depth_name(self.depths[0]),)
        return next(self.variants[name] for name in names if name in self.variants)

    def video_variant(self, fine: bool) -> Variant:
        """These fit any camera, so a model without its own uses the shipped ones."""
        name = VIDEO_FINE if fine else VIDEO
        return self.variants.get(name) or self._shipped.variants[name]

    def writing(self) -> set[Variant]:
        """The variants that its streams name."""
        video = {self.video_variant(fine) for fine in (False, True) if self.layered}
        return video | {each for name, each in self.variants.items() if name not in _PREDICTED_VARIANTS[2]}

    @property
    def alignment(self) -> int:
        """What its working pictures are padded to multiples of."""
        return LARGEST_ALIGNMENT if self.layered else ALIGNMENT

    def variant_for(self, header: Header) -> Variant:
        variant = self._named(header.model_id)
        name = variant.folder.name
        is_for_stills = name not in (DETAIL, *chain(*_PREDICTED_VARIANTS.values()))
        if not (name in _PREDICTED_VARIANTS[header.version] if header.predicted else is_for_stills):
            raise StreamError(
                f"the stream's header names model {header.model_id} for the wrong kind of frame"
            )
        if header.alignment % variant.quantizer.largest_stride:
            raise StreamError(f"the stream's header has an alignment that model {header.model_id} cannot use")
        return variant

    def detail_variant(self, model_id: str) -> Variant:
        if (variant := self._named(model_id)).folder.name != DETAIL:
            raise StreamError(
                f"the stream names model {model_id} for its detail layers, which is of another kind"
            )
        return variant

    def _named(self, model_id: str) -> Variant:
        for variant in self.readable():
            if variant.settings.model_id == model_id:
                return variant
        raise StreamError(f"the stream needs model {model_id}, which is not among those loaded")

    @cached_property
    def importance(self) -> Session:
        threads = max(self.workers.threads // 2, 1)  # it runs beside the encoder or the motion search
        return open_session(self.folder / IMPORTANCE_FILE, threads=threads, provider=self._provider)

    def readable(self) -> Iterator[Variant]:
        """A model of the user's own still reads what the shipped one wrote."""
        for model in (self, self._shipped):
            yield from model.variants.values()
            yield from model.retired

    @cached_property
    def _shipped(self) -> "Model":
        return (
            self
            if self.folder == SHIPPED_MODEL
            else Model(SHIPPED_MODEL, self.workers.threads, self._provider)
        )


def write_settings(folder: Path, budget: Budget | None = None, depth: int | None = None) -> None:
    """Call it last: it names the variant after the files that a decoder needs."""
    settings = VariantSettings(_model_id(folder), budget, depth)
    (folder / _SETTINGS_FILE).write_text(json.dumps(asdict(settings), indent=1) + "\n")


def depth_name(depth: int) -> str:
    return f"depth-{depth:02}"


def _model_id(folder: Path) -> str:
    digest = hashlib.sha256()
    for name in (QUANTIZER_FILE, DECODER_FILE):
        digest.update((folder / name).read_bytes())
    if (folder / PATCHES_FILE).exists():
        digest.update((folder / PATCHES_FILE).read_bytes())
    return digest.hexdigest()[:6]
