"""Runs the detector on the newest pictures, in whatever time decoding leaves."""

import asyncio
import os
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from roadcast.perception import Detector
from roadcast.service.gallery import Shown
from roadcast.service.metrics import Metrics
from roadcast.service.newest import Newest
from roadcast.v1 import pictures_pb2

_NICENESS = 10
"""A tenth of a contested core. Much less, and the thread could be left waiting while it holds the GIL."""


class Lookout:
    def __init__(self, detector: Detector, metrics: Metrics, show: Callable[[Shown], None]) -> None:
        self.frames = self.detections = 0
        self.thread = ThreadPoolExecutor(1, "roadcast-detect", _give_way)
        self.waiting: Newest[Shown] = Newest()
        self.warm_up = detector.warm_up
        self._detector, self._metrics, self._show = detector, metrics, show
        self._found = metrics.counter("detections", "Objects found.")
        self._skipped = metrics.counter("unsearched_frames", "Pictures that the detector had no time for.")

    def offer(self, shown: Shown) -> None:
        if self.waiting.put(shown.facts.stream, shown):
            self._skipped.inc()

    async def run(self) -> None:
        while shown := await self.waiting.take():
            facts = await asyncio.get_running_loop().run_in_executor(self.thread, self._search, shown)
            self.frames += 1
            self.detections += len(facts.detections.found)
            self._found.inc(len(facts.detections.found))
            self._metrics.stages["detect"].observe(facts.detections.detect_ms / 1000)
            self._show(Shown(facts, shown.rgb))

    def _search(self, shown: Shown) -> pictures_pb2.Picture:
        started_s = time.monotonic()
        found = self._detector.detect(shown.rgb)
        facts = pictures_pb2.Picture()
        facts.CopyFrom(shown.facts)
        facts.detections.detect_ms = (time.monotonic() - started_s) * 1000
        rows = zip(found.boxes.tolist(), found.scores.tolist(), found.class_ids.tolist(), strict=True)
        for (x1, y1, x2, y2), score, class_id in rows:
            box = pictures_pb2.Box(x1=x1, y1=y1, x2=x2, y2=y2)
            facts.detections.found.add(label=self._detector.class_names[class_id], score=score, box=box)
        return facts


def _give_way() -> None:
    """Only Linux gives each thread a priority of its own."""
    if sys.platform == "linux":
        thread = threading.get_native_id()
        os.setpriority(os.PRIO_PROCESS, thread, os.getpriority(os.PRIO_PROCESS, thread) + _NICENESS)
