"""Cheaper forms of YOLOv8's convolutions, equal to them but for rounding."""

from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import NodeProto, TensorProto, helper, numpy_helper

_Array = NDArray[np.floating]

# Winograd's F(4, 3) on six rows of input. Each product is a mix of those times a mix of the kernel's rows.
_PRODUCTS = (
    ((4, 0, -5, 0, 1, 0), (1 / 4, 0, 0)),
    ((0, -4, -4, 1, 1, 0), (-1 / 6, -1 / 6, -1 / 6)),
    ((0, 4, -4, -1, 1, 0), (-1 / 6, 1 / 6, -1 / 6)),
    ((0, -2, -1, 2, 1, 0), (1 / 24, 1 / 12, 1 / 6)),
    ((0, 2, -1, -2, 1, 0), (1 / 24, -1 / 12, 1 / 6)),
    ((0, 4, 0, -5, 0, 1), (0, 0, 1)),
)
_WINOGRAD_CHANNELS = 64
"""With fewer, the sums cost what the products save."""


def has_weights(conv: NodeProto, weights: dict[str, TensorProto]) -> bool:
    return conv.op_type == "Conv" and len(conv.input) == 3 and all(name in weights for name in conv.input[1:])


def speed_up_convolutions(model: onnx.ModelProto, weights: dict[str, TensorProto]) -> None:
    """The model's input must have one size."""
    builder = _Builder(model, weights)
    for node in model.graph.node:
        if not builder.replaces(node):
            builder.nodes.append(node)
    del model.graph.node[:]
    model.graph.node.extend(builder.nodes)


