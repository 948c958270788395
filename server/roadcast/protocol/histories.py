"""What either end remembers of each predicted stream, within one bound on memory for them all."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

from roadcast.codec.picture import coded_pixels
from roadcast.protocol.limits import MAX_PREDICTED_PIXELS, MAX_STREAMS

T = TypeVar("T")

_IDLE_MS = 5000.0
"""A stream that has had no frame for this long gives up its place."""


@dataclass
class _Place(Generic[T]):
    history: T
    size: tuple[int, int]
    used_ms: float = 0.0


class Histories(Generic[T]):
    """Streams keep their place while they run: if they took turns, none would ever be predicted."""

    def __init__(self, make: Callable[[], T]) -> None:
        self._make = make
        self._places: dict[Hashable, _Place[T]] = {}

    def __iter__(self) -> Iterator[T]:
        return (place.history for place in self._places.values())

    def get(self, stream: Hashable) -> T | None:
        place = self._places.get(stream)
        return place.history if place else None

    def of(self, stream: Hashable, height: int, width: int, now_ms: float) -> T | None:
        """A fresh one for a new stream or a new size; None if there is no room for it."""
        size = height, width
        self._places = {
            name: place
            for name, place in self._places.items()
            if (place.size == size if name == stream else now_ms - place.used_ms < _IDLE_MS)
        }
        if stream not in self._places:
            if (
                _charge(*size) + sum(_charge(*each.size) for each in self._places.values())
                > MAX_PREDICTED_PIXELS
            ):
                return None
            self._places[stream] = _Place(self._make(), size)
        self._places[stream].used_ms = now_ms
        return self._places[stream].history

    def drop(self, unwanted: Callable[[Hashable], bool]) -> None:
        self._places = {name: place for name, place in self._places.items() if not unwanted(name)}


def _charge(height: int, width: int) -> float:
    return max(coded_pixels(height, width), MAX_PREDICTED_PIXELS // MAX_STREAMS)
