"""What a driver must see besides vehicles and people: lamps, lane marks, obstacles and signs.

`stage` paints an obstacle into the frames and finds the rest on them by rule. Code the staged frames,
then ask each `Scene` what its decoded picture kept. Sizes are pixels at 720 rows, and scale with the picture.
"""

import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import astuple, dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from roadcast.evaluation.measures import psnr_db
from roadcast.media.labels import Labels
from roadcast.media.pictures import Rgb

Mask = NDArray[np.bool_]
Box = tuple[slice, slice]
"""Rows, then columns."""

WARM, GREEN = 1, -1
"""A lamp's colour, as the sign of red minus green."""
OBSTACLE_COLOURS = {"tyre": (25, 25, 25), "carton": (150, 110, 70), "cone": (240, 100, 20)}

# The thresholds below define the measures, which docs/evaluation.md describes. None is fitted to a codec.
_REFERENCE_ROWS = 720
_LAMP_CONTRAST, _LAMP_BRIGHTNESS, _LAMP_PIXELS, _LAMP_READABLE = 60, 130, 20, 15
_LAMP_LONGEST_SIDE = 40
_ROAD_ROWS, _ROAD_COLUMNS, _BOX_MARGIN = (0.55, 0.85), (1 / 6, 5 / 6), 8
_RIDGE_WIDTH, _RIDGE_HEIGHT, _MARK_PIXELS = 41, 35, 300
_OBSTACLE_SIZE, _OBSTACLE_CONTRAST = (20, 14), 60
_AHEAD_ROWS, _AHEAD_COLUMNS = (0.58, 0.75), (0.35, 0.65)
_OBSTACLE_ROWS_A_FRAME = 2
_PLACES_TRIED = 12
_SIGN_SIDES, _SIGN_SATURATION, _SIGN_BRIGHTNESS = (24, 200), 110, 70


@dataclass(frozen=True)
class Counts:
    """Sums that add over frames."""

    lamps: float = 0
    lamps_right: float = 0
    lamps_wrong: float = 0
    marked_frames: float = 0
    marks_kept: float = 0
    """Each frame adds the share of its marks that was kept."""
    obstacles: float = 0
    obstacles_kept: float = 0
    signs: float = 0
    signs_db: float = 0


SCENE_MEASURES = {
    "lamps_right": ("lamps_right", "lamps"),
    "lamps_wrong": ("lamps_wrong", "lamps"),
    "lane_marks": ("marks_kept", "marked_frames"),
    "obstacles": ("obstacles_kept", "obstacles"),
    "signs_db": ("signs_db", "signs"),
}
"""Each measure is one field of `Counts` over another."""


def summarise(counts: Iterable[Counts]) -> dict[str, float]:
    """Leaves out a measure that had nothing to count."""
    total = vars(Counts(*map(sum, zip(*map(astuple, counts), strict=True))))
    return {name: total[kept] / total[of] for name, (kept, of) in SCENE_MEASURES.items() if total[of]}


@dataclass(frozen=True)
class Patch:
    """The pixels `mask` within `box`."""

    box: Box
    mask: Mask

    def mean(self, rgb: Rgb) -> NDArray[np.float64]:
        return np.asarray(rgb[self.box][self.mask].mean(0), np.float64)


@dataclass(frozen=True)
class Lamp(Patch):
    colour: int

    def reads(self, rgb: Rgb) -> int:
        """`WARM`, `GREEN`, or 0 for no colour."""
        red, green, _ = self.mean(rgb)
        return int(np.sign(red - green)) if abs(red - green) > _LAMP_READABLE else 0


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
    rgb: Rgb
    """The frame to be coded, with its obstacle."""
    lamps: tuple[Lamp, ...]
    marks: Mask
    """Over `road_box`."""
    ridges: NDArray[np.float32]
    """The height of each of `marks`."""
    obstacle: Obstacle | None
    """None where there is no clear road, or the obstacle has nearly the road's colour."""
    signs: tuple[Box, ...]

    def kept(self, decoded: Rgb) -> Counts:
        readings = [lamp.reads(decoded) * lamp.colour for lamp in self.lamps]
        marked = len(self.ridges) >= max(1, _MARK_PIXELS * _scale(self.rgb) ** 2)
        return Counts(
            lamps=len(readings),
            lamps_right=readings.count(1),
            lamps_wrong=readings.count(-1),
            marked_frames=int(marked),
            marks_kept=float(np.mean(road_ridges(decoded)[self.marks] >= self.ridges / 2)) if marked else 0,
            obstacles=int(self.obstacle is not None),
            obstacles_kept=int(self.obstacle is not None and self.obstacle.shown(decoded) >= 0.5),
            signs=len(self.signs),
            signs_db=sum(psnr_db(self.rgb[box], decoded[box]) for box in self.signs),
        )


