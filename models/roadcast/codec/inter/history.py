"""The recent frames that both ends of a video hold, to predict from."""

from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from roadcast.backports import cached_property
from roadcast.codec import detail
from roadcast.codec.enlarging import restore
from roadcast.codec.inter import motion_compensation, predicted
from roadcast.codec.inter.predicted import Prediction, Reference
from roadcast.codec.intra import still
from roadcast.codec.model import Model
from roadcast.codec.picture import Rgb
from roadcast.codec.stream import Header, Stream

FRAMES_HELD = 12
"""Both ends hold this many frames, counting from when each was last coded or predicted from."""
PICTURES_HELD = 3

_Value = TypeVar("_Value")


@dataclass(frozen=True)
class CodedFrame:
    """All that is needed to decode a frame at any of its depths."""

    stream: Stream
    prediction: Prediction | None = None
    borrowed: detail.Borrowed | None = None

    def cut(self, depth: int) -> "CodedFrame":
        return CodedFrame(self.stream.cut(depth), self.prediction, self.borrowed)


class DecodedFrame:
    """Decodes each part when it is first asked for."""

    def __init__(
        self,
        model: Model,
        coded: CodedFrame,
        base: Callable[[], Reference] | None = None,
        detailed: Callable[[], Rgb] | None = None,
    ) -> None:
        """A caller who has done part of the work gives quicker ways to the `base` and `detailed` pictures."""
        self.coded, self._model, self._base, self._to_detailed = coded, model, base, detailed

    @cached_property
    def base(self) -> Reference:
        stream, prediction = self.coded.stream, self.coded.prediction
        shortcut, self._base = self._base, None
        if shortcut:
            return shortcut()
        if prediction:
            return predicted.decode(self._model.variant_for(stream.header), stream, prediction)
        padded, levels = still.decode(self._model, stream)
        return Reference(motion_compensation.to_fixed_point(padded), levels)

    def rgb(self) -> Rgb:
        """At full size, and the caller's to change."""
        return self._detailed.copy() if detail.is_present(self.coded.stream) else self.enlarged_base()

    def prepare(self) -> None:
        """Decode now what predicting from this frame will need."""
        _ = self._detailed if detail.is_present(self.coded.stream) else self.base

    def enlarged_base(self) -> Rgb:
        return restore(
            motion_compensation.rounded(self.base.picture), self.coded.stream.header, self._model.workers
        )

    def lend_detail(self, prediction: Prediction) -> detail.Borrowed | None:
        if not detail.is_present(self.coded.stream):
            return None
        return detail.Borrowed.moved(self._detailed, prediction.finest_tier, self.coded.stream.header)

    @cached_property
    def _detailed(self) -> Rgb:
        shortcut, self._to_detailed = self._to_detailed, None
        if shortcut:
            return shortcut()
        return detail.decode(self._model, self.coded.stream, self.enlarged_base(), self.coded.borrowed)


class History:
    """A frame at a depth is named by its last layer's checksum, which no restart or renumbering confuses."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._frames: OrderedDict[int, CodedFrame] = OrderedDict()
        self._pictures: OrderedDict[int, DecodedFrame] = OrderedDict()

    def add(self, frame: DecodedFrame) -> None:
        stream = frame.coded.stream
        if not (stream.header.disposable or self.holds(stream.checksums[-1])):
            _put(self._frames, stream.checksums[-1], frame.coded, FRAMES_HELD)
            _put(self._pictures, stream.checksums[-1], frame, PICTURES_HELD)

    def holds(self, name: int) -> bool:
        return self._key_of(name) is not None

    def decoded(self, name: int) -> DecodedFrame:
        key = self._key_of(name)
        assert key is not None
        coded = self._frames[key]
        self._frames.move_to_end(key)
        depth = coded.stream.checksums.index(name) + 1
        decoded = self._pictures.get(name) or DecodedFrame(self._model, coded.cut(depth))
        _put(self._pictures, name, decoded, PICTURES_HELD)
        return decoded

    def reference(self, name: int, header: Header) -> DecodedFrame | None:
        """None unless it is held, and of the same size."""
        key = self._key_of(name)
        if key is None or _size(self._frames[key].stream.header) != _size(header):
            return None
        return self.decoded(name)

    def _key_of(self, name: int) -> int | None:
        return next((key for key, frame in self._frames.items() if name in frame.stream.checksums), None)


def _size(header: Header) -> tuple[int, int, bool, int]:
    return header.width, header.height, header.half_size, header.alignment


def _put(held: OrderedDict[int, _Value], key: int, value: _Value, most: int) -> None:
    held[key] = value
    held.move_to_end(key)
    if len(held) > most:
        held.popitem(last=False)
