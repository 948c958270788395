"""Runs the detector on each stream's newest picture."""

import logging
import os
import sys
import threading
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from roadcast.perception import Detector
from roadcast.service.clocks import Clock, monotonic_ms
from roadcast.service.latest_by_stream import LatestByStream
from roadcast.service.limits import RateLimit
from roadcast.service.pictures import PictureService, ShownPicture
from roadcast.service.worker import Worker
from roadcast.v1 import pictures_pb2

_NICENESS = 10
"""A tenth of a contested core. Much less, and the thread could be left waiting while it holds the GIL."""
_ERROR_CHARACTERS = 300
"""Of an error that goes out with a picture: a few lines on a screen. The log has all of it."""


class _WaitingPicture(NamedTuple):
    picture: ShownPicture
    offered_ms: float
    urgent: bool


class DetectionWorker:
    """Boxes that the sender planned for are found at full priority, and others when decoding leaves time.

    A thread cannot raise its priority again without privileges, so there are two, which take turns.
    """

    def __init__(
        self,
        detector: Detector,
        pictures: PictureService,
        clock: Clock,
        timed: Callable[[float, float], None],
    ) -> None:
        """`timed` is told each search's time with the wait for it, and its own time."""
        self.threads = {True: Worker("detect"), False: Worker("detect-idle", _give_way)}
        self.waiting: LatestByStream[_WaitingPicture] = LatestByStream()
        self.counts: Counter[str] = Counter()
        """Pictures `searched`, `skipped`, `failed` on and with boxes `on_time`; objects `found`."""
        self._detector, self._pictures, self._clock, self._timed = detector, pictures, clock, timed
        self._log_rate = RateLimit(1)

    def warm_up(self) -> float:
        """The time that a search then takes."""
        self._detector.warm_up()
        started_ms = monotonic_ms()
        self._detector.warm_up()
        return monotonic_ms() - started_ms

    def offer(self, picture: ShownPicture, *, urgent: bool) -> None:
        if skipped := self.waiting.put(picture.stream, _WaitingPicture(picture, self._clock(), urgent)):
            self.counts["skipped"] += 1
            self._pictures.pass_over(skipped.picture)

    async def run(self) -> None:
        while offer := await self.waiting.take():
            await self._handle(*offer)
            del offer  # or its pixels would stay until the next picture

    async def _handle(self, picture: ShownPicture, offered_ms: float, urgent: bool) -> None:
        try:
            detections = await self.threads[urgent].run(partial(self._search, picture))
        except Exception as error:  # a user's detector may raise anything, and the next picture may be fine
            self.counts["failed"] += 1
            if self._log_rate.take():
                logging.getLogger("roadcast").exception("the detector failed")
            self._pictures.show_searched(
                replace(picture, search=pictures_pb2.Picture(detector_error=_described(error)))
            )
            return
        now_ms = self._clock()
        on_time = picture.header.on_time and now_ms - picture.captured_ms <= picture.header.deadline_ms
        self.counts.update(searched=1, on_time=int(on_time), found=len(detections.found))
        self._pictures.show_searched(replace(picture, search=pictures_pb2.Picture(detections=detections)))
        self._timed(max(now_ms - offered_ms, 0.0), detections.detect_ms)

    def _search(self, picture: ShownPicture) -> pictures_pb2.Detections:
        started_ms = monotonic_ms()
        found = self._detector.detect(picture.rgb)
        detections = pictures_pb2.Detections(detect_ms=monotonic_ms() - started_ms)
        rows = zip(found.boxes.tolist(), found.scores.tolist(), found.class_ids.tolist(), strict=True)
        for (x1, y1, x2, y2), score, class_id in rows:
            box = pictures_pb2.Box(x1=x1, y1=y1, x2=x2, y2=y2)
            detections.found.add(label=self._detector.class_names[class_id], score=score, box=box)
        return detections


def _described(error: Exception) -> str:
    """As one printable line: it reaches terminals, and a protobuf string cannot hold a lone surrogate."""
    text = f"{type(error).__name__}: {error}".removesuffix(": ")[:_ERROR_CHARACTERS]
    return "".join(character if character.isprintable() else " " for character in text)


def _give_way() -> None:
    """Only Linux gives each thread a priority of its own."""
    if sys.platform == "linux":
        thread = threading.get_native_id()
        os.setpriority(os.PRIO_PROCESS, thread, os.getpriority(os.PRIO_PROCESS, thread) + _NICENESS)