def stage(
    frames: Sequence[Rgb], labels: Labels | None = None, class_names: Sequence[str] = (), seed: int = 0
) -> list[Scene]:
    """`frames` is one picture, or about a second of a clip, through which one obstacle draws nearer.

    `labels` are one picture's. Lamps and signs are taken from the boxes of classes named so; where
    there is no such class they are found by rule. The same pixels and `seed` give the same obstacle.
    """
    boxes = list(_labelled_boxes(frames[0], labels, class_names)) if labels else []
    clear = np.ones(frames[0].shape[:2], bool)
    for _, box in boxes:
        clear[_grown(box, round(_BOX_MARGIN * _scale(frames[0])))] = False
    kinds = {_kind(name) for name in class_names} if labels else set()
    scenes = []
    for bare, obstacle in zip(frames, _obstacles(frames, clear, seed), strict=True):
        rgb = obstacle.painted(bare) if obstacle else bare
        road = clear.copy()
        if obstacle:
            road[_grown(obstacle.box, _BOX_MARGIN)] = False
        ridges = road_ridges(rgb)
        marks = road[road_box(rgb)] & (ridges > _RIDGE_HEIGHT)
        lights = [box for kind, box in boxes if kind == "light"]
        signs = [box for kind, box in boxes if kind == "sign"] if "sign" in kinds else _signs_by_rule(bare)
        scenes.append(
            Scene(
                rgb,
                tuple(_lamps_in(bare, lights) if "light" in kinds else _lamps_by_rule(bare)),
                marks,
                ridges[marks],
                obstacle if obstacle and obstacle.stands_out else None,
                tuple(box for box in signs if min(rgb[box].shape[:2]) >= _SIGN_SIDES[0] * _scale(rgb)),
            )
        )
    return scenes


def road_box(rgb: Rgb) -> Box:
    (top, bottom), (left, right) = _ROAD_ROWS, _ROAD_COLUMNS
    height, width = rgb.shape[:2]
    return np.s_[int(top * height) : int(bottom * height) + 1, int(left * width) : int(right * width) + 1]


def road_ridges(rgb: Rgb) -> NDArray[np.float32]:
    """Over `road_box`: by how much a pixel is brighter, or yellower, than the road to both its sides."""
    rows, columns = road_box(rgb)
    red, green, blue = cv2.split(cv2.blur(rgb[rows].astype(np.float32), (3, 3)))
    across = np.ones((1, round(_RIDGE_WIDTH * _scale(rgb)) | 1), np.uint8)
    planes = ((red + green + blue) / 3, (red + green) / 2 - blue)
    white, yellow = (cv2.morphologyEx(plane, cv2.MORPH_TOPHAT, across) for plane in planes)
    return np.asarray(np.maximum(white, yellow)[:, columns], np.float32)


def ellipse(x: int, y: int, width: int, height: int) -> Patch:
    """`x` and `y` are its top left corner."""
    down, across = np.ogrid[0.5:height, 0.5:width]
    mask = (2 * across / width - 1) ** 2 + (2 * down / height - 1) ** 2 <= 1
    return Patch(np.s_[y : y + height, x : x + width], mask)


