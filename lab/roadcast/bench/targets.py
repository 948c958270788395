"""The speeds that roadcast holds itself to, each beside what it is compared with."""

import os
import time
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from roadcast.bench import round_trips
from roadcast.bench.inputs import Size
from roadcast.bench.processes import resident_mb
from roadcast.bench.results import Check
from roadcast.bench.sdk_path import SdkPath, with_sdk_path
from roadcast.bench.setup import Setup
from roadcast.bench.timing import Job, Times, time_interleaved
from roadcast.client import Receipt
from roadcast.codec import Codec
from roadcast.codec.inter.video import KEY_INTERVAL
from roadcast.evaluation.nac.study import read_maps, sweep
from roadcast.media.pictures import Rgb
from roadcast.perception import Detector, DetectorError
from roadcast.perception.detections import MIN_SCORE
from roadcast.perception.yolo.calibration import quantize
from roadcast.service import tuning

_DEPTH = 4
_SHARE_OF_X265 = {4: 0.4, 16: 1.0}
_SMALL, _SMALL_SHARE = Size(320, 240), 0.5
_SHARE_OF_ONE_THREAD, _SHARE_OF_ULTRALYTICS = 0.8, 0.35
_ONE_CORE = 1.05
"""CPU time over wall time that still counts as one thread."""
_NAC = {"encode": (5.5, 20), "decode": (39.0, 100)}
"""Microseconds an index of the authors' coder, and how many times as fast ours must be."""
_ADDED_MS = 3.0
_LARGER = 3
"""In each direction: 4K against 720p."""


def stills(setup: Setup) -> list[Check]:
    pictures = setup.inputs.pictures("day", setup.size)
    ours = {depth: round_trips.stills(setup.codec, pictures, depth) for depth in _SHARE_OF_X265}
    jobs: dict[object, Job] = dict(ours.items())
    jobs["x265"] = round_trips.x265(pictures)
    times = time_interleaved(jobs, setup.timing.scaled(4))
    peer = times["x265"]
    return [
        *(
            _against(f"Encode plus decode at depth {depth}", times[depth], "x265", peer, share)
            for depth, share in _SHARE_OF_X265.items()
        ),
        Check(
            "Cores that x265 kept busy",
            peer.cores,
            at_most=_ONE_CORE,
            detail=f"roadcast {times[_DEPTH].cores:.2f}",
        ),
    ]


def small(setup: Setup) -> list[Check]:
    pictures = setup.inputs.pictures("day", _SMALL)
    jobs = {"ours": round_trips.stills(setup.codec, pictures, _DEPTH), "x265": round_trips.x265(pictures)}
    times = time_interleaved(jobs, setup.timing)
    return [
        _against(f"A {_SMALL} still at depth {_DEPTH}", times["ours"], "x265", times["x265"], _SMALL_SHARE)
    ]


def threads(setup: Setup) -> list[Check]:
    clip = next(setup.inputs.videos(setup.size))
    codecs = {count: Codec.load(setup.model, threads=count) for count in (1, 2)}
    for codec in codecs.values():
        codec.warm_up()
    checks = []
    for what, trip in (("A still", round_trips.stills), ("A frame of video", round_trips.video)):
        times = time_interleaved(
            {count: trip(each, clip, _DEPTH) for count, each in codecs.items()}, setup.timing
        )
        ratio, detail = times[2].mean_ms / times[1].mean_ms, f"{times[2]} against {times[1]}"
        checks.append(Check(f"{what} on two threads", ratio, "of one", _SHARE_OF_ONE_THREAD, detail=detail))
    return checks


def video(setup: Setup) -> list[Check]:
    """Only the frames that each side predicted count, so neither is charged for its key frames."""
    what, ours, peer = f"A predicted frame at depth {_DEPTH}", Times(), Times()
    predicted, between_keys = list[bool](), list[bool]()
    for clip in setup.inputs.videos(setup.size, max(round(KEY_INTERVAL * setup.timing.seconds), 3)):
        trip, peer_trip = (
            round_trips.video(setup.codec, clip, _DEPTH),
            round_trips.x265(clip, predicting=True),
        )
        if not predicted:
            setup.codec.warm_up()
        for number in range(len(clip)):
            ours.add(trip, number)
            peer.add(peer_trip, number)
        predicted += trip.predicted
        between_keys += [number % KEY_INTERVAL > 0 for number in range(len(clip))]
    if not any(predicted):
        return [Check(what, None, "of x265 video", 1, detail="the model predicted no frame")]
    return [_against(what, ours.only(predicted), "x265 video", peer.only(between_keys), 1)]


def detection(setup: Setup) -> list[Check]:
    """As the file stands, and in 8 bits with ranges from the pictures that are timed."""
    what = "Detection, with pre- and post-processing"
    if not (setup.detector and setup.weights):
        detail = "give --detector and its --weights"
        return [Check(what, None, "of ultralytics", _SHARE_OF_ULTRALYTICS, detail=detail)]
    import torch

    from roadcast.training.detector import load_yolo

    pictures, given = setup.inputs.pictures("day", setup.size), Detector.load(setup.detector)
    as_bgr = [np.ascontiguousarray(rgb[..., ::-1]) for rgb in pictures]
    predict = partial(load_yolo(setup.weights).predict, conf=MIN_SCORE, device="cpu", verbose=False)
    predict(as_bgr[0])
    torch.set_num_threads(1)  # only now, since the first prediction sets its own count
    detectors, quick, refused = {what: given}, "The same after roadcast detector quantize", []
    try:
        detectors[quick] = _in_eight_bits(given, pictures)
    except (ValueError, DetectorError) as error:
        refused.append(Check(quick, None, "of ultralytics", _SHARE_OF_ULTRALYTICS, detail=str(error)))
    jobs = {name: round_trips.each_of(pictures, each.detect) for name, each in detectors.items()}
    times = time_interleaved(jobs | {"peer": round_trips.each_of(as_bgr, predict)}, setup.timing.scaled(2))
    timed = [
        _against(name, times[name], "ultralytics", times["peer"], _SHARE_OF_ULTRALYTICS) for name in jobs
    ]
    return timed + refused


