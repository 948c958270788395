"""Where each part of a model came from, and under what terms. A model folder keeps this as `origins.json`."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from roadcast.codec.model import IMPORTANCE_FILE

ORIGINS_FILE = "origins.json"
IMPORTANCE = "importance"


@dataclass(frozen=True)
class Origin:
    source: str
    terms: str
    non_commercial: bool | None
    """None where only the user knows."""


Origins = dict[str, list[Origin]]
"""By part: `importance`, or a variant's name."""

BDD100K = Origin("BDD100K (Yu et al., UC Berkeley)", "education, research and not-for-profit use only", True)
IMAGENET = Origin("ImageNet, through timm's MobileNetV4", "non-commercial research and education", True)
UNRECORDED = Origin(
    "a model that records no origins",
    "non-commercial if that model was roadcast's own or was adapted from it",
    True,
)
_FIRST_IMPORTANCE_SHA256 = "163f092e9d63aabf50517af0cff37e89ef8e85569f63eb16b942682a90c77751"
"""Of release 0.1.0's importance network, which its `export` copied into models that had none of their own."""


def own_pictures(paths: Sequence[Path]) -> Origin:
    return Origin(", ".join(path.name for path in paths), "those of these pictures", None)


def model_labelled(detector: str) -> Origin:
    return Origin(f"boxes model-labelled by {detector}", "those of that detector", None)


def read_origins(folder: Path, parts: Sequence[str]) -> Origins:
    """Of `parts` of the model in `folder`, or of the model that the run in `folder` adapts."""
    file = folder / ORIGINS_FILE
    if not file.exists():
        digest = hashlib.sha256((folder / IMPORTANCE_FILE).read_bytes()).hexdigest()
        known = {IMPORTANCE: [BDD100K, IMAGENET]} if digest == _FIRST_IMPORTANCE_SHA256 else {}
        return {part: known.get(part, [UNRECORDED]) for part in parts}
    try:
        recorded = json.loads(file.read_text("utf-8"))
        return {part: [Origin(**each) for each in recorded[part]] for part in parts if part in recorded}
    except (ValueError, TypeError) as error:
        raise ValueError(f"{file} is damaged: {error}") from None


def write_origins(folder: Path, origins: Origins) -> None:
    fields = {part: [asdict(each) for each in dict.fromkeys(sources)] for part, sources in origins.items()}
    (folder / ORIGINS_FILE).write_text(json.dumps(fields, indent=1) + "\n", "utf-8")


def record_origins(folder: Path, part: str, origins: Sequence[Origin]) -> None:
    """The other parts keep their record."""
    file = folder / ORIGINS_FILE
    earlier = read_origins(folder, list(json.loads(file.read_text("utf-8")))) if file.exists() else {}
    write_origins(folder, earlier | {part: list(origins)})


def restrictions(origins: Origins) -> Iterator[str]:
    """A sentence for each source that bars commercial use."""
    for origin in dict.fromkeys(
        each for sources in origins.values() for each in sources if each.non_commercial
    ):
        parts = ", ".join(part for part, sources in origins.items() if origin in sources)
        yield f"Non-commercial terms: {parts} derived from {origin.source}: {origin.terms}."
