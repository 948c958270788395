"""Small labelled scenes that the tiny detector can read: red squares are cars, blue ones people."""

import cv2
import numpy as np

from roadcast.media.pictures import write_picture

WIDTH, HEIGHT = 192, 128
NAMES = ["Truck", "pedestrian", "cone"]


def scene(index):
    """The picture, and its rows of YOLO labels."""
    coarse = np.random.default_rng(index).integers(60, 140, (16, 24, 1), np.uint8).repeat(3, 2)
    rgb = cv2.resize(coarse, (WIDTH, HEIGHT), interpolation=cv2.INTER_CUBIC)
    rows = []
    for class_id, (colour, top) in enumerate([((255, 0, 0), 0), ((0, 0, 255), 64)]):
        left = 32 * ((index + class_id) % 6)
        rgb[top : top + 32, left : left + 32] = colour
        rows.append(f"{class_id} {(left + 16) / WIDTH} {(top + 16) / HEIGHT} {32 / WIDTH} {32 / HEIGHT}")
    return rgb, rows


def write_scenes(root, count=3, suffix=".png"):
    for folder in ("images", "labels"):
        (root / folder).mkdir(parents=True)
    for index in range(count):
        rgb, rows = scene(index)
        write_picture(root / f"images/f{index}{suffix}", rgb)
        (root / f"labels/f{index}.txt").write_text("\n".join(rows))
    (root / "data.yaml").write_text(f"train: images\nval: images\nnames: {NAMES}\n")
    return root / "data.yaml"
