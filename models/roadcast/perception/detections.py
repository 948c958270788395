"""What a detector proposes, and the boxes that are left once overlaps are suppressed."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np
from numpy.typing import NDArray
from typing_extensions import Self

Floats = NDArray[np.float32]

# The defaults of ultralytics' `predict`.
MIN_SCORE = 0.25
NMS_IOU = 0.7
MAX_DETECTIONS = 300


@dataclass(frozen=True)
class Detections:
    """Parallel arrays, one row an object. Lists, and arrays of other types, are converted."""

    boxes: Floats
    """x1, y1, x2, y2 in the picture's pixels."""
    scores: Floats
    class_ids: NDArray[np.int64]
    """Positions in `Detector.class_names`."""

    def __post_init__(self) -> None:
        for name, dtype in (("boxes", np.float32), ("scores", np.float32), ("class_ids", np.int64)):
            object.__setattr__(self, name, np.asarray(getattr(self, name), dtype))
        if not self.boxes.size:
            object.__setattr__(self, "boxes", self.boxes.reshape(0, 4))
        if (
            not self.boxes.shape
            == (*self.scores.shape, 4)
            == (*self.class_ids.shape, 4)
            == (self.scores.size, 4)
        ):
            raise ValueError("boxes, scores and class_ids must have one row for each object")

    def __len__(self) -> int:
        return len(self.scores)

    def where(self, keep: NDArray[np.bool_]) -> Self:
        return type(self)(self.boxes[keep], self.scores[keep], self.class_ids[keep])


@dataclass(frozen=True)
class Candidates:
    """Boxes before non-maximum suppression, each with a score for every class."""

    boxes: Floats
    class_scores: Floats
    width: int
    height: int
    has_duplicates: bool = True
    """False if the detector has already left one box for each object."""

    @classmethod
    def of(cls, found: Detections, classes: int, width: int, height: int) -> Self:
        """Finished detections, which score zero in every class but their own."""
        class_scores = np.zeros((len(found), classes), np.float32)
        class_scores[np.arange(len(found)), found.class_ids] = found.scores
        return cls(found.boxes, class_scores, width, height, has_duplicates=False)

    def merged(self, groups: Sequence[Sequence[int]]) -> Self:
        """Each group of classes becomes one class, with its best member's score."""
        scores = np.stack([self.class_scores[:, list(group)].max(1, initial=0) for group in groups], 1)
        return replace(self, class_scores=scores, has_duplicates=True)

    def select(self, min_score: float) -> Detections:
        """Each box takes its best class; then non-maximum suppression within each class. Best score first."""
        scores, class_ids = self.class_scores.max(1), self.class_scores.argmax(1)
        sized = np.hstack([self.boxes[:, :2], self.boxes[:, 2:] - self.boxes[:, :2]])
        most_overlap = NMS_IOU if self.has_duplicates else 1
        kept = cv2.dnn.NMSBoxesBatched(sized, scores, class_ids, min_score, most_overlap)  # type: ignore[arg-type]
        rows = np.asarray(kept, np.int64)[:MAX_DETECTIONS]
        limits = np.array([self.width, self.height] * 2, np.float32)
        return Detections(self.boxes[rows].clip(0, limits), scores[rows], class_ids[rows])
