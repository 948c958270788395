"""A random network with the parts and the names of an ultralytics export, and a head of one level."""

import numpy as np
import onnx
from onnx import TensorProto, helper

from roadcast.perception.yolo.editing import GraphEditor

SIZE = (96, 128)
CLASSES = 3


def small_yolo(
    *,
    activation="Sigmoid",
    bins=16,
    box_groups=1,
    opset=17,
    reshapes=False,
    stride=8,
    upsampling="scales",
    **metadata,
):
    graph = helper.make_graph(
        [],
        "small",
        [helper.make_tensor_value_info("images", TensorProto.FLOAT, [1, 3, *SIZE])],
        [helper.make_tensor_value_info("output0", TensorProto.FLOAT, [1, 4 + CLASSES, None])],
    )
    model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", opset)])
    editor, rng = GraphEditor(model, "node"), np.random.default_rng(0)
    add, (rows, columns) = editor.add, (side // stride for side in SIZE)

    def conv(source, name, inputs, outputs, side=1, step=1, groups=1, gated=True):
        kernel = rng.normal(0, 1.5 * (inputs * side**2) ** -0.5, (outputs, inputs // groups, side, side))
        for part, values in (("weight", kernel), ("bias", rng.normal(0, 0.2, outputs))):
            model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(values), f"{name}.{part}"))
        options = {"kernel_shape": [side] * 2, "pads": [side // 2] * 4, "strides": [step] * 2}
        total = add(
            "Conv", source, f"{name}.weight", f"{name}.bias", dilations=[1, 1], group=groups, **options
        )
        return add("Mul", total, add(activation, total)) if gated else total

    def split(source, *sizes):
        parts = [f"{source}/part{index}" for index in range(len(sizes))]
        add("Split", source, np.int64(sizes), output=parts[0], axis=1)
        editor.nodes[-1].output.extend(parts[1:])
        return parts

    stem = conv(conv("images", "model.0", 3, 16, 3, 2), "model.1", 16, 32, 3, stride // 2)
    left, right = split(conv(stem, "model.2", 32, 128), 64, 64)
    fine = add("Concat", left, add("Add", right, conv(right, "model.3", 64, 64, 3)), axis=1)
    coarse = add("MaxPool", conv(fine, "model.4", 128, 32, 3, 2), kernel_shape=[3, 3], pads=[1] * 4)
    if reshapes:  # as attention does
        coarse = add("Reshape", coarse, np.int64([1, 32, rows // 2, columns // 2]))
    if upsampling == "scales":
        coarse = add("Resize", coarse, np.float32([]), np.float32([1, 1, 2, 2]))
    else:
        coarse = add("Resize", coarse, np.float32([]), np.float32([]), np.int64([1, 32, rows, columns]))
    features = conv(add("Concat", coarse, fine, axis=1), "model.5", 160, 32)

    hidden = conv(features, "model.6.cv2.0.0.conv", 32, 16, 3)
    hidden = conv(hidden, "model.6.cv2.0.1.conv", 16, 16, 3, groups=box_groups)
    sides = add(
        "Reshape", conv(hidden, "model.6.cv2.0.2", 16, 4 * bins, gated=False), np.int64([4, bins, -1])
    )
    if bins > 1:
        sides = add("MatMul", np.float32([range(bins)]), add("Softmax", sides, axis=1))
    to_boxes = np.float32([[-0.5, 0, 0.5, 0], [0, -0.5, 0, 0.5], [1, 0, 1, 0], [0, 1, 0, 1]]) * stride
    cell_y, cell_x = np.mgrid[:rows, :columns].reshape(2, -1) + 0.5
    centres = np.float32([cell_x, cell_y, 0 * cell_x, 0 * cell_y]) * stride
    boxes = add("Add", add("MatMul", to_boxes, add("Reshape", sides, np.int64([1, 4, -1]))), centres)
    logits = conv(features, "model.6.cv3.0.2", 32, CLASSES, gated=False)
    scores = add("Sigmoid", add("Reshape", logits, np.int64([1, CLASSES, -1])))
    add("Concat", boxes, scores, output="output0", axis=1)
    editor.finish()
    names = str(dict(enumerate(["person", "car", "traffic light"])))
    helper.set_model_props(model, {"task": "detect", "imgsz": str(list(SIZE)), "names": names} | metadata)
    return model
