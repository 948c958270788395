"""Reference picture selection: which earlier frame the next one is predicted from.

A *still* here is any frame that a receiver can start from. Where the others hold a reference, it is sent as
the codec's welcome.
"""

import math
from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

MOST_PREDICTED = 600
"""The longest chain of predictions from a still, which bounds what a damaged recording loses.
Each costs everyone some seconds of detail."""

_REFRESH_GAP_MS = 700.0
"""Least time between intra refreshes for receivers that lack the reference. With a frame's wait and its
deadline, such a receiver has a picture within a second."""
_WEAK_REFRESH_GAP_MS = 4000.0
"""The same for uncovered receivers of a transport that repairs references. Such a one loses them again and
again, and on a narrow link each still costs all the others about half a second of detail."""
_NEWCOMER_GAP_MS = 250.0
"""The same for a covered receiver that has just joined, or one that has asked for a still."""
_REFRESH_AFTER_MS = 350.0
"""How long a receiver goes without a picture before it is sent a still. It often catches up by itself."""
_AGEING = 0.7
"""A reference is worth depth / age ** this. On the clips, three times the age costs as much as half the
depth (`python -m roadcast.simulation.clips`)."""
_SLOWEST_ACKNOWLEDGEMENT_MS = 1000.0
"""To wait for a receiver that is slower than this would make everyone's references too old."""
_REMEMBERED_FRAMES = 256
"""For timing their acknowledgements: over two seconds at 120 frames a second."""


class Reference(NamedTuple):
    frame: int
    depth: int


class Choice(NamedTuple):
    reference: Reference | None
    """None for a frame that is coded alone."""
    welcome: bool = False
    """A receiver can start from the frame without holding its reference."""


@dataclass(slots=True)
class _Candidate:
    sent_ms: float
    reference: Reference | None
    root: int
    """The number, among the candidates, of the still that it stems from."""
    held: dict[Hashable, int] = field(default_factory=dict)
    """The depth that each receiver has acknowledged, or is presumed to hold."""
    acknowledged: dict[Hashable, int] = field(default_factory=dict)


