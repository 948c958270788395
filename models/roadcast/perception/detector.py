"""Picture in, boxes out, with the geometry that ultralytics uses."""

import os
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray
from typing_extensions import Self

from roadcast.inference.sessions import Provider
from roadcast.perception.detections import MIN_SCORE, Candidates, Detections
from roadcast.perception.downloads import YOLOV8N, DownloadError, fetch
from roadcast.perception.network import STRIDE, DetectorError, Network

_GREY = np.float32(114) / np.float32(255)


class Detector:
    """Use one for each thread: it reuses its input buffer."""

    def __init__(self, path: Path, threads: int, provider: Provider) -> None:
        self.path = path
        self.provider = provider
        self._network = Network(path, threads, provider)
        self.class_names = self._network.class_names
        self._planes = np.empty((1, 3, 0, 0), np.float32)
        self._fitted = (0, 0)

    @classmethod
    def load(cls, path: Path | None = None, *, threads: int = 1, provider: Provider = "cpu") -> Self:
        """`path`, or else the file that ROADCAST_DETECTOR names, or else the official YOLOv8n."""
        return cls(_find(path), threads, provider)

    def warm_up(self) -> None:
        self.detect(np.zeros((720, 1280, 3), np.uint8))

    def detect(self, rgb: NDArray[np.uint8], min_score: float = MIN_SCORE) -> Detections:
        return self.candidates(rgb, min_score).select(min_score)

    def candidates(self, rgb: NDArray[np.uint8], min_score: float) -> Candidates:
        if rgb.dtype != np.uint8 or rgb.ndim != 3 or rgb.shape[2] != 3 or not rgb.size:
            raise ValueError(f"a picture must be uint8, height x width x 3, not {rgb.dtype} {rgb.shape}")
        height, width = rgb.shape[:2]
        gain = min(self._network.size[0] / height, self._network.size[1] / width)
        rows, columns = max(1, round(height * gain)), max(1, round(width * gain))
        left, top = self._letterbox(cv2.resize(rgb, (columns, rows), interpolation=cv2.INTER_LINEAR))
        boxes, scores = self._network.run(self._planes, min_score)
        boxes -= (left, top) * 2
        boxes *= (width / columns, height / rows) * 2
        return Candidates(boxes, scores, width, height)

    def _letterbox(self, small: cv2.typing.MatLike) -> tuple[int, int]:
        """Centre the picture on the grey input; returns its left and top."""
        rows, columns = small.shape[:2]
        if self._fitted != (rows, columns):
            least = (rows + -rows % STRIDE, columns + -columns % STRIDE)
            self._planes = np.full((1, 3, *(least if self._network.any_size else self._network.size)), _GREY)
            self._fitted = (rows, columns)
        top, left = (self._planes.shape[2] - rows) // 2, (self._planes.shape[3] - columns) // 2
        for plane, channel in zip(self._planes[0], cv2.split(small), strict=True):
            np.divide(channel, np.float32(255), out=plane[top : top + rows, left : left + columns])
        return left, top


def _find(path: Path | None) -> Path:
    named = str(path or os.environ.get("ROADCAST_DETECTOR", ""))
    remedy = "name a YOLOv8 ONNX file with --detector or ROADCAST_DETECTOR"
    if named.casefold() == "none":
        raise DetectorError(f"this needs a detector, but it is set to none: {remedy}")
    if not named:
        try:
            return fetch(YOLOV8N)
        except DownloadError as error:
            raise DetectorError(f"no detector: {error}; or {remedy}") from error
    if not Path(named).is_file():
        raise DetectorError(f"the detector {named} is not a file: {remedy}")
    return Path(named)
