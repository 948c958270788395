"""Replaces YOLO's detection head by one that computes boxes only for the cells that score.

A sixth of YOLOv8n's arithmetic goes on a box for every cell, though few cells score. The new head scores
first, and runs the box branch as matrix products on those cells alone. It holds no table of cell positions,
so a square export can take a 16:9 picture without 40% of grey padding.
"""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from roadcast.inference.graphs import opset_of
from roadcast.perception.yolo.editing import GraphEditor, set_input_size

MIN_LOGIT = "min_logit"
_LEAST_OPSET = 12
"""Older operator sets give `Pad`, `GatherND` and `ScatterND` other forms."""
_HEAD_WEIGHT = re.compile(r"model\.\d+\.cv([23])\.(\d)\.(\d)(?:\.conv)?\.weight")
"""Exports keep ultralytics' names: the branch (cv2 for boxes, cv3 for classes), the level and the layer."""

# One level of the feature pyramid. w0..b2 are its box branch: a 3x3, a 3x3 and a 1x1 convolution. The first
# runs on the scoring cells and their neighbours (`near`), the others on the scoring cells (`cells`).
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

    sides = Gemm(hidden1, w2, b2)
    DISTANCES
    signed = MatMul(distances, signs)
    from_corner = Add(signed, half)
    cells_xyxy = Gather<axis = 1>(cells, xyxy)
    origins = Cast<to = 1>(cells_xyxy)
    corners = Add(origins, from_corner)
    boxes = Mul(corners, stride)

    class_rows = Transpose<perm = [0, 2, 3, 1]>(logits)
    cells_nyx = Gather<axis = 1>(cells, nyx)
    chosen = GatherND(class_rows, cells_nyx)
    scores = Sigmoid(chosen)
}
"""
# Up to YOLO11, the distance to each side is the mean of a distribution over bins. `Einsum` would be shorter,
# but with no scoring cell it divides by zero in ONNX Runtime 1.24 and older.
_FROM_BINS = """
    bin_logits = Reshape(sides, bins_shape)
    odds = Softmax<axis = 1>(bin_logits)
    means = MatMul(odds, bins)
    distances = Reshape(means, four_columns)
"""
_DIRECT = "distances = Identity(sides)"
_CONSTANTS: dict[str, NDArray[Any]] = {
    "border": np.array([0, 1, 1, 0] * 2, np.int64),
    # Columns of an index into batch (n), channels, rows (y) and columns (x).
    "nyx": np.array([0, 2, 3], np.int64),
    "nyx1": np.array([0, 2, 3, 1], np.int64),
    "xyxy": np.array([3, 2, 3, 2], np.int64),
    "nine_times_nyx": np.array([[0, 2, 3]] * 9, np.int64),
    "offsets": np.array([(0, y, x) for y in range(3) for x in range(3)], np.int64),
    "four_columns": np.array([-1, 4], np.int64),
    "signs": np.diag([-1, -1, 1, 1]).astype(np.float32),
    "half": np.array(0.5, np.float32),  # distances run from a cell's centre
}
_SIZE_FREE = {
    *("Add", "Concat", "Constant", "Conv", "Identity", "MaxPool", "Mul", "Resize", "Sigmoid", "Split"),
    *("QuantizeLinear", "DequantizeLinear"),
}
"""Operators that YOLO uses without writing the picture's size into the graph."""


@dataclass(frozen=True)
class _Level:
    box_branch: tuple[onnx.NodeProto, ...]
    logits: str
    stride: int


