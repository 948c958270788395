"""Video codecs, from the frame sizes, agreement and times that `roadcast eval` measured on clips.

`python -m roadcast.simulation.clips EVAL.json CLIP...` replaces the shipped figures.
"""

import json
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from roadcast.codec.profile import DepthProfile
from roadcast.radio import Menu
from roadcast.radio.arrival import Floats
from roadcast.scenarios.text import read_text
from roadcast.simulation.cameras import PredictionCosts, RoadcastClips, X265Clips
from roadcast.simulation.codecs import CodecModel

SHIPPED_CLIPS = Path(__file__).parent / "clips.json"
OUR_STILLS, X265_VIDEO = "roadcast-stills", "hevc-video"
_STILLS, _PREDICTED, _FOCUS = "roadcast", "roadcast-video", "focus on"
_DEPTHS = (1, 2, 4, 8, 16)
_KEY_GAPS_MS = (100.0, 300.0, 1000.0)
"""The least times between requested key frames that x265 is tried with. It is given the best."""
_FIGURES = ("encode_ms", "decode_ms", "vehicle_ap50")

_Row = dict[str, Any]


@dataclass(frozen=True)
class VideoCodecs:
    predicted: CodecModel
    stills: CodecModel
    x265: tuple[CodecModel, ...]
    """At each picture size, and with each least time between the key frames that receivers ask for."""
    x265_fixed: tuple[CodecModel, ...]
    """The same, held to each quantizer."""


def read_clips(path: Path = SHIPPED_CLIPS) -> VideoCodecs:
    data = json.loads(path.read_text())
    rows, is_key = data["rows"], np.zeros(len(data["rows"][0]["frame_bytes"]), bool)
    is_key[data["key_frames"]] = True
    stills, predicted = ([row for row in rows if row["codec"] == name] for name in (_STILLS, _PREDICTED))
    still_bytes = np.array([row["frame_bytes"] for row in stills], float)
    predicted_bytes = _without_keys(predicted, is_key)
    still_menu = _every_depth(stills, still_bytes.mean(1))
    menu = _every_depth(predicted, predicted_bytes.mean(1))
    menu = replace(menu, cut_unit_bytes=still_menu.cut_unit_bytes)
    still_factors, factors = (sizes.sum(0) / sizes.sum(0).mean() for sizes in (still_bytes, predicted_bytes))
    prediction = _prediction(data["references"], menu, still_menu, factors)

    x265, x265_fixed = [], []
    for variant in dict.fromkeys(row["variant"] for row in rows if row["codec"] == X265_VIDEO):
        ladder = [row for row in rows if (row["codec"], row["variant"]) == (X265_VIDEO, variant)]
        x265 += _x265(sorted(ladder, key=lambda row: -row["level"]), is_key)
        x265_fixed += [codec for row in ladder for codec in _x265([row], is_key)]
    return VideoCodecs(
        CodecModel("roadcast", menu, 0.0, footage=RoadcastClips(still_factors, prediction)),
        CodecModel(OUR_STILLS, still_menu, 0.0, footage=RoadcastClips(still_factors)),
        tuple(x265),
        tuple(x265_fixed),
    )


def _without_keys(rows: list[_Row], is_key: np.ndarray) -> Floats:
    """Where the evaluation had a key frame, the next predicted frame's size stands in."""
    others = np.flatnonzero(~is_key)
    stand_ins = others[np.minimum(np.searchsorted(others, np.arange(len(is_key))), len(others) - 1)]
    return np.array([row["frame_bytes"] for row in rows], float)[:, stand_ins]


def _between_depths(values: Sequence[float] | Floats, *, log: bool = False) -> Floats:
    """Sizes and times grow with the depth, and agreement with its logarithm."""
    scale = np.log if log else np.asarray
    wanted, known = scale(range(1, _DEPTHS[-1] + 1)), scale(_DEPTHS)
    return np.asarray(np.interp(wanted, known, np.maximum.accumulate(values)), np.float64)


def _every_depth(rows: list[_Row], size_bytes: Floats) -> Menu:
    # Shallow depths' measured times include fall-backs to stills, which the simulator adds by itself.
    times = (np.minimum.accumulate([row[key] for row in rows[::-1]])[::-1] for key in _FIGURES[:2])
    columns = *map(_between_depths, times), _between_depths([row["vehicle_ap50"] for row in rows], log=True)
    figures = zip(range(1, _DEPTHS[-1] + 1), _between_depths(size_bytes), *columns, strict=True)
    return Menu.from_profile(DepthProfile(depth, size, np.nan, *rest) for depth, size, *rest in figures)


