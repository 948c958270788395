"""Which earlier frame the next one is predicted from: only ever one that its receivers say they hold."""

import math
from collections.abc import Collection, Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

MOST_PREDICTED = 100
"""Frames from a still to the last that stems from it, which bounds what differing CPUs can accumulate."""

_REFRESH_GAP_MS = 700.0
"""From one still to the next that a straggler earns. With a frame's wait and its deadline, a second."""
_NEWCOMER_GAP_MS = 250.0
_STRAGGLING_MS = 350.0
"""An uncovered receiver has this long to catch up by itself, as it does once it is covered again."""
_AGEING = 0.7
"""On the clips, a reference three times as old is about as good as one of half the depth."""


class Reference(NamedTuple):
    frame: int
    depth: int


@dataclass(slots=True)
class _Sent:
    sent_ms: float
    reference: Reference | None
    root: int
    """How many frames came before the still that it stems from."""
    held: dict[Hashable, int] = field(default_factory=dict)


class ReferenceSelector:
    """For one stream. A receiver that starts afresh must come under a new name, or be forgotten."""

    def __init__(self, frames_held: int) -> None:
        # Each frame refreshes two of those that a decoder holds: itself, and its own reference.
        self._window = frames_held // 2
        self._frames: dict[int, _Sent] = {}
        self._count = 0
        self._still_ms = -math.inf
        self._still_for: frozenset[Hashable] = frozenset()

    @property
    def frames(self) -> Collection[int]:
        """Those that may yet be chosen."""
        return self._frames.keys()

    def sent(
        self, frame: int, reference: Reference | None, covered: Collection[Hashable], now_ms: float
    ) -> None:
        """`reference` is None for a still, also when the encoder itself preferred one."""
        if reference is None:
            self._still_ms, self._still_for = now_ms, frozenset(covered)
        root = self._frames[reference.frame].root if reference else self._count
        self._frames[frame] = _Sent(now_ms, reference, root)
        self._count += 1
        if len(self._frames) > self._window:
            del self._frames[next(iter(self._frames))]

    def acknowledge(self, receiver: Hashable, frame: int, depth: int) -> None:
        if sent := self._frames.get(frame):
            sent.held[receiver] = depth

    def lacked_reference(self, receiver: Hashable, frame: int) -> None:
        """If it had acknowledged that reference, none of its acknowledgements counts any more."""
        reference = sent.reference if (sent := self._frames.get(frame)) else None
        earlier = self._frames.get(reference.frame) if reference else None
        if reference and earlier and earlier.held.get(receiver, 0) >= reference.depth:
            for each in self._frames.values():
                each.held.pop(receiver, None)

    def choose(
        self, covered: Collection[Hashable], uncovered: Collection[Hashable], now_ms: float
    ) -> Reference | None:
        """The best frame that the covered receivers all hold, at their least depth; None for a still.

        One that holds no frame at all has no say, or a silent receiver would mean stills for everyone.
        It waits for a refresh.
        """
        in_step = set().union(*(sent.held for sent in self._frames.values()))
        voters = in_step.intersection(covered) or in_step.intersection(uncovered)
        common = []
        for age, (frame, sent) in enumerate(reversed(self._frames.items()), 1):
            if voters and voters <= sent.held.keys() and self._count - sent.root <= MOST_PREDICTED:
                depth = min(map(sent.held.__getitem__, voters))
                common.append((sent.root, depth / age**_AGEING, frame, depth))
        if not common:
            return None
        # What stems from the latest still comes first: those that it was sent for hold nothing older.
        root, _, frame, depth = max(common)
        held = self._frames[frame].held

        since_still_ms = now_ms - self._still_ms
        if since_still_ms >= _NEWCOMER_GAP_MS and set(covered) - in_step - self._still_for:
            return None
        if since_still_ms >= _REFRESH_GAP_MS:
            # Early enough for the old frames to serve until the still is acknowledged.
            ageing = self._count - root > MOST_PREDICTED - self._window
            left_out = (each for each in (*covered, *uncovered) if held.get(each, 0) < depth)
            if ageing or any(self._straggles(receiver, now_ms) for receiver in left_out):
                return None
        return Reference(frame, depth)

    def _straggles(self, receiver: Hashable, now_ms: float) -> bool:
        recent = (sent for sent in self._frames.values() if now_ms - sent.sent_ms < _STRAGGLING_MS)
        return not any(receiver in sent.held for sent in recent)
