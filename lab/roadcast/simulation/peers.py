"""JPEG and HEVC, from the sizes, AP and times that `roadcast eval` measured.

`python -m roadcast.simulation.peers EVAL.json` replaces the shipped figures.
"""

import json
import sys
from dataclasses import replace
from pathlib import Path
from statistics import median, pstdev
from typing import Any

from roadcast.codec.profile import DepthProfile
from roadcast.scenarios.text import read_text
from roadcast.simulation.codecs import CodecModel, profiled_codec

PEERS = ("jpeg", "hevc")
SHIPPED_PEERS = Path(__file__).parent / "peers.json"
_FIGURES = ("size_bytes", "psnr_db", "encode_ms", "decode_ms", "vehicle_ap50")


def read_peers(path: Path | None = None) -> list[CodecModel]:
    """From the output of `roadcast eval --json`, whole or cut down by `write_peers`."""
    rows = _rows(path or SHIPPED_PEERS)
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
    return peers


def write_peers(evaluation: Path, path: Path) -> None:
    rows = ",\n".join(f" {json.dumps(row)}" for row in _rows(evaluation))
    path.write_text(f'{{"rows": [\n{rows}\n]}}\n')


def _size_spread(row: dict[str, Any]) -> float:
    if "size_spread" in row:
        return float(row["size_spread"])
    return round(min(pstdev(row["frame_bytes"]) / float(row["size_bytes"]), 1.0), 2)


def _rows(path: Path) -> list[dict[str, Any]]:
    try:
        rows = [
            {key: row[key] for key in ("codec", "variant", "level")}
            | {key: round(float(row[key]), 3) for key in _FIGURES}
            | {"size_spread": _size_spread(row)}
            for row in json.loads(read_text(path, limit_mb=256))["rows"]
            if row["codec"] in PEERS
        ]
    except (json.JSONDecodeError, KeyError, TypeError) as error:
        raise ValueError(
            f"{path} is not the JSON of a `roadcast eval` with labels and a detector: {error}"
        ) from error
    if not rows:
        raise ValueError(f"{path} has no row for {' or '.join(PEERS)}")
    return rows


if __name__ == "__main__":
    write_peers(Path(sys.argv[1]), SHIPPED_PEERS)
