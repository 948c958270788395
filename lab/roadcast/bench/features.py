"""Each thing that the `Codec` class, the detector and the SDK can be asked, on each size."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from roadcast.bench import trips
from roadcast.bench.material import Size
from roadcast.bench.relay import Relay, with_relay
from roadcast.bench.results import Result, Row
from roadcast.bench.setup import Setup
from roadcast.bench.timing import Job, in_turn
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
        clip = next(setup.material.videos(size, _FRAMES))
        jobs = _codec_jobs(setup.codec, clip, size)
        if detector:
            jobs["detect"] = trips.over(clip, detector.detect)
        rows += _timed(setup, "classes", size, jobs, 1)
    return Result(rows + with_relay(setup, lambda relay: list(_through_sdk(setup, relay))))


def _focuses(size: Size) -> dict[str, Focus]:
    mask = np.zeros((size.height, size.width), bool)
    mask[size.height // 3 : -size.height // 3, size.width // 3 : -size.width // 3] = True
    boxes = np.array([[1, 1, 2, 2]], np.float32) / 3 * (*size, *size)
    return {"focus found": True, "no focus": False, "focus on boxes": boxes, "focus on a mask": mask}


def _codec_jobs(codec: Codec, clip: Sequence[Rgb], size: Size) -> dict[str, Job]:
    jobs = {
        f"encode, {name}": trips.over(clip, partial(codec.encode, depth=_DEPTH, focus=focus))
        for name, focus in _focuses(size).items()
    }
    stream, moving = codec.encode(clip[0], _DEPTH), trips.video(codec, clip, _DEPTH)
    jobs["encode to max_bytes"] = trips.over(clip, partial(codec.encode, max_bytes=2 * len(stream)))
    jobs["importance"] = trips.over(clip, codec.importance)
    jobs["decode"] = lambda _: codec.decode(stream)
    if codec.layered:
        jobs["decode the first layer"] = lambda _: codec.decode(stream, 1)
    return jobs | {
        "video encode": moving.encode,
        "video decode": moving.decode,
        "x265 stills, both ways": trips.x265(clip),
        "x265 video, both ways": trips.x265(clip, predicting=True),
    }


def _through_sdk(setup: Setup, relay: Relay) -> Iterator[Row]:
    for size in setup.sizes:
        [rgb] = setup.material.pictures("day", size, 1)
        for encoding in _WATCHED:
            with relay.watching(encoding) as send:
                publish = partial(send, depth=_DEPTH)
                jobs = {f"publish raw, watch {encoding}": trips.over([rgb], publish)}
                if encoding == "none":
                    jobs["publish jpeg, watch none"] = trips.over([picture_bytes(rgb, "jpeg")], publish)
                    for name, focus in list(_focuses(size).items())[2:]:
                        jobs[f"publish with {name}"] = trips.over([rgb], partial(publish, focus=focus))
                yield from _timed(setup, "SDK", size, jobs, 0.05 * len(jobs))


def _timed(setup: Setup, interface: str, size: Size, jobs: Mapping[str, Job], share: float) -> list[Row]:
    case: Row = {"interface": interface, "size": str(size)}
    return [
        {**case, "feature": name, "runs": len(times.wall_ms), **times.columns("time")}
        for name, times in in_turn(jobs, setup.effort.times(share)).items()
    ]
