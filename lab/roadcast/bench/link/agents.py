"""The camera and the watchers: SDK clients that run inside a host's namespace, as a vehicle's programs do.

Each reads its job from standard input, says when it is ready, reads the time to start or to stop, and
writes what it saw. All are pickles.
"""

import pickle
import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from roadcast.client import Client, Credentials, Picture, RoadcastError

_PATIENCE_S = 120.0
_DETECTOR_WIDTH = 640
_SHRINK_AFTER_S = 0.04
"""By then the other receivers have decoded, so the benchmark's own work does not delay them."""


@dataclass(frozen=True)
class Job:
    address: str
    credentials: dict[str, Any]
    frames: Path | None = None
    """For a camera: an array of frames."""
    order: tuple[int, ...] = ()
    receivers: int = 0
    interval_s: float = 0.0
    visits: str = ""
    """For a visitor: the sender that its receiver leaves and joins again, once in each interval."""


class PublishedFrame(NamedTuple):
    at_s: float
    """When the frame was due to be handed to the SDK. A camera that is held up does not excuse lateness."""
    frame: int
    """For one that was skipped, that of the frame before."""
    depth: int = 0
    size_bytes: int = 0
    predicted: bool = False
    chance: float | None = None
    reason_code: str = ""
    encode_ms: float = 0.0
    skipped: bool = False


class Seen(NamedTuple):
    at_s: float
    frame: int
    depth: int
    size_bytes: int
    picture: NDArray[np.uint8]


def for_detector(rgb: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """The detector's own first step, done early, so that a run's pictures fit in memory."""
    size = _DETECTOR_WIDTH, round(rgb.shape[0] * _DETECTOR_WIDTH / rgb.shape[1])
    return np.asarray(cv2.resize(rgb, size), np.uint8) if rgb.shape[1] > _DETECTOR_WIDTH else rgb.copy()


def _ready() -> float:
    _write(None)
    return float(pickle.load(sys.stdin.buffer))


def _write(value: object) -> None:
    data = pickle.dumps(value)
    sys.stdout.buffer.write(len(data).to_bytes(8, "big") + data)
    sys.stdout.buffer.flush()


def _camera(client: Client, job: Job, path: Path) -> list[PublishedFrame]:
    frames, give_up_s = np.load(path), time.monotonic() + _PATIENCE_S
    while len(client.sender_status().receivers) < job.receivers:
        if time.monotonic() > give_up_s:
            raise TimeoutError("the receivers did not subscribe")
        time.sleep(0.1)
    start_s, published = _ready(), list[PublishedFrame]()
    for number, index in enumerate(job.order):
        at_s = start_s + number * job.interval_s
        time.sleep(max(at_s - time.monotonic(), 0))
        if time.monotonic() > at_s + job.interval_s:  # the next frame is here, so this one is missed
            published.append(PublishedFrame(at_s, published[-1].frame if published else 0, skipped=True))
            continue
        got = client.publish(frames[index], stream="front", age_ms=max(1000 * (time.monotonic() - at_s), 0))
        published.append(
            PublishedFrame(
                at_s,
                got.frame,
                got.depth,
                got.size_bytes,
                got.predicted,
                got.chance,
                got.reason_code,
                got.encode_ms,
            )
        )
    return published


def _watcher(client: Client) -> list[Seen]:
    pictures, seen = client.watch(detections=False), list[Seen]()
    arrived: SimpleQueue[tuple[float, Picture]] = SimpleQueue()

    def watch() -> None:
        with suppress(RoadcastError):  # the client was closed
            for each in pictures:
                arrived.put((time.monotonic(), each))

    threading.Thread(target=watch, daemon=True).start()
    end_s = _ready()
    with suppress(Empty):
        while True:
            at_s, each = arrived.get(timeout=max(end_s - time.monotonic(), 0))
            time.sleep(max(at_s + _SHRINK_AFTER_S - time.monotonic(), 0))
            seen.append(Seen(at_s, each.frame, each.depth, each.size_bytes, for_detector(each.rgb)))
    return seen


def _visitor(client: Client, job: Job) -> None:
    end_s = _ready()
    while time.monotonic() + job.interval_s < end_s:
        time.sleep(job.interval_s)
        client.drop_sender(job.visits)
        client.add_sender(job.visits)


def main() -> None:
    cv2.setNumThreads(0)
    job: Job = pickle.load(sys.stdin.buffer)
    with Client(job.address, Credentials(**job.credentials), timeout_s=_PATIENCE_S) as client:
        if job.visits:
            _visitor(client, job)
            _write(None)
        else:
            _write(_camera(client, job, job.frames) if job.frames else _watcher(client))
