"""A real ONNX detector of a few nodes, in YOLOv8's format, for tests that have no trained one.

It sees colour alone. Each 32x32 cell of its input is one box: a red cell is a car, a blue cell a person.
"""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

CELL = 32


def write_tiny_detector(path, size=(384, 640), names=("person", "car")):
    """Write the detector, whose input is `size` (height, width), and return `path`."""
    rows, columns = np.mgrid[: size[0] // CELL, : size[1] // CELL].reshape(2, -1)
    sides = np.ones_like(rows)
    constants = {
        "weight": np.float32([[-12, -12, 12], [12, -12, -12]]).reshape(2, 3, 1, 1),
        "bias": np.float32([-5, -5]),
        "shape": np.int64([1, 2, -1]),
        "boxes": np.float32([[columns + 0.5, rows + 0.5, sides, sides]]) * CELL,
    }
    graph = helper.make_graph(
        [
            helper.make_node(
                "AveragePool", ["images"], ["cells"], kernel_shape=[CELL] * 2, strides=[CELL] * 2
            ),
            helper.make_node("Conv", ["cells", "weight", "bias"], ["logits"]),
            helper.make_node("Reshape", ["logits", "shape"], ["flat"]),
            helper.make_node("Sigmoid", ["flat"], ["scores"]),
            helper.make_node("Concat", ["boxes", "scores"], ["output0"], axis=1),
        ],
        "tiny",
        [helper.make_tensor_value_info("images", TensorProto.FLOAT, [1, 3, *size])],
        [helper.make_tensor_value_info("output0", TensorProto.FLOAT, [1, 6, len(rows)])],
        [numpy_helper.from_array(value, name) for name, value in constants.items()],
    )
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    helper.set_model_props(
        model, {"task": "detect", "imgsz": str(list(size)), "names": str(dict(enumerate(names)))}
    )
    onnx.save(model, path)
    return path
