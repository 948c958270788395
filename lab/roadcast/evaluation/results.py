"""What an evaluation finds. `dataclasses.asdict` of a `Report` is the command's JSON."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

STILLS, VIDEO, LONG_VIDEO = "roadcast", "roadcast-video", "roadcast-video-10s"
FOCUS_ON, FOCUS_OFF = "focus on", "focus off"
BEST_PEER = "best peer"

Bound = Literal["at least", "at most", "roughly"]


@dataclass(frozen=True, kw_only=True)
class DetectionScores:
    """None where there was no detector, or nothing to find."""

    vehicle_ap50: float | None = None
    person_ap50: float | None = None
    second_vehicle_ap50: float | None = None
    second_person_ap50: float | None = None
    """By the second detector."""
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
    """None for a single picture or clip, where there is nothing to resample."""
    bound: Bound | None
    """Set when either side may reach the score beyond the ends of its curves."""


@dataclass(frozen=True)
class Support:
    """How much stands behind a score."""

    objects: int
    """In a clip they recur from frame to frame, so it counts the most that any one frame shows."""
    segments: int
    """The pictures or clips that hold any."""

    @classmethod
    def of(cls, by_segment: ArrayLike) -> "Support":
        return cls(int(np.sum(by_segment)), int(np.count_nonzero(by_segment)))


@dataclass(frozen=True)
class Comparison:
    codec: str
    rival: str
    measure: str
    by_depth: dict[int, Ratio]
    """By each of our levels: depths, or the report's `rates`."""
    headline: Ratio
    """The geometric mean over `headline_depths`."""
    headline_depths: tuple[int, ...]
    """Depths 2, 4 and 8 if all three were run, or else all the levels that were."""
    support: Support | None = None
    """The vehicles or people that there were to find. None for PSNR."""


@dataclass(frozen=True)
class PsnrGap:
    """Our PSNR with focus on, less a rival's at the same bytes. Above 0, roadcast is ahead."""

    codec: str
    rival: str
    by_level: dict[int, float]
    """Without the levels whose bytes lie off the rival's curves."""
    mean_db: float
    low: float | None
    high: float | None
    """The 95% bootstrap interval of the mean."""


@dataclass(frozen=True)
class ClipResult:
    """The comparisons on one clip alone, which have no intervals."""

    name: str
    comparisons: tuple[Comparison, ...]
    psnr_gaps: tuple[PsnrGap, ...]


@dataclass(frozen=True)
class FullSize:
    """Bytes for a mean PSNR, with focus off and the rival at full size. None off a curve's ends."""

    codec: str
    rival: str
    psnr_db: int
    our_bytes: float | None
    rival_bytes: float | None
    ratio: Ratio | None


@dataclass(frozen=True)
class SceneScore:
    """One of the scene's measures at one level, beside half-size HEVC's at the same bytes."""

    codec: str
    depth: int | None
    max_bytes: int | None
    """One of the two is set."""
    size_bytes: float
    measure: str
    samples: int
    """Lamps, blocks, frames with lane marks, obstacles or signs, summed over the scored frames."""
    value: float
    rival: str
    rival_value: float | None
    """None if the rival was not run, or our bytes lie off its curve."""
    low: float | None
    high: float | None
    """The 95% bootstrap interval of `value - rival_value`."""
    support: Support


@dataclass(frozen=True)
class Behaviour:
    """How predicted frames at one depth follow scripted changes. See docs/reference/evaluation.md."""

    depth: int
    lamp_pictures: int
    lamp_pictures_wrong: int
    """Those that show another hue."""
    lamp_changes: int
    lamp_changes_late: int
    """Those whose new colour did not read in the same frame."""
    objects: int
    objects_late: int
    """Those that did not show within two frames of coming."""
    ghost_frames: int
    """The most frames for which an object still showed once it had gone."""
    cut_short_unevenness: float
    """Of a large new object under `max_bytes`: the share shown in its best band less that in its worst."""
    sharpening_db: float
    """What a standing, noisy camera's picture gains in 5 s."""
    sharpening_bytes: float
    """The mean size of its predicted frames."""
    key_frame_bytes: float


@dataclass(frozen=True)
class Report:
    sources: tuple[str, ...]
    model: str | None
    """The model folder; None for the shipped model."""
    frames: int
    segments: int
    """Pictures, or streams of up to 10 s from clips: what the intervals resample."""
    labels: Literal["data set", "model-labelled"] | None
    """Model-labelled scores are agreement with the detector's own boxes on the originals."""
    rates: tuple[int, ...] | None
    """The values of `max_bytes` that are roadcast's levels. None if its levels are depths."""
    key_frames: tuple[int, ...] | None
    """For clips, the positions in `Row.frame_bytes` that are key frames. A steady stream has none."""
    original: DetectionScores
    rows: tuple[Row, ...]
    comparisons: tuple[Comparison, ...]
    psnr_gaps: tuple[PsnrGap, ...]
    clips: tuple[ClipResult, ...]
    full_size: tuple[FullSize, ...]
    scene: tuple[SceneScore, ...]
    behaviour: tuple[Behaviour, ...]
    notes: tuple[str, ...]
