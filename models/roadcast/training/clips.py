"""Stretches of real video, and runs of frames from them, varied so that a few clips go a long way."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice, takewhile
from pathlib import Path

import cv2
import numpy as np

from roadcast.codec.picture import Rgb
from roadcast.media.pictures import list_files
from roadcast.media.sources import frames
from roadcast.media.video import is_video

_RATES = (10, 10, 10, 5, 15)
"""Frames a second."""
_MOST_ZOOM = 1.35
_LATEST_START = 600
"""In frames. Getting further into a clip would take longer than learning from it."""
_MOST_SET_ASIDE_S = 10
"""Of each video. Every run that is taken from the rest has to decode this part first."""


@dataclass(frozen=True)
class Clip:
    """A video, or a stretch of it."""

    path: Path
    start_s: float = 0.0
    end_s: float = math.inf

    def pictures(self, fps: float) -> Iterator[Rgb]:
        """At least one, however short the stretch."""
        count = 0
        for frame in takewhile(lambda each: each.time_s < self.end_s, frames(str(self.path), fps=fps)):
            if frame.time_s >= self.start_s:
                count += 1
                yield frame.rgb
        if not count:
            yield next(frame.rgb for frame in frames(str(self.path)) if frame.time_s >= self.start_s)


def find_videos(source: Path) -> list[Path]:
    """The video that `source` is, or those in that folder."""
    if not source.exists():
        raise ValueError(f"{source} does not exist")
    return [file for file in (list_files(source) if source.is_dir() else [source]) if is_video(file)]


def read_clips(sources: Sequence[Path]) -> tuple[list[Clip], list[Clip]]:
    """As `split_videos`, of sources that must each be a video or hold some."""
    found = {source: find_videos(source) for source in sources}
    if empty := [source for source, videos in found.items() if not videos]:
        raise ValueError(f"{empty[0]} is no video, nor a folder that holds any")
    return split_videos(list(chain(*found.values())))


def split_videos(videos: Sequence[Path]) -> tuple[list[Clip], list[Clip]]:
    """Those to learn from, and those set aside: every tenth, or with fewer, the first fifth of each."""
    for video in videos:
        if len(list(islice(frames(str(video)), 2))) < 2:
            raise ValueError(f"{video} holds fewer than two frames")
    if aside := videos[9::10]:
        return [Clip(video) for video in videos if video not in aside], list(map(Clip, aside))
    splits = {video: _first_fifth_s(video) for video in videos}
    return [Clip(*split) for split in splits.items()], [Clip(video, 0, at) for video, at in splits.items()]


def _first_fifth_s(video: Path) -> float:
    times = (frame.time_s for frame in frames(str(video)))
    start = [next(times), next(times), *takewhile(lambda time_s: time_s < 5 * _MOST_SET_ASIDE_S, times)]
    return start[math.ceil(len(start) / 5)]


def clip_runs(clips: Sequence[Clip], length: int, rng: np.random.Generator) -> Iterator[list[Rgb]]:
    """Without end. Each clip has a turn in each round, and goes on where it stopped."""
    starts = dict.fromkeys(clips, 0)
    while True:
        for index in rng.permutation(len(clips)):
            clip = clips[index]
            pictures = clip.pictures(rng.choice(_RATES))
            run = list(islice(pictures, starts[clip], starts[clip] + length))
            starts[clip] = (starts[clip] + length) % _LATEST_START * (len(run) == length)
            if run:
                yield _varied(run, rng)


def _varied(run: list[Rgb], rng: np.random.Generator) -> list[Rgb]:
    """Cropped, mirrored, and in other colours and contrast."""
    size = np.array(run[0].shape[:2])
    kept = np.ceil(size / rng.uniform(1, _MOST_ZOOM)).astype(int)
    (top, left), way = rng.integers(size - kept + 1), rng.choice([1, -1])
    saturation, contrast = rng.uniform(0.8, 1.8), rng.uniform(0.8, 1.3)
    colours = contrast * (saturation * np.eye(3) + (1 - saturation) / 3)
    colours = colours[rng.permutation(3)] if rng.random() < 0.25 else colours
    matrix = np.column_stack([colours, np.full(3, 128 * (1 - contrast))])
    windows = (rgb[top : top + kept[0], left : left + kept[1]] for rgb in run)
    return [
        np.asarray(cv2.transform(cv2.flip(each, 1) if way < 0 else each, matrix), np.uint8)
        for each in windows
    ]
