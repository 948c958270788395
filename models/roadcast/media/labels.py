"""Boxes in YOLO's label files, and which class names mean a road user."""

import unicodedata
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


def plain_name(class_name: str) -> str:
    """Without what pasting brings along: no-break and doubled spaces, and characters of no width."""
    visible = (
        each for each in unicodedata.normalize("NFKC", class_name) if unicodedata.category(each) != "Cf"
    )
    return " ".join("".join(visible).split())


def road_user(class_name: str) -> RoadUser | None:
    return _ROAD_USER_OF.get(plain_name(class_name).casefold())


@dataclass(frozen=True)
class Labels:
    """Parallel arrays, one row an object."""

    corners: NDArray[np.float32]
    """x1, y1, x2, y2 as fractions of the picture's width and height."""
    class_ids: NDArray[np.int64]

    def pixel_boxes(self, width: int, height: int) -> NDArray[np.float32]:
        return self.corners * np.array([width, height, width, height], np.float32)


def read_labels(path: Path, class_count: int, keypoint_values: int = 0) -> Labels:
    """Rows of `class cx cy width height`, or of a class and a polygon, whose bounding box is taken.

    In a pose data set, `keypoint_values` more numbers follow each box; they are passed over.
    """
    corners, class_ids = [], []
    for number, line in enumerate(path.read_text("utf-8-sig", errors="replace").splitlines(), 1):
        if line.strip():
            try:
                class_id, box = _parse_row(line, class_count, keypoint_values)
            except ValueError as error:
                raise ValueError(f"{path}, line {number}: {error}") from None
            class_ids.append(class_id)
            corners.append(box)
    return Labels(np.array(corners, np.float32).reshape(-1, 4).clip(0, 1), np.array(class_ids, np.int64))


def write_labels(path: Path, labels: Labels) -> None:
    """The file appears only once it is whole."""
    starts, ends = np.hsplit(labels.corners, 2)
    partial = path.with_suffix(".partial")
    rows = np.column_stack([labels.class_ids, (starts + ends) / 2, ends - starts])
    np.savetxt(partial, rows, "%d %.5f %.5f %.5f %.5f")
    partial.replace(path)


def _parse_row(
    line: str, class_count: int, keypoint_values: int
) -> tuple[int, tuple[float, float, float, float]]:
    try:
        class_id, *values = map(float, line.split())
    except ValueError:
        values = []
    if keypoint_values and len(values) not in (0, 4, 4 + keypoint_values):
        raise ValueError(f"by kpt_shape, a row holds {5 + keypoint_values} numbers, not {1 + len(values)}")
    if keypoint_values or _has_visibility_flags(values):
        values = values[:4]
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


def _has_visibility_flags(values: list[float]) -> bool:
    """Whether a box is followed by keypoints as x, y and 0, 1 or 2, in a way that no polygon can be."""
    flags = values[6::3]
    if not flags or (len(values) - 4) % 3 or not set(flags) <= {0, 1, 2}:
        return False
    # A polygon along the picture's edge has a few coordinates of exactly 0 or 1 too.
    return len(values) % 2 == 1 or 2 in flags or len(flags) > 2
