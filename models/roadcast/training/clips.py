"""Runs of frames from real video, varied so that a few clips go a long way."""

from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

import cv2
import numpy as np

from roadcast.codec.picture import Rgb
from roadcast.media.sources import frames

_RATES = (10, 10, 10, 5, 15)
"""Frames a second."""
_MOST_ZOOM = 1.35
_LATEST_START = 600
"""In frames. Getting further into a clip would take longer than learning from it."""


def clip_runs(clips: Sequence[Path], length: int, rng: np.random.Generator) -> Iterator[list[Rgb]]:
    """Without end. Each clip has a turn in each round, and goes on where it stopped."""
    starts = dict.fromkeys(clips, 0)
    while True:
        for index in rng.permutation(len(clips)):
            clip = clips[index]
            pictures = (frame.rgb for frame in frames(str(clip), fps=rng.choice(_RATES)))
            run = list(islice(pictures, starts[clip], starts[clip] + length))
            starts[clip] = (starts[clip] + length) % _LATEST_START * (len(run) == length)
            if run:
                yield _varied(run, rng)


def _varied(run: list[Rgb], rng: np.random.Generator) -> list[Rgb]:
    """Cropped, mirrored, and in other colours and contrast."""
    size = np.array(run[0].shape[:2])
    kept = np.ceil(size / rng.uniform(1, _MOST_ZOOM)).astype(int)
    (top, left), way = rng.integers(size - kept + 1), rng.choice([1, -1])
    saturation, contrast = rng.uniform(0.8, 1.8), rng.uniform(0.8, 1.3)
    colours = contrast * (saturation * np.eye(3) + (1 - saturation) / 3)
    colours = colours[rng.permutation(3)] if rng.random() < 0.25 else colours
    matrix = np.column_stack([colours, np.full(3, 128 * (1 - contrast))])
    windows = (rgb[top : top + kept[0], left : left + kept[1]] for rgb in run)
    return [
        np.asarray(cv2.transform(cv2.flip(each, 1) if way < 0 else each, matrix), np.uint8)
        for each in windows
    ]
