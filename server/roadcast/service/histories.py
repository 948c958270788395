"""What either end remembers of each predicted stream, within one bound on memory for them all."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from roadcast.codec.picture import coded_pixels
from roadcast.service.limits import MAX_PREDICTED_PIXELS, MAX_STREAMS

T = TypeVar("T")

_IDLE_MS = 5000.0


@dataclass
class _Kept(Generic[T]):
    history: T
    size: tuple[int, int]
    used_ms: float = 0.0


class Histories(Generic[T]):
    """Streams keep their place while they run: if they took turns, none would ever be predicted."""

    def __init__(self, make: Callable[[], T]) -> None:
        self._make = make
        self._streams: dict[str, _Kept[T]] = {}

    def of(self, stream: str, height: int, width: int, now_ms: float) -> T | None:
        """A fresh one for a new stream or a new size; None if there is no room for it."""
        size = height, width
        self._streams = {
            name: kept
            for name, kept in self._streams.items()
            if (kept.size == size if name == stream else now_ms - kept.used_ms < _IDLE_MS)
        }
        if stream not in self._streams:
            if (
                _charge(*size) + sum(_charge(*kept.size) for kept in self._streams.values())
                > MAX_PREDICTED_PIXELS
            ):
                return None
            self._streams[stream] = _Kept(self._make(), size)
        self._streams[stream].used_ms = now_ms
        return self._streams[stream].history


def _charge(height: int, width: int) -> float:
    return max(coded_pixels(height, width), MAX_PREDICTED_PIXELS // MAX_STREAMS)
