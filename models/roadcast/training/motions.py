"""Short sequences to fit predicted frames on: real clips, and stills set in motion."""

from collections.abc import Iterator, Sequence
from itertools import cycle, islice
from pathlib import Path

import cv2
import numpy as np

from roadcast.codec.picture import Rgb
from roadcast.media.dataset import Dataset
from roadcast.media.pictures import read_picture
from roadcast.media.sources import frames
from roadcast.training.frames import shuffled

LENGTH = 6
_CLIP_FPS = 10
_STILLS_PER_CLIP_RUN = 2
_MOVERS = 5


def sequences(
    datasets: Sequence[Dataset], clips: Sequence[Path], rng: np.random.Generator
) -> Iterator[list[Rgb]]:
    stills, runs = shuffled(datasets, rng), _clip_runs(clips, rng)
    while True:
        for sample, _ in islice(stills, _STILLS_PER_CLIP_RUN):
            yield list(_driven(read_picture(sample.path), rng))
        yield from islice(runs, 1)


def _clip_runs(clips: Sequence[Path], rng: np.random.Generator) -> Iterator[list[Rgb]]:
    """Mirrored and cropped anew on each turn, so that a short clip does not repeat exactly."""
    for clip in cycle(clips):
        top, left, way = rng.integers(16), rng.integers(16), rng.choice([1, -1])
        pictures = (frame.rgb[top:, left:][:, ::way] for frame in frames(str(clip), fps=_CLIP_FPS))
        while run := list(islice(pictures, LENGTH)):
            yield run


def _driven(rgb: Rgb, rng: np.random.Generator) -> Iterator[Rgb]:
    """The view zooms, turns and shakes, while some patches move and grow by themselves."""
    height, width = rgb.shape[:2]
    size = np.array([width, height])
    zoom, turn = rng.uniform(0, 0.05), rng.normal(0, 0.01) * np.array([width, 0])
    centre = size * rng.normal(0.5, 0.06, 2)
    movers = [
        (
            size * rng.normal(0.5, (0.25, 0.08)),
            width * rng.uniform(0.02, 0.1, 2),
            rng.normal(0, (0.012, 0.002)) * width,
            rng.normal(0, 0.04),
        )
        for _ in range(_MOVERS)
    ]
    for time in range(LENGTH):
        shift = time * turn + rng.normal(0, 0.0015 * width, 2)
        frame = _moved(rgb, centre, 1.02 + zoom * time, shift, rng.normal(0, 0.15))
        for place, radii, speed, growth in movers:
            patch = _moved(rgb, place, 1 + growth * time, shift + time * speed, 0)
            mask = np.zeros((height, width), np.uint8)
            cv2.ellipse(
                mask,
                np.rint(place + shift + time * speed).astype(int).tolist(),
                np.rint(radii).astype(int).tolist(),
                0,
                0,
                360,
                (1,),
                -1,
            )
            cv2.copyTo(patch, mask, frame)
        yield np.asarray(cv2.convertScaleAbs(frame, alpha=rng.normal(1, 0.01)), np.uint8)


def _moved(rgb: Rgb, centre: np.ndarray, zoom: float, shift: np.ndarray, degrees: float) -> Rgb:
    matrix = cv2.getRotationMatrix2D(centre.tolist(), degrees, zoom) + np.column_stack(
        [np.zeros((2, 2)), shift]
    )
    return np.asarray(cv2.warpAffine(rgb, matrix, rgb.shape[1::-1], borderMode=cv2.BORDER_REFLECT), np.uint8)
