"""What either end remembers of one sender's predicted streams, within one bound on memory for them all.

The bound is the same at both ends, so a receiver has room for whatever its sender predicts from.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

from roadcast.codec.sizes import coded_pixels
from roadcast.protocol.limits import MAX_PREDICTED_PIXELS, MAX_STREAMS

T = TypeVar("T")


@dataclass
class _Place(Generic[T]):
    history: T
    size: tuple[int, int]
    used_ms: float = 0.0


class Histories(Generic[T]):
    def __init__(self, make: Callable[[], T], idle_ms: float = -math.inf) -> None:
        """A stream that has had no frame for `idle_ms` gives up its place to one that needs it.

        By default any stream does, as a receiver must follow its sender's choice.
        """
        self._make, self._idle_ms = make, idle_ms
        self._places: dict[str, _Place[T]] = {}
        """The one that has rested longest comes first."""

    def __iter__(self) -> Iterator[T]:
        return (place.history for place in self._places.values())

    def get(self, stream: str) -> T | None:
        place = self._places.get(stream)
        return place.history if place else None

    def of(self, stream: str, height: int, width: int, now_ms: float) -> T | None:
        """A fresh one for a new stream or a new size; None if there is no room for it."""
        place = self._places.pop(stream, None)
        if place is None or place.size != (height, width):
            if not self._make_room(_charge(height, width), now_ms):
                return None
            place = _Place(self._make(), (height, width))
        self._places[stream], place.used_ms = place, now_ms
        return place.history

    def drop(self, stream: str) -> None:
        self._places.pop(stream, None)

    def _make_room(self, charge: float, now_ms: float) -> bool:
        kept = dict(self._places)
        while charge + sum(_charge(*each.size) for each in kept.values()) > MAX_PREDICTED_PIXELS:
            if not kept or now_ms - kept.pop(next(iter(kept))).used_ms < self._idle_ms:
                return False
        self._places = kept
        return True


def _charge(height: int, width: int) -> float:
    return max(coded_pixels(height, width), MAX_PREDICTED_PIXELS // MAX_STREAMS)
