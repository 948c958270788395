"""Cheaper forms of YOLOv8's convolutions, equal to them but for rounding."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import GraphProto, NodeProto, TensorProto, helper, numpy_helper

# A C2f block's first convolution is split into equal halves.
_C2F_ENTRY = re.compile(r"model\.\d+\.cv1\.conv\.weight")
# The class branch's 3x3 convolutions at strides 8 and 16: the dearest, and always of even height.
_CLASS_BRANCH = re.compile(r"model\.\d+\.cv3\.[01]\.[01]\.conv\.weight")
# Winograd's F(2, 3) on rows d0..d3 and kernel rows g0..g2. Each product is a mix of two rows (their signs,
# their distance, the padding above and below) times a mix of the kernel's rows.
_PRODUCTS = (
    ((1, -1), 2, (1, 0), (1, 0, 0)),
    ((1, 1), 1, (0, 0), (0.5, 0.5, 0.5)),
    ((-1, 1), 1, (0, 0), (0.5, -0.5, 0.5)),
    ((1, -1), 2, (0, 1), (0, 0, -1)),
)


def has_weights(conv: NodeProto, weights: dict[str, TensorProto]) -> bool:
    return conv.op_type == "Conv" and len(conv.input) == 3 and all(name in weights for name in conv.input[1:])


def speed_up_convolutions(graph: GraphProto, weights: dict[str, TensorProto]) -> None:
    makers = {name: node for node in graph.node for name in node.output}
    builder = _Builder(graph)
    for node in graph.node:
        halved = node.op_type == "Split" and len(node.output) == 2 and _conv_under_silu(node.input[0], makers)
        if halved and has_weights(halved, weights) and _C2F_ENTRY.fullmatch(halved.input[1]):
            _add_halves(builder, halved, node, weights)
        elif has_weights(node, weights) and _CLASS_BRANCH.fullmatch(node.input[1]):
            _add_winograd(builder, node, weights)
        else:
            builder.nodes.append(node)
    del graph.node[:]
    graph.node.extend(builder.nodes)


class _Builder:
    def __init__(self, graph: GraphProto) -> None:
        self.nodes: list[NodeProto] = []
        self._constants = graph.initializer

    def add(self, kind: str, *inputs: str | NDArray[np.generic], output: str = "", **attributes: Any) -> str:
        output = output or f"quick/{len(self.nodes)}"
        names = [value if isinstance(value, str) else f"{output}/{i}" for i, value in enumerate(inputs)]
        for name, value in zip(names, inputs, strict=True):
            if not isinstance(value, str):
                self._constants.append(numpy_helper.from_array(value, name))
        self.nodes.append(helper.make_node(kind, names, [output], **attributes))
        return output


def _conv_under_silu(name: str, makers: dict[str, NodeProto]) -> NodeProto | None:
    return makers.get(makers[name].input[0]) if makers[name].op_type == "Mul" else None


def _add_halves(
    builder: _Builder, conv: NodeProto, split: NodeProto, weights: dict[str, TensorProto]
) -> None:
    """Two of Conv and SiLU, since ONNX Runtime must leave its blocked layout for a Split."""
    kernels, biases = (np.split(numpy_helper.to_array(weights[name]), 2) for name in conv.input[1:])
    for kernel, bias, output in zip(kernels, biases, split.output, strict=True):
        total = builder.add("Conv", conv.input[0], kernel, bias)
        builder.add("Mul", total, builder.add("Sigmoid", total), output=output)


def _add_winograd(builder: _Builder, conv: NodeProto, weights: dict[str, TensorProto]) -> None:
    """Two rows of output for four 1x3 convolutions in place of six. In two dimensions the sums cost more."""
    kernel, bias = (numpy_helper.to_array(weights[name]) for name in conv.input[1:])
    channels = kernel.shape[1]
    products = []
    for index, (signs, distance, (above, below), mix) in enumerate(_PRODUCTS):
        taps = np.tile(np.array(signs, np.float32)[:, None], (channels, 1, 1, 1))
        shape: dict[str, Any] = {"strides": [2, 1], "dilations": [distance, 1], "pads": [above, 0, below, 0]}
        rows = builder.add("Conv", conv.input[0], taps, group=channels, **shape)
        mixed = np.einsum("y,kcyx->kcx", np.array(mix, np.float32), kernel)[:, :, None]
        # The second product is added once to each row, so it carries the bias.
        products.append(builder.add("Conv", rows, mixed, bias * (index == 1), pads=[0, 1, 0, 1]))
    even = builder.add("Add", builder.add("Add", products[0], products[1]), products[2])
    # A Sub would leave the blocked layout too.
    negated = builder.add("Conv", products[2], -np.ones((len(bias), 1, 1, 1), np.float32), group=len(bias))
    odd = builder.add("Add", builder.add("Add", negated, products[1]), products[3])
    pairs = builder.add("Concat", even, odd, axis=3)
    taller = builder.add("Mul", builder.add("Shape", pairs), np.array([1, 1, 2, 1], np.int64))
    whole = builder.add("Div", taller, np.array([1, 1, 1, 2], np.int64))
    builder.add("Reshape", pairs, whole, output=conv.output[0])
