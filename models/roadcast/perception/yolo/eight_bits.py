"""Runs a YOLO graph's convolutions in 8-bit integers, given the range of each activation.

The file keeps its float weights, with the ranges in its metadata, and the 8-bit graph is built at load. So
one file suits a GPU and every kind of CPU.
"""

from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import NodeProto, helper

from roadcast.inference.graphs import attributes
from roadcast.inference.sessions import open_session
from roadcast.perception.yolo.editing import GraphEditor

RANGES_KEY = "roadcast_activation_ranges"
Ranges = dict[str, tuple[float, float]]
"""The least and the most that a tensor is to hold, by its name. One without a range stays float."""

LEAST_OPSET = 13
"""The first with a scale for each channel in `DequantizeLinear`."""
_CONTRIB = "com.microsoft"


@dataclass(frozen=True)
class _Codes:
    """A uint8 tensor. Its real values are scale * (code - zero point), with one of each for every channel."""

    name: str
    scales: NDArray[np.float32]
    zero_points: NDArray[np.uint8]

    @classmethod
    def spanning(cls, least: float, most: float, channels: int) -> "_Codes":
        least, most = min(least, 0), max(most, 1e-6)
        scale = (most - least) / 255
        return cls(
            "", np.full(channels, scale, np.float32), np.full(channels, round(-least / scale), np.uint8)
        )

    @property
    def is_uniform(self) -> bool:
        return bool((self.scales == self.scales[0]).all() and (self.zero_points == self.zero_points[0]).all())

    @property
    def grid(self) -> tuple[NDArray[Any], NDArray[Any]]:
        """Scale and zero point as an operator takes them, for a uniform tensor."""
        return np.array(self.scales[0]), np.array(self.zero_points[0])


def to_eight_bits(model: onnx.ModelProto, ranges: Ranges) -> None:
    """The model's input must have one size. A node that has no 8-bit form stays as it is."""
    converter = _Converter(GraphEditor(model, "int8"), ranges)
    for node in model.graph.node:
        converter.convert(node)
    converter.editor.finish()
    model.opset_import.append(helper.make_opsetid(_CONTRIB, 1))


