"""Each thing that the `Codec` class, the detector and the SDK can be asked, on each size."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from roadcast.bench import round_trips
from roadcast.bench.inputs import Size
from roadcast.bench.results import Result, Row
from roadcast.bench.sdk_path import SdkPath, with_sdk_path
from roadcast.bench.setup import Setup
from roadcast.bench.timing import Job, time_interleaved
from roadcast.client.calls import Encoding
from roadcast.codec import Codec
from roadcast.codec.focus.importance import Focus
from roadcast.media.pictures import Rgb, picture_bytes
from roadcast.perception import Detector

_DEPTH = 4
_FRAMES = 10
_WATCHED: tuple[Encoding, ...] = ("none", "raw", "jpeg", "png")


def features(setup: Setup) -> Result:
    detector = Detector.load(setup.detector) if setup.detector else None
    rows: list[Row] = []
    for size in setup.sizes:
        clip = next(setup.inputs.videos(size, _FRAMES))
        jobs = _codec_jobs(setup.codec, clip, size)
        if detector:
            jobs["detect"] = round_trips.each_of(clip, detector.detect)
        rows += _timed(setup, "classes", size, jobs, 1)
    return Result(rows + with_sdk_path(setup, lambda sdk_path: list(_through_sdk(setup, sdk_path))))


def _focuses(size: Size) -> dict[str, Focus]:
    mask = np.zeros((size.height, size.width), bool)
    mask[size.height // 3 : -size.height // 3, size.width // 3 : -size.width // 3] = True
    boxes = np.array([[1, 1, 2, 2]], np.float32) / 3 * (*size, *size)
    return {"focus found": True, "no focus": False, "focus on boxes": boxes, "focus on a mask": mask}


def _codec_jobs(codec: Codec, clip: Sequence[Rgb], size: Size) -> dict[str, Job]:
    jobs = {
        f"encode, {name}": round_trips.each_of(clip, partial(codec.encode, depth=_DEPTH, focus=focus))
        for name, focus in _focuses(size).items()
    }
    stream, moving = codec.encode(clip[0], _DEPTH), round_trips.video(codec, clip, _DEPTH)
    jobs["encode to max_bytes"] = round_trips.each_of(clip, partial(codec.encode, max_bytes=2 * len(stream)))
    jobs["importance"] = round_trips.each_of(clip, codec.importance)
    jobs["decode"] = lambda _: codec.decode(stream)
    if codec.layered:
        jobs["decode the first layer"] = lambda _: codec.decode(stream, 1)
    return jobs | {
        "video encode": moving.encode,
        "video decode": moving.decode,
        "x265 stills, both ways": round_trips.x265(clip),
        "x265 video, both ways": round_trips.x265(clip, predicting=True),
    }


def _through_sdk(setup: Setup, sdk_path: SdkPath) -> Iterator[Row]:
    for size in setup.sizes:
        [rgb] = setup.inputs.pictures("day", size, 1)
        for encoding in _WATCHED:
            with sdk_path.watching(encoding) as send:
                publish = partial(send, depth=_DEPTH)
                jobs = {f"publish raw, watch {encoding}": round_trips.each_of([rgb], publish)}
                if encoding == "none":
                    jobs["publish jpeg, watch none"] = round_trips.each_of(
                        [picture_bytes(rgb, "jpeg")], publish
                    )
                    for name, focus in list(_focuses(size).items())[2:]:
                        jobs[f"publish with {name}"] = round_trips.each_of(
                            [rgb], partial(publish, focus=focus)
                        )
                yield from _timed(setup, "SDK", size, jobs, 0.05 * len(jobs))


def _timed(setup: Setup, interface: str, size: Size, jobs: Mapping[str, Job], share: float) -> list[Row]:
    case: Row = {"interface": interface, "size": str(size)}
    return [
        {**case, "feature": name, "runs": len(times.wall_ms), **times.columns("time")}
        for name, times in time_interleaved(jobs, setup.timing.scaled(share)).items()
    ]
