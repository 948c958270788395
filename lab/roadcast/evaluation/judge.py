"""The detector as a judge: what it finds in a picture, set against the true boxes."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from roadcast.evaluation.matching import (
    HIT,
    IGNORED,
    IOU_THRESHOLDS,
    areas,
    average_precision,
    match,
    overlaps,
)
from roadcast.evaluation.results import DetectionScores
from roadcast.media.labels import ROAD_USERS, Labels, RoadUser, plain_name, road_user
from roadcast.media.pictures import Rgb
from roadcast.perception import Detector
from roadcast.perception.detections import MIN_SCORE, Floats

SCORE_FLOOR = 0.01
"""Weaker detections are dropped. AP needs the whole ranking, so it is far below a threshold for display."""
MODEL_LABEL_SCORE = 0.4
"""Without labels, a detection on the original frame counts as a true box above this score."""
_SMALL_SHARE = 32 * 32 / (1280 * 720)  # COCO's small objects, as a share of a 720p picture
# BDD100K's and others' names, in COCO's words.
_SYNONYMS = {"bike": "bicycle", "motor": "motorcycle", "motorbike": "motorcycle", "pedestrian": "person"}


@dataclass(frozen=True)
class GroundTruth:
    boxes: Floats
    class_ids: NDArray[np.int64]
    small_area: float


@dataclass(frozen=True)
class FrameMatches:
    """One frame's detections as parallel arrays, and what there was to find."""

    scores: Floats
    class_ids: NDArray[np.int64]
    outcomes: NDArray[np.int8]
    true_class_ids: NDArray[np.int64]
    found_area: float
    true_area: float


class Judge:
    """Classes are the detector's, followed by vehicle and person, which each merge several of them."""

    def __init__(self, detector: Detector, label_names: Sequence[str] = ()) -> None:
        """Without `label_names`, the truth is the detector's own boxes on the originals."""
        self._detector = detector
        self._names = names = detector.class_names
        self.key: str | None = None
        """For the cache. A user's class has none: its source does not say which weights it loads."""
        if detector.path.suffix.casefold() in (".onnx", ".safetensors"):
            self.key = f"detections 1 {hashlib.sha256(detector.path.read_bytes()).hexdigest()}"
        self._groups = [[i for i, name in enumerate(names) if road_user(name) == user] for user in ROAD_USERS]
        own = {_canonical(name): index for index, name in enumerate(names)}
        merged = {user: len(names) + i for i, user in enumerate(ROAD_USERS) if self._groups[i]}
        # For each of the data set's classes: the detector's own class and the merged one, or -1.
        self._label_ids = np.array(
            [(own.get(_canonical(name), -1), merged.get(road_user(name), -1)) for name in label_names],  # type: ignore[arg-type]
            np.int64,
        )
        self.unknown_classes = tuple(name for name in label_names if _canonical(name) not in own)
        # Where precision, recall and WDS are read: the originals must agree fully with themselves.
        self._shown_score = MIN_SCORE if label_names else MODEL_LABEL_SCORE
        self._scored = np.arange(len(names))
        if label_names:
            if (self._label_ids < 0).all():
                raise ValueError(
                    f"{detector.path} knows none of the data set's classes: {', '.join(label_names)}"
                )
            self._scored = np.intersect1d(self._scored, self._label_ids)

    def detect(self, rgb: Rgb) -> Floats:
        """Rows of x1, y1, x2, y2, score and class."""
        candidates = self._detector.candidates(rgb, SCORE_FLOOR)
        own, merged = candidates.select(SCORE_FLOOR), candidates.merged(self._groups).select(SCORE_FLOOR)
        return np.vstack(
            [
                np.column_stack([own.boxes, own.scores, own.class_ids]),
                np.column_stack([merged.boxes, merged.scores, merged.class_ids + len(self._names)]),
            ]
        ).astype(np.float32)

    def ground_truth(self, source: Labels | Floats, width: int, height: int) -> GroundTruth:
        """From labels, or from what `detect` found in the original."""
        if isinstance(source, Labels):
            boxes = source.pixel_boxes(width, height).repeat(2, 0)
            class_ids = self._label_ids[source.class_ids].ravel()
            keep = class_ids >= 0
        else:
            boxes, class_ids, keep = (
                source[:, :4],
                source[:, 5].astype(np.int64),
                source[:, 4] > MODEL_LABEL_SCORE,
            )
        return GroundTruth(boxes[keep], class_ids[keep], _SMALL_SHARE * width * height)

    def match(self, detections: Floats, truth: GroundTruth) -> FrameMatches:
        detections = detections[
            np.isin(detections[:, 5], self._scored) | (detections[:, 5] >= len(self._names))
        ]
        boxes, scores, class_ids = (
            detections[:, :4],
            detections[:, 4].copy(),
            detections[:, 5].astype(np.int64),
        )
        # Only vehicle and person ignore small boxes; mAP and WDS count every one.
        merged, true_merged = class_ids >= len(self._names), truth.class_ids >= len(self._names)
        true_areas = areas(truth.boxes)
        true_small = true_merged & (true_areas < truth.small_area)
        small = merged & (areas(boxes) < truth.small_area)
        outcomes, partners = match(
            overlaps(boxes, truth.boxes), class_ids, small, truth.class_ids, true_small
        )
        found = partners[(partners >= 0) & ~merged & (scores > self._shown_score)]
        found_area, true_area = float(true_areas[found].sum()), float(true_areas[~true_merged].sum())
        return FrameMatches(scores, class_ids, outcomes, truth.class_ids[~true_small], found_area, true_area)

    def ap50(self, ranked: "RankedMatches", user: RoadUser, draws: NDArray[np.int32]) -> NDArray[np.float64]:
        return ranked.average_precision(len(self._names) + ROAD_USERS.index(user), 0, draws)

    def objects(self, ranked: "RankedMatches", user: RoadUser) -> NDArray[np.int64]:
        return ranked.objects(len(self._names) + ROAD_USERS.index(user))

    def scores(self, ranked: "RankedMatches") -> DetectionScores:
        once = np.ones((1, ranked.segment_count), np.int32)
        curves = {
            self._names[class_id]: [
                float(ranked.average_precision(class_id, step, once)[0])
                for step in range(len(IOU_THRESHOLDS))
            ]
            for class_id in np.intersect1d(self._scored, ranked.true_class_ids)
        }
        shown = ranked.outcomes[
            (ranked.class_ids < len(self._names)) & (ranked.scores > self._shown_score), 0
        ]
        hits = (shown == HIT).sum()
        vehicle, person = (float(self.ap50(ranked, user, once)[0]) for user in ROAD_USERS)
        return DetectionScores(
            vehicle_ap50=None if np.isnan(vehicle) else vehicle,
            person_ap50=None if np.isnan(person) else person,
            precision=_share(hits, (shown != IGNORED).sum()),
            recall=_share(hits, (ranked.true_class_ids < len(self._names)).sum()),
            map50=_share(sum(curve[0] for curve in curves.values()), len(curves)),
            map50_95=_share(sum(map(sum, curves.values())), len(curves) * len(IOU_THRESHOLDS)),
            wds=_share(ranked.found_area, ranked.true_area),
            class_ap50={name: curve[0] for name, curve in curves.items()},
        )


