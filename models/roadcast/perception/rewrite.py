"""Rewrites a YOLOv8 graph so that it gives the same boxes in less time, at an input size of one's choice.

A sixth of YOLOv8n's arithmetic goes on a box for every cell, though few cells score. The new head
scores first and runs the box branch as matrix products on those cells alone. It holds no table of cell
positions, so a square export also takes a 16:9 picture without 40% of grey padding.
"""

import re
from dataclasses import dataclass

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from roadcast.perception.convolutions import has_weights, speed_up_convolutions

MIN_LOGIT = "min_logit"
_STRIDES = (8, 16, 32)
_BINS = 16
"""Each side of a box is a distribution over this many distances, in cells."""

# `features` and `logits` are one level's tensors; w0..b2 are its box branch: 3x3, 3x3 and 1x1.
_LEVEL = """
level () => () {
    scoring = Greater(best, min_logit)
    mask = Cast<to = 1>(scoring)
    near_mask = MaxPool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(mask)
    near_t = NonZero(near_mask)
    near = Transpose(near_t)
    cells_t = NonZero(mask)
    cells = Transpose(cells_t)

    pixels = Transpose<perm = [0, 2, 3, 1]>(features)
    padded0 = Pad(pixels, border)
    near_yx = Gather<axis = 1>(near, nine_times_nyx)
    windows0 = Add(near_yx, offsets)
    patches0 = GatherND(padded0, windows0)
    rows0 = Flatten(patches0)
    sums0 = Gemm(rows0, w0, b0)
    gates0 = Sigmoid(sums0)
    hidden0 = Mul(sums0, gates0)

    mask_shape = Shape(mask)
    grid_shape = Gather(mask_shape, nyx1)
    hidden_shape = Mul(grid_shape, hidden_width)
    zeros = ConstantOfShape(hidden_shape)
    near_nyx = Gather<axis = 1>(near, nyx)
    grid = ScatterND(zeros, near_nyx, hidden0)
    padded1 = Pad(grid, border)
    cells_yx = Gather<axis = 1>(cells, nine_times_nyx)
    windows1 = Add(cells_yx, offsets)
    patches1 = GatherND(padded1, windows1)
    rows1 = Flatten(patches1)
    sums1 = Gemm(rows1, w1, b1)
    gates1 = Sigmoid(sums1)
    hidden1 = Mul(sums1, gates1)

    sides_flat = Gemm(hidden1, w2, b2)
    sides = Reshape(sides_flat, sides_shape)
    odds = Softmax<axis = 2>(sides)
    distances = Einsum<equation = "nsb,sb->ns">(odds, signed_bins)
    cells_xyxy = Gather<axis = 1>(cells, xyxy)
    origins = Cast<to = 1>(cells_xyxy)
    corners = Add(origins, distances)
    boxes = Mul(corners, stride)

    class_rows = Transpose<perm = [0, 2, 3, 1]>(logits)
    cells_nyx = Gather<axis = 1>(cells, nyx)
    chosen = GatherND(class_rows, cells_nyx)
    scores = Sigmoid(chosen)
}
"""
_CONSTANTS: dict[str, NDArray[np.generic]] = {
    "border": np.array([0, 1, 1, 0] * 2, np.int64),
    "nyx": np.array([0, 2, 3], np.int64),
    "nyx1": np.array([0, 2, 3, 1], np.int64),
    "xyxy": np.array([3, 2, 3, 2], np.int64),
    "nine_times_nyx": np.array([[0, 2, 3]] * 9, np.int64),
    "offsets": np.array([(0, y, x) for y in range(3) for x in range(3)], np.int64),
    "sides_shape": np.array([-1, 4, _BINS], np.int64),
    # Odds sum to one, so the half cell to a cell's centre can ride on the distances.
    "signed_bins": (np.outer([-1, -1, 1, 1], range(_BINS)) + 0.5).astype(np.float32),
}


@dataclass(frozen=True)
class _Level:
    box_branch: tuple[onnx.NodeProto, ...]
    logits: str


def can_rewrite(model: onnx.ModelProto) -> bool:
    """False if its head is unknown."""
    return bool(_find_levels(model.graph, _weights(model.graph)))


