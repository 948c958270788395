"""A YOLO detection network in an ONNX file."""

import ast
import math
from pathlib import Path

import cv2
import numpy as np
import onnx
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from roadcast.inference.overflow import products_overflow
from roadcast.inference.sessions import Provider, open_session
from roadcast.perception.detections import Candidates, Detections, Floats
from roadcast.perception.errors import DetectorError
from roadcast.perception.yolo.editing import set_input_size
from roadcast.perception.yolo.sparse_head import MIN_LOGIT, fits_any_size, with_sparse_head

STRIDE = 32
"""Pixels that a cell of the coarsest feature map covers, unless the file gives more."""
_HOW_TO_EXPORT = "make one with `roadcast detector export`"


class Network:
    def __init__(self, path: Path, threads: int, provider: Provider) -> None:
        self._path = path
        model, metadata = read_export(path)
        self.class_names: tuple[str, ...] = tuple(ast.literal_eval(metadata["names"]).values())
        self.size: tuple[int, int] = tuple(ast.literal_eval(metadata["imgsz"]))
        self._stride = max(STRIDE, int(metadata.get("stride", STRIDE)))
        self._end_to_end = metadata.get("end2end") == "True"
        self._input = model.graph.input[0].name
        self._any_size = not model.graph.input[0].type.tensor_type.shape.dim[2].dim_value
        # The sparse head trades arithmetic for many small nodes. That suits a CPU, and would slow a GPU.
        sparse = with_sparse_head(model, self.size) if provider == "cpu" and not self._end_to_end else None
        self._sparse = sparse is not None
        if sparse:
            model = sparse
            self._any_size |= fits_any_size(sparse.graph)
        set_input_size(model, ("height", "width") if self._any_size else self.size)
        self._session = open_session(
            model.SerializeToString(), threads=threads, provider=provider, wide_products=products_overflow()
        )

    def input_size(self, rows: int, columns: int) -> tuple[int, int]:
        """The smallest input that the network takes, and that holds a picture no larger than `size`."""
        return (
            (rows + -rows % self._stride, columns + -columns % self._stride) if self._any_size else self.size
        )

    def run(self, pixels: NDArray[np.uint8], min_score: float) -> Candidates:
        """The boxes that score above `min_score`, in the input's pixels."""
        height, width = pixels.shape[:2]
        session, feeds = self._session, {self._input: as_planes(pixels)}
        if self._sparse:
            feeds[MIN_LOGIT] = np.array(math.log(min_score / (1 - min_score)), np.float32)
            boxes, class_scores = session.run(None, feeds)
            return Candidates(boxes, class_scores, width, height)
        output, classes = session.run(None, feeds)[0][0], len(self.class_names)
        if self._end_to_end and output.shape[1:] == (6,):
            rows = output[output[:, 4] > min_score]
            return Candidates.of(Detections(rows[:, :4], rows[:, 4], rows[:, 5]), classes, width, height)
        if output.ndim != 2 or len(output) != 4 + classes:
            raise DetectorError(f"{self._path} does not give YOLO's boxes and scores: {_HOW_TO_EXPORT}")
        rows = output[:, output[4:].max(0) > min_score].T
        centres, halves = rows[:, :2], rows[:, 2:4] / 2
        return Candidates(np.hstack([centres - halves, centres + halves]), rows[:, 4:], width, height)


def read_export(path: Path) -> tuple[onnx.ModelProto, dict[str, str]]:
    """An ultralytics export that `Network` can run, and its metadata."""
    try:
        model = onnx.load_from_string(path.read_bytes())
    except DecodeError:
        raise DetectorError(f"{path} is not an ONNX file: {_HOW_TO_EXPORT}") from None
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    # RT-DETR comes from the same exporter, but wants its picture stretched and gives boxes in other units.
    is_yolo = "detr" not in f"{metadata.get('head')} {metadata.get('description')}".casefold()
    if not (is_yolo and metadata.get("task") == "detect" and {"names", "imgsz"} <= metadata.keys()):
        raise DetectorError(f"{path} is not a YOLO detector with class names: {_HOW_TO_EXPORT}")
    if any(node.op_type == "NonMaxSuppression" for node in model.graph.node):
        raise DetectorError(f"{path} has suppression and a score floor built in: {_HOW_TO_EXPORT}")
    given = model.graph.input[0].type.tensor_type
    batch, channels = (side.dim_value for side in given.shape.dim[:2])
    if given.elem_type != onnx.TensorProto.FLOAT or batch > 1 or channels not in (0, 3):
        raise DetectorError(f"{path} must take one float32 RGB picture at a time: {_HOW_TO_EXPORT}")
    return model, metadata


def as_planes(pixels: NDArray[np.uint8]) -> Floats:
    """1 x 3 x height x width, from 0 to 1."""
    planes = np.empty((1, 3, *pixels.shape[:2]), np.float32)
    for plane, channel in zip(planes[0], cv2.split(pixels), strict=True):
        np.divide(channel, np.float32(255), out=plane)
    return planes
