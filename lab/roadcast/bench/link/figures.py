"""What a run's trace says."""

import math
from collections import Counter
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np

from roadcast.bench.link.agents import PublishedFrame, Seen
from roadcast.bench.link.cases import DEADLINE_MS, FPS, WARM_UP_FRAMES, Case
from roadcast.bench.link.services import RunRecord
from roadcast.bench.results import Row


class Pair(NamedTuple):
    """A frame after the warm-up, at one receiver."""

    sender: int
    number: int
    """Its place in the playlist."""
    published: PublishedFrame
    latency_ms: float
    """Infinite if its picture never came."""
    held: Seen | None
    """The newest picture at its deadline."""

    @property
    def on_time(self) -> bool:
        return self.latency_ms <= DEADLINE_MS

    @property
    def depth(self) -> int:
        return self.held.depth if self.held and self.on_time else 0


def pairs_of(case: Case, trace: RunRecord) -> list[Pair]:
    pairs = []
    for receiver, seen in enumerate(trace.seen):
        sender, seen_s = receiver // case.receivers, {each.frame: each.at_s for each in seen}
        for number, frame in list(enumerate(trace.published[sender]))[WARM_UP_FRAMES:]:
            deadline_s = frame.at_s + DEADLINE_MS / 1000
            held = next(
                (each for each in reversed(seen) if each.at_s <= deadline_s and each.frame <= frame.frame),
                None,
            )
            shown_s = math.inf if frame.skipped else seen_s.get(frame.frame, math.inf)
            pairs.append(Pair(sender, number, frame, 1000 * (shown_s - frame.at_s), held))
    return pairs


def on_time(pairs: Sequence[Pair]) -> float:
    return fmean(each.on_time for each in pairs)


def bytes_by_host(trace: RunRecord) -> tuple[Counter[int], float]:
    """What each put on the channel after the warm-up, and over how many seconds."""
    start_s, end_s = trace.published[0][WARM_UP_FRAMES].at_s, trace.published[0][-1].at_s + 1 / FPS
    sizes: Counter[int] = Counter()
    for each in trace.carried:
        sizes[each.source] += each.size_bytes * (start_s <= each.at_s < end_s)
    return sizes, end_s - start_s


def summary(case: Case, trace: RunRecord, pairs: Sequence[Pair]) -> Row:
    sizes, seconds = bytes_by_host(trace)
    channel_bytes = (
        (case.kbps if not case.step_kbps else (2 * case.kbps + case.step_kbps) / 3) * 125 * seconds
    )
    downlink = sum(sizes[sender] for sender in range(case.senders))
    latencies_ms = [each.latency_ms for each in pairs if math.isfinite(each.latency_ms)] or [math.nan]
    return {
        "on_time": on_time(pairs),
        "promised": fmean(each.published.chance or 0.0 for each in pairs),
        "depth": fmean(each.depth for each in pairs),
        "bytes": fmean(each.held.size_bytes if each.held and each.on_time else 0 for each in pairs),
        "predicted": fmean(each.published.predicted for each in pairs),
        "latency_ms": float(np.median(latencies_ms)),
        "latency_p99": float(np.percentile(latencies_ms, 99)),
        "downlink": downlink / channel_bytes,
        "uplink": (sizes.total() - downlink) / channel_bytes,
        "cores": trace.cores,
        "receiver_mb": trace.receiver_mb,
    }


def on_time_again_s(pairs: Sequence[Pair], step_s: float, until_s: float) -> float:
    """From a step to the first frame that is on time, with nine in ten over the second that it starts."""
    for start_s in sorted({each.published.at_s for each in pairs if step_s <= each.published.at_s < until_s}):
        second = _second(pairs, start_s)
        if (
            on_time(second) >= 0.9
            and on_time([each for each in second if each.published.at_s == start_s]) > 0.5
        ):
            return start_s - step_s
    return math.inf


def depth_back_s(pairs: Sequence[Pair], step_s: float) -> float:
    """From the step up until the end of the first second with nine tenths of the depth that the same frames
    had in the first third."""
    first_s = min(each.published.at_s for each in pairs)
    for start_s in sorted({each.published.at_s for each in pairs if each.published.at_s >= step_s - 0.01}):
        now, before = _second(pairs, start_s), _second(pairs, first_s + start_s - step_s)
        if before and fmean(each.depth for each in now) >= 0.9 * fmean(each.depth for each in before):
            return start_s + 1 - step_s
    return math.inf


def _second(pairs: Sequence[Pair], start_s: float) -> list[Pair]:
    return [each for each in pairs if -0.01 < each.published.at_s - start_s < 0.99]
