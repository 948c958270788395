"""One iterator of frames over a picture, a folder, a video, a bag, a pipe, a camera or a network stream."""

import math
import threading
import time
from collections.abc import Callable, Generator, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from roadcast.media.bags import is_bag
from roadcast.media.levels import Levels, Pixels
from roadcast.media.live import is_camera, is_live, live_frames, shown
from roadcast.media.newest import newest_frames
from roadcast.media.pictures import PictureError, Rgb, is_picture, list_files, read_pixels
from roadcast.media.pipes import is_pipe, piped_frames
from roadcast.media.reading import DamageError, LazyFrame, SourceOptions, VideoError, check_fps
from roadcast.media.video import is_video, read_video

if TYPE_CHECKING:
    from roadcast.v1.pictures_pb2 import Picture

STILLS_FPS = 10.0
_JITTER = 0.4
"""How far a live or stamped frame may stray from its camera's beat, as a share of the interval."""
OnSkip = Callable[[str], None]
Reader = Callable[[Path, SourceOptions], Iterator[LazyFrame]]


@dataclass(frozen=True)
class Frame:
    rgb: Rgb
    time_s: float
    """Since the first frame. It keeps rising across files, loops and reconnections."""
    name: str
    """A picture's stem, or a video's stem and frame number."""
    info: "Picture | None" = None
    """What a bag or a recording holds beside the pixels: capture time, calibration and so on."""
    captured_s: float | None = None
    """By `time.perf_counter`: when a live source captured it, or when a paced file played it."""


def frames(
    source: str,
    *,
    fps: float | None = None,
    paced: bool = False,
    loop: bool = False,
    on_skip: OnSkip | None = None,
    timeout_s: float = 5.0,
    stop: threading.Event | None = None,
    options: SourceOptions | None = None,
    readers: Mapping[str, Reader] | None = None,
) -> Generator[Frame, None, None]:
    """Frames of a path, a pipe (`-`), a camera (`0`, `/dev/video0`) or a stream (`rtsp://...`, `a.sdp`).

    fps: thins video to this rate, and spaces pictures (10 a second by default).
    paced: files play by their timestamps, and a slow consumer gets the newest frame, as from a camera.
    on_skip: told once of each bad file in a folder and of any damage, which are passed over. Without it,
        those are errors. A single file that gives no frame at all is always an error.
    timeout_s: the time without video after which a network stream is opened afresh.
    stop: set it from any thread to end the iteration.
    readers: for further kinds of file, by suffix.
    """
    if fps is not None:
        check_fps(fps)
    stop, options = stop or threading.Event(), options or SourceOptions()
    live, piped = is_live(source), "://" not in source and is_pipe(source)
    if (options.size or options.pixel_format) and not (piped or is_camera(source)):
        raise ValueError("--size and --pixel-format are for a camera or a pipe")
    if live or piped:
        faults = _Faults(on_skip, hold=False)
        read = (
            partial(piped_frames, source, options)
            if piped
            else partial(live_frames, source, options, timeout_s)
        )
        pending = _numbered(newest_frames(read, stop), "pipe" if piped else "live")
    else:
        path = Path(source)
        if not path.exists():
            raise ValueError(f"{shown(source)} is no file, folder, camera or URL")
        faults = _Faults(on_skip, hold=not _is_folder(path))
        files = _files(path, readers or {})
        pending = _from_first_readable(_play(files, options, 1 / (fps or STILLS_FPS), loop, faults), faults)
    if fps:
        pending = _thin(pending, fps)
    if paced and not (live or piped):
        pending = _pace(pending, stop)
    levels = Levels()
    try:
        for item in pending:
            if stop.is_set():
                return
            if (pixels := faults.load(item)) is not None:
                yield Frame(levels.rgb(pixels), item.time_s, item.name, item.info, item.captured_s)
    except DamageError as error:
        faults.report(error)


class _Faults:
    """Tells of each fault once. With `hold`, not before a frame has been read, as there may be none."""

    def __init__(self, on_skip: OnSkip | None, hold: bool) -> None:
        self.loaded = 0
        """Frames so far."""
        self.in_a_row = 0
        """Files and frames that could not be read, since the last frame that could."""
        self.held: list[ValueError] = []
        self._on_skip, self._hold = on_skip, hold
        self._told: set[str] = set()

    def load(self, frame: LazyFrame) -> Pixels | None:
        try:
            pixels = frame.load()
        except PictureError as error:
            self.report(error)
            return None
        except VideoError as error:  # it would be the same for each frame, and does not name the video
            self.report(VideoError(f"cannot read {frame.name.rpartition('-')[0]}: {error}"))
            return None
        self.loaded, self.in_a_row = self.loaded + 1, 0
        while self.held:
            self._tell(self.held.pop(0))
        return pixels

    def report(self, error: ValueError) -> None:
        self.in_a_row += not isinstance(error, DamageError)
        if self._hold and not self.loaded:
            self.held.append(error)
        else:
            self._tell(error)

    def _tell(self, error: ValueError) -> None:
        if self._on_skip is None:
            raise error
        if str(error) not in self._told:
            self._told.add(str(error))
            self._on_skip(str(error))


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not is_bag(path)


