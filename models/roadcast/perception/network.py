"""A YOLO detection network in an ONNX file."""

import ast
import math
from functools import lru_cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from roadcast.inference.sessions import Provider, Session, check_runtime, open_session
from roadcast.perception.detections import Floats
from roadcast.perception.rewrite import MIN_LOGIT, can_rewrite, rewrite

STRIDE = 32
_SIZES_KEPT = 6
_HOW_TO_EXPORT = "make one with `roadcast detector export`"


class DetectorError(ValueError):
    """The detector cannot be had or used; the message says how to supply one."""


class Network:
    def __init__(self, path: Path, threads: int, provider: Provider) -> None:
        file = path.read_bytes()
        try:
            model = onnx.load_from_string(file)
        except DecodeError:
            raise DetectorError(f"{path} is not an ONNX file: {_HOW_TO_EXPORT}") from None
        metadata = {entry.key: entry.value for entry in model.metadata_props}
        if metadata.get("task") != "detect" or not {"names", "imgsz"} <= metadata.keys():
            raise DetectorError(f"{path} is not a YOLO detector with class names: {_HOW_TO_EXPORT}")
        self.class_names: tuple[str, ...] = tuple(ast.literal_eval(metadata["names"]).values())
        self.size: tuple[int, int] = tuple(ast.literal_eval(metadata["imgsz"]))
        self._rewritten = can_rewrite(model)
        self._input = model.graph.input[0].name
        given, taken = (values[0].type.tensor_type for values in (model.graph.input, model.graph.output))
        if given.elem_type != onnx.TensorProto.FLOAT or given.shape.dim[0].dim_value > 1:
            raise DetectorError(f"{path} must take one float32 picture at a time: {_HOW_TO_EXPORT}")
        self.any_size = self._rewritten or not given.shape.dim[2].dim_value
        if not self._rewritten and taken.shape.dim[1].dim_value != 4 + len(self.class_names):
            raise DetectorError(f"{path} does not give YOLOv8's boxes and scores: {_HOW_TO_EXPORT}")
        check_runtime(threads, provider)
        self._session = lru_cache(_SIZES_KEPT)(partial(_open, file, threads, provider))

    def run(self, planes: Floats, min_score: float) -> tuple[Floats, Floats]:
        """Corners and class scores of the boxes that score above `min_score`."""
        if not 0 < min_score < 1:
            raise ValueError(f"the least score must lie between 0 and 1, not {min_score}")
        session = self._session(planes.shape[2:])
        if self._rewritten:
            min_logit = np.array(math.log(min_score / (1 - min_score)), np.float32)
            boxes, scores = session.run(None, {self._input: planes, MIN_LOGIT: min_logit})
            return boxes, scores
        output = session.run(None, {self._input: planes})[0][0]
        rows = output[:, output[4:].max(0) > min_score].T
        centres, halves = rows[:, :2], rows[:, 2:4] / 2
        return np.hstack([centres - halves, centres + halves]), rows[:, 4:]


def _open(file: bytes, threads: int, provider: Provider, size: tuple[int, int]) -> Session:
    model = onnx.load_from_string(file)
    if can_rewrite(model):
        rewrite(model, size)
    with TemporaryDirectory() as scratch:  # a session that is given bytes keeps them
        onnx.save(model, path := Path(scratch, "detector.onnx"))
        del model
        return open_session(path, threads=threads, provider=provider)