class _Converter:
    def __init__(self, editor: GraphEditor, ranges: Ranges) -> None:
        self.editor, self._ranges = editor, ranges
        self._codes: dict[str, _Codes] = {}

    def convert(self, node: NodeProto) -> None:
        results = self._in_codes(node)
        if not results:
            self.editor.nodes.append(node)
        for name, codes in zip(node.output, results, strict=False):
            self._codes[name] = codes
            # For readers that stay float. If there is none, `finish` deletes it.
            grid = codes.grid if codes.is_uniform else (codes.scales, codes.zero_points)
            self.editor.add("DequantizeLinear", codes.name, *grid, output=name)

    def _in_codes(self, node: NodeProto) -> list[_Codes]:
        editor, has_range = self.editor, node.output[0] in self._ranges
        sources = [self._codes[name] for name in node.input if name in self._codes]
        if has_range and editor.has_weights(node) and (source := self._conv_input(node)):
            return [self._conv(node, source)]
        if not sources:
            return []
        if has_range and editor.before_silu(node.output[0]) in self._codes:
            gate = _Codes.spanning(0, 1, channels=1)
            name = editor.add(
                "QLinearSigmoid", sources[0].name, *sources[0].grid, *gate.grid, domain=_CONTRIB
            )
            return [self._binary("QLinearMul", sources[0], replace(gate, name=name), node.output[0])]
        if node.op_type == "Add" and has_range and [codes.is_uniform for codes in sources] == [True] * 2:
            return [self._binary("QLinearAdd", sources[0], sources[1], node.output[0])]
        if node.op_type == "MaxPool" or editor.is_upsampling(node):
            # No region of interest: ONNX Runtime trips over an empty one when it changes the layout.
            factors = ("", node.input[2]) if node.op_type == "Resize" else ()
            name = editor.add(node.op_type, sources[0].name, *factors, **attributes(node))
            return [replace(sources[0], name=name)]
        if node.op_type == "Concat" and editor.channel_ends(node) and len(sources) == len(node.input):
            # Each part keeps its own scale. The convolution that follows folds them into its kernel.
            name = editor.add("Concat", *(codes.name for codes in sources), axis=1)
            scales = np.concatenate([codes.scales for codes in sources])
            return [_Codes(name, scales, np.concatenate([codes.zero_points for codes in sources]))]
        if node.op_type == "Split" and (ends := editor.channel_ends(node)):
            names = [f"{name}/codes" for name in node.output]
            editor.nodes.append(
                helper.make_node("Split", [sources[0].name, *node.input[1:]], names, **attributes(node))
            )
            return list(
                map(_Codes, names, np.split(sources[0].scales, ends), np.split(sources[0].zero_points, ends))
            )
        return []

    def _grid_for(self, tensor: str) -> _Codes:
        return _Codes.spanning(*self._ranges[tensor], self.editor.shape(tensor)[1])

    def _conv_input(self, conv: NodeProto) -> _Codes | None:
        """Padding needs one zero point, so only a 1x1 convolution takes channels with grids of their own."""
        tensor = conv.input[0]
        if (codes := self._codes.get(tensor)) and (codes.is_uniform or self.editor.is_plain(conv, 1)):
            return codes
        if tensor not in self._ranges:
            return None
        codes = self._grid_for(tensor)
        return replace(codes, name=self.editor.add("QuantizeLinear", tensor, *codes.grid))

    def _conv(self, conv: NodeProto, source: _Codes) -> _Codes:
        kernel, bias = self.editor.kernel_and_bias(conv)
        kernel = kernel * source.scales[: kernel.shape[1], None, None]
        # A floor on the step, so that the bias of a dead channel still fits in 32 bits.
        steps = np.maximum(np.abs(kernel).max((1, 2, 3)) / _largest_weight(), np.abs(bias) / 2**30 + 1e-20)
        weights = _round_keeping_sums(kernel / steps[:, None, None, None])
        zero_points = source.zero_points[: kernel.shape[1]].astype(np.float64)
        offsets = np.einsum("kcyx,c->k", weights, zero_points - zero_points[0])
        result = self._grid_for(conv.output[0])
        name = self.editor.add(
            "QLinearConv",
            *(source.name, np.array(1, np.float32), source.grid[1]),
            *(weights.astype(np.int8), steps.astype(np.float32), np.zeros(len(steps), np.int8)),
            *result.grid,
            np.rint(bias / steps - offsets).astype(np.int32),
            **attributes(conv),
        )
        return replace(result, name=name)

    def _binary(self, kind: str, left: _Codes, right: _Codes, tensor: str) -> _Codes:
        result = self._grid_for(tensor)
        inputs = (left.name, *left.grid, right.name, *right.grid, *result.grid)
        return replace(result, name=self.editor.add(kind, *inputs, domain=_CONTRIB))


def _round_keeping_sums(kernel: NDArray[Any]) -> NDArray[Any]:
    """By largest remainders, over each 3x3 filter, or over the input channels of a 1x1.

    Neighbouring activations are alike, so rounding errors that sum to zero mostly cancel. That takes a third
    off the error in the class scores.
    """
    taps = kernel.shape[2] * kernel.shape[3]
    groups = kernel.reshape(-1, taps if taps > 1 else kernel.shape[1])
    floors = np.floor(groups)
    ranks = np.argsort(np.argsort(floors - groups, axis=1), axis=1)
    rounded = floors + (ranks < np.rint((groups - floors).sum(1, keepdims=True)))
    return np.asarray(rounded.clip(-_largest_weight(), _largest_weight())).reshape(kernel.shape)


@cache
def _largest_weight() -> int:
    """127, or 64 on an x86 processor without VNNI, which adds each two products in 16 bits and saturates."""
    probe = onnx.parser.parse_model(
        """<ir_version: 8, opset_import: ["": 17]> probe (uint8[1, 16, 1, 1] x) => (uint8[1, 16, 1, 1] y)
        <float one = {1}, float step = {4096}, uint8 zero = {0}, int8 centre = {0}>
        { y = QLinearConv(x, one, zero, w, one, centre, step, zero) }"""
    )
    probe.graph.initializer.append(onnx.numpy_helper.from_array(np.full((16, 16, 1, 1), 127, np.int8), "w"))
    (sums,) = open_session(probe.SerializeToString()).run(None, {"x": np.full((1, 16, 1, 1), 255, np.uint8)})
    return 127 if sums.min() == round(16 * 255 * 127 / 4096) else 64
