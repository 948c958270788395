"""The codec's profile, as both ends apply it to a frame of any size."""

from dataclasses import replace

from roadcast.codec.picture import work_scale
from roadcast.codec.profile import size_scale
from roadcast.radio import Menu

_FIXED_SHARE = 0.05
"""Of a profiled time, what even a one-pixel frame costs. Without it, one would pass for a very slow host."""
PREDICTED_DECODING = 0.4
"""Of a still's time to decode, a predicted frame's. It runs no network: 0.3 on slow CPUs, 0.5 on fast."""


def menu_for(
    profiled: Menu, height: int, width: int, detail: float = 1.0, *, predicted: bool = False
) -> Menu:
    """`detail` is the frame's bytes over those of a profiled frame of its size."""
    work = work_scale(height, width, profiled.layered)
    size = size_scale(height, width)
    menu = profiled.scaled(size * detail, time=_FIXED_SHARE + (1 - _FIXED_SHARE) * work)
    decode_ms = menu.decode_ms * (PREDICTED_DECODING if predicted else 1)
    return replace(menu, decode_ms=decode_ms, cut_unit_bytes=profiled.cut_unit_bytes * size)