def _in_eight_bits(detector: Detector, pictures: list[Rgb]) -> Detector:
    with TemporaryDirectory() as scratch:
        quantize(detector, pictures, file := Path(scratch, "quick.onnx"))
        return Detector.load(file)


def nac(setup: Setup) -> list[Check]:
    """The authors' coder is not run here: its times are those measured on the same file."""
    checks, figures = list[Check](), dict[str, float]()
    if setup.indices:
        [row] = sweep(read_maps(setup.indices), [2], [0.1], neighbours=False).rows
        figures = {"encode": row.encode_us, "decode": row.decode_us}
    for way, (theirs_us, factor) in _NAC.items():
        ours_us, detail = figures.get(way), "give --indices"
        if ours_us:
            detail = f"{theirs_us / ours_us:.0f} times as fast as the authors' recorded {theirs_us:g} µs"
        checks.append(Check(f"NAC alone, to {way}", ours_us, "µs an index", theirs_us / factor, None, detail))
    return checks


def overhead(setup: Setup) -> list[Check]:
    clip, kinds = next(setup.inputs.videos(setup.size)), (False, True)[: 1 + setup.codec.predicts]
    return with_sdk_path(
        setup, lambda sdk_path: [_overhead(setup, clip, sdk_path, predict) for predict in kinds]
    )


def _overhead(setup: Setup, clip: list[Rgb], sdk_path: SdkPath, predict: bool) -> Check:
    """A pair of timings for each frame, kept if both sides coded it in the way that was asked for."""
    trip, encoder = round_trips.stills(setup.codec, clip, _DEPTH), setup.codec.video_encoder()
    if predict:
        trip = round_trips.RoundTrip(
            clip, partial(encoder.encode, depth=_DEPTH), setup.codec.video_decoder().decode
        )
    receipts: list[Receipt] = []
    with sdk_path.watching("none") as send:
        jobs: dict[str, Job] = {
            "live": round_trips.each_of(
                clip, lambda rgb: receipts.append(send(rgb, _DEPTH, predict=predict))
            ),
            "pause": lambda _: time.sleep(0.3 / setup.fps),  # the services finish, as between frames
            "bare": trip,
            # A sender does this between frames too, so it must not pad the bare time.
            "reference": lambda _: encoder.prepare(trip.streams[-1]),
        }
        times = time_interleaved(jobs, setup.timing.scaled(2))
    alike = [each.predicted == bare == predict for each, bare in zip(receipts, trip.predicted, strict=True)]
    what = f"SDK publish to picture, over encode plus decode: {'predicted' if predict else 'stills'}"
    if not any(alike[1:]):
        return Check(what, None, "ms", _ADDED_MS, detail="the sender predicted no frame")
    live, bare = times["live"].only(alike[1:]), times["bare"].only(alike[1:])
    detail = f"{live} against {bare}, {len(live.wall_ms)} frames"
    return Check(what, live.minus(bare).median_ms, "ms", _ADDED_MS, detail=detail)


def scaling(setup: Setup) -> list[Check]:
    sizes = small, large = setup.size, Size(*(side * _LARGER for side in setup.size))
    pictures = {size: setup.inputs.pictures("day", size, 6) for size in sizes}
    jobs = {size: round_trips.stills(setup.codec, pictures[size], _DEPTH) for size in sizes}
    times = time_interleaved(jobs, setup.timing)
    with get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        memory_mb = {size: pool.apply(_working_mb, (setup.model, pictures[size][0])) for size in sizes}
    return [
        Check(
            f"{large} against {small}: time",
            times[large].median_ms / times[small].median_ms,
            "times",
            _LARGER**2,
            detail=f"{times[large]} against {times[small]}",
        ),
        Check(
            f"{large} against {small}: memory",
            memory_mb[large] / memory_mb[small],
            "times",
            _LARGER**2,
            detail=f"{memory_mb[large]:.0f} MB against {memory_mb[small]:.0f}, above a loaded codec",
        ),
    ]


def _working_mb(model: Path | None, rgb: Rgb) -> float:
    """For a new process: how far a round trip lifts its peak."""
    codec = Codec.load(model)
    codec.decode(codec.encode(rgb[:16, :16], _DEPTH))
    tuning.after_warm_up()  # or a small frame would fit unseen into what loading had freed
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
    before_mb = resident_mb(os.getpid())
    codec.decode(codec.encode(rgb, _DEPTH))
    return max(resident_mb(os.getpid(), peak=True) - before_mb, rgb.nbytes / 1e6)


def _against(what: str, ours: Times, name: str, peer: Times, share: float) -> Check:
    """By means: every other predicted frame does more work, and a median would stand for one kind."""
    detail = f"{ours} against {peer}, {len(ours.wall_ms)} frames"
    if max(ours.cores, peer.cores) > _ONE_CORE:
        detail += f"; NOT on one core each: {ours.cores:.2f} and {peer.cores:.2f}"
    return Check(what, ours.mean_ms / peer.mean_ms, f"of {name}", share, detail=detail)