class _Builder:
    def __init__(self, model: onnx.ModelProto, weights: dict[str, TensorProto]) -> None:
        self.nodes: list[NodeProto] = []
        self._weights = weights
        self._constants = model.graph.initializer
        self._makers = {name: node for node in model.graph.node for name in node.output}
        self._shapes = {
            value.name: [side.dim_value for side in value.type.tensor_type.shape.dim]
            for value in onnx.shape_inference.infer_shapes(model, data_prop=True).graph.value_info
        }

    def replaces(self, node: NodeProto) -> bool:
        if node.op_type == "Split" and (conv := self._under_silu(node.input[0])) and self._is_plain(conv, 1):
            # A convolution and SiLU for each part, since a Split would leave ONNX Runtime's blocked layout.
            ends = self._channel_ends(node.output, self._weights[conv.input[1]].dims[0])
            kernels, biases = (np.split(array, ends) for array in self._arrays(conv))
            for kernel, bias, output in zip(kernels, biases, node.output, strict=True) if ends else ():
                total = self._pointwise(conv.input[0], kernel, bias)
                self._add("Mul", total, self._add("Sigmoid", total), output=output)
            return bool(ends)
        if self._is_plain(node, 1):
            self._add("Identity", self._pointwise(node.input[0], *self._arrays(node)), output=node.output[0])
            return True
        if self._is_plain(node, 3):
            _, channels, height, width = self._shapes.get(node.input[0]) or [0] * 4
            if channels >= _WINOGRAD_CHANNELS and height and width:
                self._winograd(node, height, width)
                return True
        return False

    def _is_plain(self, conv: NodeProto, side: int) -> bool:
        plain = {
            "kernel_shape": [side] * 2,
            "pads": [side // 2] * 4,
            "strides": [1, 1],
            "dilations": [1, 1],
            "group": 1,
        }
        return has_weights(conv, self._weights) and plain == {
            attribute.name: helper.get_attribute_value(attribute) for attribute in conv.attribute
        }

    def _arrays(self, conv: NodeProto) -> tuple[_Array, _Array]:
        kernel, bias = (numpy_helper.to_array(self._weights[name]) for name in conv.input[1:])
        return kernel, bias

    def _under_silu(self, name: str) -> NodeProto | None:
        return self._makers.get(self._makers[name].input[0]) if self._makers[name].op_type == "Mul" else None

    def _channel_ends(self, parts: Any, channels: int) -> list[int]:
        """Where each part but the last ends; nothing unless they lie side by side in `channels`."""
        ends = np.cumsum([(self._shapes.get(part) or [0, 0])[1] for part in parts]).tolist()
        return ends[:-1] if ends[-1] == channels else []

    def _add(self, kind: str, *inputs: str | NDArray[np.generic], output: str = "", **attributes: Any) -> str:
        output = output or f"quick/{len(self.nodes)}"
        names = [value if isinstance(value, str) else f"{output}/{i}" for i, value in enumerate(inputs)]
        for name, value in zip(names, inputs, strict=True):
            if not isinstance(value, str):
                self._constants.append(numpy_helper.from_array(value, name))
        self.nodes.append(helper.make_node(kind, names, [output], **attributes))
        return output

    def _pointwise(self, source: str, kernel: _Array, bias: _Array) -> str:
        """A 1x1 convolution. It comes before an enlargement, and reads a Concat's parts where they lie."""
        maker = self._makers.get(source, NodeProto())
        if maker.op_type == "Resize":
            enlarged = self._add("Resize", self._pointwise(maker.input[0], kernel, bias), *maker.input[1:])
            self.nodes[-1].attribute.extend(maker.attribute)
            return enlarged
        if maker.op_type == "Concat" and (ends := self._channel_ends(maker.input, kernel.shape[1])):
            first, *others = zip(maker.input, np.split(kernel, ends, 1), strict=True)
            total = self._pointwise(*first, bias)
            for part, share in others:
                total = self._add("Add", self._pointwise(part, share, np.zeros_like(bias)), total)
            return total
        return self._add("Conv", source, kernel, bias)

    def _winograd(self, conv: NodeProto, height: int, width: int) -> None:
        """Four rows of output for six 1x3 convolutions, not twelve. In two dimensions the sums cost more."""
        kernel, bias = self._arrays(conv)
        products = []
        for index, (rows, mix) in enumerate(_PRODUCTS):
            mixed = np.einsum("y,kcyx->kcx", mix, kernel)[:, :, None].astype(np.float32)
            source = self._mixed_rows(conv.input[0], kernel.shape[1], height, rows)
            # The second product is added once to each row, so it carries the bias.
            products.append(self._add("Conv", source, mixed, bias * (index == 1), pads=[0, 1, 0, 1]))

        def plus(base: str, factor: int, term: str) -> str:
            """A Mul or a Sub would leave the blocked layout too."""
            factors = np.full((len(bias), 1, 1, 1), factor, np.float32)
            return self._add("Add", self._add("Conv", term, factors, group=len(bias)), base)

        first, a, b, c, d, last = products
        sums, gaps = (self._add("Add", a, b), self._add("Add", c, d)), (plus(a, -1, b), plus(c, -1, d))
        outputs = (
            self._add("Add", self._add("Add", first, sums[0]), sums[1]),
            plus(gaps[0], 2, gaps[1]),
            plus(sums[0], 4, sums[1]),
            self._add("Add", last, plus(gaps[0], 8, gaps[1])),
        )
        shape = np.array([1, len(bias), -1, width], np.int64)
        whole = self._add("Reshape", self._add("Concat", *outputs, axis=3), shape)
        if height % 4:
            whole = self._add("Slice", whole, *np.array([[0], [height], [2]], np.int64))
        self._add("Identity", whole, output=conv.output[0])

    def _mixed_rows(self, source: str, channels: int, height: int, shares: tuple[int, ...]) -> str:
        """A row for every four, from the six that lie around them."""
        used = np.flatnonzero(shares).tolist()
        taps = np.tile(np.array(shares, np.float32)[used, None], (channels, 1, 1, 1))
        pads = [int(used[0] == 0), 0, int(used[-1] == 5) + -height % 4, 0]
        return self._add(
            "Conv", source, taps, group=channels, strides=[4, 1], dilations=[used[1] - used[0], 1], pads=pads
        )
