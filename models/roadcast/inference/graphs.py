"""Small tools for reading and editing ONNX graphs."""

from typing import Any

import onnx
from onnx import helper


def attributes(node: onnx.NodeProto) -> dict[str, Any]:
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


def opset_of(model: onnx.ModelProto) -> int:
    """The version of ONNX's own operator set that the model is written in."""
    return next(entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx"))


def drop_unused(graph: onnx.GraphProto) -> None:
    """Delete the nodes and weights that no output depends on."""
    used = {output.name for output in graph.output}
    for index in reversed(range(len(graph.node))):
        if used.isdisjoint(graph.node[index].output):
            del graph.node[index]
        else:
            used.update(_inputs(graph.node[index]))
    for values in (graph.initializer, graph.value_info):
        for index in reversed(range(len(values))):
            if values[index].name not in used:
                del values[index]


def _inputs(node: onnx.NodeProto) -> list[str]:
    """With those that the branches of an `If` or the body of a `Loop` take from around it."""
    inner = [name for option in node.attribute for child in option.g.node for name in _inputs(child)]
    return [*node.input, *inner]
