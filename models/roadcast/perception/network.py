"""A YOLO detection network in an ONNX file."""

import ast
from pathlib import Path

import numpy as np

from roadcast.codec.runtime import Provider, ProviderError, open_session
from roadcast.perception.detections import Floats

STRIDE = 32
_HOW_TO_EXPORT = "make one with `roadcast detector export`"


class DetectorError(ValueError):
    """The detector cannot be had or used; the message says how to supply one."""


class Network:
    def __init__(self, path: Path, threads: int, provider: Provider) -> None:
        try:
            self._session = open_session(path, threads=threads, provider=provider)
        except (ProviderError, ValueError):
            raise
        except Exception as error:  # ONNX Runtime's errors share no base class
            raise DetectorError(f"{path} is not an ONNX detector: {_HOW_TO_EXPORT}") from error
        metadata = self._session.get_modelmeta().custom_metadata_map
        if metadata.get("task") != "detect" or "names" not in metadata:
            raise DetectorError(f"{path} is not a YOLO detector with class names: {_HOW_TO_EXPORT}")
        self.class_names: tuple[str, ...] = tuple(ast.literal_eval(metadata["names"]).values())
        self.size: tuple[int, int] = tuple(ast.literal_eval(metadata["imgsz"]))
        self._input = self._session.get_inputs()[0]
        self.any_size = not isinstance(self._input.shape[2], int)

    def run(self, planes: Floats, min_score: float) -> tuple[Floats, Floats]:
        """Corners and class scores of the boxes that score above `min_score`."""
        output = self._session.run(None, {self._input.name: planes})[0][0]
        rows = output[:, output[4:].max(0) > min_score].T
        centres, halves = rows[:, :2], rows[:, 2:4] / 2
        return np.hstack([centres - halves, centres + halves]), rows[:, 4:]
