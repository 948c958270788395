"""What the page shows, and which of it a browser has yet to see."""

import base64
import time
from collections import Counter, deque
from collections.abc import Collection
from dataclasses import asdict, dataclass, field
from statistics import median
from typing import Any, Generic, TypeVar

from google.protobuf.message import Message

from roadcast.client import NotAllowed, Picture, RoadcastError
from roadcast.service.limits import MAX_STREAMS
from roadcast.v1 import receiver_pb2, sender_pb2

Json = dict[str, Any]
S = TypeVar("S", sender_pb2.SenderStatus, receiver_pb2.ReceiverStatus)

MAX_TILES = 12
"""Of receivers, and of senders nearby. Each costs a JPEG a frame, and more would not fit a screen."""
WINDOW_S = 5.0
"""The page's figures cover this long: enough frames for a share, and short enough to follow a slider."""
_QUIET_S = 3.0
"""A camera or a receiver that gives nothing for this long has stopped. health.js has the same limit."""
_KEPT_FRAMES = 300
"""The charts' 100 frames, for three cameras."""
_RESULTS = {code: name.removeprefix("RESULT_").lower() for name, code in sender_pb2.Result.items() if code}
_PICTURE_FIELDS = (
    "frame",
    "width",
    "height",
    "depth",
    "size_bytes",
    "latency_ms",
    "deadline_ms",
    "detect_ms",
    "age_unknown",
)


@dataclass
class Tile(Generic[S]):
    """One service."""

    address: str
    name: str
    errors: dict[str, RoadcastError] = field(default_factory=dict)
    """By the kind of call that failed. Each goes when its call works again."""
    pictures: dict[str, tuple[int, Picture]] = field(default_factory=dict)
    """The newest of each stream, with its sequence number."""
    statuses: deque[tuple[float, S]] = field(default_factory=deque)
    """Those of the last `WINDOW_S` with their times, to see their counts grow. Empty while it is away."""

    @property
    def status(self) -> S | None:
        return self.statuses[-1][1] if self.statuses else None

    @property
    def error(self) -> RoadcastError | None:
        return self.errors.get("status") or next(iter(self.errors.values()), None)

    def add_status(self, status: S) -> None:
        now_s = time.monotonic()
        self.statuses.append((now_s, status))
        while self.statuses[0][0] < now_s - WINDOW_S:
            self.statuses.popleft()


