"""What an evaluation finds. `dataclasses.asdict` of a `Report` is the command's JSON."""

from dataclasses import dataclass, field
from typing import Literal

STILLS, VIDEO = "roadcast", "roadcast-video"
FOCUS, EVEN = "focus on", "focus off"
BEST_PEER = "best peer"

Bound = Literal["at least", "at most", "roughly"]


@dataclass(frozen=True, kw_only=True)
class DetectionScores:
    """None where there was no detector, or nothing to find."""

    vehicle_ap50: float | None = None
    person_ap50: float | None = None
    precision: float | None = None
    recall: float | None = None
    map50: float | None = None
    map50_95: float | None = None
    wds: float | None = None
    class_ap50: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Row(DetectionScores):
    """One setting of one codec, as means over frames. A measure that was not taken is None."""

    codec: str
    variant: str
    level: int | str
    size_bytes: float
    bits_per_pixel: float
    compression_ratio: float
    nac_gain: float | None
    encode_ms: float | None
    decode_ms: float | None
    psnr_db: float | None
    ssim: float | None
    lpips: float | None
    fid: float | None
    frame_bytes: tuple[int, ...]


@dataclass(frozen=True)
class Ratio:
    """A rival's bytes over ours for the same score, with its 95% bootstrap interval."""

    value: float
    low: float | None
    high: float | None
    """None for a single picture or second, where there is nothing to resample."""
    bound: Bound | None
    """Set when our score lies outside the rival's curves."""


@dataclass(frozen=True)
class Comparison:
    codec: str
    rival: str
    measure: str
    by_depth: dict[int, Ratio]
    headline: Ratio | None
    """The geometric mean over depths 2, 4 and 8, if all three were run."""


@dataclass(frozen=True)
class Report:
    frames: int
    labels: Literal["data set", "model-labelled"] | None
    """Model-labelled scores are agreement with the detector's own boxes on the originals."""
    key_frames: tuple[int, ...] | None
    """For clips, the positions in `Row.frame_bytes` at which video codecs start afresh."""
    original: DetectionScores
    rows: tuple[Row, ...]
    comparisons: tuple[Comparison, ...]
    notes: tuple[str, ...]
