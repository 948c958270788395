"""Networks to ONNX graphs that take a picture of any size."""

import logging
import warnings
from typing import Any

import onnx
import torch
from torch import Tensor, nn
from torch.export import Dim

from roadcast.codec.picture import ALIGNMENT, CELL
from roadcast.training.importance import ImportanceNetwork
from roadcast.training.networks import HINTS, Autoencoder

_ROWS, _COLUMNS = 3, 5


class _Encoder(nn.Module):
    def __init__(self, autoencoder: Autoencoder) -> None:
        super().__init__()
        self.autoencoder = autoencoder

    def forward(self, picture: Tensor) -> Tensor:
        return self.autoencoder.encode(picture)


class _Decoder(nn.Module):
    def __init__(self, autoencoder: Autoencoder) -> None:
        super().__init__()
        self.autoencoder = autoencoder

    def forward(self, tokens: Tensor, hints: Tensor) -> Tensor:
        return (self.autoencoder.decode(tokens, hints) + 0.5).clamp(0, 255).to(torch.uint8)


def importance_graph(network: ImportanceNetwork) -> bytes:
    return _picture_graph(network)


def encoder_graph(autoencoder: Autoencoder) -> bytes:
    return _picture_graph(_Encoder(autoencoder))


def decoder_graph(autoencoder: Autoencoder) -> bytes:
    cells = ALIGNMENT // CELL
    inputs = {
        "tokens": autoencoder.encode(_example_picture()).detach(),
        "hints": torch.zeros(1, HINTS, cells * _ROWS, cells * _COLUMNS),
    }
    shapes = [{1: Dim.DYNAMIC}, {2: cells * Dim("rows"), 3: cells * Dim("columns")}]
    return _graph(_Decoder(autoencoder), inputs, shapes)


def _example_picture() -> Tensor:
    return torch.zeros(1, ALIGNMENT * _ROWS, ALIGNMENT * _COLUMNS, 3, dtype=torch.uint8)


def _picture_graph(network: nn.Module) -> bytes:
    shapes = [{1: ALIGNMENT * Dim("rows"), 2: ALIGNMENT * Dim("columns")}]
    return _graph(network, {"picture": _example_picture()}, shapes)


def _graph(network: nn.Module, inputs: dict[str, Tensor], shapes: list[Any]) -> bytes:
    for chatty in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(chatty).setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        program = torch.onnx.export(
            network.eval(),
            tuple(inputs.values()),
            input_names=list(inputs),
            dynamic_shapes=shapes,
            verbose=False,
        )
    assert program is not None
    return _without_notes(program.model_proto).SerializeToString()


def _without_notes(model: onnx.ModelProto) -> onnx.ModelProto:
    """The exporter notes a stack trace on every node, with the paths of the machine that it ran on."""
    graph = model.graph
    for part in (
        model,
        graph,
        *graph.node,
        *graph.input,
        *graph.output,
        *graph.value_info,
        *graph.initializer,
    ):
        part.ClearField("metadata_props")
        part.ClearField("doc_string")
    return model