class Snapshot:
    """Each picture and frame gets a rising sequence number, and a browser asks for those after its last."""

    def __init__(self, sender_address: str) -> None:
        self._sender_address = sender_address
        self.sequence = 0
        self.clear()

    def clear(self) -> None:
        self.source: Tile[sender_pb2.SenderStatus] = Tile(self._sender_address, "Camera")
        self.receivers: dict[str, Tile[receiver_pb2.ReceiverStatus]] = {}
        self._nearby: dict[str, Tile[Any]] = {}
        """By name, the senders that the receivers have found, and the pictures of each."""
        self._frames: deque[tuple[int, float, Json]] = deque(maxlen=_KEPT_FRAMES)

    def show(self, tile: Tile[Any], picture: Picture) -> None:
        sender = self.source.status
        if tile is not self.source and not (sender and sender.session == picture.session):
            if picture.sender in (neighbours := self._neighbours()):
                if neighbours[picture.sender][0] is not tile:
                    return
                tile = self._nearby.setdefault(picture.sender, Tile(picture.sender, picture.sender))
            elif sender:
                return  # it is from another of the receiver's senders
        self.sequence += 1
        tile.pictures.pop(picture.stream, None)
        tile.pictures[picture.stream] = self.sequence, picture
        if len(tile.pictures) > MAX_STREAMS:
            del tile.pictures[next(iter(tile.pictures))]

    def add(self, outcome: sender_pb2.Outcome) -> None:
        self.sequence += 1
        frame = _frame(outcome, {tile.name for tile in self.receivers.values()})
        self._frames.append((self.sequence, time.monotonic(), frame))

    def news(self, after: int, stream: str) -> Json:
        now_s, status = time.monotonic(), self.source.status
        streams = sorted({*self.source.pictures, *(frame["stream"] for *_, frame in self._frames)})
        publishing = sorted({frame["stream"] for _, at_s, frame in self._frames if now_s - at_s < _QUIET_S})
        if streams and stream not in streams:
            after, stream = 0, (publishing or streams)[0]
        elif after > self.sequence:
            after = 0
        return {
            "sequence": self.sequence,
            "window_s": WINDOW_S,
            "stream": stream,
            "streams": streams,
            "publishing": publishing,
            "sender": status and self._sender(status),
            "source": _tile(self.source, after, stream),
            "receivers": [
                self._receiver(tile, after, stream) for tile in self.receivers.values() if self._follows(tile)
            ],
            "nearby": self._nearby_tiles(after),
            "frames": [
                {**frame, "ago_s": now_s - time_s}
                for sequence, time_s, frame in self._frames
                if sequence > after and frame["stream"] == stream
            ],
        }

    def _sender(self, status: sender_pb2.SenderStatus) -> Json:
        return {
            "link": status.link,
            "policy": status.settings.policy,
            "receivers": len(status.receivers),
            "broadcast": status.broadcast,
            "deadline_ms": status.settings.deadline_ms,
            "flows": status.settings.flows or None,
            "path": self._path({each.name for each in status.receivers}),
        }

    def _follows(self, tile: Tile[receiver_pb2.ReceiverStatus]) -> bool:
        """One that finds its own senders is not expected to have the page's among them."""
        status, sender = tile.status, self.source.status
        if status and status.group:
            return sender is not None and any(each.name == sender.name for each in status.senders)
        return True

    def _neighbours(self) -> dict[str, tuple[Tile[Any], receiver_pb2.Neighbour]]:
        """Each but the page's own sender, with the first receiver that takes its video, or else hears it."""
        heard = [
            (tile, each) for tile in self.receivers.values() if tile.status for each in tile.status.nearby
        ]
        found: dict[str, tuple[Tile[Any], receiver_pb2.Neighbour]] = {}
        for tile, each in sorted(heard, key=lambda pair: not pair[1].taken):
            if not (self.source.status and self.source.status.name == each.name):
                found.setdefault(each.name, (tile, each))
        return found

    def _nearby_tiles(self, after: int) -> list[Json] | None:
        """None unless a receiver has a group. Of a sender's streams, each tile shows the first."""
        if not any(tile.status and tile.status.group for tile in self.receivers.values()):
            return None
        neighbours = self._neighbours()
        self._nearby = {name: self._nearby.get(name) or Tile(name, name) for name in neighbours}
        return [
            _tile(
                tile := self._nearby[name], after, min(tile.pictures.keys() & set(each.streams), default="")
            )
            | {
                "problem": each.problem,
                "distance_m": _optional(each, "distance_m"),
                "streams": list(each.streams),
                "broadcast": each.broadcast,
            }
            for name, (_, each) in list(neighbours.items())[:MAX_TILES]
        ]

    def _receiver(self, tile: Tile[receiver_pb2.ReceiverStatus], after: int, stream: str) -> Json:
        starved = self._is_starved(tile, stream)
        shown = _tile(tile, after, stream) | {"path": self._path({tile.name}), "starved": starved}
        if status := tile.status:
            first, sender = tile.statuses[0][1], self.source.status
            ours = [each for each in status.senders if sender and each.name == sender.name] or status.senders
            shown["problem"] = shown["problem"] or _subscription_problem(ours)
            if starved and sender and tile.name not in (each.name for each in sender.receivers):
                shown["problem"] = shown["problem"] or f"It is not subscribed to {self._sender_address}"
            shown |= {"sinr_db": _optional(status, "sinr_db"), "sinr_source": status.sinr_source}
            if status.has_detector:
                announced = status.frames_announced - first.frames_announced
                shown["boxes"] = status.boxes_on_time - first.boxes_on_time, announced
        return shown

    def _is_starved(self, tile: Tile[Any], stream: str) -> bool:
        """Whether the camera has gone on publishing for a while since the tile's last picture."""
        last = tile.pictures[stream][0] if stream in tile.pictures else 0
        times_s = [
            at_s for number, at_s, frame in self._frames if number > last and frame["stream"] == stream
        ]
        # The first may be that picture's own frame, whose outcome waits for the other receivers.
        return len(times_s) > 1 and times_s[-1] - times_s[1] > _QUIET_S

    def _path(self, names: Collection[str]) -> Json | None:
        """The worst that the sender has measured towards these receivers, and their recent repairs."""
        if not (statuses := self.source.statuses):
            return None
        before, now = (
            {each.name: each.link for each in statuses[index][1].receivers if each.name in names}
            for index in (0, -1)
        )
        path: Json = {"transports": sorted({link.transport for link in now.values()})}
        for name, worst in (("rate_kbps", min), ("loss", max), ("delay_ms", max)):
            measured = [value for link in now.values() if (value := _optional(link, name)) is not None]
            path[name] = worst(measured, default=None)
        for name in ("frames_mended", "packets_repaired"):
            growth = (
                getattr(link, name) - getattr(before.get(each, link), name) for each, link in now.items()
            )
            path[name] = sum(max(each, 0) for each in growth)  # a count restarts with its subscription
        return path


