"""The test material: pictures or clips, read as segments that a codec codes in turn."""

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
SEGMENT_FRAMES = CLIP_FPS
_ROUNDING_S = 6e-4  # Matroska and others round a frame's time to the millisecond


def digest(array: NDArray[np.generic]) -> str:
    return f"{array.shape}{hashlib.sha256(np.ascontiguousarray(array).data).hexdigest()}"


@dataclass(frozen=True)
class SourceFrame:
    name: str
    rgb: Rgb
    labels: Labels | None = None
    position: int = 0
    """Frames since its clip began, or last changed size."""

    @cached_property
    def digest(self) -> str:
        return digest(self.rgb)


Segment = Sequence[SourceFrame]
"""One picture, or one second of a clip: the unit that is coded, cached and resampled."""


@dataclass(frozen=True)
class Material:
    segments: Callable[[], Iterator[Segment]]
    """Reads afresh at each call, so that only one segment is in memory."""
    names: tuple[tuple[str, ...], ...]
    """The frames of each segment."""
    class_names: tuple[str, ...]
    """Empty without labels."""
    is_video: bool

    def sample(self, count: int) -> Iterator[Segment]:
        """Up to `count` segments, evenly spread."""
        step = max(1, len(self.names) // count)
        return itertools.islice(self.segments(), step // 2, step * count, step)


def read_material(sources: Sequence[Path], split: str = "val", limit: int | None = None) -> Material:
    """A data set or folder, with `limit` pictures spread evenly; or clips, `limit` frames of each."""
    clips = [clip for source in sources for clip in _clips_in(source)]
    if clips:
        for source in sources:
            if list_pictures(source) if source.is_dir() else not is_video(source):
                raise ValueError(f"{source} brings pictures among clips: evaluate the two apart")
        names = tuple(tuple(frame.name for frame in segment) for segment in _clip_segments(clips, limit))
        return Material(lambda: _clip_segments(clips, limit), names, (), is_video=True)
    if len(sources) != 1:
        raise ValueError("name one data set or folder, or any number of clips")
    dataset = read_dataset(sources[0], split, limit=limit)
    return Material(
        lambda: ([SourceFrame(one.path.stem, read_picture(one.path), one.labels)] for one in dataset),
        tuple((Path(path).stem,) for path in dataset.paths),
        dataset.class_names,
        is_video=False,
    )


def _clips_in(source: Path) -> list[Path]:
    if (source / "data.yaml").is_file():
        return []
    return [path for path in (list_files(source) if source.is_dir() else [source]) if is_video(path)]


def _clip_segments(clips: Sequence[Path], limit: int | None) -> Iterator[Segment]:
    for clip in clips:
        kept = itertools.islice(_at_ticks(frames(str(clip))), limit)
        for _, same_size in itertools.groupby(kept, _shape):
            numbered = (SourceFrame(one.name, one.rgb, None, index) for index, one in enumerate(same_size))
            while segment := list(itertools.islice(numbered, SEGMENT_FRAMES)):
                yield segment


def _at_ticks(clip: Iterator[Frame]) -> Iterator[Frame]:
    """The frame on show at each tenth of a second, none twice."""
    for frame, following in itertools.pairwise(itertools.chain(clip, [None])):
        assert frame is not None
        tick_s = math.ceil((frame.time_s - _ROUNDING_S) * CLIP_FPS) / CLIP_FPS
        if tick_s < (following.time_s - _ROUNDING_S if following else frame.time_s + _ROUNDING_S):
            yield frame


def _shape(frame: Frame) -> tuple[int, ...]:
    return frame.rgb.shape
