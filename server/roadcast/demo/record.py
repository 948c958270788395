"""Adds up what the services say of a run."""

import shlex
from collections import Counter
from dataclasses import dataclass, field
from statistics import fmean, pstdev
from typing import Any

import numpy as np

from roadcast.client import Picture
from roadcast.demo.setup import Parts, Setup
from roadcast.protocol.costs import PREDICTED_DECODING
from roadcast.radio.processing import ProcessingTimeEstimator
from roadcast.simulation.clips import read_clips
from roadcast.v1 import sender_pb2


@dataclass
class Seat:
    """One receiver's part of the run."""

    deliveries: list[sender_pb2.Delivery] = field(default_factory=list)
    picture: Picture | None = None
    """The last that its detector got to, or without a detector the last decoded."""
    found: Counter[str] = field(default_factory=Counter)
    detect_ms: list[float] = field(default_factory=list)

    def see(self, picture: Picture) -> None:
        self.picture = picture
        self.found.update(each.label for each in picture.detections)
        if picture.detect_ms is not None:
            self.detect_ms.append(picture.detect_ms)


class Record:
    def __init__(self, setup: Setup, parts: Parts) -> None:
        self.setup, self.parts = setup, parts
        self.seats = {f"car-{number}": Seat() for number in range(1, setup.receivers + 1)}
        self.receipts: list[sender_pb2.Receipt] = []
        self.published = 0
        self.errors: list[str] = []
        self.adjusted = False
        """A slider was moved, so no one simulation stands for the run."""

    @property
    def deadline_ms(self) -> float:
        return self.parts.scenario.deadline_ms if self.setup.deadline_ms is None else self.setup.deadline_ms

    def add(self, outcome: sender_pb2.Outcome) -> None:
        """A receiver that was not even subscribed has missed the frame too."""
        self.receipts.append(outcome.receipt)
        answers = {delivery.receiver: delivery for delivery in outcome.deliveries}
        for name, seat in self.seats.items():
            absent = sender_pb2.Delivery(result=sender_pb2.RESULT_DROPPED, covered=True, cause="absent")
            seat.deliveries.append(answers.get(name, absent))

    def summary(self) -> dict[str, Any]:
        deliveries = [each for seat in self.seats.values() for each in seat.deliveries]
        encoded = [receipt for receipt in self.receipts if receipt.depth]
        settings = {
            "scenario": self.setup.scenario,
            "receivers": self.setup.receivers,
            "link": self.setup.link,
            "policy": self.setup.policy,
            "depth": self.setup.depth,
            "deadline_ms": self.deadline_ms,
            "flows": self.setup.flows,
            "model": self.setup.model and str(self.setup.model),
        }
        measured = self._measured(encoded, [each for each in deliveries if each.depth])
        flags = [
            f"--{name.replace('_', '-')}={value}"
            for name, value in (settings | measured).items()
            if value is not None
        ]
        if self._is_video():
            flags += ["--video", f"--fps={self.parts.fps:g}"]
        return {
            "frames_published": self.published,
            **_totals(deliveries),
            "detections": sum(seat.found.total() for seat in self.seats.values()),
            "mean_depth": _mean([receipt.depth for receipt in encoded]),
            "mean_bytes": _mean([receipt.size_bytes for receipt in encoded]),
            "predicted_ratio": _mean([receipt.predicted for receipt in encoded]),
            "deadline_meet_ratio": on_time_ratio([each for each in deliveries if each.covered]),
            "reasons": dict(Counter(receipt.reason_code for receipt in self.receipts)),
            "receivers": {
                name: {
                    **_totals(seat.deliveries),
                    "frames_searched": len(seat.detect_ms),
                    "mean_detect_ms": _mean(seat.detect_ms),
                    "detections": dict(seat.found.most_common()),
                }
                for name, seat in self.seats.items()
            },
            "settings": settings | {"fps": self.parts.fps, "source": self.parts.source_name},
            "measured": measured,
            "simulate_command": shlex.join(["roadcast", "simulate", *flags, "--no-peers", "--json"])
            if measured and not self.adjusted
            else None,
            "missing": self.parts.missing,
            "errors": self.errors,
        }

    def _is_video(self) -> bool:
        """The simulator knows what prediction saves for the shipped model alone."""
        return self.setup.model is None and any(receipt.predicted for receipt in self.receipts)

    def _measured(
        self, encoded: list[sender_pb2.Receipt], decoded: list[sender_pb2.Delivery]
    ) -> dict[str, float]:
        """What a simulation needs to stand in for this machine and this source."""
        if not decoded:
            return {}
        profiled_bytes = {row.depth: row.size_bytes for row in self.parts.profile}
        if self._is_video():
            menu = read_clips().predicted.menu
            profiled_bytes = dict(zip(menu.depths, menu.size_bytes.tolist(), strict=True))
        encode_ms = [receipt.queue_ms + receipt.encode_ms for receipt in encoded]
        decode_ms, decode_spread_ms = self._slowest_decoding()
        sizes = [each.size_bytes / profiled_bytes[each.sent_depth] for each in encoded]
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
        profiled_ms = {row.depth: row.decode_ms for row in self.parts.profile}
        estimators = [ProcessingTimeEstimator() for _ in self.seats]
        planned = []
        seats = (seat.deliveries for seat in self.seats.values())
        for receipt, *frame in zip(self.receipts, *seats, strict=True):
            share = PREDICTED_DECODING if receipt.predicted else 1
            shown = [
                (estimator, each) for estimator, each in zip(estimators, frame, strict=True) if each.depth
            ]
            for estimator, each in shown:
                estimator.add(each.decode_ms, share * profiled_ms[each.depth])
            if shown:
                estimator, each = max(shown, key=lambda pair: pair[0].estimate.cautious_factor)
                planned.append(
                    profiled_ms[each.depth] * np.array([estimator.estimate.factor, estimator.estimate.spread])
                )
        mean_ms, spread_ms = (np.mean(planned, 0) * (PREDICTED_DECODING if self._is_video() else 1)).tolist()
        return mean_ms, spread_ms


def on_time_ratio(deliveries: list[sender_pb2.Delivery]) -> float | None:
    return _mean([each.result == sender_pb2.RESULT_ON_TIME for each in deliveries])


def _totals(deliveries: list[sender_pb2.Delivery]) -> dict[str, Any]:
    decoded = [each for each in deliveries if each.depth]
    results = Counter(each.result for each in deliveries)
    latency_ms = [each.latency_ms for each in decoded]
    return {
        "frames_decoded": len(decoded),
        "on_time": results[sender_pb2.RESULT_ON_TIME],
        "late": results[sender_pb2.RESULT_LATE],
        "dropped": results[sender_pb2.RESULT_DROPPED],
        "drop_causes": dict(Counter(each.cause for each in deliveries if each.cause)),
        "on_time_ratio": on_time_ratio(deliveries),
        "mean_decoded_depth": _mean([each.depth for each in decoded]),
        "median_latency_ms": float(np.median(latency_ms)) if decoded else None,
        "p99_latency_ms": float(np.percentile(latency_ms, 99)) if decoded else None,
    }


def _mean(values: list[Any]) -> float | None:
    return fmean(values) if values else None
