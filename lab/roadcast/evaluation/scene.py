"""What a driver must see besides vehicles and people: lamps, colours, lane marks, obstacles and signs.

Each `stage_` function paints something into a segment. Code the painted frames, then ask each `Staged`
what its decoded picture kept. Sizes are pixels at 720 rows, and scale with the picture.
"""

import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import cv2
import numpy as np
from numpy.typing import NDArray

from roadcast.evaluation.lamps import LAMP_COLOURS, Lamp, Reading, find_lamps, paint_lamps
from roadcast.evaluation.material import CLIP_FPS
from roadcast.evaluation.measures import psnr_db
from roadcast.evaluation.patches import Box, Mask, Patch, compact_blobs, ellipse, grown, scale
from roadcast.media.labels import Labels
from roadcast.media.pictures import Rgb

OBSTACLE_COLOURS = {"tyre": (25, 25, 25), "carton": (150, 110, 70), "cone": (240, 100, 20)}

# These thresholds define the measures in docs/reference/evaluation.md. None is fitted to a codec.
_BLINK_FRAMES = 4  # lit for so many and dark for as many: 75 flashes a minute, like an indicator
_AREA_SIDE, _AREA_OFF = 64, 6
_ROAD_ROWS, _ROAD_COLUMNS, _BOX_MARGIN = (0.55, 0.85), (1 / 6, 5 / 6), 8
_RIDGE_WIDTH, _RIDGE_HEIGHT, _MARK_PIXELS = 41, 35, 300
_OBSTACLE_SIZE, _OBSTACLE_CONTRAST = (20, 14), 60
_AHEAD_ROWS, _AHEAD_COLUMNS = (0.58, 0.75), (0.35, 0.65)
_OBSTACLE_ROWS_A_FRAME = 2
_PLACES_TRIED = 12
_SIGN_SIDES, _SIGN_SATURATION, _SIGN_BRIGHTNESS = (24, 200), 110, 70


class Tally(NamedTuple):
    """Both add over frames, and a measure is the first over the second."""

    total: float
    samples: int


class Staged(Protocol):
    @property
    def rgb(self) -> Rgb:
        """The frame to be coded."""

    def kept(self, decoded: Rgb) -> dict[str, Tally]: ...


@dataclass(frozen=True)
class PaintedLamps:
    rgb: Rgb
    lamps: Sequence[Lamp]

    def kept(self, decoded: Rgb) -> dict[str, Tally]:
        readings = Counter(lamp.reads(decoded) for lamp in self.lamps)
        dark = sum(lamp.colour is None for lamp in self.lamps)
        return {
            "painted_lamps_wrong": Tally(readings[Reading.WRONG], len(self.lamps) - dark),
            "painted_lamps_missed": Tally(readings[Reading.MISSED], len(self.lamps) - dark),
            "painted_lamps_lingering": Tally(readings[Reading.LINGERING], dark),
        }


def stage_lamps(frames: Sequence[Rgb]) -> list[PaintedLamps]:
    """A lamp of each hue, blinking out of step with the others. The first frame decides places and phases."""
    seed = zlib.crc32(frames[0].tobytes())
    random = np.random.default_rng(seed)
    colours = [tuple(colour) for colour in random.permutation(list(LAMP_COLOURS.values()))]
    phases = random.integers(2 * _BLINK_FRAMES, size=len(colours))
    staged = []
    for index, bare in enumerate(frames):
        is_lit = (index + phases) // _BLINK_FRAMES % 2 == 0
        shown = [colour if lit else None for colour, lit in zip(colours, is_lit, strict=True)]
        staged.append(PaintedLamps(*paint_lamps(bare, shown, seed)))
    return staged


@dataclass(frozen=True)
class Obstacle(Patch):
    colour: tuple[int, int, int]
    road: NDArray[np.float64]
    """The mean colour that it covers."""

    @property
    def stands_out(self) -> bool:
        return bool(np.linalg.norm(self.colour - self.road) > _OBSTACLE_CONTRAST)

    def shown(self, rgb: Rgb) -> float:
        """How far the picture has gone from the road's colour (0) to the obstacle's (1)."""
        change = self.colour - self.road
        return float((self.mean(rgb) - self.road) @ change / max(float(change @ change), 1))

    def painted(self, rgb: Rgb) -> Rgb:
        rgb = rgb.copy()
        rgb[self.box][self.mask] = self.colour
        return rgb


