"""Cheaper forms of YOLO's float convolutions on a CPU, equal to them but for rounding.

ONNX Runtime keeps activations in a blocked layout (NCHWc) from one convolution to the next. A node that
cannot work in that layout costs two reorderings, so these forms use only nodes that can.
"""

import numpy as np
import onnx
from onnx import NodeProto

from roadcast.inference.graphs import attributes
from roadcast.perception.detections import Floats
from roadcast.perception.yolo.editing import GraphEditor

# Winograd's F(4, 3), from Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks". Each
# product multiplies a weighted sum of six input rows (B^T) by a weighted sum of three kernel rows (G).
_PRODUCTS = (
    ((4, 0, -5, 0, 1, 0), (1 / 4, 0, 0)),
    ((0, -4, -4, 1, 1, 0), (-1 / 6, -1 / 6, -1 / 6)),
    ((0, 4, -4, -1, 1, 0), (-1 / 6, 1 / 6, -1 / 6)),
    ((0, -2, -1, 2, 1, 0), (1 / 24, 1 / 12, 1 / 6)),
    ((0, 2, -1, -2, 1, 0), (1 / 24, -1 / 12, 1 / 6)),
    ((0, 4, 0, -5, 0, 1), (0, 0, 1)),
)
_WINOGRAD_CHANNELS = 64
"""With fewer input channels, the extra additions cost what the multiplications save."""


def speed_up_convolutions(model: onnx.ModelProto) -> None:
    """The model's input must have one size. A node that no form applies to stays as it is."""
    editor = GraphEditor(model, "quick")
    for node in model.graph.node:
        if editor.is_plain(node, 1):
            total = _pointwise(editor, node.input[0], *editor.kernel_and_bias(node))
            editor.add("Identity", total, output=node.output[0])
        elif editor.is_plain(node, 3) and editor.shape(node.input[0])[1] >= _WINOGRAD_CHANNELS:
            _winograd(editor, node)
        elif not (node.op_type == "Split" and _replace_split(editor, node)):
            editor.nodes.append(node)
    editor.finish()


def _replace_split(editor: GraphEditor, split: NodeProto) -> bool:
    """After a 1x1 convolution and SiLU, give each part a convolution and SiLU of its own."""
    conv, ends = editor.producer(editor.before_silu(split.input[0])), editor.channel_ends(split)
    if not (ends and editor.is_plain(conv, 1)):
        return False
    kernels, biases = (np.split(array, ends) for array in editor.kernel_and_bias(conv))
    for kernel, bias, output in zip(kernels, biases, split.output, strict=True):
        total = _pointwise(editor, conv.input[0], kernel, bias)
        editor.add("Mul", total, editor.add("Sigmoid", total), output=output)
    return True


def _pointwise(editor: GraphEditor, source: str, kernel: Floats, bias: Floats) -> str:
    """A 1x1 convolution. It runs before an upsampling, and reads the parts of a `Concat` without a copy."""
    producer = editor.producer(source)
    if editor.is_upsampling(producer):
        small = _pointwise(editor, producer.input[0], kernel, bias)
        return editor.add("Resize", small, *producer.input[1:], **attributes(producer))
    if producer.op_type == "Concat" and (ends := editor.channel_ends(producer)):
        first, *others = zip(producer.input, np.split(kernel, ends, 1), strict=True)
        total = _pointwise(editor, *first, bias)
        for part, part_kernel in others:
            total = editor.add("Add", _pointwise(editor, part, part_kernel, np.zeros_like(bias)), total)
        return total
    return editor.add("Conv", source, kernel, bias)


def _winograd(editor: GraphEditor, conv: NodeProto) -> None:
    """Four rows of output from six 1x3 convolutions, not twelve. F(4x4, 3x3) needs too many additions."""
    kernel, bias = editor.kernel_and_bias(conv)
    _, _, height, width = editor.shape(conv.input[0])
    products = []
    for index, (input_weights, kernel_weights) in enumerate(_PRODUCTS):
        row_kernel = np.einsum("y,kcyx->kcx", kernel_weights, kernel)[:, :, None].astype(np.float32)
        rows = _input_transform(editor, conv.input[0], input_weights)
        # The second product is added once to each row of output, so it carries the bias.
        products.append(editor.add("Conv", rows, row_kernel, bias * (index == 1), pads=[0, 1, 0, 1]))

    def plus(base: str, factor: int, term: str) -> str:
        """base + factor * term, by a depthwise convolution: `Mul` and `Sub` leave the blocked layout."""
        factors = np.full((len(bias), 1, 1, 1), factor, np.float32)
        return editor.add("Add", editor.add("Conv", term, factors, group=len(bias)), base)

    first, a, b, c, d, last = products
    sums = editor.add("Add", a, b), editor.add("Add", c, d)
    differences = plus(a, -1, b), plus(c, -1, d)
    outputs = (
        editor.add("Add", editor.add("Add", first, sums[0]), sums[1]),
        plus(differences[0], 2, differences[1]),
        plus(sums[0], 4, sums[1]),
        editor.add("Add", last, plus(differences[0], 8, differences[1])),
    )
    shape = np.array([1, len(bias), -1, width], np.int64)
    whole = editor.add("Reshape", editor.add("Concat", *outputs, axis=3), shape)
    if height % 4:
        whole = editor.add("Slice", whole, *np.array([[0], [height], [2]], np.int64))
    editor.add("Identity", whole, output=conv.output[0])


def _input_transform(editor: GraphEditor, source: str, weights: tuple[int, ...]) -> str:
    """One row for every four: a weighted sum of the six rows around them."""
    _, channels, height, _ = editor.shape(source)
    used = np.flatnonzero(weights).tolist()
    taps = np.tile(np.array(weights, np.float32)[used, None], (channels, 1, 1, 1))
    pads = [int(used[0] == 0), 0, int(used[-1] == 5) + -height % 4, 0]
    return editor.add(
        "Conv", source, taps, group=channels, strides=[4, 1], dilations=[used[1] - used[0], 1], pads=pads
    )
