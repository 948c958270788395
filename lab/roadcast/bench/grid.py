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

from roadcast.bench import trips
from roadcast.bench.material import Size, to_and_fro
from roadcast.bench.processes import command_lines, model_option, run_command
from roadcast.bench.relay import Relay, with_relay
from roadcast.bench.results import Result, Row
from roadcast.bench.setup import Setup
from roadcast.bench.timing import Job, Times, in_turn
from roadcast.media.pictures import Rgb, write_picture

_PICTURES = 8
_DEMO_FRAMES_PER_S = 10


def codec(setup: Setup) -> Result:
    rows: list[Row] = []
    for case, pictures in _cases(setup):
        ours = {depth: trips.stills(setup.codec, pictures, depth) for depth in setup.depths}
        peer = trips.x265(pictures)
        jobs: dict[object, Job] = {"x265": peer}
        for depth, trip in ours.items():
            jobs |= {(depth, "encode"): trip.encode, (depth, "decode"): trip.decode}
        times = in_turn(jobs, setup.effort)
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
    def measure(relay: Relay) -> Iterator[Row]:
        with relay.watching("raw") as send:
            for case, pictures in _cases(setup):
                jobs: dict[object, Job] = {}
                for depth in setup.depths:
                    jobs[depth, "sdk"] = trips.over(pictures, partial(send, depth=depth))
                    jobs[depth, "codec"] = trips.stills(setup.codec, pictures, depth)
                times = in_turn(jobs, setup.effort.times(0.5))
                for depth in setup.depths:
                    live, bare = times[depth, "sdk"], times[depth, "codec"]
                    yield (
                        case
                        | {"depth": depth, "runs": len(live.wall_ms)}
                        | live.columns("publish_to_pixels")
                        | bare.columns("codec")
                        | {"added_ms": live.over(bare).median_ms}
                    )

    return Result(with_relay(setup, lambda relay: list(measure(relay))))


def commands(setup: Setup) -> Result:
    """One run of each command for each depth. With one job, a file's time lies between two printed lines."""
    rows: list[Row] = []
    with TemporaryDirectory() as scratch:
        folder, cases = Path(scratch, "in"), list[Row]()
        folder.mkdir()
        write_picture(folder / "0-first.jpg", setup.material.pictures("day", setup.sizes[0], 1)[0])
        for index, (case, pictures) in enumerate(_cases(setup), 1):
            cases.append(case)
            for number in range(setup.effort.least_rounds):
                write_picture(folder / f"{index}-{number}.jpg", to_and_fro(pictures, number))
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
        yield {"size": str(size), "picture": kind}, setup.material.pictures(kind, size, _PICTURES)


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
    count = max(round(setup.effort.seconds * _DEMO_FRAMES_PER_S / 2), setup.effort.least_rounds)
    with TemporaryDirectory() as folder:
        for number, rgb in enumerate(next(setup.material.videos(size, count))):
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