class References:
    """For one stream. A receiver that starts afresh must come under a new name.

    A frame serves as a reference once the receivers have acknowledged it, or at once for those that the
    transport repairs it for until it is whole.
    """

    def __init__(self, frames_held: int) -> None:
        # Each frame refreshes two of those that a decoder holds: itself, and its own reference.
        self._window = frames_held // 2
        self._candidates: dict[int, _Candidate] = {}
        self._recent: dict[int, tuple[float, Reference | None]] = {}
        self._delays_ms: dict[Hashable, float] = {}
        self._presumed: Collection[Hashable] = ()
        self._count = 0
        self._still_ms = self._candidate_ms = -math.inf
        self._still_for: frozenset[Hashable] = frozenset()
        self.still_wanted = False

    @property
    def frames(self) -> Collection[int]:
        """Those that may yet be chosen."""
        return self._candidates.keys()

    def is_disposable(
        self, reference: Reference | None, covered: Collection[Hashable], now_ms: float
    ) -> bool:
        """Whether the next frame should be one that nothing is predicted from, and that no decoder keeps.

        Decoders hold a fixed number of frames. At a high frame rate only some become candidates, so that
        the candidates span the time that acknowledgements take.
        """
        last_ms = self._candidate_ms if reference else self._still_ms
        return now_ms - last_ms < self._acknowledgement_ms(covered) / (self._window - 2)

    def sent(
        self,
        frame: int,
        reference: Reference | None,
        covered: Collection[Hashable],
        now_ms: float,
        *,
        disposable: bool = False,
        presumed: Mapping[Any, int] | None = None,
    ) -> None:
        """`reference` is None for a still or a welcome, also when the encoder itself preferred one."""
        self._recent[frame] = now_ms, reference
        if len(self._recent) > _REMEMBERED_FRAMES:
            del self._recent[next(iter(self._recent))]
        if disposable:
            return
        held = dict(presumed or {})
        if reference is None:
            self._still_ms, self._still_for, self.still_wanted = now_ms, frozenset(covered), False
            root = self._count
        else:
            earlier = self._candidates[reference.frame]
            held = {
                each: depth for each, depth in held.items() if earlier.held.get(each, 0) >= reference.depth
            }
            root = earlier.root
        self._candidates[frame] = _Candidate(now_ms, reference, root, held)
        self._presumed, self._candidate_ms = set(held), now_ms
        self._count += 1
        if len(self._candidates) > self._window:
            del self._candidates[next(iter(self._candidates))]

    def acknowledge(self, receiver: Hashable, frame: int, depth: int, now_ms: float | None = None) -> None:
        if now_ms is not None and frame in self._recent:
            self._delays_ms[receiver] = now_ms - self._recent[frame][0]
        if candidate := self._candidates.get(frame):
            candidate.acknowledged[receiver] = depth
            candidate.held[receiver] = max(depth, candidate.held.get(receiver, 0))

    def lacked_reference(self, receiver: Hashable, frame: int) -> None:
        """It holds neither that reference, beyond what it acknowledged, nor what stems from it.

        If it had acknowledged the reference, it has lost its history, and nothing that it said counts.
        """
        _, reference = self._recent.get(frame, (0.0, None))
        if reference is None:
            return
        earlier = self._candidates.get(reference.frame)
        lost_all = earlier is not None and earlier.acknowledged.get(receiver, 0) >= reference.depth
        for candidate in self._candidates.values() if lost_all else ():
            candidate.held.pop(receiver, None)
            candidate.acknowledged.pop(receiver, None)
        self.withdraw(receiver, reference.frame, frame)

    def withdraw(self, receiver: Hashable, *frames: int) -> None:
        """It is no longer presumed to hold these frames, nor any that stems from them."""
        broken = set(frames)
        for number, candidate in self._candidates.items():
            if number in broken or (candidate.reference and candidate.reference.frame in broken):
                broken.add(number)
                candidate.held.pop(receiver, None)
                if receiver in candidate.acknowledged:
                    candidate.held[receiver] = candidate.acknowledged[receiver]

    def forget(self, receiver: Hashable) -> None:
        self._delays_ms.pop(receiver, None)

    def choose(self, covered: Collection[Hashable], uncovered: Collection[Hashable], now_ms: float) -> Choice:
        best = self._best(covered, uncovered)
        if best is None or not self._needs_still(best, covered, uncovered, now_ms):
            return Choice(best)
        return Choice(None) if self.still_wanted else Choice(best, welcome=True)

    def _needs_still(
        self, best: Reference, covered: Collection[Hashable], uncovered: Collection[Hashable], now_ms: float
    ) -> bool:
        held, root = self._candidates[best.frame].held, self._candidates[best.frame].root
        since_still_ms = now_ms - self._still_ms
        asked = self.still_wanted or set(covered) - self._in_step() - self._still_for
        if self._count - root > MOST_PREDICTED or (asked and since_still_ms >= _NEWCOMER_GAP_MS):
            return True
        delay_ms = self._acknowledgement_ms(covered)
        if since_still_ms < max(_REFRESH_GAP_MS, 2 * delay_ms):
            return False
        # Early enough for the old frames to serve until the still is acknowledged.
        chain_is_old = self._count - root > MOST_PREDICTED - self._window
        waiting = uncovered if since_still_ms >= _WEAK_REFRESH_GAP_MS or not self._presumed else ()
        left_out = (each for each in (*covered, *waiting) if held.get(each, 0) < best.depth)
        patience_ms = max(_REFRESH_AFTER_MS, 2 * delay_ms)
        return chain_is_old or any(self._holds_none_since(each, now_ms - patience_ms) for each in left_out)

    def _best(self, covered: Collection[Hashable], uncovered: Collection[Hashable]) -> Reference | None:
        """The best frame that the covered receivers all hold, at their least depth.

        One that holds no frame at all has no say, or a silent receiver would mean stills for everyone.
        It waits for a refresh.
        """
        in_step = self._in_step()
        voters = in_step.intersection(covered) or in_step.intersection(uncovered)
        common = []
        for age, (frame, candidate) in enumerate(reversed(self._candidates.items()), 1):
            if voters and voters <= candidate.held.keys():
                depth = min(map(candidate.held.__getitem__, voters))
                common.append((candidate.root, depth / age**_AGEING, frame, depth))
                if age == 1 and voters.issubset(self._presumed):
                    break  # such frames are cut by bytes, so their depths say little, and the newest is best
        # What stems from the latest still comes first: the receivers that it was sent for hold nothing older.
        return Reference(*max(common)[2:]) if common else None

    def _in_step(self) -> set[Hashable]:
        return set().union(*(candidate.held for candidate in self._candidates.values()))

    def _acknowledgement_ms(self, covered: Collection[Hashable]) -> float:
        """How long after a frame is begun the covered receivers can be relied on to hold it."""
        if not self._delays_ms:
            return 0.0
        delays_ms = [
            0.0 if each in self._presumed else self._delays_ms[each]
            for each in covered
            if each in self._delays_ms
        ]
        timely_ms = [each for each in delays_ms if each <= _SLOWEST_ACKNOWLEDGEMENT_MS]
        return max(timely_ms) if timely_ms else min(delays_ms, default=0.0)

    def _holds_none_since(self, receiver: Hashable, since_ms: float) -> bool:
        return not any(receiver in each.held for each in self._candidates.values() if each.sent_ms > since_ms)