def _optional(message: Message, name: str) -> Any:
    return getattr(message, name) if message.HasField(name) else None


def _subscription_problem(subscriptions: Collection[receiver_pb2.Subscription]) -> str:
    if any(each.subscribed and not each.problem for each in subscriptions):
        return ""
    causes = "; ".join(each.problem or f"it is still joining {each.address}" for each in subscriptions)
    return f"No pictures from a sender: {causes or 'it has none to subscribe to'}"


def _tile(tile: Tile[Any], after: int, stream: str) -> Json:
    refused = isinstance(error := tile.error, NotAllowed)
    problem = str(error or "")
    if refused:
        problem = (
            f"{tile.address} refuses the page: {problem}. Start it with a viewer's --token-file or --cert"
        )
    shown: Json = {"address": tile.address, "name": tile.name, "problem": problem, "refused": refused}
    sequence, picture = tile.pictures.get(stream, (0, None))
    shown["detector_error"] = picture.detector_error if picture else ""
    if picture and sequence > after:
        shown["picture"] = {
            **{name: getattr(picture, name) for name in (*_PICTURE_FIELDS, "sinr_db")},
            "detections": [] if picture.detector_error else [asdict(each) for each in picture.detections],
            "jpeg": base64.b64encode(picture.data).decode(),
        }
    return shown


def _frame(outcome: sender_pb2.Outcome, names: Collection[str]) -> Json:
    """Totals cover every receiver; only those with a tile are listed."""
    receipt = outcome.receipt
    results = Counter(_RESULTS[each.result] for each in outcome.deliveries)
    # Both count from capture, as the deadline does.
    latency_ms = [receipt.age_ms + each.latency_ms for each in outcome.deliveries if each.depth]
    return {
        **{
            name: getattr(receipt, name)
            for name in ("stream", "depth", "size_bytes", "predicted", "reason", "deadline_ms", "flows")
        },
        "group_sinr_db": _optional(receipt, "group_sinr_db"),
        "median_ms": median(latency_ms) if latency_ms else None,
        "slowest_ms": max(latency_ms, default=None),
        "stages_ms": _stages_ms(outcome),
        **{result: results[result] for result in _RESULTS.values()},
        "causes": sorted({each.cause for each in outcome.deliveries if each.cause}),
        "results": [
            (each.receiver, _RESULTS[each.result]) for each in outcome.deliveries if each.receiver in names
        ],
    }


def _stages_ms(outcome: sender_pb2.Outcome) -> dict[str, float] | None:
    """Where the time went, from capture to the slowest receiver's picture."""
    if not (decoded := [each for each in outcome.deliveries if each.depth]):
        return None
    receipt, slowest = outcome.receipt, max(decoded, key=lambda each: each.latency_ms)
    timed = {"queue": receipt.queue_ms, "encode": receipt.encode_ms, "decode": slowest.decode_ms}
    return {"camera": receipt.age_ms, **timed, "link": slowest.latency_ms - sum(timed.values())}
