"""The codec's profile, as both ends apply it to a frame of any size."""

from dataclasses import replace

from roadcast.codec.picture import work_scale
from roadcast.codec.profile import size_scale
from roadcast.radio import Menu

_FIXED_SHARE = 0.05
"""Of a profiled time, what even a one-pixel frame costs. Without it, one would pass for a very slow host."""


def menu_for(profiled: Menu, height: int, width: int, detail: float = 1.0) -> Menu:
    """`detail` is the frame's bytes over those of a profiled frame of its size."""
    work = work_scale(height, width, profiled.layered)
    size = size_scale(height, width)
    menu = profiled.scaled(size * detail, time=_FIXED_SHARE + (1 - _FIXED_SHARE) * work)
    return replace(menu, cut_unit_bytes=profiled.cut_unit_bytes * size)
