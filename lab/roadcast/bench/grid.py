"""Each interface on each size, depth and kind of picture."""

import json
import time
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from roadcast.bench import round_trips
from roadcast.bench.inputs import Size, ping_pong
from roadcast.bench.processes import command_lines, model_option, run_command
from roadcast.bench.results import Result, Row
from roadcast.bench.sdk_path import SdkPath, with_sdk_path
from roadcast.bench.setup import Setup
from roadcast.bench.timing import Job, Times, time_interleaved
from roadcast.media.pictures import Rgb, write_picture

_PICTURES = 8
_DEMO_FRAMES_PER_S = 10


def codec(setup: Setup) -> Result:
    rows: list[Row] = []
    for case, pictures in _cases(setup):
        ours = {depth: round_trips.stills(setup.codec, pictures, depth) for depth in setup.depths}
        peer = round_trips.x265(pictures)
        jobs: dict[object, Job] = {"x265": peer}
        for depth, trip in ours.items():
            jobs |= {(depth, "encode"): trip.encode, (depth, "decode"): trip.decode}
        times = time_interleaved(jobs, setup.timing)
        for depth, trip in ours.items():
            encode, decode = times[depth, "encode"], times[depth, "decode"]
            both_ms = float(np.median(np.add(encode.wall_ms, decode.wall_ms)))
            rows.append(
                case
                | {"depth": depth, "runs": len(encode.wall_ms), "bytes": trip.mean_bytes}
                | encode.columns("encode")
                | decode.columns("decode")
                | times["x265"].columns("x265")
                | {"share_of_x265": both_ms / times["x265"].median_ms}
            )
    return Result(rows)


def sdk(setup: Setup) -> Result:
    def measure(sdk_path: SdkPath) -> Iterator[Row]:
        with sdk_path.watching("raw") as send:
            for case, pictures in _cases(setup):
                jobs: dict[object, Job] = {}
                for depth in setup.depths:
                    jobs[depth, "sdk"] = round_trips.each_of(pictures, partial(send, depth=depth))
                    jobs[depth, "codec"] = round_trips.stills(setup.codec, pictures, depth)
                times = time_interleaved(jobs, setup.timing.scaled(0.5))
                for depth in setup.depths:
                    live, bare = times[depth, "sdk"], times[depth, "codec"]
                    yield (
                        case
                        | {"depth": depth, "runs": len(live.wall_ms)}
                        | live.columns("publish_to_pixels")
                        | bare.columns("codec")
                        | {"added_ms": live.minus(bare).median_ms}
                    )

    return Result(with_sdk_path(setup, lambda sdk_path: list(measure(sdk_path))))


def commands(setup: Setup) -> Result:
    """One run of each command for each depth. With one job, a file's time lies between two printed lines."""
    rows: list[Row] = []
    with TemporaryDirectory() as scratch:
        folder, cases = Path(scratch, "in"), list[Row]()
        folder.mkdir()
        write_picture(folder / "0-first.jpg", setup.inputs.pictures("day", setup.sizes[0], 1)[0])
        for index, (case, pictures) in enumerate(_cases(setup), 1):
            cases.append(case)
            for number in range(setup.timing.least_rounds):
                write_picture(folder / f"{index}-{number}.jpg", ping_pong(pictures, number))
        for depth in setup.depths:
            coded, decoded = Path(scratch, f"coded-{depth}"), Path(scratch, "decoded")
            encode = _by_case("encode", folder, "-o", coded, f"--depth={depth}", *model_option(setup))
            decode = _by_case("decode", coded, "-o", decoded, *model_option(setup))
            rows += [
                case
                | {"depth": depth, "runs": len(encode[index].wall_ms)}
                | encode[index].columns("jpeg_to_stream")
                | decode[index].columns("stream_to_png")
                for index, case in enumerate(cases, 1)
            ]
    return Result(sorted(rows, key=lambda row: cases.index({key: row[key] for key in cases[0]})))


def demo(setup: Setup) -> Result:
    """A run is slow to start, so: each size at the middle depth, and each depth at the targets' size."""
    middle = setup.depths[len(setup.depths) // 2]
    size = setup.size if setup.size in setup.sizes else setup.sizes[0]
    runs = dict.fromkeys([*product(setup.sizes, [middle]), *product([size], setup.depths)])
    return Result([_demo_run(setup, *run) for run in runs])


def _cases(setup: Setup) -> Iterator[tuple[Row, list[Rgb]]]:
    for size, kind in product(setup.sizes, setup.kinds):
        yield {"size": str(size), "picture": kind}, setup.inputs.pictures(kind, size, _PICTURES)


def _by_case(*arguments: object) -> dict[int, Times]:
    times: dict[int, Times] = defaultdict(Times)
    last_s = time.perf_counter()
    for line in command_lines(*arguments, "--jobs=1"):
        now_s = time.perf_counter()
        index = int(Path(line.rpartition(": ")[0]).name.partition("-")[0])
        times[index].wall_ms.append((now_s - last_s) * 1000)
        last_s = now_s
    return times


def _demo_run(setup: Setup, size: Size, depth: int) -> Row:
    count = max(round(setup.timing.seconds * _DEMO_FRAMES_PER_S / 2), setup.timing.least_rounds)
    with TemporaryDirectory() as folder:
        for number, rgb in enumerate(next(setup.inputs.videos(size, count))):
            write_picture(Path(folder, f"{number}.jpg"), rgb)
        options = [f"--source={folder}", f"--frames={count}", f"--depth={depth}", *model_option(setup)]
        options += ["--receivers=1", "--link=direct", "--deadline-ms=60000", "--detector=none", "--json"]
        started_s = time.perf_counter()
        summary = json.loads(run_command("demo", *options))
    return {
        "size": str(size),
        "depth": depth,
        "frames": summary["frames_published"],
        "decoded": summary["frames_decoded"],
        "bytes": summary["mean_bytes"],
        "latency_ms": summary["median_latency_ms"],
        "latency_p99": summary["p99_latency_ms"],
        "whole_run_s": time.perf_counter() - started_s,
    }