def _obstacles(frames: Sequence[Rgb], clear: Mask, seed: int) -> Sequence[Obstacle | None]:
    """Takes the smoothest of a few random places ahead that no box touches."""
    random = np.random.default_rng([seed, zlib.crc32(frames[0].tobytes())])
    colour = list(OBSTACLE_COLOURS.values())[random.integers(len(OBSTACLE_COLOURS))]
    scale, (rows, columns) = _scale(frames[0]), clear.shape
    width, height = (max(1, round(side * scale)) for side in _OBSTACLE_SIZE)
    paths = []
    for _ in range(_PLACES_TRIED):
        x, y = int(random.uniform(*_AHEAD_COLUMNS) * columns), int(random.uniform(*_AHEAD_ROWS) * rows)
        tops = (y + round(index * _OBSTACLE_ROWS_A_FRAME * scale) for index in range(len(frames)))
        path = [ellipse(x, top, width, height) for top in tops]
        if all(clear[patch.box].sum() == width * height for patch in path):
            paths.append(list(zip(frames, path, strict=True)))
    if not paths:
        return [None] * len(frames)

    def roughness(path: list[tuple[Rgb, Patch]]) -> float:
        return float(sum(rgb[_grown(patch.box, width // 2)].std((0, 1)).sum() for rgb, patch in path))

    return [Obstacle(at.box, at.mask, colour, at.mean(rgb)) for rgb, at in min(paths, key=roughness)]


def _lit(rgb: Rgb, colour: int) -> Mask:
    own, other = (rgb[..., 0], rgb[..., 1])[::colour]
    return (own.astype(np.int16) - other > _LAMP_CONTRAST) & (own > _LAMP_BRIGHTNESS)


def _lamps_in(rgb: Rgb, lights: Iterable[Box]) -> Iterator[Lamp]:
    for box in lights:
        for colour in (WARM, GREEN):
            if (mask := _lit(rgb[box], colour)).sum() >= _LAMP_PIXELS * _scale(rgb) ** 2:
                yield Lamp(box, mask, colour)


def _lamps_by_rule(rgb: Rgb) -> Iterator[Lamp]:
    """Small spots of a lamp's colour amid another: traffic lights, brake lights, cones and the like."""
    for colour in (WARM, GREEN):
        for spot in _compact_blobs(_lit(rgb, colour), _LAMP_PIXELS * _scale(rgb) ** 2):
            side = max(spot.mask.shape)
            # A blue sky hovers around the threshold for green, and breaks up into specks.
            red, green, _ = spot.mean(rgb) - np.median(rgb[_grown(spot.box, side)], (0, 1))
            if side <= _LAMP_LONGEST_SIDE * _scale(rgb) and colour * (red - green) > _LAMP_CONTRAST / 2:
                yield Lamp(spot.box, spot.mask, colour)


def _signs_by_rule(rgb: Rgb) -> list[Box]:
    """Compact panels of strong colour above the road."""
    _, saturation, value = cv2.split(cv2.cvtColor(rgb[: road_box(rgb)[0].stop], cv2.COLOR_RGB2HSV))
    above_road, (least, most) = road_box(rgb)[0].start, np.multiply(_SIGN_SIDES, _scale(rgb))
    panels = _compact_blobs((saturation > _SIGN_SATURATION) & (value > _SIGN_BRIGHTNESS), least**2 / 2)
    return [
        panel.box for panel in panels if max(panel.mask.shape) <= most and panel.box[0].start < above_road
    ]


def _compact_blobs(mask: Mask, least_pixels: float) -> Iterator[Patch]:
    """Connected parts that fill half of their box, and are at most three times as long as wide."""
    _, numbers, stats, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8))
    for number, (x, y, width, height, area) in enumerate(stats[1:].tolist(), 1):
        if area >= max(least_pixels, width * height / 2) and max(width, height) <= 3 * min(width, height):
            box = np.s_[y : y + height, x : x + width]
            yield Patch(box, numbers[box] == number)


def _labelled_boxes(rgb: Rgb, labels: Labels, class_names: Sequence[str]) -> Iterator[tuple[str, Box]]:
    corners = np.rint(labels.pixel_boxes(rgb.shape[1], rgb.shape[0])).astype(int).tolist()
    for class_id, (left, top, right, bottom) in zip(labels.class_ids, corners, strict=True):
        yield _kind(class_names[class_id]), np.s_[top:bottom, left:right]


def _kind(class_name: str) -> str:
    """Data sets spell it traffic light, TrafficLight or traffic_lights."""
    name = class_name.strip().casefold().removesuffix("s")
    return next((kind for kind in ("light", "sign") if name.endswith(kind)), "other")


def _grown(box: Box, margin: int) -> Box:
    rows, columns = (slice(max(0, side.start - margin), side.stop + margin) for side in box)
    return rows, columns


def _scale(rgb: Rgb) -> float:
    return float(rgb.shape[0] / _REFERENCE_ROWS)
