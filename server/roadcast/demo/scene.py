"""A motorway that the demo draws for itself when it has no clip."""

import math
import threading
import time
from collections.abc import Generator, Sequence
from functools import cache
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from roadcast.demo.cars import WIDTH_M, Colour, car_sprite
from roadcast.media.pictures import Rgb
from roadcast.media.sources import Frame

_WIDTH, _HEIGHT, _HORIZON = 1280, 720, 350
_FOCAL_PX, _EYE_M, _LANE_M, _SPEED_M_S = 1000.0, 1.5, 3.6, 24.0
_NEAR_M, _FAR_M = 3.0, 260.0
_HAZE = (205, 216, 228)
_SUBPIXEL_BITS = 4
_CARS: Sequence[tuple[Colour, float, float, float, float]] = (
    # paint, lane, mean distance, how far it drifts (both in metres), and the drift's period in seconds
    ((176, 28, 34), 0, 15, 4, 17),
    ((226, 228, 232), -1, 17, 8, 23),
    ((28, 66, 140), 1, 14, -5, 19),
    ((44, 46, 52), -1, 48, -12, 29),
    ((196, 160, 52), 1, 42, 13, 31),
)


def road_frames(fps: float, stop: threading.Event) -> Generator[Frame, None, None]:
    """Paced like a camera: a slow consumer skips frames."""
    draw_road(0)  # the first drawing also makes the backdrop and the sprites
    start_s, index = time.perf_counter(), 0
    while True:
        rgb = draw_road(index / fps)
        if stop.wait(start_s + index / fps - time.perf_counter()):
            return
        yield Frame(rgb, index / fps, f"road-{index:06d}")
        index = max(index + 1, int((time.perf_counter() - start_s) * fps))


def draw_road(time_s: float) -> Rgb:
    rgb = _backdrop().copy()
    driven_m = time_s * _SPEED_M_S
    for _, near_m in _passing(driven_m, 12):
        for x_m in (-_LANE_M / 2, _LANE_M / 2):
            _strip(
                rgb, x_m - 0.07, x_m + 0.07, max(near_m - 4, _NEAR_M), near_m, _hazy((232, 232, 224), near_m)
            )
    for number, z_m in _passing(driven_m, 13):
        for side in (-1, 1):
            chance = math.sin(number * 12.9898 + side * 78.233) * 43758.5453 % 1
            x_m = side * (12 + 22 * (chance * 7 % 1))
            _paste(rgb, _tree_sprite(int(chance * 4)), x_m, z_m, 6 + 4 * chance)
    for _, z_m in _passing(driven_m, 4):
        for x_m in (-7.6, 7.6):
            post = [
                (x_m - 0.05, 0, z_m),
                (x_m + 0.05, 0, z_m),
                (x_m + 0.05, 0.7, z_m),
                (x_m - 0.05, 0.7, z_m),
            ]
            _fill(rgb, post, _hazy((92, 96, 100), z_m))
    for x_m in (-7.5, 7.5):
        for low_m, high_m, colour in ((0.45, 0.75, (138, 144, 150)), (0.62, 0.72, (196, 201, 206))):
            _fill(
                rgb,
                [(x_m, low_m, _NEAR_M), (x_m, low_m, _FAR_M), (x_m, high_m, _FAR_M), (x_m, high_m, _NEAR_M)],
                colour,
            )
    cars = [
        (
            mean_m + drift_m * math.sin(math.tau * time_s / period_s),
            lane * _LANE_M + 0.3 * math.sin(time_s * 9 / period_s),
            paint,
        )
        for paint, lane, mean_m, drift_m, period_s in _CARS
    ]
    for z_m, x_m, paint in sorted(cars, reverse=True):
        _paste(rgb, car_sprite(paint), x_m, z_m, WIDTH_M)
    return rgb


def _passing(driven_m: float, spacing_m: float) -> list[tuple[int, float]]:
    """Things that stand at even spaces by the road: each one's number and distance, the farthest first."""
    first, last = (math.ceil((driven_m + z_m) / spacing_m) for z_m in (_NEAR_M, _FAR_M))
    return [(number, number * spacing_m - driven_m) for number in reversed(range(first, last))]


def _project(x_m: float, height_m: float, z_m: float) -> tuple[float, float]:
    return _WIDTH / 2 + _FOCAL_PX * x_m / z_m, _HORIZON + _FOCAL_PX * (_EYE_M - height_m) / z_m


def _hazy(colour: Colour, z_m: float) -> list[float]:
    return [own + (haze - own) * z_m / (z_m + 400) for own, haze in zip(colour, _HAZE, strict=True)]


def _fill(rgb: Rgb, corners: Sequence[tuple[float, float, float]], colour: Sequence[float]) -> None:
    points = np.array([_project(*corner) for corner in corners]) * 2**_SUBPIXEL_BITS
    cv2.fillConvexPoly(rgb, points.astype(np.int32), colour, cv2.LINE_AA, _SUBPIXEL_BITS)


