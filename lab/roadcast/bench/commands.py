"""The targets of the commands, each timed as a new process."""

import os
from pathlib import Path
from tempfile import TemporaryDirectory

from roadcast.bench.inputs import ping_pong
from roadcast.bench.processes import model_option, run_command
from roadcast.bench.results import Check
from roadcast.bench.setup import Setup
from roadcast.bench.timing import Job, time_interleaved
from roadcast.media.pictures import read_picture, write_picture

_FILES_PER_S = 30
"""Files in the folder for each of `--seconds`: about what one core encodes in that time."""
_BUSY_SHARE = 0.8
"""Of the cores. The last files leave some idle."""


def startup(setup: Setup) -> list[Check]:
    with TemporaryDirectory() as scratch:
        [file] = _write(setup, Path(scratch, "in"), 1)
        jobs: dict[str, Job] = {"help": lambda _: run_command("--help"), "encode": _encoding(setup, file)}
        times = time_interleaved(jobs, setup.timing.scaled(2))
    return [
        Check(what, times[name].median_ms / 1000, "s", limit_s, detail=str(times[name]))
        for name, what, limit_s in (
            ("help", "roadcast --help", 0.3),
            ("encode", "First encode in a new process", 1.5),
        )
    ]


def folder(setup: Setup) -> list[Check]:
    """Start-up has its own target, so a run on one file is taken off each run on the folder."""
    with TemporaryDirectory() as scratch:
        pictures = Path(scratch, "in")
        first, *rest = _write(setup, pictures, 1 + max(round(setup.timing.seconds * _FILES_PER_S), 2))
        setup.codec.encode(read_picture(first))
        jobs: dict[str, Job] = {
            "library": lambda _: [setup.codec.encode(read_picture(file)) for file in rest],
            "one file": _encoding(setup, first),
            "one job": _encoding(setup, pictures, "--jobs=1"),
            "default": _encoding(setup, pictures),
        }
        times = time_interleaved(jobs, setup.timing, warm_up=False)
    library, cores = times["library"], len(os.sched_getaffinity(0))
    one_job, default = (times[name].minus(times["one file"]) for name in ("one job", "default"))
    one_ms, default_ms, library_ms = (each.median_ms / len(rest) for each in (one_job, default, library))
    return [
        Check(
            "roadcast encode on a folder, one job",
            one_ms / library_ms,
            "of reading plus Codec.encode",
            1.2,
            detail=f"{one_ms:.1f} ms a file against {library_ms:.1f}, start-up apart",
        ),
        Check(
            "The same by default: cores kept busy",
            default.cores,
            f"of {cores}",
            at_least=_BUSY_SHARE * cores,
            detail=f"{default_ms:.1f} ms a file; {len(rest) + 1} files in "
            f"{times['default'].median_ms / 1000:.1f} s with start-up",
        ),
    ]


def _write(setup: Setup, place: Path, count: int) -> list[Path]:
    place.mkdir()
    pictures = setup.inputs.pictures("day", setup.size, count)
    files = [place / f"{number}.jpg" for number in range(count)]
    for number, file in enumerate(files):
        write_picture(file, ping_pong(pictures, number))
    return files


def _encoding(setup: Setup, source: Path, *options: str) -> Job:
    out = (source if source.is_dir() else source.parent).with_name("out")
    return lambda _: run_command("encode", source, "-o", out, *options, *model_option(setup))