def rewrite(model: onnx.ModelProto, size: tuple[int, int]) -> None:
    """Make `model` take a picture of `size` and `MIN_LOGIT`, and give corners and scores."""
    graph = model.graph
    weights = _weights(graph)
    levels = _find_levels(graph, weights)
    opset = next(entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx"))
    del graph.output[:], graph.value_info[:]
    for level, stride in zip(levels, _STRIDES, strict=True):
        _add_level(graph, weights, level, stride, opset)
    for name in ("boxes", "scores"):
        graph.node.append(helper.make_node("Concat", [f"s{s}/{name}" for s in _STRIDES], [name], axis=0))
        graph.output.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, None))
    graph.input.append(helper.make_tensor_value_info(MIN_LOGIT, TensorProto.FLOAT, []))
    # Only with every size known does ONNX Runtime fuse a sum into the convolution before it.
    for side, length in zip(graph.input[0].type.tensor_type.shape.dim, (1, 3, *size), strict=True):
        side.dim_value = length
    _drop_unused(graph)
    speed_up_convolutions(model, weights)
    used = _drop_unused(graph)
    for index in reversed(range(len(graph.initializer))):
        if graph.initializer[index].name not in used:
            del graph.initializer[index]


def _weights(graph: onnx.GraphProto) -> dict[str, TensorProto]:
    weights = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:  # torch stores equal tensors once
        if node.op_type == "Identity" and node.input[0] in weights:
            weights[node.output[0]] = weights[node.input[0]]
    return weights


def _find_levels(graph: onnx.GraphProto, weights: dict[str, TensorProto]) -> list[_Level]:
    """Exports keep ultralytics' names for the weights: cv2 is the box branch and cv3 the class branch."""
    convs = {
        found[1]: node
        for node in graph.node
        if node.op_type == "Conv"
        and (found := re.fullmatch(r"model\.\d+\.(cv[23]\.\d\.\d)(\.conv)?\.weight", node.input[1]))
    }
    needed = [(*(f"cv2.{level}.{layer}" for layer in range(3)), f"cv3.{level}.2") for level in range(3)]
    if "cv2.3.0" in convs or not all(name in convs for names in needed for name in names):
        return []
    levels = [_Level(tuple(convs[name] for name in names[:3]), convs[names[3]].output[0]) for names in needed]
    makers = {node.output[0]: node.op_type for node in graph.node}
    for level in levels:
        if not all(has_weights(conv, weights) for conv in level.box_branch):
            return []
        last = weights[level.box_branch[2].input[1]]
        if last.dims[0] != 4 * _BINS or last.data_type != TensorProto.FLOAT:
            return []
        if makers[level.box_branch[1].input[0]] != "Mul":  # an activation other than SiLU
            return []
    return levels


def _add_level(
    graph: onnx.GraphProto, weights: dict[str, TensorProto], level: _Level, stride: int, opset: int
) -> None:
    constants = {**_CONSTANTS, "stride": np.array(stride, np.float32)}
    for index, conv in enumerate(level.box_branch):
        kernel, bias = (numpy_helper.to_array(weights[name]) for name in conv.input[1:])
        constants[f"w{index}"] = kernel.transpose(2, 3, 1, 0).reshape(-1, len(kernel))
        constants[f"b{index}"] = bias
    constants["hidden_width"] = np.array([1, 1, 1, len(constants["b0"])], np.int64)
    if opset < 18:
        best = helper.make_node("ReduceMax", ["logits"], ["best"], axes=[1])
    else:
        best = helper.make_node("ReduceMax", ["logits", "class_axis"], ["best"])
        constants["class_axis"] = np.array([1], np.int64)
    outer = {"features": level.box_branch[0].input[0], "logits": level.logits, MIN_LOGIT: MIN_LOGIT}
    for node in (best, *onnx.parser.parse_graph(_LEVEL).node):
        for names in (node.input, node.output):
            names[:] = [outer.get(name, f"s{stride}/{name}") for name in names]
        graph.node.append(node)
    graph.initializer.extend(
        numpy_helper.from_array(value, f"s{stride}/{name}") for name, value in constants.items()
    )


def _drop_unused(graph: onnx.GraphProto) -> set[str]:
    """Gives the names that are still used."""
    used = {output.name for output in graph.output}
    for index in reversed(range(len(graph.node))):
        if used.isdisjoint(graph.node[index].output):
            del graph.node[index]
        else:
            used.update(graph.node[index].input)
    return used
