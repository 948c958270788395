"""The one place where ONNX Runtime's quantizer is run."""

import logging
from collections.abc import Iterable, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

import onnx
from numpy.typing import NDArray

import roadcast.inference.sessions  # noqa: F401  (it switches telemetry off before ONNX Runtime loads)

# isort: split
from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize_static

Feed = dict[str, NDArray[Any]]


class _Feeds(CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, feeds: Iterable[Feed]) -> None:
        self._feeds = iter(feeds)

    def get_next(self) -> Feed | None:
        return next(self._feeds, None)


def in_eight_bits(
    model: onnx.ModelProto,
    nodes: list[str],
    feeds: Iterable[Feed],
    overrides: Mapping[str, dict[str, Any]],
    *,
    weight_bits: Literal[7, 8],
) -> onnx.ModelProto:
    """A copy with the named nodes quantized. A tensor's range is the mean of its extremes over the feeds.

    `overrides` are the quantizer's `TensorQuantOverrides`. For `weight_bits`, see `products_overflow`.
    """
    logging.disable(logging.WARNING)  # it advises a pre-processing that exporters have done
    try:
        with TemporaryDirectory() as scratch:
            onnx.save(model, exact := Path(scratch, "float.onnx"))
            quantize_static(
                exact,
                quick := Path(scratch, "8.onnx"),
                _Feeds(feeds),
                op_types_to_quantize=sorted(
                    {node.op_type for node in model.graph.node if node.name in nodes}
                ),
                nodes_to_quantize=nodes,
                per_channel=True,
                reduce_range=weight_bits == 7,
                activation_type=QuantType.QUInt8,
                extra_options={
                    "CalibMovingAverage": True,
                    "TensorQuantOverrides": {name: [each] for name, each in overrides.items()},
                },
            )
            return onnx.load(quick)
    finally:
        logging.disable(logging.NOTSET)
