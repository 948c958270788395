"""The codec's profile, as both ends apply it to a frame of any size."""

from roadcast.codec.profile import PROFILE_PIXELS
from roadcast.radio import Menu

_FIXED_SHARE = 0.05
"""Of a profiled time, what even a one-pixel frame costs. Without it, one would pass for a very slow host."""


def menu_for(profiled: Menu, pixels: int, detail: float = 1.0) -> Menu:
    """`detail` is the frame's bytes for each pixel, over those of the profiled frames."""
    area = pixels / PROFILE_PIXELS
    return profiled.scaled(size=area * detail, time=_FIXED_SHARE + (1 - _FIXED_SHARE) * area)