def _files(path: Path, readers: Mapping[str, Reader]) -> list[tuple[Path, Reader]]:
    files = list_files(path, is_bag) if _is_folder(path) else [path]
    paired = [(file, readers.get(file.suffix.lower()) or _reader(file)) for file in files]
    if _is_folder(path) and all(reader is _refuse for _, reader in paired):
        raise ValueError(f"{path} holds no pictures or videos")
    return paired


def _reader(file: Path) -> Reader:
    if is_bag(file):
        return _read_bag
    return _read_still if is_picture(file) else read_video if is_video(file) else _refuse


def _read_bag(file: Path, options: SourceOptions) -> Iterator[LazyFrame]:
    try:
        from roadcast.media.bags.cameras import read_bag
    except ModuleNotFoundError as error:  # which must not end the work on a folder's other files
        raise VideoError(
            f"cannot read {file}: {error.name} is not installed: pip install 'roadcast[bags]'"
        ) from None
    return read_bag(file, options)


def _read_still(file: Path, _: SourceOptions) -> Iterator[LazyFrame]:
    yield LazyFrame(partial(read_pixels, file), 0.0, file.stem)


def _refuse(file: Path, _: SourceOptions) -> Iterator[LazyFrame]:
    """FFmpeg would play even a text file."""
    raise VideoError(f"cannot read {file}: its suffix is that of no picture, video or bag")


def _numbered(pending: Iterator[LazyFrame], stem: str) -> Iterator[LazyFrame]:
    return (replace(item, name=item.name or f"{stem}-{index:06d}") for index, item in enumerate(pending))


def _play(
    files: list[tuple[Path, Reader]], options: SourceOptions, still_s: float, loop: bool, faults: _Faults
) -> Iterator[LazyFrame]:
    """The files one after another, on one time line."""
    start_s = 0.0
    while True:
        loaded_before = faults.loaded
        for file, reader in files:
            last_s, step_s = None, still_s
            try:
                for item in _numbered(reader(file, options), file.stem):
                    if last_s is not None:
                        step_s = item.time_s - last_s
                    last_s = item.time_s
                    yield replace(item, time_s=start_s + last_s)
            except VideoError as error:
                faults.report(error)
            if last_s is not None:
                start_s += last_s + step_s
        if faults.held:
            raise faults.held[0]
        if not loop:
            return
        if faults.loaded == loaded_before and faults.in_a_row >= len(files):
            raise ValueError("none of the files can be read")


def _from_first_readable(pending: Iterator[LazyFrame], faults: _Faults) -> Iterator[LazyFrame]:
    """Loads the first frame before any clock starts, since it may take far longer than the rest."""
    for item in pending:
        if (pixels := faults.load(item)) is not None:
            yield replace(item, load=partial(np.asarray, pixels))
            yield from pending


def _thin(pending: Iterator[LazyFrame], fps: float) -> Iterator[LazyFrame]:
    """The first frame of each 1/fps interval.

    A source near that rate must lose nothing to jitter, so a frame that is a little early counts for the
    next interval if this one already has its frame.
    """
    served, last_s = -1, -math.inf
    for item in pending:
        # Containers round timestamps, to a millisecond at worst.
        position = (item.time_s + 6e-4) * fps
        slack = _JITTER if (item.time_s - last_s) * fps > 1 - _JITTER else 0
        last_s = item.time_s
        if position + slack >= served + 1:
            served = max(served + 1, math.floor(position))
            yield item


def _pace(pending: Iterator[LazyFrame], stop: threading.Event) -> Iterator[LazyFrame]:
    """Each frame at its time, or the newest one that is due."""
    item = next(pending, None)
    start_s = time.perf_counter() - (item.time_s if item else 0)
    while item:
        # The clock is read before catching up: a video that decodes slower than it plays must still show.
        now_s = time.perf_counter() - start_s
        following = next(pending, None)
        while following and following.time_s <= now_s:
            item, following = following, next(pending, None)
        if stop.wait(start_s + item.time_s - time.perf_counter()):
            return
        yield replace(item, captured_s=time.perf_counter())
        item = following
