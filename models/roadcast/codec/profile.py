"""What each depth costs and gives, measured when a model is exported."""

import json
import math
from dataclasses import asdict, dataclass
from pathlib import Path

SHIPPED_MODEL = Path(__file__).parent / "weights"
PROFILE_PIXELS = 1280 * 720


@dataclass(frozen=True)
class DepthProfile:
    """Means over frames of `PROFILE_PIXELS` pixels; times are for one thread."""

    depth: int
    size_bytes: float
    psnr_db: float
    encode_ms: float
    decode_ms: float
    vehicle_ap50: float | None = None
    """None when the model was exported without labels or without a detector."""
    predicted_decode_ms: float | None = None
    """A predicted frame's `decode_ms`. None if the model does not predict, or its export did not time it."""


Profile = tuple[DepthProfile, ...]


def read_profile(model: Path = SHIPPED_MODEL) -> Profile:
    return tuple(DepthProfile(**row) for row in json.loads((model / "profile.json").read_text()))


def write_profile(model: Path, profile: Profile) -> None:
    (model / "profile.json").write_text(json.dumps([asdict(row) for row in profile], indent=1) + "\n")


def size_scale(height: int, width: int) -> float:
    """A stream's size against the profile's. A small picture shows as much, so it shrinks less."""
    share = height * width / PROFILE_PIXELS
    return max(share, math.sqrt(share))
