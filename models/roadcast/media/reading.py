"""What the readers of every kind of source share."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from roadcast.media.levels import Pixels

if TYPE_CHECKING:
    from roadcast.client.pixels import YuvCoding
    from roadcast.v1.pictures_pb2 import Picture

_MOST_RANGES_NAMED = 20


class VideoError(ValueError):
    """The video cannot be read or written; the message names it and says why."""


class DamageError(VideoError):
    """Part of a source is lost. It is raised after all of the frames that could be read."""


@dataclass(frozen=True)
class SourceOptions:
    """What a source cannot say for itself."""

    size: tuple[int, int] | None = None
    """Width and height: asked of a camera, or those of bare pixels in a pipe."""
    pixel_format: str | None = None
    """By FFmpeg's name, such as mjpeg for a camera or bgr24 in a pipe."""
    fps: float | None = None
    """Asked of a camera, or the rate of video that has no timestamps."""
    topic: str | None = None
    """Which camera of a bag or a recording."""
    yuv: "YuvCoding | None" = None
    """The colour matrix and range of YUV pixels, in place of any that the source names."""

    def __post_init__(self) -> None:
        if self.fps is not None:
            check_fps(self.fps)

    def for_ffmpeg(self, format_option: str = "pixel_format") -> dict[str, str]:
        options = {
            "video_size": self.size and "{}x{}".format(*self.size),
            format_option: self.pixel_format,
            "framerate": self.fps,
        }
        return {name: str(value) for name, value in options.items() if value}


@dataclass(frozen=True)
class LazyFrame:
    """A frame whose pixels cost nothing unless it is kept."""

    load: Callable[[], Pixels]
    time_s: float
    name: str = ""
    info: "Picture | None" = None
    """What a bag or a recording holds beside the pixels: capture time, calibration and so on."""
    captured_s: float | None = None
    """For a live source, the moment of capture by `time.perf_counter`."""


def check_fps(fps: float) -> None:
    if not 0 < fps <= 1000:
        raise ValueError(f"fps must be above 0 and at most 1000, not {fps}")


def name_frames(runs: Iterable[range]) -> str:
    """Such as `frames 13-20, 31`. The runs are in order, and may touch."""
    joined: list[range] = []
    for run in runs:
        if joined and run.start <= joined[-1].stop:
            joined[-1] = range(joined[-1].start, max(run.stop, joined[-1].stop))
        else:
            joined.append(run)
    names = [f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in joined[:_MOST_RANGES_NAMED]]
    more = f" and {sum(map(len, joined[len(names) :])):,} more" if joined[len(names) :] else ""
    return f"frame{'s' * (sum(map(len, joined)) > 1)} {', '.join(names)}{more}"