def _prediction(measured: _Row, menu: Menu, stills: Menu, factors: Floats) -> PredictionCosts:
    """Agreement was measured without loss. A worse reference gets that of the depth with equal PSNR."""
    size_bytes, psnr_db = np.array(measured["size_bytes"]), np.array(measured["psnr_db"])
    options = np.subtract(_DEPTHS, 1)
    agreement, lossless_db = menu.quality[options], np.maximum.accumulate(psnr_db[0].diagonal())
    # Below depth 1, agreement is taken to be gone after two more steps like that from depth 2.
    floor_db = lossless_db[0] - 2 * max(lossless_db[1] - lossless_db[0], 0.1)
    agreements = np.interp(psnr_db, [floor_db, *lossless_db], [0, *agreement])
    sizes = size_bytes / size_bytes[0].diagonal() * menu.size_bytes[options]

    def table(values: Floats, worthless: Floats, *, log: bool) -> Floats:
        """With a first row for a reference that is worth nothing, from which the encoder makes a still."""
        return np.array([[worthless, *(_between_depths(row, log=log) for row in age)] for age in values])

    return PredictionCosts(
        factors,
        np.array(measured["ages"], float),
        np.array([0, *agreement]),
        table(sizes, stills.size_bytes, log=False) / menu.size_bytes,
        table(agreements, stills.quality, log=True),
        np.array([[1, *age] for age in measured["still_share"]], float),
        stills.size_bytes / menu.size_bytes,
        stills.encode_ms / menu.encode_ms,
        stills.decode_ms / menu.decode_ms,
        stills.quality,
    )


def _x265(ladder: list[_Row], is_key: np.ndarray) -> list[CodecModel]:
    predicted_bytes = np.maximum.accumulate(_without_keys(ladder, is_key))
    latest_key = np.flatnonzero(is_key)[is_key.cumsum() - 1]
    key_bytes = np.maximum.accumulate(np.array([row["frame_bytes"] for row in ladder], float)[:, latest_key])
    menu = Menu.from_profile(
        (
            DepthProfile(rank, size, np.nan, *(row[key] for key in _FIGURES))
            for rank, (row, size) in enumerate(zip(ladder, key_bytes.mean(1), strict=True), 1)
        ),
        layered=False,
    )
    menu = replace(menu, cut_unit_bytes=float(menu.size_bytes[0]))
    shares = key_bytes.T / menu.size_bytes, predicted_bytes.T / menu.size_bytes
    return [
        CodecModel(X265_VIDEO, menu, 0.0, has_depths=False, footage=X265Clips(*shares, gap_ms))
        for gap_ms in _KEY_GAPS_MS
    ]


def write_clips(evaluation: Path, clips: Sequence[Path], path: Path) -> None:
    from roadcast.simulation.reference_costs import measure_references  # loads the codec and FFmpeg

    try:
        report = json.loads(read_text(evaluation, limit_mb=256))
        rows = [
            {key: row[key] for key in ("codec", "variant", "level", "frame_bytes")}
            | {key: round(float(row[key]), 3) for key in _FIGURES}
            for row in sorted(report["rows"], key=lambda row: row["size_bytes"])
            if row["codec"] == X265_VIDEO
            or (
                row["codec"] in (_STILLS, _PREDICTED) and row["variant"] == _FOCUS and row["level"] in _DEPTHS
            )
        ]
        head = {"key_frames": list(report["key_frames"])}
    except (json.JSONDecodeError, KeyError, TypeError) as error:
        raise ValueError(
            f"{evaluation} is not the JSON of a `roadcast eval` on clips, with a detector: {error}"
        ) from error
    levels = {name: [row["level"] for row in rows if row["codec"] == name] for name in (_STILLS, _PREDICTED)}
    if any(tuple(each) != _DEPTHS for each in levels.values()) or len(rows) == 2 * len(_DEPTHS):
        raise ValueError(
            f"{evaluation} needs --depths {','.join(map(str, _DEPTHS))} and the peer {X265_VIDEO}"
        )
    opening = json.dumps(head | {"references": measure_references(clips, _DEPTHS)})[:-1]
    lines = ",\n".join(f" {json.dumps(row, separators=(',', ':'))}" for row in rows)
    path.write_text(f'{opening},\n"rows": [\n{lines}\n]}}\n')


if __name__ == "__main__":
    write_clips(Path(sys.argv[1]), [Path(clip) for clip in sys.argv[2:]], SHIPPED_CLIPS)