def with_sparse_head(model: onnx.ModelProto, size: tuple[int, int]) -> onnx.ModelProto | None:
    """A copy that also takes `MIN_LOGIT`, and gives corners and class scores. None if the head is unknown.

    `size` is the height and width that the model was exported for.
    """
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    set_input_size(copy, size)
    editor, graph = GraphEditor(copy, "head"), copy.graph
    levels = _find_levels(editor, size[0]) if opset_of(model) >= _LEAST_OPSET else []
    if not levels:
        return None
    editor.nodes.extend(graph.node)
    for level in levels:
        _add_level(editor, level)
    del graph.output[:]
    for name in ("boxes", "scores"):
        editor.add("Concat", *(f"head/{level.stride}/{name}" for level in levels), output=name, axis=0)
        graph.output.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, None))
    graph.input.append(helper.make_tensor_value_info(MIN_LOGIT, TensorProto.FLOAT, []))
    editor.finish()
    return copy


def fits_any_size(graph: onnx.GraphProto) -> bool:
    """For a graph with a sparse head. The attention of YOLO11 and YOLO26 reshapes to the exported size."""
    before_head = [node for node in graph.node if not node.output[0].startswith("head/")]
    resizes_to_a_size = any(node.op_type == "Resize" and len(node.input) > 3 for node in before_head)
    return not resizes_to_a_size and all(node.op_type in _SIZE_FREE for node in before_head)


def _find_levels(editor: GraphEditor, height: int) -> list[_Level]:
    """Nothing unless every level is exactly what `_LEVEL` computes."""
    convs = {
        found.groups(): node
        for node in editor.model.graph.node
        if node.op_type == "Conv" and (found := _HEAD_WEIGHT.fullmatch(node.input[1]))
    }
    levels = []
    for level in sorted({level for _, level, _ in convs}):
        first, second, last = (convs.get(("2", level, layer), onnx.NodeProto()) for layer in "012")
        classes = convs.get(("3", level, "2"))
        if not (
            classes and editor.is_plain(first, 3) and editor.is_plain(second, 3) and editor.is_plain(last, 1)
        ):
            return []
        chained = [editor.before_silu(conv.input[0]) for conv in (second, last)] == [
            *first.output,
            *second.output,
        ]
        _, sides, rows, _ = editor.shape(last.output[0])
        # A head that does more with the class logits, as YOLO-World's does, gives other scores.
        readers = {node.op_type for node in editor.model.graph.node if classes.output[0] in node.input}
        if not (
            chained and rows and sides % 4 == 0 and height % rows == 0 and readers <= {"Concat", "Reshape"}
        ):
            return []
        levels.append(_Level((first, second, last), classes.output[0], height // rows))
    return levels


def _add_level(editor: GraphEditor, level: _Level) -> None:
    prefix = f"head/{level.stride}"
    constants = {**_CONSTANTS, "stride": np.array(level.stride, np.float32)}
    for index, conv in enumerate(level.box_branch):
        kernel, constants[f"b{index}"] = editor.kernel_and_bias(conv)
        constants[f"w{index}"] = kernel.transpose(2, 3, 1, 0).reshape(-1, len(kernel))
    bins = len(constants["b2"]) // 4
    constants["bins"] = np.arange(bins, dtype=np.float32)[:, None]
    constants["bins_shape"] = np.array([-1, bins], np.int64)
    constants["hidden_width"] = np.array([1, 1, 1, len(constants["b0"])], np.int64)
    if opset_of(editor.model) < 18:
        editor.add("ReduceMax", level.logits, output=f"{prefix}/best", axes=[1])
    else:
        editor.add("ReduceMax", level.logits, np.array([1], np.int64), output=f"{prefix}/best")
    outer = {"features": level.box_branch[0].input[0], "logits": level.logits, MIN_LOGIT: MIN_LOGIT}
    for node in onnx.parser.parse_graph(
        _LEVEL.replace("DISTANCES", _FROM_BINS if bins > 1 else _DIRECT)
    ).node:
        for names in (node.input, node.output):
            names[:] = [outer.get(name, f"{prefix}/{name}") for name in names]
        editor.nodes.append(node)
    editor.model.graph.initializer.extend(
        numpy_helper.from_array(value, f"{prefix}/{name}") for name, value in constants.items()
    )
