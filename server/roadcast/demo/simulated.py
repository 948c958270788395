"""The settings with which `roadcast simulate` stands in for a run of the demo, on its machine and source."""

import shlex
from collections.abc import Mapping, Sequence
from functools import cached_property
from statistics import fmean, pstdev

import numpy as np

from roadcast.demo.setup import Inputs, Setup
from roadcast.protocol.processing import ProcessingTimeEstimator
from roadcast.simulation.clips import read_clips
from roadcast.v1 import sender_pb2


class SimulatorSettings:
    def __init__(
        self,
        setup: Setup,
        inputs: Inputs,
        receipts: Sequence[sender_pb2.Receipt],
        deliveries: Sequence[Sequence[sender_pb2.Delivery]],
    ) -> None:
        """`deliveries` has a row for each receiver, with one for each receipt."""
        self._inputs, self._receipts, self._deliveries = inputs, receipts, deliveries
        # The simulator knows what prediction saves for the shipped model alone.
        self._is_video = setup.model is None and any(receipt.predicted for receipt in receipts)

    def command(self, settings: Mapping[str, object]) -> str | None:
        """None if nothing was decoded."""
        if not self.measured:
            return None
        flags = [
            f"--{name.replace('_', '-')}={value}"
            for name, value in {**settings, **self.measured}.items()
            if value is not None
        ]
        if self._is_video:
            flags += ["--video", f"--fps={self._inputs.fps:g}"]
        return shlex.join(["roadcast", "simulate", *flags, "--no-peers", "--json"])

    @cached_property
    def measured(self) -> dict[str, float]:
        if not any(each.depth for row in self._deliveries for each in row):
            return {}
        profiled_bytes = {row.depth: row.size_bytes for row in self._inputs.profile}
        if self._is_video:
            menu = read_clips().predicted.menu
            profiled_bytes = dict(zip(menu.depths, menu.size_bytes.tolist(), strict=True))
        encoded = [receipt for receipt in self._receipts if receipt.depth]
        encode_ms = [receipt.age_ms + receipt.queue_ms + receipt.encode_ms for receipt in encoded]
        decode_ms, decode_spread_ms = self._slowest_decoding()
        sizes = [
            each.size_bytes / profiled_bytes[each.sent_depth]
            for each in encoded
            if each.sent_depth in profiled_bytes
        ] or [1.0]
        figures = {
            "encode_ms": fmean(encode_ms),
            "encode_spread_ms": pstdev(encode_ms),
            "decode_ms": decode_ms,
            "decode_spread_ms": decode_spread_ms,
            "size_factor": fmean(sizes),
            "size_spread": min(pstdev(sizes) / fmean(sizes), 1),
        }
        return {name: round(value, 3) for name, value in figures.items()}

    def _slowest_decoding(self) -> tuple[float, float]:
        """A sender plans for whichever receiver seems slowest at the time, and not for the average one."""
        still_ms = {row.depth: row.decode_ms for row in self._inputs.profile}
        predicted_ms = {row.depth: row.predicted_decode_ms or row.decode_ms for row in self._inputs.profile}
        profiled_ms = predicted_ms if self._is_video else still_ms
        estimators = [ProcessingTimeEstimator() for _ in self._deliveries]
        planned = []
        for receipt, *frame in zip(self._receipts, *self._deliveries, strict=True):
            expected_ms = predicted_ms if receipt.predicted else still_ms
            shown = [
                (estimator, each) for estimator, each in zip(estimators, frame, strict=True) if each.depth
            ]
            for estimator, each in shown:
                estimator.add(each.decode_ms, expected_ms[each.depth])
            if shown:
                estimator, each = max(shown, key=lambda pair: pair[0].estimate.cautious_factor)
                time = estimator.estimate
                planned.append(profiled_ms[each.depth] * np.array([time.factor, time.spread]))
        mean_ms, spread_ms = np.mean(planned, 0).tolist()
        return mean_ms, spread_ms
