"""COCO's matching and average precision, kept frame by frame so that frames can be resampled."""

import numpy as np
from numpy.typing import NDArray

from roadcast.cache.machine_code import compiled

HIT, MISS, IGNORED = 1, 0, -1
IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
_RECALLS = np.linspace(0, 1, 101)
_MAX_PER_CLASS = 100  # COCO's limit on detections in a picture


def areas(boxes: NDArray[np.float32]) -> NDArray[np.float32]:
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def overlaps(found: NDArray[np.float32], true: NDArray[np.float32]) -> NDArray[np.float32]:
    """Intersection over union, found x true."""
    sides = np.minimum(found[:, None, 2:], true[:, 2:]) - np.maximum(found[:, None, :2], true[:, :2])
    shared = sides.clip(0).prod(2)
    return np.asarray(shared / (areas(found)[:, None] + areas(true) - shared).clip(1e-9), np.float32)


@compiled
def match(
    ious: NDArray[np.float32],
    found_classes: NDArray[np.int64],
    found_small: NDArray[np.bool_],
    true_classes: NDArray[np.int64],
    true_small: NDArray[np.bool_],
) -> tuple[NDArray[np.int8], NDArray[np.int64]]:
    """Each detection's outcome at each IoU threshold, and the true box that it hits at 0.5 (or -1).

    Within a class, detections come best first. Each takes the free true box that it overlaps most, a
    small one only if there is no other. It is ignored if that is small, or if it is small and takes none.
    """
    outcomes = np.full((len(found_classes), len(IOU_THRESHOLDS)), IGNORED, np.int8)
    partners = np.full(len(found_classes), -1, np.int64)
    taken = np.zeros((len(true_classes), len(IOU_THRESHOLDS)), np.bool_)
    for found, class_id in enumerate(found_classes):
        if (found_classes[:found] == class_id).sum() >= _MAX_PER_CLASS:
            continue
        for step, threshold in enumerate(IOU_THRESHOLDS):
            best, best_rank = -1, 0.0
            for true in range(len(true_classes)):
                if (
                    true_classes[true] == class_id
                    and not taken[true, step]
                    and ious[found, true] >= threshold
                ):
                    rank = ious[found, true] + (0 if true_small[true] else 1)
                    if rank >= best_rank:
                        best, best_rank = true, rank
            if best < 0:
                outcomes[found, step] = IGNORED if found_small[found] else MISS
                continue
            taken[best, step] = True
            if not true_small[best]:
                outcomes[found, step] = HIT
                if step == 0:
                    partners[found] = best
    return outcomes, partners


@compiled
def average_precision(
    outcomes: NDArray[np.int8],
    segments: NDArray[np.int64],
    true_counts: NDArray[np.int64],
    draws: NDArray[np.int32],
) -> NDArray[np.float64]:
    """COCO's 101-point AP of one class for each row of `draws`, which says how often each segment counts.

    `outcomes` are best score first, and `segments` says where each came from. NaN without a true box.
    """
    results = np.full(len(draws), np.nan)
    for row, counts in enumerate(draws):
        total = (counts * true_counts).sum()
        if total == 0:
            continue
        best = np.zeros(len(_RECALLS))
        hits = tried = 0
        for index, outcome in enumerate(outcomes):
            count = counts[segments[index]]
            if outcome == IGNORED or count == 0:
                continue
            tried += count
            if outcome == HIT:
                hits += count
                point = np.searchsorted(_RECALLS, hits / total, side="right") - 1
                best[point] = max(best[point], hits / tried)
        for point in range(len(best) - 2, -1, -1):
            best[point] = max(best[point], best[point + 1])
        results[row] = best.mean()
    return results
