"""Networks to ONNX graphs that take a picture of any size."""

import logging
import tempfile
import warnings
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize_static
from onnxscript.optimizer import optimize_ir
from torch import Tensor, nn
from torch.export import Dim

from roadcast.codec.picture import ALIGNMENT, CELL, LARGEST_ALIGNMENT, pad
from roadcast.media.dataset import Dataset
from roadcast.training.cuda_graphs import Function
from roadcast.training.frames import shuffled, working_picture
from roadcast.training.importance_network import ImportanceNetwork
from roadcast.training.linear_transform import PATCH, LinearTransform, from_patches, from_tokens, to_tokens
from roadcast.training.networks import HINTS, Autoencoder

Feed = dict[str, NDArray[Any]]

CALIBRATION_FRAMES = 48

_ROWS, _COLUMNS = 3, 5
_ANY_SIZE = 1 << 30
_LEARNED = (
    "networks.Conv",
    "networks.Head",
    "networks._Block",
    "networks._Trunk",
    "importance_network._Features",
)
_LEARNED_PREFIX = "learned"


def importance_graph(network: ImportanceNetwork) -> bytes:
    return _picture_graph(Function(network, ImportanceNetwork.forward), torch.uint8, ALIGNMENT)


def encoder_graph(autoencoder: Autoencoder) -> bytes:
    encode = Function(autoencoder, type(autoencoder).encode)
    return _picture_graph(encode, torch.uint8, autoencoder.largest_stride)


def decoder_graph(autoencoder: Autoencoder) -> bytes:
    def decode(autoencoder: Autoencoder, tokens: Tensor, hints: Tensor) -> Tensor:
        return (autoencoder.decode(tokens, hints) + 0.5).clamp(0, 255).to(torch.uint8)

    stride = autoencoder.largest_stride
    tokens = autoencoder.encode(_example_picture(torch.uint8, stride))
    return _token_graph(Function(autoencoder, decode), tokens, stride)


def analysis_graph(transform: LinearTransform) -> bytes:
    return _picture_graph(Function(transform, _analyse), torch.float32, transform.pyramid.largest_stride)


def synthesis_graph(transform: LinearTransform) -> bytes:
    def synthesise(transform: LinearTransform, tokens: Tensor, hints: Tensor) -> Tensor:
        return from_patches(
            transform.synthesise(from_tokens(tokens, hints, transform.pyramid.band_channels))[0], PATCH
        )

    stride = transform.pyramid.largest_stride
    tokens = _analyse(transform, _example_picture(torch.float32, stride))
    return _token_graph(Function(transform, synthesise), tokens, stride)


def _analyse(transform: LinearTransform, picture: Tensor) -> Tensor:
    return to_tokens(transform.analyse(picture)[0])


def _example_picture(dtype: torch.dtype, stride: int) -> Tensor:
    return torch.zeros(1, stride * _ROWS, stride * _COLUMNS, 3, dtype=dtype)


def _picture_graph(network: Function, dtype: torch.dtype, stride: int) -> bytes:
    """The picture's sides are multiples of `stride`."""
    shape = {1: stride * Dim("rows"), 2: stride * Dim("columns")}
    return _graph(network, {"picture": _example_picture(dtype, stride)}, (shape,))


def _token_graph(network: Function, tokens: Tensor, stride: int) -> bytes:
    cells = stride // CELL
    inputs = {"tokens": tokens.detach(), "hints": torch.zeros(1, HINTS, cells * _ROWS, cells * _COLUMNS)}
    return _graph(network, inputs, ({1: Dim.DYNAMIC}, {2: cells * Dim("rows"), 3: cells * Dim("columns")}))


def _graph(network: nn.Module, inputs: dict[str, Tensor], shapes: tuple[object, ...]) -> bytes:
    for chatty in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(chatty).setLevel(logging.ERROR)
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        program = torch.onnx.export(
            network.eval(),
            tuple(inputs.values()),
            input_names=list(inputs),
            dynamic_shapes=(shapes,),
            optimize=False,
            verbose=False,
        )
    assert program is not None
    # The default limits would leave large weights behind a reshape, where nothing sees them as constants.
    optimize_ir(program.model, input_size_limit=_ANY_SIZE, output_size_limit=_ANY_SIZE)
    model = program.model_proto
    graph = model.graph
    for index, node in enumerate(graph.node):
        learned = any("training." + name in note.value for note in node.metadata_props for name in _LEARNED)
        node.name = f"{_LEARNED_PREFIX if learned else 'node'}{index}"
    # The exporter notes a stack trace on everything, with the paths of the machine that it ran on.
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
    serialized: bytes = model.SerializeToString()
    return serialized


class _Feeds(CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, feeds: Iterable[Feed]) -> None:
        self._feeds = iter(feeds)

    def get_next(self) -> Feed | None:
        return next(self._feeds, None)


def picture_feeds(datasets: Sequence[Dataset]) -> Iterator[Feed]:
    for sample, _ in islice(shuffled(datasets, np.random.default_rng(0)), CALIBRATION_FRAMES):
        yield {"picture": pad(working_picture(sample.path), LARGEST_ALIGNMENT)[None]}


def in_8_bits(graph: bytes, feeds: Iterable[Feed]) -> bytes:
    """The learned networks in 8 bits, four times as fast. The linear transform stays in floats.

    Weights take 7 bits: with 8, a CPU that lacks VNNI would overflow and give other pictures.
    """
    model = onnx.load_from_string(graph)
    nodes = [node.name for node in model.graph.node if node.name.startswith(_LEARNED_PREFIX)]
    logging.disable(logging.WARNING)  # it advises a pre-processing that the exporter has done
    try:
        with tempfile.TemporaryDirectory() as scratch:
            path = Path(scratch) / "network.onnx"
            quantize_static(
                model,
                path,
                _Feeds(feeds),
                op_types_to_quantize=["Conv", "Add", "Relu", "Resize"],
                nodes_to_quantize=nodes,
                per_channel=True,
                reduce_range=True,
                activation_type=QuantType.QUInt8,
                extra_options={"CalibMovingAverage": True},
            )
            return path.read_bytes()
    finally:
        logging.disable(logging.NOTSET)