@dataclass(frozen=True)
class Scene:
    """Lamps and signs come from the boxes of classes named so, or without such a class by rule."""

    bare: Rgb
    obstacle: Obstacle | None
    """None where there is no clear road."""
    boxes: dict[str, list[Box]]
    """By kind: light, sign or other. A kind is absent if the data set has no such class."""

    @cached_property
    def rgb(self) -> Rgb:
        return self.obstacle.painted(self.bare) if self.obstacle else self.bare

    def kept(self, decoded: Rgb) -> dict[str, Tally]:
        readings, lamps = Counter(lamp.reads(decoded) for lamp in self.lamps), len(self.lamps)
        errors = np.linalg.norm(area_colours(decoded) - self._area_colours, axis=-1)
        marks, ridges = self._marks
        is_marked = len(ridges) >= max(1, _MARK_PIXELS * scale(decoded) ** 2)
        marks_kept = float(np.mean(road_ridges(decoded)[marks] >= ridges / 2)) if is_marked else 0
        obstacles = [self.obstacle] if self.obstacle and self.obstacle.stands_out else []
        return {
            "lamps_right": Tally(readings[Reading.RIGHT], lamps),
            "lamps_wrong": Tally(readings[Reading.WRONG], lamps),
            "areas_off": Tally(int((errors > _AREA_OFF).sum()), errors.size),
            "lane_marks": Tally(marks_kept, int(is_marked)),
            "obstacles": Tally(sum(one.shown(decoded) >= 0.5 for one in obstacles), len(obstacles)),
            "signs_db": Tally(
                sum(psnr_db(self.rgb[box], decoded[box]) for box in self.signs), len(self.signs)
            ),
        }

    @cached_property
    def lamps(self) -> list[Lamp]:
        lamps = list(find_lamps(self.bare))
        if "light" not in self.boxes:
            return lamps
        in_lights = _covered(self.bare, self.boxes["light"], 0)
        return [lamp for lamp in lamps if in_lights[lamp.box][lamp.mask].mean() > 0.5]

    @cached_property
    def signs(self) -> list[Box]:
        boxes = self.boxes["sign"] if "sign" in self.boxes else _signs_by_rule(self.bare)
        return [box for box in boxes if min(self.bare[box].shape[:2]) >= _SIGN_SIDES[0] * scale(self.bare)]

    @cached_property
    def _area_colours(self) -> NDArray[np.float32]:
        return area_colours(self.rgb)

    @cached_property
    def _marks(self) -> tuple[Mask, NDArray[np.float32]]:
        """Where they are in `road_box`, and the height of each."""
        road = _clear_road(self.bare, self.boxes)
        if self.obstacle:
            road[grown(self.obstacle.box, _BOX_MARGIN)] = False
        ridges = road_ridges(self.rgb)
        marks = road[road_box(self.rgb)] & (ridges > _RIDGE_HEIGHT)
        return marks, ridges[marks]


def stage_scene(
    frames: Sequence[Rgb], labels: Labels | None = None, class_names: Sequence[str] = ()
) -> list[Scene]:
    """`frames` is one picture with its `labels`, or a clip, in which an obstacle draws nearer each second."""
    boxes: dict[str, list[Box]] = {_kind(name): [] for name in class_names} if labels else {}
    for kind, box in _labelled_boxes(frames[0], labels, class_names) if labels else ():
        boxes[kind].append(box)
    clear = _clear_road(frames[0], boxes)
    seconds = (frames[start : start + CLIP_FPS] for start in range(0, len(frames), CLIP_FPS))
    obstacles = [obstacle for second in seconds for obstacle in _obstacles(second, clear)]
    return [Scene(bare, obstacle, boxes) for bare, obstacle in zip(frames, obstacles, strict=True)]


