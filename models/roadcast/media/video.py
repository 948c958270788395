"""Reading and writing video files."""

import struct
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import av
from typing_extensions import Self

from roadcast.media import unindexed
from roadcast.media.decoding import MOST_FRAMING_BYTES, ContainerDecoder, open_input, reason
from roadcast.media.encoding import ContainerEncoder
from roadcast.media.levels import Rgb
from roadcast.media.reading import DamageError, LazyFrame, SourceOptions, VideoError, check_fps, name_frames

VIDEO_SUFFIXES = frozenset(
    {".3gp", ".asf", ".avi", ".dav", ".flv", ".ivf", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg"}
    | {".mpg", ".mts", ".mxf", ".nut", ".ogv", ".ts", ".vob", ".webm", ".wmv", ".y4m"}
    | {".264", ".265", ".h264", ".h265", ".hevc", ".m2v", ".mjpeg", ".mjpg"}
)
_TS_PACKET_BYTES = (188, 192, 204)
_MATROSKA_SEGMENT = b"\x18\x53\x80\x67\x01"
"""Its mark, and that of a length in the seven bytes that follow."""
_FLV_FILE_SIZE = b"\x00\x08filesize\x00"
"""The key in its opening metadata, and the mark of the 8-byte float that follows."""
_TRIAL_UNITS = 40


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


def read_video(path: Path, options: SourceOptions) -> Iterator[LazyFrame]:
    """Every frame that can be read, and then a `DamageError` if that was not all."""
    try:
        cut_before_index = unindexed.lacks_index(path)
        lost_index = cut_before_index and not _index_suffices(path)
        with _without_index(path, options) if lost_index else _whole(path, options) as decoder:
            yield from decoder.frames()
            if not decoder.count:
                raise VideoError("it holds no frames that can be decoded")
            is_cut = cut_before_index or _is_cut_short(path, decoder)
    except (av.FFmpegError, OSError, VideoError) as error:
        raise VideoError(f"cannot read {path}: {reason(error)}") from None
    if is_cut or decoder.damaged:
        faults = [f"damaged at {name_frames(decoder.damaged)}"] if decoder.damaged else []
        faults += [f"cut short{', without its index' * lost_index}"] * is_cut
        raise DamageError(f"{path} is {' and '.join(faults)}; {decoder.count:,} frames were read")


def _index_suffices(path: Path) -> bool:
    """A cut may take only the end of the index, after the part for the video."""
    with suppress(av.FFmpegError, VideoError), _whole(path, SourceOptions()) as decoder:
        return 0 < decoder.stream.frames <= len(decoder.stream.index_entries)
    return False


@contextmanager
def _whole(path: Path, options: SourceOptions) -> Iterator[ContainerDecoder]:
    with open_input(str(path.absolute()), None, options.for_ffmpeg()) as container:
        yield ContainerDecoder(container, options)


@contextmanager
def _without_index(path: Path, options: SourceOptions) -> Iterator[ContainerDecoder]:
    @contextmanager
    def opened(
        settings: unindexed.TrackSettings, most_units: int | None = None
    ) -> Iterator[ContainerDecoder]:
        with tempfile.TemporaryDirectory() as folder:
            bare = Path(folder) / "bare"
            unindexed.write_bare_stream(path, settings, bare, most_units)
            with open_input(str(bare), settings.codec, {}) as container:
                yield ContainerDecoder(container, replace(options, fps=options.fps or settings.fps))

    def fits(settings: unindexed.TrackSettings) -> bool:
        with suppress(av.FFmpegError, VideoError), opened(settings, _TRIAL_UNITS) as trial:
            count = sum(1 for _ in trial.frames())
            return count > 0 and all(
                run.start >= count > 1 for run in trial.damaged
            )  # the last may be partial
        return False

    settings = next(filter(fits, unindexed.likely_settings(path)), None)
    if settings is None:
        raise VideoError(
            "it has no index, which a camera writes last. Put it in one folder with the camera's previous "
            "file, from which the settings can be taken"
        )
    with opened(settings) as decoder:
        yield decoder


def _is_cut_short(path: Path, decoder: ContainerDecoder) -> bool:
    """FFmpeg takes most cuts for the end, so the file's size is held against what it promises."""
    kind, size = decoder.format_name, path.stat().st_size
    ends_in_a_packet = size > decoder.end_byte + MOST_FRAMING_BYTES
    with path.open("rb") as file:
        head = file.read(1024)
    if kind == "mpegts":
        return all(size % each for each in _TS_PACKET_BYTES)
    if kind == "avi":
        return size < int.from_bytes(head[4:8], "little") < 2**32 - 1
    if kind == "flv" and _FLV_FILE_SIZE in head[:-8]:
        return bool(size < struct.unpack_from(">d", head.partition(_FLV_FILE_SIZE)[2])[0])
    if kind.startswith("matroska") and _MATROSKA_SEGMENT in head:
        start = head.index(_MATROSKA_SEGMENT) + len(_MATROSKA_SEGMENT) + 7
        promised = int.from_bytes(head[start - 7 : start], "big")
        return (
            ends_in_a_packet if promised == 2**56 - 1 else size - start < promised
        )  # all ones: not yet known
    if kind.startswith("mov") and (entries := decoder.stream.index_entries):
        last = entries[len(entries) - 1]
        return size < last.pos + last.size
    return kind == "yuv4mpegpipe" and ends_in_a_packet


class VideoWriter:
    """H.264 in the container that the suffix names.

    `size` is the width and height, by default the first frame's. Frames of another shape get black bars.
    """

    def __init__(
        self, path: Path, fps: float = 10.0, comment: str = "", size: tuple[int, int] | None = None
    ) -> None:
        check_fps(fps)
        container = av.open(str(path.absolute()), "w")
        container.metadata["comment"] = comment
        self._encoder = ContainerEncoder(
            container, "libx264", {"crf": "16", "preset": "superfast"}, fps, size
        )

    def write(self, rgb: Rgb, time_s: float | None = None) -> None:
        """Without `time_s`, a frame follows the one before at the writer's rate."""
        self._encoder.write(rgb, time_s)

    def close(self) -> None:
        self._encoder.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
