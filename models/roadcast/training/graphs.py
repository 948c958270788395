"""Networks to ONNX graphs that take a picture of any size."""

import logging
import warnings
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from onnx import numpy_helper
from onnxscript.optimizer import optimize_ir
from torch import Tensor, nn
from torch.export import Dim

from roadcast.codec.inter.post_filter import FEATURES, QUAD
from roadcast.codec.picture import ALIGNMENT, CELL, LARGEST_ALIGNMENT, pad
from roadcast.codec.transform.graphs import DECODER_FILE, ENCODER_FILE, Feed
from roadcast.codec.transform.patches import PATCH
from roadcast.inference.graphs import drop_unused
from roadcast.inference.quantization import in_eight_bits
from roadcast.media.dataset import Dataset
from roadcast.training.cuda_graphs import Function
from roadcast.training.frames import shuffled, working_picture
from roadcast.training.importance_network import ImportanceNetwork
from roadcast.training.linear_transform import LinearTransform, from_tokens, to_tokens
from roadcast.training.networks import HINTS, Autoencoder, PostFilter, PyramidAutoencoder

_Input = tuple[Tensor, dict[int, Any]]
"""An example, and the axes whose size is free."""

CALIBRATION_FRAMES = 48

_ROWS, _COLUMNS = 3, 5
_ANY_SIZE = 1 << 30
_LEARNED = (
    "networks.Conv",
    "networks.Head",
    "networks._Block",
    "networks._Trunk",
    "networks.PostFilter",
    "importance_network._Features",
)
_LEARNED_PREFIX = "learned"


def importance_graph(network: ImportanceNetwork) -> bytes:
    return _picture_graph(Function(network, ImportanceNetwork.forward))


def post_filter_graph(network: PostFilter) -> bytes:
    features = _Grids(LARGEST_ALIGNMENT).last(QUAD, FEATURES, torch.uint8)
    return _graph(Function(network, PostFilter.forward), {"features": features})


def whole_graphs(autoencoder: Autoencoder) -> tuple[bytes, bytes]:
    """An encoder and a decoder that go all the way between pixels and tokens."""

    def decode(autoencoder: Autoencoder, tokens: Tensor, hints: Tensor) -> Tensor:
        return (autoencoder.decode(tokens, hints) + 0.5).clamp(0, 255).to(torch.uint8)

    encode, grids = Function(autoencoder, type(autoencoder).encode), _Grids(ALIGNMENT)
    tokens = encode(grids.last(1, 3, torch.uint8)[0]).detach()
    inputs = {"tokens": (tokens, {1: Dim.DYNAMIC}), "hints": grids.hints()}
    return _picture_graph(encode), _graph(Function(autoencoder, decode), inputs)


def network_graphs(autoencoder: PyramidAutoencoder) -> tuple[bytes, bytes]:
    """The encoder and the decoder of a `SplitTransform` for pictures."""
    grids, finest = _Grids(autoencoder.largest_stride), autoencoder.skeleton.fine.sizes
    coarse, band = grids.last(PATCH, finest.passed_on), grids.last(PATCH, finest.kept, torch.uint8)
    encode = Function(autoencoder, PyramidAutoencoder.encode_coarse)
    tokens = encode(coarse[0], band[0])[0].detach(), {1: Dim.DYNAMIC}
    decode = Function(autoencoder, PyramidAutoencoder.decode_coarse)
    return (
        _graph(encode, {"coarse": coarse, "band": band}),
        _graph(decode, {"tokens": tokens, "hints": grids.hints(), "band": band}),
    )


def linear_graphs(transform: LinearTransform) -> tuple[bytes, bytes]:
    """Those of one for residuals."""

    def analyse(transform: LinearTransform, coarse: Tensor) -> Tensor:
        return to_tokens(transform.coarser_bands(coarse))

    def synthesise(transform: LinearTransform, tokens: Tensor, hints: Tensor) -> Tensor:
        return transform.coarse_from(from_tokens(tokens, hints, transform.pyramid.band_channels[1:]))

    grids = _Grids(transform.pyramid.largest_stride)
    coarse = grids.last(PATCH, transform.fine.sizes.passed_on)
    inputs = {"tokens": (analyse(transform, coarse[0]), {1: Dim.DYNAMIC}), "hints": grids.hints()}
    return _graph(Function(transform, analyse), {"coarse": coarse}), _graph(
        Function(transform, synthesise), inputs
    )


