"""Looking up a YOLO graph's parts, and writing new nodes into it."""

from functools import cached_property
from typing import Any

import onnx
from numpy.typing import NDArray
from onnx import NodeProto, helper, numpy_helper

from roadcast.inference.graphs import attributes, drop_unused
from roadcast.perception.detections import Floats


def set_input_size(model: onnx.ModelProto, size: tuple[int, int] | tuple[str, str]) -> None:
    """Names in place of numbers leave the size free."""
    del model.graph.value_info[:]
    given = model.graph.input[0]
    given.CopyFrom(helper.make_tensor_value_info(given.name, onnx.TensorProto.FLOAT, (1, 3, *size)))


class GraphEditor:
    """Answers questions about the graph as it was, and collects the nodes that `finish` puts in its place."""

    def __init__(self, model: onnx.ModelProto, prefix: str) -> None:
        self.model = model
        self.nodes: list[NodeProto] = []
        self._prefix = prefix
        self._producers = {name: node for node in model.graph.node for name in node.output}
        self._weights = {tensor.name: tensor for tensor in model.graph.initializer}
        for node in model.graph.node:  # torch stores equal tensors once, and names the others by `Identity`
            if node.op_type == "Identity" and node.input[0] in self._weights:
                self._weights[node.output[0]] = self._weights[node.input[0]]

    def producer(self, tensor: str) -> NodeProto:
        """An empty node for an input or a weight."""
        return self._producers.get(tensor, NodeProto())

    def shape(self, tensor: str) -> list[int]:
        """Batch, channels, height and width; all zero unless the tensor has these four and they are known."""
        sides = self._shapes.get(tensor, [])
        return sides if len(sides) == 4 and all(sides) else [0] * 4

    @cached_property
    def _shapes(self) -> dict[str, list[int]]:
        graph = onnx.shape_inference.infer_shapes(self.model, data_prop=True).graph
        values = (*graph.input, *graph.value_info)
        return {value.name: [side.dim_value for side in value.type.tensor_type.shape.dim] for value in values}

    def before_silu(self, tensor: str) -> str:
        """The x of `tensor` = x * sigmoid(x), or "" if it is anything else."""
        product = self.producer(tensor)
        if product.op_type != "Mul":
            return ""
        gate = self.producer(product.input[1])
        return product.input[0] if gate.op_type == "Sigmoid" and gate.input[0] == product.input[0] else ""

    def has_weights(self, conv: NodeProto) -> bool:
        """Whether it is a two-dimensional convolution whose float32 kernel and bias are in the file."""
        tensors = [self._weights.get(name, onnx.TensorProto()) for name in conv.input[1:]]
        types = [tensor.data_type for tensor in tensors]
        return conv.op_type == "Conv" and types == [onnx.TensorProto.FLOAT] * 2 and len(tensors[0].dims) == 4

    def is_plain(self, conv: NodeProto, side: int) -> bool:
        """Whether it is a dense `side` x `side` convolution that keeps the size of its input."""
        plain = {
            "kernel_shape": [side] * 2,
            "pads": [side // 2] * 4,
            "strides": [1, 1],
            "dilations": [1, 1],
            "group": 1,
        }
        given = {name: value for name, value in attributes(conv).items() if value != b"NOTSET"}
        return self.has_weights(conv) and given == plain

    def kernel_and_bias(self, conv: NodeProto) -> tuple[Floats, Floats]:
        kernel, bias = (numpy_helper.to_array(self._weights[name]) for name in conv.input[1:])
        return kernel, bias

    def add(self, kind: str, *inputs: str | NDArray[Any], output: str = "", **options: Any) -> str:
        """A new node, whose inputs are tensors by name or constants. Gives the name of its output."""
        own_name = f"{self._prefix}/{len(self.nodes)}"
        output = output or own_name
        names = [value if isinstance(value, str) else f"{own_name}:{i}" for i, value in enumerate(inputs)]
        for name, value in zip(names, inputs, strict=True):
            if not isinstance(value, str):
                self.model.graph.initializer.append(numpy_helper.from_array(value, name))
        self.nodes.append(helper.make_node(kind, names, [output], **options))
        return output

    def finish(self) -> None:
        del self.model.graph.node[:]
        self.model.graph.node.extend(self.nodes)
        drop_unused(self.model.graph)
