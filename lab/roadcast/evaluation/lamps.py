"""Lamps: small saturated spots of any hue, such as signals, indicators, brake lights and beacons."""

import colorsys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum

import cv2
import numpy as np

from roadcast.evaluation.patches import Colour, Patch, compact_blobs, ellipse, scale
from roadcast.media.pictures import Rgb

LAMP_COLOURS = {
    "red": (255, 40, 30),
    "amber": (255, 170, 20),
    "green": (30, 230, 130),
    "blue": (40, 80, 255),
    "violet": (180, 50, 255),
}

# These define the measure, which docs/reference/evaluation.md describes. None is fitted to a codec.
_COLOURED_SPAN, _WRONG_DEGREES, _DARK_LEVEL = 45, 22, 80
_DISC_SIDE, _HOUSING_SIDE, _HOUSING_RGB = 8, 64, (20, 20, 20)
_HOUSING_ROWS = (0.05, 0.45)
_SPOT_SPAN, _SPOT_BRIGHTNESS, _SPOT_PIXELS, _SPOT_LONGEST_SIDE = 60, 130, 20, 40


class Reading(Enum):
    RIGHT = "right"
    WRONG = "lit, and shown in another hue"
    MISSED = "lit, and shown without colour"
    LINGERING = "dark, and shown lit"


@dataclass(frozen=True)
class Lamp(Patch):
    """The patch is its middle."""

    colour: Colour | None
    """None while it is dark."""

    def reads(self, rgb: Rgb) -> Reading:
        shown = self.mean(rgb)
        is_coloured = np.ptp(shown) > _COLOURED_SPAN
        if self.colour is None:
            return Reading.LINGERING if is_coloured or shown.max() > _DARK_LEVEL else Reading.RIGHT
        if not is_coloured:
            return Reading.MISSED
        turn = abs(colorsys.rgb_to_hsv(*shown)[0] - colorsys.rgb_to_hsv(*self.colour)[0])
        return Reading.WRONG if 360 * min(turn, 1 - turn) > _WRONG_DEGREES else Reading.RIGHT


def paint_lamps(bare: Rgb, colours: Sequence[Colour | None], seed: int = 0) -> tuple[Rgb, list[Lamp]]:
    """A row of discs on dark housings, or none if there is no room. `seed` decides their places."""
    (rows, columns), random = bare.shape[:2], np.random.default_rng(seed)
    disc_side, side = (round(length * scale(bare)) for length in (_DISC_SIDE, _HOUSING_SIDE))
    room = columns // len(colours)
    if room < side or not disc_side:
        return bare, []
    rgb, lamps, rim = bare.copy(), [], (side - disc_side) // 2
    for index, colour in enumerate(colours):
        x = index * room + int(random.integers(room - side + 1))
        y = int(random.uniform(*_HOUSING_ROWS) * rows)
        rgb[y : y + side, x : x + side] = _HOUSING_RGB
        disc = ellipse(x + rim, y + rim, disc_side, disc_side)
        rgb[disc.box][disc.mask] = colour or _HOUSING_RGB
        lamps.append(Lamp(disc.box, _middle(disc).mask, colour))
    return rgb, lamps


def find_lamps(rgb: Rgb) -> Iterator[Lamp]:
    """Bright spots that are far more saturated than what lies around them."""
    red, green, blue = cv2.split(rgb)
    highest, lowest = np.maximum(np.maximum(red, green), blue), np.minimum(np.minimum(red, green), blue)
    longest = round(_SPOT_LONGEST_SIDE * scale(rgb))
    excess = cv2.morphologyEx(highest - lowest, cv2.MORPH_TOPHAT, np.ones((longest | 1,) * 2, np.uint8))
    lit = (excess > _SPOT_SPAN) & (highest > _SPOT_BRIGHTNESS)
    for spot in map(_middle, compact_blobs(lit, _SPOT_PIXELS * scale(rgb) ** 2)):
        colour = spot.mean(rgb)
        # Two hues side by side may average to grey.
        if max(spot.mask.shape) <= longest and np.ptp(colour) > _SPOT_SPAN:
            yield Lamp(spot.box, spot.mask, tuple(colour))


def _middle(spot: Patch) -> Patch:
    """The pixels that lie more than half as deep inside it as the deepest."""
    padded = np.pad(spot.mask, 1).view(np.uint8)
    depths = cv2.distanceTransform(padded, cv2.DIST_L2, cv2.DIST_MASK_PRECISE)[1:-1, 1:-1]
    return Patch(spot.box, depths > depths.max() / 2)