def write_graphs(folder: Path, encoder: bytes, decoder: bytes) -> None:
    (folder / ENCODER_FILE).write_bytes(encoder)
    (folder / DECODER_FILE).write_bytes(decoder)


class _Grids:
    """Inputs for a picture whose sides are any multiples of `alignment`."""

    def __init__(self, alignment: int) -> None:
        self._alignment, self._rows, self._columns = alignment, Dim("rows"), Dim("columns")

    def last(self, stride: int, channels: int, dtype: torch.dtype = torch.float32) -> _Input:
        """With its channels last."""
        side = self._alignment // stride
        example = torch.zeros(1, side * _ROWS, side * _COLUMNS, channels, dtype=dtype)
        return example, {1: side * self._rows, 2: side * self._columns}

    def hints(self) -> _Input:
        example, sides = self.last(CELL, HINTS)
        return example.permute(0, 3, 1, 2).contiguous(), {axis + 1: side for axis, side in sides.items()}


def _picture_graph(network: Function) -> bytes:
    return _graph(network, {"picture": _Grids(ALIGNMENT).last(1, 3, torch.uint8)})


def _graph(network: nn.Module, inputs: dict[str, _Input]) -> bytes:
    examples, shapes = zip(*inputs.values(), strict=True)
    for chatty in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(chatty).setLevel(logging.ERROR)
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        program = torch.onnx.export(
            network.eval(),
            examples,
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


def picture_feeds(datasets: Sequence[Dataset]) -> Iterator[Feed]:
    for sample, _ in islice(shuffled(datasets, np.random.default_rng(0)), CALIBRATION_FRAMES):
        yield {"picture": pad(working_picture(sample.path), LARGEST_ALIGNMENT)[None]}


def in_8_bits(graph: bytes, feeds: Iterable[Feed]) -> bytes:
    """The learned networks in 8 bits, four times as fast. The linear transform stays in floats.

    Weights take 7 bits, which a CPU without VNNI multiplies faster than 8.
    """
    model = onnx.load_from_string(graph)
    nodes = [
        node.name
        for node in model.graph.node
        if node.name.startswith(_LEARNED_PREFIX) and node.op_type in ("Conv", "Add", "Relu", "Resize")
    ]
    exact = list(_from_bytes(model.graph))
    overrides = {each.tensor: {"scale": each.scale, "zero_point": each.zero_point} for each in exact}
    model = in_eight_bits(model, nodes, feeds, overrides, weight_bits=7)
    for each in exact:
        _keep_as_bytes(model.graph, each)
    serialized: bytes = model.SerializeToString()
    return serialized


class _Bytes(NamedTuple):
    """A convolution's input that is made from bytes, and so need not pass through floats."""

    tensor: str
    scale: NDArray[np.float32]
    zero_point: NDArray[np.uint8]
    arithmetic: list[str]
    """The outputs of the nodes that cast, shift and scale it."""


def _from_bytes(graph: onnx.GraphProto) -> Iterator[_Bytes]:
    """Finds each cast of bytes that only a shift, a scale and a transposition part from a convolution."""
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    readers = {node.input[0]: node for node in graph.node if node.input and node.op_type != "Shape"}
    of_bytes = {
        value.name
        for value in (*graph.input, *graph.value_info)
        if value.type.tensor_type.elem_type == onnx.TensorProto.UINT8
    }
    for node in graph.node:
        if node.op_type != "Cast" or node.input[0] not in of_bytes:
            continue
        factors, arithmetic = {"Sub": 0.0, "Mul": 1.0}, [node.output[0]]
        for kind in ("Sub", "Mul", "Transpose"):
            if readers[node.output[0]].op_type == kind:
                node = readers[node.output[0]]
                if kind in factors:
                    factors[kind] = constants[node.input[1]].item()
                    arithmetic.append(node.output[0])
        if readers[node.output[0]].op_type == "Conv":
            scale, zero_point = np.array(factors["Mul"], np.float32), np.array(factors["Sub"], np.uint8)
            yield _Bytes(node.output[0], scale, zero_point, arithmetic)


def _keep_as_bytes(graph: onnx.GraphProto, found: _Bytes) -> None:
    for node in graph.node:
        if node.output[0] in found.arithmetic or (node.op_type, node.input[:1]) == (
            "QuantizeLinear",
            [found.tensor],
        ):
            node.CopyFrom(onnx.helper.make_node("Identity", node.input[:1], node.output, node.name))
    del graph.value_info[:]  # some of them still say float
    drop_unused(graph)
