"""The recent frames that both ends of a video hold, to predict from."""

from collections import OrderedDict
from typing import Generic, TypeVar

from roadcast.codec.inter.frames import Frame
from roadcast.codec.sizes import FRAMES_HELD
from roadcast.codec.stream import Header

PICTURES_HELD = 3

_Notes = TypeVar("_Notes")
_Value = TypeVar("_Value")


class History(Generic[_Notes]):
    """A frame at a depth is named by its last layer's checksum, which no restart or renumbering confuses."""

    def __init__(self) -> None:
        self._frames: OrderedDict[int, tuple[Frame, _Notes]] = OrderedDict()
        self._decoded: OrderedDict[int, Frame] = OrderedDict()

    def add(self, frame: Frame, notes: _Notes) -> None:
        """`notes` is whatever else its owner wants to know of the frame later."""
        stream = frame.stream
        if not (stream.header.disposable or self.holds(stream.checksums[-1])):
            _put(self._frames, stream.checksums[-1], (frame.cut(stream.depth), notes), FRAMES_HELD)
            _put(self._decoded, stream.checksums[-1], frame, PICTURES_HELD)

    def holds(self, name: int) -> bool:
        return self._key_of(name) is not None

    def get(self, name: int) -> tuple[Frame, _Notes]:
        key = self._key_of(name)
        assert key is not None
        whole, notes = self._frames[key]
        self._frames.move_to_end(key)
        frame = self._decoded.get(name) or whole.cut(whole.stream.checksums.index(name) + 1)
        _put(self._decoded, name, frame, PICTURES_HELD)
        return frame, notes

    def reference(self, name: int, header: Header) -> tuple[Frame, _Notes] | None:
        """None unless it is held, and of the same size and format version."""
        key = self._key_of(name)
        if key is None or _kind(self._frames[key][0].stream.header) != _kind(header):
            return None
        return self.get(name)

    def _key_of(self, name: int) -> int | None:
        return next((key for key, (frame, _) in self._frames.items() if name in frame.stream.checksums), None)


def _kind(header: Header) -> tuple[int, ...]:
    return header.width, header.height, header.alignment, header.version


def _put(held: OrderedDict[int, _Value], key: int, value: _Value, most: int) -> None:
    held[key] = value
    held.move_to_end(key)
    if len(held) > most:
        held.popitem(last=False)
