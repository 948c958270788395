"""`roadcast bench radios`: one row for each kind of link."""

from pathlib import Path
from statistics import fmean

from roadcast.bench.link.cases import FPS, WARM_UP_FRAMES
from roadcast.bench.results import Result, Row
from roadcast.bench.setup import Setup
from roadcast.bench.simulated.drives import KINDS, Drive, recorded

_DRIVES, _DURATION_S = 3, 15.0
"""Each drive has other losses, and its frames fall elsewhere between the radio's grants."""
_WARM_UP_S = WARM_UP_FRAMES / FPS


def radios(setup: Setup) -> Result:
    traces = {path.name: _read_trace(path) for path in setup.traces}
    seconds, seeds = _WARM_UP_S + (setup.duration_s or _DURATION_S), range(setup.seed, setup.seed + _DRIVES)
    rows = [_row(name, [Drive(kind, seed).play(seconds) for seed in seeds]) for name, kind in KINDS.items()]
    for name, chances_ms in traces.items():
        drive = Drive(recorded(chances_ms), setup.seed)
        rows.append(_row(name, [drive.play(_WARM_UP_S + (setup.duration_s or chances_ms[-1] / 1000))]))
    return Result(rows)


def _row(name: str, drives: list[Drive]) -> Row:
    settled = [drive.figures(_WARM_UP_S) for drive in drives]
    return {
        "link": name,
        "on_time": fmean(each.on_time for each in settled),
        "promised": fmean(each.promised for each in settled),
        "bytes": fmean(each.size_bytes for each in settled),
        "bytes_in_2nd_second": fmean(drive.figures(1, 2).size_bytes for drive in drives),
    }


def _read_trace(path: Path) -> list[int]:
    words = path.read_text(errors="replace").split()
    chances_ms = [int(word) for word in words if word.isdecimal()]
    if len(chances_ms) < len(words) or not any(chances_ms) or chances_ms != sorted(chances_ms):
        raise ValueError(f"{path} is no trace: each line must be a time in whole milliseconds, in order")
    return chances_ms
