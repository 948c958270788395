"""The test material: pictures or clips, read as segments that a codec codes in turn."""

import hashlib
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from roadcast.media.dataset import read_dataset
from roadcast.media.labels import Labels
from roadcast.media.pictures import Rgb, list_files, list_pictures, read_picture
from roadcast.media.sources import Frame, frames
from roadcast.media.video import is_video

CLIP_FPS = 10
SEGMENT_FRAMES = 10 * CLIP_FPS
"""A longer clip is cut into streams of this length, since a stream is held in memory."""
_ROUNDING_S = 6e-4  # Matroska and others round a frame's time to the millisecond


def digest(array: NDArray[np.generic]) -> str:
    return f"{array.shape}{hashlib.sha256(np.ascontiguousarray(array).data).hexdigest()}"


@dataclass(frozen=True)
class SourceFrame:
    name: str
    rgb: Rgb
    labels: Labels | None = None
    is_scored: bool = True
    """If not, only its bytes count."""

    @cached_property
    def digest(self) -> str:
        return digest(self.rgb)


Segment = Sequence[SourceFrame]
"""One picture, or up to 10 s of a clip: the unit that is coded, cached and resampled."""


def scored(segment: Segment) -> list[SourceFrame]:
    return [frame for frame in segment if frame.is_scored]


@dataclass(frozen=True)
class Material:
    segments: Callable[[], Iterator[Segment]]
    """Reads afresh at each call, so that only one segment is in memory."""
    names: tuple[tuple[str, ...], ...]
    """The frames of each segment."""
    class_names: tuple[str, ...] = ()
    """Empty without labels."""
    clips: tuple[Path, ...] = ()
    """The clip of each segment. Empty for pictures."""

    @property
    def is_video(self) -> bool:
        return bool(self.clips)

    def sample(self, count: int) -> Iterator[Segment]:
        """Up to `count` segments, evenly spread."""
        step = max(1, len(self.names) // count)
        return itertools.islice(self.segments(), step // 2, step * count, step)


def read_material(
    sources: Sequence[Path],
    split: str = "val",
    limit: int | None = None,
    *,
    height: int | None = None,
    score_every: int = 1,
) -> Material:
    """A data set or folder, with `limit` pictures spread evenly; or clips, `limit` frames of each.

    Everything is scaled to `height` rows if that is given. `score_every` thins the scored frames of clips.
    """
    if clips := [clip for source in sources for clip in _clips_in(source)]:
        for source in sources:
            if list_pictures(source) if source.is_dir() else not is_video(source):
                raise ValueError(f"{source} brings pictures among clips: evaluate the two apart")
        read = partial(_clip_segments, limit=limit, score_every=score_every)
        listed = [(clip, tuple(one.name for one in part)) for clip in clips for part in read(clip, None)]
        return Material(
            lambda: (segment for clip in clips for segment in read(clip, height)),
            tuple(names for _, names in listed),
            clips=tuple(clip for clip, _ in listed),
        )
    if len(sources) != 1:
        raise ValueError("name one data set or folder, or any number of clips")
    dataset = read_dataset(sources[0], split, limit=limit)
    return Material(
        lambda: (
            [SourceFrame(one.path.stem, _scaled(read_picture(one.path), height), one.labels)]
            for one in dataset
        ),
        tuple((Path(path).stem,) for path in dataset.paths),
        dataset.class_names,
    )


def _clips_in(source: Path) -> list[Path]:
    if (source / "data.yaml").is_file():
        return []
    return [path for path in (list_files(source) if source.is_dir() else [source]) if is_video(path)]


def _clip_segments(clip: Path, height: int | None, limit: int | None, score_every: int) -> Iterator[Segment]:
    kept = itertools.islice(_at_ticks(frames(str(clip))), limit)
    for _, same_size in itertools.groupby(kept, _shape):
        while segment := [
            SourceFrame(one.name, _scaled(one.rgb, height), is_scored=index % score_every == 0)
            for index, one in enumerate(itertools.islice(same_size, SEGMENT_FRAMES))
        ]:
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


def _scaled(rgb: Rgb, height: int | None) -> Rgb:
    if height is None or height == len(rgb):
        return rgb
    size = max(1, round(rgb.shape[1] * height / len(rgb))), height
    method = cv2.INTER_AREA if height < len(rgb) else cv2.INTER_CUBIC
    return np.asarray(cv2.resize(rgb, size, interpolation=method), np.uint8)
