"""Small training sets, and the commands run in this process so that torch is imported once."""

import cv2
import numpy as np

from roadcast.cli.main import app
from roadcast.media.pictures import write_picture

EVEN_ONLY = ("--focus-steps", 0, "--even-steps")
SMALL_PAPER = ("--preset", "paper", "--width", 2, "--batch", 1, "--lpips-weight", 0)


def scene(seed, width=320, height=192):
    rng = np.random.default_rng(seed)
    rgb = cv2.resize(rng.integers(256, size=(3, 4, 3), dtype=np.uint8), (width, height))
    for corners in rng.integers((width, height), size=(12, 2, 2)).tolist():
        cv2.rectangle(rgb, *corners, rng.integers(256, size=3).tolist(), int(rng.choice([-1, 2, 5])))
    return rgb


def write_scenes(folder, sizes):
    folder.mkdir(parents=True, exist_ok=True)
    for index, size in enumerate(sizes):
        write_picture(folder / f"{index}.png", scene(index, *size))
    return folder


def command(*arguments):
    app(list(map(str, arguments)), standalone_mode=False)
