"""Reading and writing video files."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import av
from typing_extensions import Self

from roadcast.media.decoding import ContainerDecoder, open_input, reason
from roadcast.media.encoding import ContainerEncoder
from roadcast.media.levels import Rgb
from roadcast.media.reading import DamageError, LazyFrame, SourceOptions, VideoError, check_fps, name_frames

VIDEO_SUFFIXES = frozenset(
    {".3gp", ".asf", ".avi", ".dav", ".flv", ".ivf", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg"}
    | {".mpg", ".mts", ".mxf", ".nut", ".ogv", ".ts", ".vob", ".webm", ".wmv", ".y4m"}
    | {".264", ".265", ".h264", ".h265", ".hevc", ".m2v", ".mjpeg", ".mjpg"}
)
_TS_PACKET_BYTES = (188, 192, 204)
_MATROSKA_SEGMENT = b"\x18\x53\x80\x67"


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


def read_video(path: Path, options: SourceOptions) -> Iterator[LazyFrame]:
    """Every frame that can be read, and then a `DamageError` if that was not all."""
    try:
        with open_input(str(path.absolute()), None, options.for_ffmpeg()) as container:
            decoder = ContainerDecoder(container)
            for packet in chain(decoder.packets(), [None]):
                yield from decoder.decode(packet)
            if not decoder.count:
                raise VideoError("it holds no frames that can be decoded")
            is_cut = _is_cut_short(path, container.format.name, decoder.stream)
    except (av.FFmpegError, VideoError) as error:
        cause = "it has no index, which a camera writes last" if _lacks_index(path) else reason(error)
        raise VideoError(f"cannot read {path}: {cause}") from None
    if is_cut or decoder.damaged:
        faults = [f"damaged at {name_frames(decoder.damaged)}"] if decoder.damaged else []
        faults += ["cut short"] * is_cut
        raise DamageError(f"{path} is {' and '.join(faults)}; {decoder.count:,} frames were read")


def _is_cut_short(path: Path, format_name: str, stream: av.VideoStream) -> bool:
    """FFmpeg takes most cuts for the end, so the file's size is held against what it promises."""
    size = path.stat().st_size
    if format_name == "mpegts":
        return all(size % each for each in _TS_PACKET_BYTES)
    with path.open("rb") as file:
        head = file.read(256)
    if format_name == "avi":
        return size < int.from_bytes(head[4:8], "little") < 2**32 - 1
    if format_name.startswith("matroska") and _MATROSKA_SEGMENT + b"\1" in head:
        start = head.index(_MATROSKA_SEGMENT) + len(_MATROSKA_SEGMENT) + 8
        return size - start < int.from_bytes(head[start - 7 : start], "big") < 2**56 - 1  # all ones: unknown
    if format_name.startswith("mov") and (entries := stream.index_entries):
        last = entries[len(entries) - 1]
        return size < last.pos + last.size
    return False


def _lacks_index(path: Path) -> bool:
    """Whether it is an MP4 or MOV file whose boxes end before a whole `moov`."""
    if not path.is_file():
        return False
    position, size = 0, path.stat().st_size
    with path.open("rb") as file:
        if file.read(8)[4:] != b"ftyp":
            return False
        while position < size:
            file.seek(position)
            head = file.read(16)
            length = int.from_bytes(head[8:] if head[:4] == b"\0\0\0\1" else head[:4], "big")
            position += length if length >= 8 else size
            if head[4:8] == b"moov":
                return position > size
    return True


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
        self._encoder = ContainerEncoder(container, "libx264", {"crf": "16", "preset": "veryfast"}, fps, size)

    def write(self, rgb: Rgb, time_s: float | None = None) -> None:
        """Without `time_s`, a frame follows the one before at the writer's rate."""
        self._encoder.write(rgb, time_s)

    def close(self) -> None:
        self._encoder.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
