"""A frame of a video as both ends hold it, and its simplest kind: the still."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from roadcast.backports import cached_property
from roadcast.codec import detail
from roadcast.codec.enlarging import restore
from roadcast.codec.focus.focus_map import FocusMap
from roadcast.codec.intra import still
from roadcast.codec.model import Model
from roadcast.codec.picture import FixedPoint, Rgb, rounded, to_fixed_point
from roadcast.codec.stream import Stream


class Frame(ABC):
    """Decodes each part when it is first asked for."""

    def __init__(self, model: Model, stream: Stream) -> None:
        self.model, self.stream = model, stream

    @abstractmethod
    def cut(self, depth: int) -> "Frame":
        """The same frame at `depth`, with nothing decoded yet."""

    @property
    @abstractmethod
    def picture(self) -> FixedPoint:
        """The padded working picture."""

    def full_size(self) -> Rgb:
        return restore(rounded(self.picture), self.stream.header, self.model.workers)

    def shown(self) -> Rgb:
        """At full size, and the caller's to change."""
        return self.full_size()

    def prepare(self) -> None:
        """Decode now what predicting from this frame will need."""
        _ = self.picture


class Still(Frame):
    _to_detailed: Callable[[], Rgb] | None = None

    def with_detail(self, stream: Stream, detailed: Callable[[], Rgb] | None) -> "Still":
        """For an encoder that has added layers of detail, and has a quicker way to the `detailed` picture."""
        deeper = Still(self.model, stream)
        deeper.base, deeper._to_detailed = self.base, detailed
        return deeper

    def cut(self, depth: int) -> "Still":
        return Still(self.model, self.stream.cut(depth))

    @cached_property
    def base(self) -> tuple[FixedPoint, FocusMap]:
        """What the base layers decode to."""
        padded, levels = still.decode(self.model, self.stream)
        return to_fixed_point(padded), levels

    @property
    def picture(self) -> FixedPoint:
        return self.base[0]

    def full_size(self) -> Rgb:
        return self._detailed.copy() if detail.is_present(self.stream) else super().full_size()

    def prepare(self) -> None:
        _ = self._detailed if detail.is_present(self.stream) else self.base

    @cached_property
    def _detailed(self) -> Rgb:
        shortcut, self._to_detailed = self._to_detailed, None
        return shortcut() if shortcut else detail.decode(self.model, self.stream, super().full_size())
