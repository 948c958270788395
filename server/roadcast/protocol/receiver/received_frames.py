"""The recent frames of one predicted stream at a receiver, as coded bytes.

The sender may predict from layers that came too late to be shown, or from a frame that was overtaken. These
are given to the decoder when a frame needs them.
"""

from collections.abc import Mapping
from typing import NamedTuple

from roadcast.protocol.limits import LONGEST_CATCH_UP
from roadcast.protocol.references import Reference
from roadcast.v1 import link_pb2

_FRAMES_KEPT = 32
"""A quarter of a second at 120 frames a second, and far more than a decoder holds at the usual rates."""


class StoredFrame(NamedTuple):
    frame: int
    data: bytes
    depth: int
    reference: Reference | None


def reference_of(announcement: link_pb2.Announcement) -> Reference | None:
    depth = announcement.reference_depth
    return Reference(announcement.reference_frame, depth) if depth else None


class ReceivedFrames:
    """The driver keeps a video decoder for each."""

    def __init__(self) -> None:
        self.given: dict[int, int] = {}
        """By frame, the depth of what the decoder was given."""
        self.rebuilt: set[Reference] = set()
        """What the decoder has at hand as pictures, and need not rebuild."""
        self.post_filter = True
        """Whether this stream's deadline leaves the decoder time for it."""
        self._frames: dict[int, StoredFrame] = {}

    def add(self, frame: StoredFrame) -> None:
        if frame.depth > self._frames.get(frame.frame, frame._replace(depth=0)).depth:
            self._frames[frame.frame] = frame
        if len(self._frames) > _FRAMES_KEPT:
            oldest = next(iter(self._frames))
            del self._frames[oldest]
            self.given.pop(oldest, None)

    def get(self, reference: Reference) -> StoredFrame | None:
        frame = self._frames.get(reference.frame)
        return frame if frame and frame.depth >= reference.depth else None

    def lacking(self, reference: Reference | None, given: Mapping[int, int]) -> list[StoredFrame] | None:
        """What a decoder that was given these depths needs first, oldest first; None if that is not here."""
        chain: list[StoredFrame] = []
        while reference and given.get(reference.frame, 0) < reference.depth:
            if (frame := self.get(reference)) is None or len(chain) == LONGEST_CATCH_UP:
                return None
            chain.insert(0, frame)
            reference = frame.reference
        return chain
