"""One iterator of frames over a picture, a folder, a video, a camera or a network stream."""

import itertools
import math
import threading
import time
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from roadcast.media.live import is_live, live_frames, shown
from roadcast.media.pictures import PictureError, Rgb, is_picture, list_files, read_picture
from roadcast.media.video import VideoError, is_video, read_video, upright_rgb

STILLS_FPS = 10.0
OnSkip = Callable[[str], None]


@dataclass(frozen=True)
class Frame:
    rgb: Rgb
    time_s: float
    """Since the first frame. It keeps rising across files, loops and reconnections."""
    name: str
    """A picture's stem, or a video's stem and frame number."""


@dataclass(frozen=True)
class _Pending:
    """A frame whose pixels cost nothing unless it is kept."""

    load: Callable[[], Rgb]
    time_s: float
    name: str


def frames(
    source: str,
    *,
    fps: float | None = None,
    paced: bool = False,
    loop: bool = False,
    on_skip: OnSkip | None = None,
    timeout_s: float = 5.0,
    stop: threading.Event | None = None,
) -> Generator[Frame, None, None]:
    """Frames of a path, a camera (`0`, `/dev/video0`) or a URL (`rtsp://...`).

    fps: thins video to this rate, and spaces pictures (10 a second by default).
    paced: files play by their timestamps, and a slow consumer gets the newest frame, as from a camera.
    on_skip: told once of each bad file in a folder, which is passed over. Without it, that is an error.
    timeout_s: the silence after which a network stream is opened afresh.
    stop: set it from any thread to end the iteration.
    """
    if fps is not None and not 0 < fps <= 1000:
        raise ValueError(f"fps must be above 0 and at most 1000, not {fps}")
    stop = stop or threading.Event()
    path = Path(source)
    live = is_live(source) and not (source.isdigit() and path.exists())
    skip = _Skipper(on_skip if not live and path.is_dir() else None)
    if live:
        pending: Iterator[_Pending] = (
            _Pending(partial(upright_rgb, frame), time_s, f"live-{index:06d}")
            for index, (time_s, frame) in enumerate(live_frames(source, timeout_s, stop))
        )
    else:
        pending = _play(_files(path), 1 / (fps or STILLS_FPS), loop, skip)
    if fps:
        pending = _thin(pending, fps)
    if paced and not live:
        pending = _pace(pending, stop)
    for item in pending:
        if stop.is_set():
            return
        try:
            rgb = item.load()
        except PictureError as error:
            skip(error)
        else:
            yield Frame(rgb, item.time_s, item.name)


class _Skipper:
    def __init__(self, on_skip: OnSkip | None) -> None:
        self._on_skip = on_skip
        self.told: set[str] = set()

    def __call__(self, error: ValueError) -> None:
        if self._on_skip is None:
            raise error
        if str(error) not in self.told:
            self.told.add(str(error))
            self._on_skip(str(error))


def _files(path: Path) -> list[Path]:
    if not path.exists():
        raise ValueError(f"{shown(str(path))} is no file, folder, camera or URL")
    files = list_files(path) if path.is_dir() else [path]
    if path.is_dir() and not any(is_picture(file) or is_video(file) for file in files):
        raise ValueError(f"{path} holds no pictures or videos")
    return files


def _play(files: list[Path], still_s: float, loop: bool, skip: _Skipper) -> Iterator[_Pending]:
    start_s = 0.0
    for _ in itertools.count() if loop else range(1):
        for file in files:
            last_s, step_s = None, still_s
            try:
                for item in _file_frames(file):
                    if last_s is not None:
                        step_s = item.time_s - last_s
                    last_s = item.time_s
                    yield replace(item, time_s=start_s + last_s)
            except VideoError as error:
                skip(error)
            if last_s is not None:
                start_s += last_s + step_s
        if loop and len(skip.told) >= len(files):
            raise ValueError("none of the files can be read")


def _file_frames(file: Path) -> Iterator[_Pending]:
    if is_picture(file):
        yield _Pending(partial(read_picture, file), 0.0, file.stem)
    elif is_video(file):
        for index, (time_s, frame) in enumerate(read_video(file)):
            yield _Pending(partial(upright_rgb, frame), time_s, f"{file.stem}-{index:06d}")
    else:  # FFmpeg would play even a text file
        raise VideoError(f"cannot read {file}: its suffix is that of no picture or video")


def _thin(pending: Iterator[_Pending], fps: float) -> Iterator[_Pending]:
    """The first frame of each 1/fps interval."""
    # Containers round timestamps, to a millisecond at worst.
    for _, group in itertools.groupby(pending, lambda item: math.floor((item.time_s + 6e-4) * fps)):
        yield next(group)


def _pace(pending: Iterator[_Pending], stop: threading.Event) -> Iterator[_Pending]:
    item = next(pending, None)
    start_s = time.monotonic()
    while item:
        # The clock is read before catching up: a video that decodes slower than it plays must still show.
        now_s = time.monotonic() - start_s
        following = next(pending, None)
        while following and following.time_s <= now_s:
            item, following = following, next(pending, None)
        if stop.wait(start_s + item.time_s - time.monotonic()):
            return
        yield item
        item = following
