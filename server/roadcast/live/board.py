"""What the page shows, and which of it a browser has yet to see."""

import base64
from collections import Counter, deque
from collections.abc import Collection
from dataclasses import asdict, dataclass, field
from itertools import count
from statistics import median
from typing import Any

from roadcast.client import Picture
from roadcast.service.limits import MAX_STREAMS
from roadcast.v1 import sender_pb2

Json = dict[str, Any]
_KEPT_FRAMES = 300
_RESULTS = {code: name.removeprefix("RESULT_").lower() for name, code in sender_pb2.Result.items() if code}
_FACTS = ("frame", "width", "height", "depth", "size_bytes", "latency_ms", "on_time", "sinr_db", "detect_ms")


@dataclass
class Tile:
    name: str
    problem: str = ""
    pictures: dict[str, tuple[int, Picture]] = field(default_factory=dict)
    """The newest of each stream, with its stamp."""


class Board:
    """Each picture and frame gets a rising stamp, and a browser asks for what came after its last."""

    def __init__(self) -> None:
        self._stamps = count(1)
        self.stamp = 0
        self.clear()

    def clear(self) -> None:
        self.source = Tile("Camera")
        self.receivers: dict[str, Tile] = {}
        self.status: sender_pb2.SenderStatus | None = None
        self._frames: deque[tuple[int, Json]] = deque(maxlen=_KEPT_FRAMES)

    def show(self, tile: Tile, picture: Picture) -> None:
        self.stamp = next(self._stamps)
        tile.pictures.pop(picture.stream, None)
        tile.pictures[picture.stream] = self.stamp, picture
        if len(tile.pictures) > MAX_STREAMS:
            del tile.pictures[next(iter(tile.pictures))]

    def add(self, outcome: sender_pb2.Outcome) -> None:
        self.stamp = next(self._stamps)
        self._frames.append((self.stamp, _frame(outcome, {tile.name for tile in self.receivers.values()})))

    def news(self, after: int, stream: str) -> Json:
        streams = sorted({*self.source.pictures, *(frame["stream"] for _, frame in self._frames)})
        if (stream not in streams and streams) or after > self.stamp:
            after, stream = 0, stream if stream in streams else next(iter(streams), stream)
        return {
            "stamp": self.stamp,
            "stream": stream,
            "streams": streams,
            "sender": self.status and _sender(self.status),
            "source": _tile(self.source, after, stream),
            "receivers": [
                {"address": address, **_tile(tile, after, stream)} for address, tile in self.receivers.items()
            ],
            "frames": [frame for stamp, frame in self._frames if stamp > after and frame["stream"] == stream],
        }


def _sender(status: sender_pb2.SenderStatus) -> Json:
    return {
        "link": status.link,
        "policy": status.settings.policy,
        "receivers": len(status.receivers),
        "deadline_ms": status.settings.deadline_ms,
        "flows": status.settings.flows or None,
    }


def _tile(tile: Tile, after: int, stream: str) -> Json:
    shown: Json = {"name": tile.name, "problem": tile.problem}
    stamp, picture = tile.pictures.get(stream, (0, None))
    if picture and stamp > after:
        shown["picture"] = {
            **{name: getattr(picture, name) for name in _FACTS},
            "detections": [asdict(each) for each in picture.detections],
            "jpeg": base64.b64encode(picture.data).decode(),
        }
    return shown


def _frame(outcome: sender_pb2.Outcome, names: Collection[str]) -> Json:
    """Totals cover every receiver; only those with a tile are listed."""
    receipt = outcome.receipt
    results = Counter(_RESULTS[each.result] for each in outcome.deliveries)
    latency_ms = [each.latency_ms for each in outcome.deliveries if each.depth]
    return {
        "stream": receipt.stream,
        "depth": receipt.depth,
        "size_bytes": receipt.size_bytes,
        "predicted": receipt.predicted,
        "reason": receipt.reason,
        "deadline_ms": receipt.deadline_ms,
        "group_sinr_db": receipt.group_sinr_db if receipt.HasField("group_sinr_db") else None,
        "median_ms": median(latency_ms) if latency_ms else None,
        "slowest_ms": max(latency_ms, default=None),
        **{result: results[result] for result in _RESULTS.values()},
        "results": [
            (each.receiver, _RESULTS[each.result]) for each in outcome.deliveries if each.receiver in names
        ],
    }
