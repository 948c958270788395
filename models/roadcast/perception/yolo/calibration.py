"""Makes an 8-bit detector, by measuring the range of each activation on the user's own pictures."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper

from roadcast.inference.graphs import opset_of
from roadcast.inference.sessions import open_session
from roadcast.perception.detections import MIN_SCORE
from roadcast.perception.detector import Detector
from roadcast.perception.errors import DetectorError
from roadcast.perception.yolo.detector import YoloDetector
from roadcast.perception.yolo.editing import GraphEditor, set_input_size
from roadcast.perception.yolo.eight_bits import LEAST_OPSET, RANGES_KEY, Ranges
from roadcast.perception.yolo.network import as_planes, read_export
from roadcast.perception.yolo.sparse_head import MIN_LOGIT, with_sparse_head

Pixels = NDArray[np.uint8]

MOST_PICTURES = 64
_LEAST_PICTURES = 8
_FLOAT_CONVOLUTIONS = 2
"""The first ones stay float. Their channels differ so much in range that in 8 bits they would cause as much
error in the class scores as all the others together."""
_PERCENTILE = 90
"""Of the pictures' own extremes, so that one rare picture does not coarsen the steps for all."""
_SILU_FLOOR = -6.3
"""Below it, a sigmoid rounds to zero in 8 bits, so the input of a SiLU needs no codes there."""
_SURE_SCORE = 0.4
"""So far above the score floor that a sound 8-bit network still reports the box."""
_SAME_BOX_IOU = 0.5
_LEAST_AGREEMENT = 0.9
"""A sound result keeps nearly every sure box. Under this share, the network does not suit 8 bits."""


@dataclass(frozen=True)
class Agreement:
    """On the pictures set aside: the float detector's sure boxes, and those also found in 8 bits."""

    sure: int
    kept: int


def quantize(detector: Detector, pictures: Iterable[Pixels], out: Path) -> Agreement:
    """Write `detector`'s file with activation ranges in its metadata, if it then finds the same objects."""
    if not isinstance(detector, YoloDetector):
        raise ValueError(f"only a YOLO ONNX file can be quantized, not {detector.path}")
    model, metadata = read_export(detector.path)
    if out.suffix != ".onnx" or out.exists():
        raise ValueError(f"{out} must be a new file whose name ends in .onnx")
    if RANGES_KEY in metadata:
        raise DetectorError(f"{detector.path} is in 8 bits already: start from the float detector")
    sparse = with_sparse_head(model, detector.network.size)
    if not sparse or opset_of(model) < LEAST_OPSET:
        raise DetectorError(f"{detector.path} has no 8-bit form: export it with `roadcast detector export`")
    inputs = _spread(detector.letterbox(rgb)[0] for rgb in pictures)
    if len(inputs) < _LEAST_PICTURES:
        raise ValueError(
            f"calibrating needs at least {_LEAST_PICTURES} pictures, and there are {len(inputs)}"
        )
    set_aside = inputs[::4]
    del inputs[::4]
    helper.set_model_props(model, metadata | {RANGES_KEY: json.dumps(_measure_ranges(sparse, inputs))})
    out.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=out.parent) as scratch:
        onnx.save(model, draft := Path(scratch, out.name))
        result = _agreement(detector, YoloDetector(draft), set_aside)
        if not result.sure:
            raise ValueError(
                "the detector is sure of nothing in these pictures: give some that show its objects"
            )
        if result.kept < _LEAST_AGREEMENT * result.sure:
            raise DetectorError(
                f"in 8 bits it finds {result.kept} of {result.sure} boxes, so {out} was not written"
            )
        draft.replace(out)
    return result


def _spread(inputs: Iterable[Pixels]) -> list[Pixels]:
    """At most `MOST_PICTURES`, evenly spread over a sequence of unknown length."""
    kept: list[Pixels] = []
    step = 1
    for index, pixels in enumerate(inputs):
        if index % step == 0:
            kept.append(pixels)
        if len(kept) > MOST_PICTURES:
            kept, step = kept[::2], 2 * step
    return kept


def _measure_ranges(sparse: onnx.ModelProto, inputs: list[Pixels]) -> Ranges:
    before_silu, others = _quantized_tensors(sparse)
    names = sorted(before_silu | others)
    sparse.graph.output.extend(helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in names)
    extremes = []
    for shape, alike in groupby(sorted(inputs, key=np.shape), np.shape):
        set_input_size(sparse, (shape[0], shape[1]))
        session = open_session(sparse.SerializeToString())
        for index, pixels in enumerate(alike):
            # Ranges from a dull day would clip a sunny one, so every other picture gets full contrast.
            shown = _equalized(pixels) if index % 2 else pixels
            feeds = {sparse.graph.input[0].name: as_planes(shown), MIN_LOGIT: np.array(np.inf, np.float32)}
            extremes.append([(-values.min(), values.max()) for values in session.run(names, feeds)])
    return {
        name: (max(-below, _SILU_FLOOR) if name in before_silu else -below, above)
        for name, (below, above) in zip(names, np.percentile(extremes, _PERCENTILE, 0).tolist(), strict=True)
    }


def _quantized_tensors(model: onnx.ModelProto) -> tuple[set[str], set[str]]:
    """The outputs of the convolutions that a SiLU follows; and those convolutions' inputs, SiLUs and sums.

    A convolution without a SiLU gives class logits or feeds attention, and stays float.
    """
    editor, nodes = GraphEditor(model, ""), model.graph.node
    silus = [
        node.output[0]
        for node in nodes
        if editor.has_weights(editor.producer(editor.before_silu(node.output[0])))
    ]
    silus = silus[_FLOAT_CONVOLUTIONS:]
    before_silu = {editor.before_silu(name) for name in silus}
    sums = {node.output[0] for node in nodes if node.op_type == "Add" and all(editor.shape(node.output[0]))}
    return before_silu, {editor.producer(name).input[0] for name in before_silu} | set(silus) | sums


def _equalized(pixels: Pixels) -> Pixels:
    return np.asarray(cv2.equalizeHist(pixels.reshape(len(pixels), -1)), np.uint8).reshape(pixels.shape)


def _agreement(exact: YoloDetector, quick: YoloDetector, inputs: list[Pixels]) -> Agreement:
    """Whatever the class: a van that is as much a car as a truck may change sides."""
    sure = kept = 0
    for pixels in inputs:
        found = quick.network.run(pixels, MIN_SCORE).boxes.clip(0, pixels.shape[1::-1] * 2)
        for box in exact.network.run(pixels, _SURE_SCORE).select(_SURE_SCORE).boxes:
            shared = (np.minimum(box[2:], found[:, 2:]) - np.maximum(box[:2], found[:, :2])).clip(0).prod(1)
            union = (box[2:] - box[:2]).prod() + (found[:, 2:] - found[:, :2]).prod(1) - shared
            sure, kept = sure + 1, kept + bool((shared > _SAME_BOX_IOU * union).any())
    return Agreement(sure, kept)