class RankedMatches:
    """The matches of all frames in one ranking. `segments` gives each frame's segment, counting from 0."""

    def __init__(self, matches: Sequence[FrameMatches], segments: NDArray[np.int64]) -> None:
        scores = np.concatenate([frame.scores for frame in matches])
        order = np.argsort(-scores, kind="stable")
        self.scores = scores[order]
        self.class_ids = np.concatenate([frame.class_ids for frame in matches])[order]
        self.outcomes = np.concatenate([frame.outcomes for frame in matches])[order]
        self.true_class_ids = np.concatenate([frame.true_class_ids for frame in matches])
        self.found_area = sum(frame.found_area for frame in matches)
        self.true_area = sum(frame.true_area for frame in matches)
        self.segment_count = int(segments[-1]) + 1
        self._segments = segments.repeat([len(frame.scores) for frame in matches])[order]
        self._true_segments = segments.repeat([len(frame.true_class_ids) for frame in matches])
        self._frames = list(zip(segments, matches, strict=True))

    def objects(self, class_id: int) -> NDArray[np.int64]:
        """For each segment, the most true boxes that any one frame has."""
        most = np.zeros(self.segment_count, np.int64)
        for segment, frame in self._frames:
            most[segment] = max(most[segment], np.count_nonzero(frame.true_class_ids == class_id))
        return most

    def average_precision(self, class_id: int, step: int, draws: NDArray[np.int32]) -> NDArray[np.float64]:
        rows = self.class_ids == class_id
        true_counts = np.bincount(
            self._true_segments[self.true_class_ids == class_id], minlength=self.segment_count
        )
        return average_precision(self.outcomes[rows, step], self._segments[rows], true_counts, draws)


def vehicle_ap50(
    detector: Detector, pictures: Iterable[Rgb], labels: Iterable[Labels], class_names: Sequence[str]
) -> float | None:
    """The headline score of decoded pictures; None if the labels hold no vehicle that counts."""
    judge = Judge(detector, class_names)
    matches = [
        judge.match(judge.detect(rgb), judge.ground_truth(frame_labels, rgb.shape[1], rgb.shape[0]))
        for rgb, frame_labels in zip(pictures, labels, strict=True)
    ]
    return judge.scores(RankedMatches(matches, np.arange(len(matches)))).vehicle_ap50 if matches else None


def _canonical(class_name: str) -> str:
    name = plain_name(class_name).casefold().replace("_", " ")
    return _SYNONYMS.get(name, name)


def _share(part: float, whole: float) -> float | None:
    return float(part / whole) if whole else None
