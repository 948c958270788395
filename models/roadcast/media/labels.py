"""Boxes in YOLO's label files, and which class names mean a road user."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

RoadUser = Literal["vehicle", "person"]
ROAD_USERS: tuple[RoadUser, ...] = ("vehicle", "person")

_ROAD_USER_OF: dict[str, RoadUser] = {
    **dict.fromkeys(("car", "bus", "truck", "van", "lorry", "vehicle"), "vehicle"),
    **dict.fromkeys(("person", "rider", "pedestrian", "cyclist", "people"), "person"),
}


def road_user(class_name: str) -> RoadUser | None:
    return _ROAD_USER_OF.get(class_name.strip().casefold())


@dataclass(frozen=True)
class Labels:
    """Parallel arrays, one row an object."""

    corners: NDArray[np.float32]
    """x1, y1, x2, y2 as fractions of the picture's width and height."""
    class_ids: NDArray[np.int64]

    def pixel_boxes(self, width: int, height: int) -> NDArray[np.float32]:
        return self.corners * np.array([width, height, width, height], np.float32)


def read_labels(path: Path, class_count: int) -> Labels:
    """Rows of `class cx cy width height`, or of a class and a polygon, whose bounding box is taken."""
    corners, class_ids = [], []
    for number, line in enumerate(path.read_text("utf-8-sig", errors="replace").splitlines(), 1):
        if line.strip():
            try:
                class_id, box = _parse_row(line, class_count)
            except ValueError as error:
                raise ValueError(f"{path}, line {number}: {error}") from None
            class_ids.append(class_id)
            corners.append(box)
    return Labels(np.array(corners, np.float32).reshape(-1, 4).clip(0, 1), np.array(class_ids, np.int64))


def _parse_row(line: str, class_count: int) -> tuple[int, tuple[float, float, float, float]]:
    try:
        class_id, *values = map(float, line.split())
    except ValueError:
        values = []
    if len(values) < 4 or len(values) % 2:
        raise ValueError(f"expected 'class cx cy width height' with spaces between, not {line[:60]!r}")
    if not class_id.is_integer() or not 0 <= class_id < class_count:
        raise ValueError(f"class {class_id:g} is not one of the {class_count} that the data set names")
    if not all(-0.01 <= value <= 1.01 for value in values):
        raise ValueError("coordinates must be fractions of the picture, from 0 to 1, not pixels")
    if len(values) == 4:
        x, y, width, height = values
        return int(class_id), (x - width / 2, y - height / 2, x + width / 2, y + height / 2)
    return int(class_id), (min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2]))
