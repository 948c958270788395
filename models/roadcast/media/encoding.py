"""RGB frames into an open FFmpeg container."""

from fractions import Fraction

import av
import numpy as np
from av.container import OutputContainer
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter

from roadcast.media.levels import Rgb

_TIME_BASE = Fraction(1, 90_000)


class ContainerEncoder:
    """All frames get one size, the first one's unless it is given. Those of another shape get black bars."""

    def __init__(
        self,
        container: OutputContainer,
        codec: str,
        options: dict[str, str],
        fps: float,
        size: tuple[int, int] | None = None,
    ) -> None:
        rate = Fraction(fps).limit_denominator(1001)
        stream = container.add_stream(codec, rate, options)
        assert isinstance(stream, av.VideoStream)
        stream.codec_context.time_base = _TIME_BASE
        self._container, self._stream, self._size = container, stream, size
        self._is_raw = codec == "rawvideo"
        self._scaler = VideoReformatter()
        self._step = round(1 / (rate * _TIME_BASE))
        self._pts: int | None = None

    def write(self, rgb: Rgb, time_s: float | None = None) -> None:
        """Without `time_s`, a frame follows the one before at the encoder's rate."""
        context = self._stream.codec_context
        if self._pts is None:
            self._configure(*(self._size or (rgb.shape[1], rgb.shape[0])))
            self._pts = round((time_s or 0) / _TIME_BASE)
        elif time_s is None:
            self._pts += self._step
        else:
            self._pts = max(self._pts + 1, round(time_s / _TIME_BASE))
        frame = _frame(_letterboxed(rgb, context.width, context.height))
        if not self._is_raw:
            frame = self._scaler.reformat(
                frame,
                format=context.pix_fmt,
                dst_colorspace=Colorspace.ITU709,
                dst_color_range=ColorRange.MPEG,
                threads=1,
            )
        frame.pts, frame.time_base = self._pts, _TIME_BASE
        self._container.mux(self._stream.encode(frame))

    def close(self) -> None:
        with self._container:
            if self._pts is not None:
                self._container.mux(self._stream.encode())

    def _configure(self, width: int, height: int) -> None:
        context = self._stream.codec_context
        context.width, context.height = width, height
        if self._is_raw:
            context.pix_fmt = "rgb24"
        else:
            context.pix_fmt = "yuv444p" if width % 2 or height % 2 else "yuv420p"
            # Untagged, each player would guess the colour matrix from the size.
            context.colorspace = Colorspace.ITU709
            context.color_range = ColorRange.MPEG


def _frame(rgb: Rgb) -> av.VideoFrame:
    return av.VideoFrame.from_ndarray(np.ascontiguousarray(rgb), format="rgb24")


def _letterboxed(rgb: Rgb, width: int, height: int) -> Rgb:
    if rgb.shape[:2] == (height, width):
        return rgb
    scale = min(height / rgb.shape[0], width / rgb.shape[1])
    rows, columns = (max(round(side * scale), 1) for side in rgb.shape[:2])
    top, left = (height - rows) // 2, (width - columns) // 2
    canvas = np.zeros((height, width, 3), np.uint8)
    canvas[top : top + rows, left : left + columns] = _frame(rgb).to_ndarray(
        width=columns, height=rows, threads=1
    )
    return canvas
