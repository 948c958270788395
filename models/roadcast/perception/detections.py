"""What a detector proposes, and the boxes that are left once overlaps are suppressed."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray
from typing_extensions import Self

Floats = NDArray[np.float32]

MIN_SCORE = 0.25
NMS_IOU = 0.7
MAX_DETECTIONS = 300


@dataclass(frozen=True)
class Detections:
    """Parallel arrays, one row an object, best score first."""

    boxes: Floats
    """x1, y1, x2, y2 in the picture's pixels."""
    scores: Floats
    class_ids: NDArray[np.int64]
    """Positions in `Detector.class_names`."""

    def __post_init__(self) -> None:
        if self.boxes.shape != (len(self), 4) or self.class_ids.shape != self.scores.shape:
            raise ValueError("boxes, scores and class_ids must have one row for each object")

    def __len__(self) -> int:
        return len(self.scores)

    def where(self, keep: NDArray[np.bool_]) -> Self:
        return type(self)(self.boxes[keep], self.scores[keep], self.class_ids[keep])


@dataclass(frozen=True)
class Candidates:
    """Overlapping boxes, each with a score for every class."""

    boxes: Floats
    class_scores: Floats
    width: int
    height: int

    def merged(self, groups: Sequence[Sequence[int]]) -> Self:
        """Each group of classes becomes one class, with its best member's score."""
        scores = np.stack([self.class_scores[:, list(group)].max(1, initial=0) for group in groups], 1)
        return type(self)(self.boxes, scores, self.width, self.height)

    def select(self, min_score: float) -> Detections:
        """Each box takes its best class; then non-maximum suppression within each class."""
        scores, class_ids = self.class_scores.max(1), self.class_scores.argmax(1)
        sized = np.hstack([self.boxes[:, :2], self.boxes[:, 2:] - self.boxes[:, :2]])
        kept = cv2.dnn.NMSBoxesBatched(sized, scores, class_ids, min_score, NMS_IOU)  # type: ignore[arg-type]
        rows = np.asarray(kept, np.int64)[:MAX_DETECTIONS]
        limits = np.array([self.width, self.height] * 2, np.float32)
        return Detections(self.boxes[rows].clip(0, limits), scores[rows], class_ids[rows])
