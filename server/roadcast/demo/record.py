"""Adds up what the services say of a run."""

from collections import Counter
from dataclasses import asdict, dataclass, field
from statistics import fmean
from typing import Any

import numpy as np
from google.protobuf.message import Message

from roadcast.client import Picture
from roadcast.demo.setup import Inputs, Setup
from roadcast.demo.simulated import SimulatorSettings
from roadcast.v1 import pictures_pb2, sender_pb2


@dataclass
class ReceiverRecord:
    """One receiver's part of the run."""

    deliveries: list[sender_pb2.Delivery] = field(default_factory=list)
    picture: Picture | None = None
    """The last that its detector got to, or without a detector the last decoded."""
    found: Counter[str] = field(default_factory=Counter)
    detect_ms: list[float] = field(default_factory=list)
    detector_error: str = ""
    """The last that its detector raised."""
    boxes_on_time: int = 0
    """Frames whose boxes the demo was handed by the deadline."""
    link: pictures_pb2.LinkStatistics | None = None
    """As the sender last measured it; None on the emulated link."""

    def add_picture(self, picture: Picture) -> None:
        self.picture = picture
        self.detector_error = picture.detector_error or self.detector_error
        if picture.detect_ms is not None:
            self.found.update(each.label for each in picture.detections)
            self.detect_ms.append(picture.detect_ms)
            self.boxes_on_time += picture.on_time


class DemoRecord:
    def __init__(self, setup: Setup, inputs: Inputs) -> None:
        self.setup, self.inputs = setup, inputs
        self.receivers = {f"car-{number}": ReceiverRecord() for number in range(1, setup.receivers + 1)}
        self.receipts: list[sender_pb2.Receipt] = []
        self.published = 0
        self.errors: list[str] = []

    @property
    def detects(self) -> bool:
        return self.inputs.detector.lower() != "none"

    def boxes_ratio(self, *receivers: ReceiverRecord) -> float | None:
        """The share of all frames that had boxes in time at these receivers."""
        frames = sum(max(len(each.deliveries), len(each.detect_ms)) for each in receivers)
        return sum(each.boxes_on_time for each in receivers) / frames if frames and self.detects else None

    def add_status(self, status: sender_pb2.SenderStatus) -> None:
        for subscriber in status.receivers:
            if subscriber.name in self.receivers:
                self.receivers[subscriber.name].link = subscriber.link

    def add(self, outcome: sender_pb2.Outcome) -> None:
        """A receiver that was not even subscribed has missed the frame too."""
        self.receipts.append(outcome.receipt)
        answers = {delivery.receiver: delivery for delivery in outcome.deliveries}
        for name, receiver in self.receivers.items():
            absent = sender_pb2.Delivery(result=sender_pb2.RESULT_DROPPED, covered=True, cause="absent")
            receiver.deliveries.append(answers.get(name, absent))

    def summary(self, *, adjusted: bool) -> dict[str, Any]:
        """`adjusted` says that a slider was moved, so that no one simulation stands for the run."""
        deliveries = [each for receiver in self.receivers.values() for each in receiver.deliveries]
        encoded = [receipt for receipt in self.receipts if receipt.depth]
        settings = {
            "scenario": None if self.setup.channel else self.setup.scenario,
            "receivers": self.setup.receivers,
            "link": self.setup.link,
            "policy": self.setup.policy,
            "depth": self.setup.depth,
            "deadline_ms": self.inputs.deadline_ms,
            "flows": self.setup.flows,
            "model": self.setup.model and str(self.setup.model),
        }
        by_receiver = [receiver.deliveries for receiver in self.receivers.values()]
        simulator = SimulatorSettings(self.setup, self.inputs, self.receipts, by_receiver)
        channel = self.setup.channel and asdict(self.setup.channel)
        return {
            "frames_published": self.published,
            **_totals(deliveries),
            "detections": sum(receiver.found.total() for receiver in self.receivers.values()),
            "mean_depth": _mean([receipt.depth for receipt in encoded]),
            "mean_bytes": _mean([receipt.size_bytes for receipt in encoded]),
            "predicted_ratio": _mean([receipt.predicted for receipt in encoded]),
            "deadline_meet_ratio": on_time_ratio([each for each in deliveries if each.covered]),
            "boxes_on_time_ratio": self.boxes_ratio(*self.receivers.values()),
            "reasons": dict(Counter(receipt.reason_code for receipt in self.receipts)),
            "receivers": {
                name: {
                    **_totals(receiver.deliveries),
                    "frames_searched": len(receiver.detect_ms),
                    "boxes_on_time_ratio": self.boxes_ratio(receiver),
                    "link": receiver.link and _link(receiver.link),
                    "mean_detect_ms": _mean(receiver.detect_ms),
                    "detections": dict(receiver.found.most_common()),
                    "detector_error": receiver.detector_error,
                }
                for name, receiver in self.receivers.items()
            },
            "settings": settings
            | {"fps": self.inputs.fps, "source": self.inputs.source_name, "channel": channel},
            "measured": simulator.measured,
            "simulate_command": None if adjusted or channel else simulator.command(settings),
            "missing": self.inputs.missing,
            "errors": self.errors,
        }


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


def _link(link: Message) -> dict[str, Any]:
    """None for what has not been measured."""
    return {
        each.name: None if each.has_presence and not link.HasField(each.name) else getattr(link, each.name)
        for each in link.DESCRIPTOR.fields
    }


def _mean(values: list[Any]) -> float | None:
    return fmean(values) if values else None
