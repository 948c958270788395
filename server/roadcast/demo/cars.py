"""A car seen from behind, drawn once and then scaled to its distance."""

from functools import cache

import cv2
import numpy as np
from numpy.typing import NDArray

Colour = tuple[int, int, int]
_WIDTH, _HEIGHT = 480, 420
WIDTH_M = 2.15
"""Of the whole sprite, mirrors and shadow included."""


@cache
def car_sprite(paint: Colour) -> NDArray[np.float32]:
    """RGBA, with colour already multiplied by alpha (0 to 1)."""
    sprite = np.zeros((_HEIGHT, _WIDTH, 4), np.float32)
    rows = np.linspace(0, 1, _HEIGHT)

    def part(
        points: list[tuple[int, int]],
        colour: Colour,
        shade: list[float],
        soft: float = 1.0,
        both: bool = False,
    ) -> None:
        """Mirrors the left half into one shape, or `both` into a pair. `shade` runs top to bottom."""
        left = np.array(points, np.int32)
        right = np.array([(_WIDTH - x, y) for x, y in reversed(points)], np.int32)
        mask = np.zeros((_HEIGHT, _WIDTH), np.uint8)
        cv2.fillPoly(mask, [left, right] if both else [np.vstack([left, right])], (255,), cv2.LINE_AA)
        alpha = cv2.GaussianBlur(mask, (0, 0), soft).astype(np.float32)[..., None] / 255
        span = np.linspace(left[:, 1].min(), left[:, 1].max(), len(shade)) / _HEIGHT
        light = np.interp(rows, span, shade)[:, None, None]
        # Past 1, light is a reflection of the sky and whitens the colour.
        rgb = np.array(colour) * np.minimum(light, 1) + (255 - np.array(colour)) * np.maximum(light - 1, 0)
        rgba, band = np.concatenate([rgb, np.ones_like(light)], 2, dtype=np.float32), alpha.any((1, 2))
        sprite[band] += alpha[band] * (rgba[band] - sprite[band])

    black = (14, 14, 17)
    part([(50, 352), (14, 402)], black, [0.6], soft=7)
    part(
        [(46, 280), (44, 380), (54, 396), (104, 396), (114, 380), (114, 280)],
        (34, 34, 36),
        [0.3, 1, 0.5],
        both=True,
    )
    part([(12, 116), (16, 100), (56, 98), (66, 128), (20, 128)], paint, [1.2, 0.5], both=True)
    body = [(190, 12), (134, 17), (112, 30), (70, 122), (44, 156), (34, 210), (33, 300), (42, 336), (80, 348)]
    part(body, paint, [1.45, 0.9, 0.8, 1.3, 0.9, 0.7, 1.1, 0.7, 0.45])
    part([(190, 32), (134, 37), (120, 50), (92, 120), (104, 128)], (34, 44, 56), [1.3, 1.05, 0.7, 0.4])
    part(
        [(146, 92), (154, 76), (186, 76), (194, 92), (190, 124), (150, 124)], black, [1.0], soft=3, both=True
    )
    part([(208, 26), (208, 31)], (170, 20, 20), [1.0])
    part([(80, 146), (78, 151)], paint, [0.45])
    part(
        [(42, 168), (98, 170), (150, 180), (142, 206), (62, 210), (38, 198)],
        (170, 14, 20),
        [0.6, 1.1, 0.5],
        both=True,
    )
    part([(64, 192), (136, 192), (132, 201), (66, 202)], (235, 200, 190), [1.0], both=True)
    part([(228, 168), (224, 178), (228, 188)], (205, 208, 214), [1.0, 0.6])
    part([(164, 202), (176, 254)], paint, [0.4, 0.65])
    part([(188, 212), (188, 246)], (236, 234, 222), [0.8, 1.0])
    part([(40, 262), (40, 266)], paint, [0.35])
    part([(104, 308), (60, 330), (70, 354)], (30, 30, 33), [1.0, 0.5])
    part([(52, 292), (96, 294), (94, 302), (54, 301)], (150, 16, 18), [1.0], both=True)
    part([(100, 334), (134, 334), (132, 346), (102, 346)], (150, 152, 156), [1.0, 0.4], both=True)
    for x in (196, 210, 224):
        part([(x, 220), (x + 8, 220), (x + 8, 239), (x, 239)], (50, 54, 84), [1.0], soft=1.5, both=True)
    return sprite
