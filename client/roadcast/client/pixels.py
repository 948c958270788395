"""The layouts of raw pixels that a sender takes. The sender converts them, so the SDK needs only NumPy."""

from typing import Literal, NamedTuple

from roadcast.v1 import sender_pb2

PixelFormat = Literal["rgb", "bgr", "grey", "rgba", "bgra", "nv12", "nv21", "i420", "yuyv", "uyvy"]
YuvCoding = Literal["bt601", "bt709", "bt601-full", "bt709-full"]
"""The colour matrix, and the range: limited (Y from 16 to 235) unless it is named full."""


class PixelLayout(NamedTuple):
    channels: int
    """The length of an array's third axis."""
    subsampling: tuple[int, int] = (1, 1)
    """Colour is sampled once in this many columns and rows."""

    @property
    def is_yuv(self) -> bool:
        return self.subsampling != (1, 1)

    @property
    def rows_per_row(self) -> float:
        """In 4:2:0, the colour planes follow the picture as half as many rows again."""
        return 1.5 if self.subsampling == (2, 2) else 1

    def shape(self, width: int, height: int) -> tuple[int, int, int] | None:
        """The array that holds such a picture; None if the colour samples do not divide it."""
        if width % self.subsampling[0] or height % self.subsampling[1]:
            return None
        return int(height * self.rows_per_row), width, self.channels

    def __str__(self) -> str:
        height = "height" if self.rows_per_row == 1 else "1.5 height"
        even = {(1, 1): "", (2, 1): ", with an even width", (2, 2): ", with even sides"}[self.subsampling]
        return f"{height} x width{f' x {self.channels}' * (self.channels > 1)}{even}"


LAYOUTS: dict[str, PixelLayout] = {
    "rgb": PixelLayout(3),
    "bgr": PixelLayout(3),
    "grey": PixelLayout(1),
    "rgba": PixelLayout(4),
    "bgra": PixelLayout(4),
    "nv12": PixelLayout(1, (2, 2)),
    "nv21": PixelLayout(1, (2, 2)),
    "i420": PixelLayout(1, (2, 2)),
    "yuyv": PixelLayout(2, (2, 1)),
    "uyvy": PixelLayout(2, (2, 1)),
}


def yuv_code(coding: YuvCoding) -> sender_pb2.YuvCoding.ValueType:
    return sender_pb2.YuvCoding.Value(f"YUV_CODING_{coding.upper().replace('-', '_')}")
