"""`roadcast bench radios`: one row for each kind of link."""

from statistics import fmean

from roadcast.bench.link.cases import FPS, RADIOS, WARM_UP_FRAMES, recorded
from roadcast.bench.results import Result, Row
from roadcast.bench.setup import Setup
from roadcast.bench.simulated.drives import Drive

_DRIVES, _DURATION_S = 3, 15.0
"""Each drive has other losses, and its frames fall elsewhere between the radio's grants."""
_WARM_UP_S = WARM_UP_FRAMES / FPS


def radios(setup: Setup) -> Result:
    traces = {path.name: recorded(path) for path in setup.traces}
    seconds, seeds = _WARM_UP_S + (setup.duration_s or _DURATION_S), range(setup.seed, setup.seed + _DRIVES)
    rows = [_row(name, [Drive(case, seed).play(seconds) for seed in seeds]) for name, case in RADIOS.items()]
    for name, case in traces.items():
        drive = Drive(case, setup.seed).play(_WARM_UP_S + (setup.duration_s or case.trace[-1] / 1000))
        rows.append(_row(name, [drive]) | {"possible": drive.possible(_WARM_UP_S)})
    return Result(rows)


def _row(name: str, drives: list[Drive]) -> Row:
    settled = [drive.figures(_WARM_UP_S) for drive in drives]
    return {
        "link": name,
        "on_time": fmean(each.on_time for each in settled),
        "promised": fmean(each.promised for each in settled),
        "bytes": fmean(each.size_bytes for each in settled),
        "bytes_sent": fmean(each.sent_bytes for each in settled),
        "bytes_in_2nd_second": fmean(drive.figures(1, 2).size_bytes for drive in drives),
    }
