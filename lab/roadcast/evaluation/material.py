"""The frames to be judged, in runs that a codec codes together."""

import hashlib
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from roadcast.media.dataset import read_dataset
from roadcast.media.labels import Labels
from roadcast.media.pictures import Rgb, list_files, list_pictures, read_picture
from roadcast.media.sources import Frame, frames
from roadcast.media.video import is_video

CLIP_FPS = 10
KEY_INTERVAL = 10
_ROUNDING_S = 6e-4


def digest(array: NDArray[np.generic]) -> str:
    return f"{array.shape}{hashlib.sha256(np.ascontiguousarray(array).data).hexdigest()}"


@dataclass(frozen=True)
class Shot:
    name: str
    rgb: Rgb
    labels: Labels | None = None

    @cached_property
    def digest(self) -> str:
        return digest(self.rgb)


Run = Sequence[Shot]
"""One picture, or a second of a clip that starts with a key frame."""


@dataclass(frozen=True)
class Material:
    runs: Callable[[], Iterator[Run]]
    """Reads afresh at each call, so that only one run is in memory."""
    names: tuple[tuple[str, ...], ...]
    """The frames of each run."""
    class_names: tuple[str, ...]
    """Empty without labels."""
    is_video: bool


def read_material(sources: Sequence[Path], split: str = "val", limit: int | None = None) -> Material:
    """A data set or folder, with `limit` pictures spread evenly; or clips, `limit` frames of each."""
    clips = [clip for source in sources for clip in _clips_in(source)]
    if clips:
        for source in sources:
            if list_pictures(source) if source.is_dir() else not is_video(source):
                raise ValueError(f"{source} brings pictures among clips: evaluate the two apart")
        names = tuple(tuple(shot.name for shot in run) for run in _clip_runs(clips, limit))
        return Material(lambda: _clip_runs(clips, limit), names, (), is_video=True)
    if len(sources) != 1:
        raise ValueError("name one data set or folder, or any number of clips")
    dataset = read_dataset(sources[0], split, limit=limit)
    return Material(
        lambda: ([Shot(sample.path.stem, read_picture(sample.path), sample.labels)] for sample in dataset),
        tuple((Path(path).stem,) for path in dataset.paths),
        dataset.class_names,
        is_video=False,
    )


def _clips_in(source: Path) -> list[Path]:
    if (source / "data.yaml").is_file():
        return []
    return [path for path in (list_files(source) if source.is_dir() else [source]) if is_video(path)]


def _clip_runs(clips: Sequence[Path], limit: int | None) -> Iterator[Run]:
    for clip in clips:
        kept = itertools.islice(_at_ticks(frames(str(clip))), limit)
        for _, same_size in itertools.groupby(kept, _shape):
            shots = (Shot(frame.name, frame.rgb) for frame in same_size)
            while run := list(itertools.islice(shots, KEY_INTERVAL)):
                yield run


def _at_ticks(clip: Iterator[Frame]) -> Iterator[Frame]:
    """The frame on show at each tenth of a second, none twice."""
    for frame, following in itertools.pairwise(itertools.chain(clip, [None])):
        assert frame is not None
        tick_s = math.ceil((frame.time_s - _ROUNDING_S) * CLIP_FPS) / CLIP_FPS
        if tick_s < (following.time_s - _ROUNDING_S if following else frame.time_s + _ROUNDING_S):
            yield frame


def _shape(frame: Frame) -> tuple[int, ...]:
    return frame.rgb.shape
