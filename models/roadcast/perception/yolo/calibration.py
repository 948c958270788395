"""Makes an 8-bit detector with ONNX Runtime's quantizer, calibrated on the user's own pictures."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
import onnx
from numpy.typing import NDArray

from roadcast.inference.graphs import attributes, opset_of
from roadcast.inference.overflow import products_overflow
from roadcast.inference.quantization import in_eight_bits
from roadcast.perception.detections import MIN_SCORE
from roadcast.perception.detector import Detector
from roadcast.perception.errors import DetectorError
from roadcast.perception.yolo.detector import GREY, YoloDetector
from roadcast.perception.yolo.editing import GraphEditor
from roadcast.perception.yolo.network import as_planes, read_export
from roadcast.perception.yolo.sparse_head import with_sparse_head

Pixels = NDArray[np.uint8]

MOST_PICTURES = 64
_LEAST_PICTURES = 8
_FLOAT_CONVOLUTIONS = 2
"""The first ones stay float. Their channels differ so much in range that in 8 bits they would cause as much
error in the class scores as all the others together."""
_LEAST_OPSET = 13
"""The first with a scale for each channel in `DequantizeLinear`."""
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
    """Write `detector`'s network in 8 bits, if it then finds the same objects."""
    if not isinstance(detector, YoloDetector):
        raise ValueError(f"only a YOLO ONNX file can be quantized, not {detector.path}")
    model, metadata = read_export(detector.path)
    if out.suffix != ".onnx" or out.exists():
        raise ValueError(f"{out} must be a new file whose name ends in .onnx")
    if any(node.op_type == "QuantizeLinear" for node in model.graph.node):
        raise DetectorError(f"{detector.path} is in 8 bits already: start from the float detector")
    for number, node in enumerate(model.graph.node):
        node.name = f"{node.op_type}_{number}"  # the quantizer picks nodes by name, and ONNX needs none
    sparse = with_sparse_head(model, detector.network.size)
    if not sparse or opset_of(model) < _LEAST_OPSET:
        raise DetectorError(f"{detector.path} has no 8-bit form: export it with `roadcast detector export`")
    inputs = _spread(detector.letterbox(rgb)[0] for rgb in pictures)
    if len(inputs) < _LEAST_PICTURES:
        raise ValueError(
            f"calibrating needs at least {_LEAST_PICTURES} pictures, and there are {len(inputs)}"
        )
    set_aside = inputs[::4]
    del inputs[::4]
    nodes, before_silu = _quantized_parts(sparse)
    feeds = (
        # Ranges from a dull day would clip a sunny one, so every other picture gets full contrast.
        {model.graph.input[0].name: _as_input(_equalized(pixels) if index % 2 else pixels, detector)}
        for index, pixels in enumerate(inputs)
    )
    quick = in_eight_bits(
        model,
        nodes,
        feeds,
        {name: {"rmin": np.float32(_SILU_FLOOR)} for name in before_silu},
        weight_bits=7 if products_overflow() else 8,
    )
    onnx.helper.set_model_props(quick, metadata)
    out.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=out.parent) as scratch:
        onnx.save(quick, draft := Path(scratch, out.name))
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


def _quantized_parts(sparse: onnx.ModelProto) -> tuple[list[str], list[str]]:
    """The nodes to run in 8 bits, and the inputs of their SiLUs.

    A convolution without a SiLU gives class logits or feeds attention, and stays float. So does the branch
    for boxes, which the sparse head has replaced.
    """
    editor, graph = GraphEditor(sparse, ""), sparse.graph
    silus = [
        node for node in graph.node if editor.has_weights(editor.producer(editor.before_silu(node.output[0])))
    ]
    silus = silus[_FLOAT_CONVOLUTIONS:]
    before_silu = [editor.before_silu(node.output[0]) for node in silus]
    between = [
        node
        for node in graph.node
        if node.op_type in ("Add", "Concat", "MaxPool", "Resize", "Split")
        and attributes(node).get("axis", 1) == 1
        and all(editor.shape(node.output[0]))
    ]
    nodes = [*silus, *(editor.producer(name) for node in silus for name in node.input), *between]
    return [node.name for node in nodes if node.name], before_silu


def _as_input(pixels: Pixels, detector: YoloDetector) -> NDArray[np.float32]:
    """Padded to the size of the export, which may take no other."""
    below, right = np.subtract(detector.network.size, pixels.shape[:2]).clip(0).tolist()
    padded = cv2.copyMakeBorder(pixels, 0, below, 0, right, cv2.BORDER_CONSTANT, value=GREY)
    return as_planes(np.asarray(padded, np.uint8))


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
