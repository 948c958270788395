"""What receivers and `roadcast eval` ask of a detector."""

import inspect
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from roadcast.inference.sessions import Provider
from roadcast.perception.detections import MIN_SCORE, Candidates, Detections
from roadcast.perception.errors import DetectorError
from roadcast.perception.loading import open_detector


class Detector(ABC):
    """Subclass it, set `class_names` and implement `find`. One thread uses it at a time."""

    class_names: Sequence[str]
    min_score: float = MIN_SCORE
    """The score floor of `detect`, unless the call gives another."""
    _wanted_ids: Sequence[int] | None = None

    def __init__(self, threads: int = 1, provider: Provider = "cpu") -> None:
        self.threads, self.provider = threads, provider

    @abstractmethod
    def find(self, rgb: NDArray[np.uint8], min_score: float) -> Detections:
        """The objects in a picture, in any order. Those that score under `min_score` may be left out."""

    @staticmethod
    def load(
        path: str | os.PathLike[str] | None = None,
        *,
        threads: int = 1,
        provider: Provider = "cpu",
        min_score: float = MIN_SCORE,
        classes: Iterable[str] = (),
    ) -> "Detector":
        """A YOLO ONNX file, or a subclass named as `module:Class` or `file.py:Class`.

        Without `path`, the one that ROADCAST_DETECTOR names, or else the official YOLOv8n. Given `classes`,
        `detect` reports only those.
        """
        _check_score(min_score)
        detector: Detector = open_detector(Detector, os.fspath(path or ""), threads, provider)
        detector.min_score = min_score
        detector._wanted_ids = _class_ids(classes, detector.class_names) or None
        return detector

    @property
    def path(self) -> Path:
        """The file that stands for this detector in logs and reports: by default its source."""
        return Path(inspect.getfile(type(self)))

    def warm_up(self) -> None:
        """Do the work of a first call, so that no real picture waits for it."""
        self.detect(np.zeros((720, 1280, 3), np.uint8))

    def detect(self, rgb: NDArray[np.uint8], min_score: float | None = None) -> Detections:
        """The objects of the wanted classes that reach the floor, best first, clipped to the picture."""
        min_score = self.min_score if min_score is None else min_score
        _check_score(min_score)
        if rgb.dtype != np.uint8 or rgb.ndim != 3 or rgb.shape[2] != 3 or not rgb.size:
            raise ValueError(f"a picture must be uint8, height x width x 3, not {rgb.dtype} {rgb.shape}")
        found = self.find(rgb, min_score)
        if not isinstance(found, Detections):
            raise DetectorError(f"{type(self).__name__}.find gave a {type(found).__name__}, not Detections")
        if len(found) and not 0 <= found.class_ids.min() <= found.class_ids.max() < len(self.class_names):
            raise DetectorError(f"{type(self).__name__}.find gave a class id that `class_names` lacks")
        keep = found.scores >= min_score
        if self._wanted_ids is not None:
            keep &= np.isin(found.class_ids, self._wanted_ids)
        found = found.where(keep)
        order = np.argsort(-found.scores, kind="stable")
        limits = np.array(rgb.shape[1::-1] * 2, np.float32)
        return Detections(found.boxes[order].clip(0, limits), found.scores[order], found.class_ids[order])

    def candidates(self, rgb: NDArray[np.uint8], min_score: float) -> Candidates:
        """For measuring. A detector that has a score for every class of a box can give them all."""
        return Candidates.of(self.detect(rgb, min_score), len(self.class_names), *rgb.shape[1::-1])


def _check_score(min_score: float) -> None:
    if not 0 < min_score < 1:
        raise ValueError(f"the score floor must lie between 0 and 1, not {min_score}")


def _class_ids(wanted: Iterable[str], class_names: Sequence[str]) -> list[int]:
    """Names match whatever their case, and one string may hold several with commas between."""
    known = [name.casefold() for name in class_names]
    text = wanted if isinstance(wanted, str) else ",".join(wanted)
    names = {name.strip().casefold() for name in text.split(",")} - {""}
    if unknown := sorted(names - set(known)):
        raise DetectorError(
            f"the detector has no class {', '.join(unknown)}: it has {', '.join(class_names)}"
        )
    return [index for index, name in enumerate(known) if name in names]