def _strip(
    rgb: Rgb, left_m: float, right_m: float, near_m: float, far_m: float, colour: Sequence[float]
) -> None:
    _fill(rgb, [(left_m, 0, near_m), (left_m, 0, far_m), (right_m, 0, far_m), (right_m, 0, near_m)], colour)


def _paste(rgb: Rgb, sprite: NDArray[np.float32], x_m: float, z_m: float, width_m: float) -> None:
    """Stands a sprite on the ground."""
    centre, ground = _project(x_m, 0, z_m)
    width = max(round(_FOCAL_PX * width_m / z_m), 1)
    height = max(round(width * sprite.shape[0] / sprite.shape[1]), 1)
    left, top = round(centre - width / 2), round(ground - height * 0.96)
    place = rgb[max(top, 0) : max(top + height, 0), max(left, 0) : max(left + width, 0)]
    if not place.size:
        return
    step = max(sprite.shape[1] // (2 * width), 1)
    scaled = cv2.resize(sprite[::step, ::step], (width, height), interpolation=cv2.INTER_LINEAR)
    scaled = scaled[max(-top, 0) :, max(-left, 0) :][: place.shape[0], : place.shape[1]]
    alpha, haze = scaled[..., 3:], z_m / (z_m + 400)
    place[:] = (
        place + scaled[..., :3] * (1 - haze) + alpha * (np.array(_HAZE, np.float32) * haze - place)
    ).clip(0, 255)


def _noise(seed: int, rows: int, columns: int, size: tuple[int, int], octaves: int = 5) -> NDArray[Any]:
    """Smooth, with finer detail at each octave; its deviation is about 1."""
    rng = np.random.default_rng(seed)
    layers = [
        cv2.resize(
            rng.standard_normal((rows << octave, columns << octave), np.float32),
            size,
            interpolation=cv2.INTER_CUBIC,
        )
        * 0.55**octave
        for octave in range(octaves)
    ]
    return np.asarray(np.sum(layers, 0))


@cache
def _tree_sprite(kind: int) -> NDArray[np.float32]:
    width, height = 200, 260
    y, x = np.mgrid[:height, :width]
    leaves = _noise(kind, 9, 7, (width, height), 4)
    crown = ((1 - np.hypot((x - 100) / 82, (y - 112) / (84 + 5 * kind)) + 0.07 * leaves) * 25).clip(0, 1)[
        ..., None
    ]
    light = (0.95 - (x - 100) / 420 - (y - 112) / 330 + 0.13 * leaves)[..., None]
    trunk = ((abs(x - 100) < 3 + y / 90) & (y > 150))[..., None] * np.array([62, 48, 36, 1])
    green = np.concatenate([light * (52 + 9 * kind, 96 + 4 * kind, 44), np.ones_like(light)], 2)
    return np.asarray(trunk * (1 - crown) + green * crown, np.float32)


@cache
def _backdrop() -> Rgb:
    """All that does not move: sky, hills, verges and tarmac."""
    size = _WIDTH, _HEIGHT
    y, x = np.mgrid[:_HEIGHT, :_WIDTH, :1][:2].astype(np.float32)
    rise = (y / _HORIZON).clip(0, 1) ** 1.6
    view = np.array([62, 122, 204], np.float32) * (1 - rise) + np.array(_HAZE, np.float32) * rise
    clouds = ((_noise(1, 9, 5, size)[..., None] - 0.45) * 0.7).clip(0, 0.92) * (1 - rise**3)
    view += (250 - view) * clouds
    for seed, height_px, colour in ((2, 62, (150, 170, 196)), (3, 30, (112, 140, 138))):
        ridge = _HORIZON - height_px * (1 + 0.4 * _noise(seed, 1, 7, (_WIDTH, 1))[..., None])
        view += (np.array(colour, np.float32) + 4 * _noise(seed, 30, 30, size, 3)[..., None] - view) * (
            y - ridge
        ).clip(0, 1)

    z_m = _FOCAL_PX * _EYE_M / np.maximum(y - _HORIZON, 1)
    x_m = (x - _WIDTH / 2) * z_m / _FOCAL_PX
    # Texture runs along the road, as it would under motion blur, so it need not move.
    streaks = np.interp(x_m, np.linspace(-60, 60, 4000), _noise(4, 1, 200, (4000, 1))[0])
    tracks = np.cos(x_m * math.tau / (_LANE_M / 2))
    road = ((7.2 - abs(x_m)) * _FOCAL_PX / z_m).clip(0, 1)
    ground = road * ((88, 89, 94) + 3.5 * tracks + 1.5 * streaks) + (1 - road) * (98, 126, 62) * (
        1 + 0.05 * streaks
    )
    ground += (_HAZE - ground) * z_m / (z_m + 400)
    rgb: Rgb = np.where(y >= _HORIZON, ground, view).clip(0, 255).astype(np.uint8)
    for edge_m, colour in ((-1.5 * _LANE_M, (226, 188, 70)), (1.5 * _LANE_M, (232, 232, 224))):
        _strip(rgb, edge_m - 0.08, edge_m + 0.08, _NEAR_M, _FAR_M, colour)
    return rgb
