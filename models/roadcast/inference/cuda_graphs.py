"""Turns a graph that was made for a CPU into one that ONNX Runtime can keep on a GPU from end to end.

A node that has no CUDA kernel runs on the CPU, and its tensors are copied there and back in every run.
"""

from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import NodeProto, helper, numpy_helper

from roadcast.inference.graphs import attributes, drop_unused, opset_of

_CUDA_OPSET = 18
"""ONNX Runtime 1.24 and older have no CUDA kernels for `Pad` and `Resize` of later operator sets."""
_ONLY_EXTENDED = {
    *("AveragePool", "Cast", "Constant", "ConstantOfShape", "Conv", "ConvTranspose", "Equal", "Flatten"),
    *("Identity", "MaxPool", "Pad", "ReduceMin", "Reshape", "Resize", "Shape", "Squeeze"),
    *("Transpose", "Unsqueeze"),
}
"""Operators whose later versions add types or options, and mean the same without them."""
_ADDED_MODES = {b"wrap", b"half_pixel_symmetric"}
"""Values of a string attribute that operator set 18 lacks, and that ONNX's checker does not look at."""


def for_cuda(model: onnx.ModelProto) -> onnx.ModelProto:
    """Changes `model`, and may return another."""
    _dequantize(model.graph)
    return _in_cuda_opset(model)


def _dequantize(graph: onnx.GraphProto) -> None:
    """Weights become float, and each quantize-dequantize pair a `Clip`: CUDA has no 8-bit convolution.

    The clip has to stay, since a quantizer whose range starts at zero also does the work of a ReLU.
    """
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    quantizers = {node.output[0]: node for node in graph.node if node.op_type == "QuantizeLinear"}
    clipped: dict[str, list[str]] = {}  # tensors that are known to lie in the range of a scale and zero point
    for node in list(graph.node):
        if node.op_type in ("Transpose", "Reshape") and node.input[0] in clipped:
            clipped[node.output[0]] = clipped[node.input[0]]
        if node.op_type != "DequantizeLinear" or len(node.input) != 3:
            continue
        (source, *parameters), (output,) = node.input, node.output
        if not all(name in constants for name in parameters):
            continue
        scale, zero_point = (constants[name] for name in parameters)
        if source in constants:
            weights = _real_values(node, constants[source], scale, zero_point)
            graph.initializer.append(numpy_helper.from_array(weights, f"{output}/float"))
            node.CopyFrom(helper.make_node("Identity", [f"{output}/float"], [output], node.name))
        elif source in quantizers and quantizers[source].input[1:] == parameters and scale.size == 1:
            real, clipped[output] = quantizers[source].input[0], parameters
            if clipped.get(real) == parameters:
                node.CopyFrom(helper.make_node("Identity", [real], [output], node.name))
                continue
            codes = np.iinfo(zero_point.dtype)
            limits = {f"{output}/min": codes.min, f"{output}/max": codes.max}
            for name, code in limits.items():
                limit = _real_values(node, np.array(code), scale, zero_point)
                graph.initializer.append(numpy_helper.from_array(limit, name))
            node.CopyFrom(helper.make_node("Clip", [real, *limits], [output], node.name))
        elif source not in quantizers and scale.size == 1:
            _from_bytes(graph, node, scale, zero_point)
    drop_unused(graph)


def _from_bytes(
    graph: onnx.GraphProto, dequantizer: NodeProto, scale: NDArray[Any], zero_point: NDArray[Any]
) -> None:
    """For codes that never were floats, such as pixels."""
    (codes, *_), (output,) = dequantizer.input, dequantizer.output
    cast, zero, shifted, step = (f"{output}/{part}" for part in ("cast", "zero", "shifted", "step"))
    for name, value in ((zero, zero_point), (step, scale)):
        graph.initializer.append(numpy_helper.from_array(value.astype(np.float32), name))
    at = list(graph.node).index(dequantizer)
    dequantizer.CopyFrom(helper.make_node("Mul", [shifted, step], [output], dequantizer.name))
    graph.node.insert(at, helper.make_node("Sub", [cast, zero], [shifted]))
    graph.node.insert(at, helper.make_node("Cast", [codes], [cast], to=onnx.TensorProto.FLOAT))


def _real_values(
    dequantizer: NodeProto, codes: NDArray[Any], scale: NDArray[Any], zero_point: NDArray[Any]
) -> NDArray[np.float32]:
    shape = [1] * codes.ndim
    if scale.size > 1:  # one for each channel
        shape[attributes(dequantizer).get("axis", 1)] = -1
    return np.asarray(
        (codes.astype(np.float64) - zero_point.reshape(shape)) * scale.reshape(shape), np.float32
    )


def _in_cuda_opset(model: onnx.ModelProto) -> onnx.ModelProto:
    """`model` itself if it needs anything that a later operator set brought."""
    opset = opset_of(model)
    if opset <= _CUDA_OPSET:
        return model
    older = onnx.ModelProto()
    older.CopyFrom(model)
    for node in older.graph.node:
        if node.domain or onnx.defs.get_schema(node.op_type, opset).since_version <= _CUDA_OPSET:
            continue
        if node.op_type not in _ONLY_EXTENDED or any(option.s in _ADDED_MODES for option in node.attribute):
            return model
    for entry in older.opset_import:
        if entry.domain in ("", "ai.onnx"):
            entry.version = _CUDA_OPSET
    try:
        onnx.checker.check_model(older, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
        return model
    return older
