"""A YOLO detection network in an ONNX file."""

import ast
import math
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from roadcast.codec.runtime import Provider, open_session
from roadcast.perception.detections import Floats
from roadcast.perception.rewrite import MIN_LOGIT, rewrite

STRIDE = 32
_HOW_TO_EXPORT = "make one with `roadcast detector export`"


class DetectorError(ValueError):
    """The detector cannot be had or used; the message says how to supply one."""


class Network:
    def __init__(self, path: Path, threads: int, provider: Provider) -> None:
        try:
            model = onnx.load(path, format="protobuf")
        except DecodeError:
            raise DetectorError(f"{path} is not an ONNX file: {_HOW_TO_EXPORT}") from None
        metadata = {entry.key: entry.value for entry in model.metadata_props}
        if metadata.get("task") != "detect" or not {"names", "imgsz"} <= metadata.keys():
            raise DetectorError(f"{path} is not a YOLO detector with class names: {_HOW_TO_EXPORT}")
        self.class_names: tuple[str, ...] = tuple(ast.literal_eval(metadata["names"]).values())
        self.size: tuple[int, int] = tuple(ast.literal_eval(metadata["imgsz"]))
        self._rewritten = rewrite(model)
        self._session = open_session(model.SerializeToString(), threads=threads, provider=provider)
        self._input = self._session.get_inputs()[0]
        self.any_size = not isinstance(self._input.shape[2], int)
        batch, rows = self._input.shape[0], self._session.get_outputs()[0].shape[1]
        if self._input.type != "tensor(float)" or (isinstance(batch, int) and batch != 1):
            raise DetectorError(f"{path} must take one float32 picture at a time: {_HOW_TO_EXPORT}")
        if not self._rewritten and rows != 4 + len(self.class_names):
            raise DetectorError(f"{path} does not give YOLOv8's boxes and scores: {_HOW_TO_EXPORT}")

    def run(self, planes: Floats, min_score: float) -> tuple[Floats, Floats]:
        """Corners and class scores of the boxes that score above `min_score`."""
        if not 0 < min_score < 1:
            raise ValueError(f"the least score must lie between 0 and 1, not {min_score}")
        if self._rewritten:
            min_logit = np.array(math.log(min_score / (1 - min_score)), np.float32)
            boxes, scores = self._session.run(None, {self._input.name: planes, MIN_LOGIT: min_logit})
            return boxes, scores
        output = self._session.run(None, {self._input.name: planes})[0][0]
        rows = output[:, output[4:].max(0) > min_score].T
        centres, halves = rows[:, :2], rows[:, 2:4] / 2
        return np.hstack([centres - halves, centres + halves]), rows[:, 4:]