def area_colours(rgb: Rgb) -> NDArray[np.float32]:
    """CIELAB's a and b, for the mean colour of each whole block."""
    side = min(max(1, round(_AREA_SIDE * scale(rgb))), *rgb.shape[:2])
    rows, columns = (length // side for length in rgb.shape[:2])
    blocks = rgb[: rows * side, : columns * side].astype(np.float32)
    means = cv2.resize(blocks, (columns, rows), interpolation=cv2.INTER_AREA)
    return np.asarray(cv2.cvtColor(means / 255, cv2.COLOR_RGB2Lab)[..., 1:], np.float32)


def road_box(rgb: Rgb) -> Box:
    (top, bottom), (left, right) = _ROAD_ROWS, _ROAD_COLUMNS
    height, width = rgb.shape[:2]
    return np.s_[int(top * height) : int(bottom * height) + 1, int(left * width) : int(right * width) + 1]


def road_ridges(rgb: Rgb) -> NDArray[np.float32]:
    """Over `road_box`: by how much a pixel is brighter, or yellower, than the road to both its sides."""
    rows, columns = road_box(rgb)
    red, green, blue = cv2.split(cv2.blur(rgb[rows].astype(np.float32), (3, 3)))
    across = np.ones((1, round(_RIDGE_WIDTH * scale(rgb)) | 1), np.uint8)
    planes = ((red + green + blue) / 3, (red + green) / 2 - blue)
    white, yellow = (cv2.morphologyEx(plane, cv2.MORPH_TOPHAT, across) for plane in planes)
    return np.asarray(np.maximum(white, yellow)[:, columns], np.float32)


def _obstacles(frames: Sequence[Rgb], clear: Mask) -> Sequence[Obstacle | None]:
    """Takes the smoothest of a few random places ahead that no box touches."""
    random = np.random.default_rng(zlib.crc32(frames[0].tobytes()))
    colour = list(OBSTACLE_COLOURS.values())[random.integers(len(OBSTACLE_COLOURS))]
    factor, (rows, columns) = scale(frames[0]), clear.shape
    width, height = (max(1, round(side * factor)) for side in _OBSTACLE_SIZE)
    paths = []
    for _ in range(_PLACES_TRIED):
        x, y = int(random.uniform(*_AHEAD_COLUMNS) * columns), int(random.uniform(*_AHEAD_ROWS) * rows)
        tops = (y + round(index * _OBSTACLE_ROWS_A_FRAME * factor) for index in range(len(frames)))
        path = [ellipse(x, top, width, height) for top in tops]
        if all(clear[patch.box].sum() == width * height for patch in path):
            paths.append(list(zip(frames, path, strict=True)))
    if not paths:
        return [None] * len(frames)

    def roughness(path: list[tuple[Rgb, Patch]]) -> float:
        return float(sum(rgb[grown(patch.box, width // 2)].std((0, 1)).sum() for rgb, patch in path))

    return [Obstacle(at.box, at.mask, colour, at.mean(rgb)) for rgb, at in min(paths, key=roughness)]


def _clear_road(rgb: Rgb, boxes: dict[str, list[Box]]) -> Mask:
    every_box = [box for kind in boxes.values() for box in kind]
    return ~_covered(rgb, every_box, round(_BOX_MARGIN * scale(rgb)))


def _covered(rgb: Rgb, boxes: Sequence[Box], margin: int) -> Mask:
    mask = np.zeros(rgb.shape[:2], bool)
    for box in boxes:
        mask[grown(box, margin)] = True
    return mask


def _signs_by_rule(rgb: Rgb) -> list[Box]:
    """Compact panels of strong colour above the road."""
    _, saturation, value = cv2.split(cv2.cvtColor(rgb[: road_box(rgb)[0].stop], cv2.COLOR_RGB2HSV))
    above_road, (least, most) = road_box(rgb)[0].start, np.multiply(_SIGN_SIDES, scale(rgb))
    panels = compact_blobs((saturation > _SIGN_SATURATION) & (value > _SIGN_BRIGHTNESS), least**2 / 2)
    return [
        panel.box for panel in panels if max(panel.mask.shape) <= most and panel.box[0].start < above_road
    ]


def _labelled_boxes(rgb: Rgb, labels: Labels, class_names: Sequence[str]) -> Iterator[tuple[str, Box]]:
    corners = np.rint(labels.pixel_boxes(rgb.shape[1], rgb.shape[0])).astype(int).tolist()
    for class_id, (left, top, right, bottom) in zip(labels.class_ids, corners, strict=True):
        yield _kind(class_names[class_id]), np.s_[top:bottom, left:right]


def _kind(class_name: str) -> str:
    """Data sets spell it traffic light, TrafficLight or traffic_lights."""
    name = class_name.strip().casefold().removesuffix("s")
    return next((kind for kind in ("light", "sign") if name.endswith(kind)), "other")
