"""JPEG and HEVC, and roadcast's AP on the same frames, as `roadcast eval` measured them.

`python -m roadcast.simulation.peers EVAL.json` replaces the shipped figures of the codecs that it holds.
"""

import json
import sys
from dataclasses import replace
from pathlib import Path
from statistics import median, pstdev
from typing import Any, NamedTuple

import numpy as np

from roadcast.codec.profile import DepthProfile
from roadcast.evaluation.results import FOCUS_ON, STILLS
from roadcast.scenarios.text import read_text
from roadcast.simulation.codecs import CodecModel, load_codec, profiled_codec

PEERS = ("jpeg", "hevc")
SHIPPED_PEERS = Path(__file__).parent / "peers.json"
DIFFERENT_FRAMES = (
    "roadcast's AP and the peers' come from different frames, so they cannot be compared: "
    "give --peers-from a `roadcast eval --json` that ran this model beside them."
)
_FIGURES = ("size_bytes", "psnr_db", "encode_ms", "decode_ms", "vehicle_ap50")

_Row = dict[str, Any]


class Lineup(NamedTuple):
    ours: CodecModel
    peers: list[CodecModel]
    same_frames: bool
    """Whether everyone's AP was measured on the same frames."""


def read_lineup(model: Path | None = None, evaluation: Path | None = None) -> Lineup:
    """A model's profile is measured on other frames than the peers, and AP differs more between two sets of
    frames than between two codecs. So where the evaluation ran roadcast too, its AP replaces the profile's,
    and the peers' sizes and times are scaled as roadcast's differ between the two measurements.
    """
    ours, rows = load_codec(model), _rows(evaluation or SHIPPED_PEERS)
    menu, peers = ours.menu, _peers(rows, evaluation or SHIPPED_PEERS)
    measured = [row for row in rows if row["codec"] == STILLS and row["level"] in menu.depths]
    if not measured or not ours.has_ap or (model and not evaluation):
        return Lineup(ours, peers, same_frames=False)
    depths, sizes, scores = zip(
        *sorted((row["level"], row["size_bytes"], row["vehicle_ap50"]) for row in measured), strict=True
    )
    options = [menu.option(depth) for depth in depths]
    # Between and beyond the depths that were run, AP keeps the profile's shape. It never falls with depth.
    shift = np.interp(np.log(menu.depths), np.log(depths), scores - menu.quality[options])
    quality = (np.maximum.accumulate(menu.quality + shift) if menu.layered else menu.quality + shift).clip(
        0, 1
    )
    ours = replace(ours, menu=replace(menu, quality=quality, quality_span=float(np.ptp(quality)) or 1.0))
    factor = float(np.exp(np.log(menu.size_bytes[options] / sizes).mean()))
    profiled_ms = (menu.encode_ms + menu.decode_ms)[options].sum()
    pace = float(profiled_ms / sum(row["encode_ms"] + row["decode_ms"] for row in measured))
    return Lineup(ours, [peer.with_sizes(factor, None, pace) for peer in peers], same_frames=True)


def read_peers(path: Path | None = None) -> list[CodecModel]:
    """From the output of `roadcast eval --json`, whole or cut down by `write_peers`."""
    return _peers(_rows(path or SHIPPED_PEERS), path or SHIPPED_PEERS)


def write_peers(evaluation: Path, path: Path) -> None:
    """A codec that `evaluation` lacks keeps its rows in `path`, so a new model need not rerun the peers."""
    rows = _rows(evaluation)
    kept = [row for row in (_rows(path) if path.exists() else []) if row["codec"] not in _codecs(rows)]
    if len({row["original_ap50"] for row in kept + rows}) > 1:
        raise ValueError(
            f"{evaluation} is of other frames or another detector than {path}: "
            f"evaluate {' and '.join(_codecs(kept))} with it"
        )
    ordered = sorted(kept + rows, key=lambda row: (*PEERS, STILLS).index(row["codec"]))
    lines = ",\n".join(f" {json.dumps(row)}" for row in ordered)
    path.write_text(f'{{"rows": [\n{lines}\n]}}\n')


def _codecs(rows: list[_Row]) -> list[str]:
    return list(dict.fromkeys(row["codec"] for row in rows))


def _peers(rows: list[_Row], source: Path) -> list[CodecModel]:
    peers = []
    for name in PEERS:
        if own := [row for row in rows if row["codec"] == name]:
            profile = tuple(
                DepthProfile(rank, *(row[key] for key in _FIGURES)) for rank, row in enumerate(own, 1)
            )
            codec = profiled_codec(profile, layered=False, name=name)
            # A smaller picture would take a peer below its smallest setting, as `max_bytes` does roadcast.
            menu = replace(codec.menu, cut_unit_bytes=float(codec.menu.size_bytes[0]))
            spread = median(row["size_spread"] for row in own)
            peers.append(replace(codec, menu=menu, size_spread=spread, has_depths=False))
    if not peers:
        raise ValueError(f"{source} has no row for {' or '.join(PEERS)}")
    return peers


def _size_spread(row: _Row) -> float:
    if "size_spread" in row:
        return float(row["size_spread"])
    return round(min(pstdev(row["frame_bytes"]) / float(row["size_bytes"]), 1.0), 2)


def _rows(path: Path) -> list[_Row]:
    """`original_ap50`, the uncoded frames' score, tells one set of frames and detector from another."""
    try:
        report = json.loads(read_text(path, limit_mb=256))
        original = round(report["original"]["vehicle_ap50"], 3) if "original" in report else None
        return [
            {key: row[key] for key in ("codec", "variant", "level")}
            | {key: round(float(row[key]), 3) for key in _FIGURES}
            | {"size_spread": _size_spread(row), "original_ap50": row.get("original_ap50", original)}
            for row in report["rows"]
            if row["codec"] in PEERS or (row["codec"] == STILLS and row["variant"] == FOCUS_ON)
        ]
    except (json.JSONDecodeError, KeyError, TypeError) as error:
        raise ValueError(
            f"{path} is not the JSON of a `roadcast eval` with labels and a detector: {error}"
        ) from error


if __name__ == "__main__":
    write_peers(Path(sys.argv[1]), SHIPPED_PEERS)
