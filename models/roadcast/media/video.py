"""Video files to and from RGB arrays."""

from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import Self

import av
import numpy as np
from av.container import InputContainer
from av.video.reformatter import ColorRange, Colorspace

from roadcast.codec.stream import MAX_PIXELS, size_fault
from roadcast.media.pictures import Rgb

VIDEO_SUFFIXES = frozenset(
    {".264", ".265", ".avi", ".flv", ".h264", ".h265", ".hevc", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4"}
    | {".mpeg", ".mpg", ".mts", ".ts", ".webm", ".wmv", ".y4m"}
)
_TIME_BASE = Fraction(1, 90_000)


class VideoError(ValueError):
    """The video cannot be read or written; the message names it and says why."""


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


def read_video(path: Path) -> Iterator[tuple[float, av.VideoFrame]]:
    """Each frame with its time since the first. Frames are not yet RGB, since many are dropped unseen."""
    try:
        with av.open(str(path.absolute())) as container:
            start_s, time_s = None, 0.0
            for index, frame in enumerate(decoded_frames(container)):
                if frame.time is None:  # a bare H.264 or H.265 stream
                    time_s = float(index / (container.streams.video[0].guessed_rate or 25))
                else:
                    if (
                        start_s is None or frame.time - start_s < time_s
                    ):  # joined recordings restart the clock
                        start_s = frame.time - time_s
                    time_s = frame.time - start_s
                yield time_s, frame
    except (av.FFmpegError, VideoError) as error:
        raise VideoError(f"cannot read {path}: {reason(error)}") from None


def decoded_frames(container: InputContainer, *, skip_damage: bool = False) -> Iterator[av.VideoFrame]:
    stream = container.streams.best("video")
    if not isinstance(stream, av.VideoStream) or stream.codec_context is None:
        raise VideoError("it holds no video")
    stream.codec_context.options["max_pixels"] = str(MAX_PIXELS)
    count = 0
    for packet in container.demux(stream):
        try:
            frames = packet.decode()
        except av.InvalidDataError:
            if skip_damage:
                continue
            raise VideoError(f"it is damaged or cut short after {count} frames") from None
        for frame in frames:
            if fault := size_fault(frame.width, frame.height):
                raise VideoError(fault)
            count += 1
            yield frame
    if not count:
        raise VideoError("it holds no frames")


def upright_rgb(frame: av.VideoFrame) -> Rgb:
    rgb = frame.to_ndarray(format="rgb24", threads=1)
    return np.ascontiguousarray(np.rot90(rgb, round(frame.rotation / 90)), np.uint8)


def reason(error: Exception) -> str:
    """FFmpeg's own text for an error would repeat the address, with any password in it."""
    return str(error.strerror if isinstance(error, av.FFmpegError) else error)


class VideoWriter:
    """H.264 in the container that the suffix names, at the size of the first frame."""

    def __init__(self, path: Path, fps: float = 10.0, comment: str = "") -> None:
        if not 0 < fps <= 1000:
            raise ValueError(f"fps must be above 0 and at most 1000, not {fps}")
        self._container = av.open(str(path.absolute()), "w")
        self._container.metadata["comment"] = comment
        rate = Fraction(fps).limit_denominator(1001)
        self._stream = self._container.add_stream("libx264", rate, {"crf": "16", "preset": "veryfast"})
        self._stream.codec_context.time_base = _TIME_BASE
        self._step = round(1 / (rate * _TIME_BASE))
        self._pts: int | None = None

    def write(self, rgb: Rgb, time_s: float | None = None) -> None:
        """Without `time_s`, a frame follows the one before at the writer's rate."""
        stream = self._stream
        if self._pts is None:
            stream.height, stream.width = rgb.shape[:2]
            stream.pix_fmt = "yuv444p" if stream.width % 2 or stream.height % 2 else "yuv420p"
            # Untagged, each player would guess the colour matrix from the size.
            stream.codec_context.colorspace = Colorspace.ITU709
            stream.codec_context.color_range = ColorRange.MPEG
            self._pts = round((time_s or 0) / _TIME_BASE)
        elif time_s is None:
            self._pts += self._step
        else:
            self._pts = max(self._pts + 1, round(time_s / _TIME_BASE))
        frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(rgb), format="rgb24").reformat(
            stream.width,
            stream.height,
            stream.pix_fmt,
            dst_colorspace=Colorspace.ITU709,
            dst_color_range=ColorRange.MPEG,
        )
        frame.pts, frame.time_base = self._pts, _TIME_BASE
        self._container.mux(stream.encode(frame))

    def close(self) -> None:
        if self._pts is not None:
            self._container.mux(self._stream.encode())
        self._container.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
