"""Picture in, boxes out, with the scaling and padding that ultralytics uses."""

from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from roadcast.inference.sessions import Provider
from roadcast.perception.detections import Candidates, Detections
from roadcast.perception.detector import Detector
from roadcast.perception.yolo.network import Network

GREY = (114, 114, 114)
"""What ultralytics pads with, in training too."""


class YoloDetector(Detector):
    def __init__(self, path: Path, threads: int = 1, provider: Provider = "cpu") -> None:
        super().__init__(threads, provider)
        self._path = path
        self.network = Network(path, threads, provider)
        self.class_names = self.network.class_names

    @property
    def path(self) -> Path:
        return self._path

    def find(self, rgb: NDArray[np.uint8], min_score: float) -> Detections:
        return self.candidates(rgb, min_score).select(min_score)

    def candidates(self, rgb: NDArray[np.uint8], min_score: float) -> Candidates:
        height, width = rgb.shape[:2]
        pixels, (left, top, columns, rows) = self.letterbox(rgb)
        found = self.network.run(pixels, min_score)
        boxes = (found.boxes - (left, top) * 2) * ((width / columns, height / rows) * 2)
        return replace(found, boxes=boxes.astype(np.float32), width=width, height=height)

    def letterbox(self, rgb: NDArray[np.uint8]) -> tuple[NDArray[np.uint8], tuple[int, int, int, int]]:
        """The network's input, and the left, top, width and height of the picture within it."""
        height, width = rgb.shape[:2]
        gain = min(self.network.size[0] / height, self.network.size[1] / width)
        rows, columns = max(1, round(height * gain)), max(1, round(width * gain))
        input_rows, input_columns = self.network.input_size(rows, columns)
        top, left = (input_rows - rows) // 2, (input_columns - columns) // 2
        small = cv2.resize(rgb, (columns, rows), interpolation=cv2.INTER_LINEAR)
        margins = (top, input_rows - rows - top, left, input_columns - columns - left)
        pixels = cv2.copyMakeBorder(small, *margins, cv2.BORDER_CONSTANT, value=GREY)
        return np.asarray(pixels, np.uint8), (left, top, columns, rows)
