"""The sizes and bounds that a planner needs. Reading them loads no library."""

from roadcast.codec.profile import PROFILE_PIXELS

LEAST_STREAM_BYTES = 32
FRAMES_HELD = 12
"""Both ends hold this many frames, counting from when each was last coded or predicted from."""

# At a few kilobytes a frame, nothing finer than half size survives in a picture larger than this.
_FULL_SIZE_PIXELS = 640 * 480


def wants_half_size(height: int, width: int) -> bool:
    return height * width > _FULL_SIZE_PIXELS


def coded_pixels(height: int, width: int) -> float:
    """What a layered model works on, and so what its time and memory follow."""
    return height * width / (4 if wants_half_size(height, width) else 1)


def work_scale(height: int, width: int, layered: bool) -> float:
    """A frame's work against that of a profiled one. At 640x480, which is not halved, it is more."""
    return (4 * coded_pixels(height, width) if layered else height * width) / PROFILE_PIXELS
