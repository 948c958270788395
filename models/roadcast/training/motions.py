"""A still set in motion, to time predicted frames on."""

from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from roadcast.codec.picture import Rgb
from roadcast.media.dataset import Sample
from roadcast.media.pictures import read_picture

_MOST_MOVERS = 8
_MAP_SHRINK = 8

_Array = NDArray[np.floating]


@dataclass(frozen=True)
class _Mover:
    """A patch that moves, grows and turns by itself. Lengths are in pixels, and rates for each frame."""

    centre: _Array
    radii: _Array
    speed: _Array
    growth: _Array

    def draw(self, rgb: Rgb, frame: Rgb, time: int, shift: _Array) -> None:
        scale, centre = np.exp(self.growth * time), self.centre + shift + time * self.speed
        radii = self.radii * scale
        (left, top), (right, bottom) = np.clip(
            [centre - radii, centre + radii], 0, frame.shape[1::-1]
        ).astype(int)
        if left < right and top < bottom:
            matrix = np.column_stack([np.diag(scale), centre - scale * self.centre - (left, top)])
            patch = cv2.warpAffine(rgb, matrix, (right - left, bottom - top), borderMode=cv2.BORDER_REFLECT)
            y, x = np.ogrid[top:bottom, left:right]
            inside = ((x - centre[0]) / radii[0]) ** 4 + ((y - centre[1]) / radii[1]) ** 4 < 1
            cv2.copyTo(patch, inside.view(np.uint8), frame[top:bottom, left:right])


def driven(sample: Sample, rng: np.random.Generator) -> Iterator[Rgb]:
    """A drive into the picture, taken to be a road between two walls, with traffic that moves by itself."""
    rgb = read_picture(sample.path)
    height, width = rgb.shape[:2]
    size = np.array([width, height])
    movers = _movers(sample, size, rng)
    ahead = size * rng.normal(0.5, 0.04, 2)
    speed = rng.choice([0, 1], p=[0.15, 0.85]) * rng.uniform(0.1, 1.0)
    turn = speed * rng.laplace(0, 0.005) * np.array([width, 0])
    bonnet = round(height * rng.uniform(0.8, 1.1))
    columns, rows = -(-size // _MAP_SHRINK)
    offsets = (np.dstack(np.meshgrid(np.arange(columns), np.arange(rows))) + 0.5) * size / (
        columns,
        rows,
    ) - ahead
    nearness = np.maximum(offsets[..., 1], abs(offsets[..., 0]) * rng.uniform(0.08, 0.3)) / width + 0.01
    wobble, light = np.zeros((18, 32, 2)), np.ones((9, 16))
    for time in range(1 << 30):
        shift = time * turn + rng.normal(0, (0.0003 + 0.001 * speed) * width, 2)
        wobble += rng.normal(0, 0.0007 * width * (speed + 0.2), wobble.shape)
        light *= np.exp(rng.normal(rng.normal(0, 0.008), 0.02 * speed, light.shape))
        sources = ahead - 0.5 - shift + offsets / (1.02 + time * speed * nearness[..., None])
        sources += cv2.resize(wobble, (columns, rows))
        to_source = cv2.resize(sources.astype(np.float32), (width, height))
        frame = np.asarray(
            cv2.remap(
                rgb, to_source[..., 0], to_source[..., 1], cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT
            ),
            np.uint8,
        )
        for mover in movers:
            mover.draw(rgb, frame, time, shift)
        frame[bonnet:] = rgb[bonnet:]
        gains = cv2.resize((128 * light).clip(0, 255).round().astype(np.uint8), (width, height))
        yield np.asarray(cv2.multiply(frame, cv2.merge([gains] * 3), scale=1 / 128), np.uint8)


def _movers(sample: Sample, size: _Array, rng: np.random.Generator) -> list[_Mover]:
    """The largest boxes, or with no labels, patches near the horizon."""
    if sample.labels is None:
        centres = size * rng.normal(0.5, (0.25, 0.06), (_MOST_MOVERS // 2, 2))
        radii = size[0] * rng.uniform(0.01, 0.08, centres.shape)
    else:
        corners = sample.labels.pixel_boxes(*size).reshape(-1, 2, 2)
        centres, radii = corners.mean(1), 0.55 * abs(corners[:, 1] - corners[:, 0]) + 1
    movers = []
    for index in np.argsort(radii.prod(1))[-_MOST_MOVERS:]:
        growth = rng.laplace(0.005, 0.025)
        drift = rng.laplace(0, (0.05, 0.005)) * radii[index].mean()
        speed = growth * (centres[index] - size / 2) + drift
        movers.append(_Mover(centres[index], radii[index], speed, growth + rng.normal(0, (0.015, 0.003))))
    return movers
