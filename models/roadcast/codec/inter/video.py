"""A camera's frames in turn, each a still or predicted from an earlier one that both ends hold."""

from collections import OrderedDict
from dataclasses import dataclass, replace
from typing import Any

from roadcast.codec import picture
from roadcast.codec.entropy.layers import deepest
from roadcast.codec.focus.importance import Focus
from roadcast.codec.inter import motion_compensation, predicted
from roadcast.codec.inter.predicted import Reference, Start
from roadcast.codec.intra import still
from roadcast.codec.model import Model
from roadcast.codec.picture import Rgb
from roadcast.codec.stream import Header, MissingReferenceError, Stream, read_stream

KEY_INTERVAL = 10
FRAMES_HELD = 12
"""Both ends hold this many frames, counting from when each was last coded or predicted from."""

_PICTURES_HELD = 3


@dataclass(frozen=True)
class _Frame:
    stream: Stream
    start: Start | None


class _History:
    """A frame at a depth goes by its last layer's checksum, which no restart or renumbering can confuse."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._frames: OrderedDict[int, _Frame] = OrderedDict()
        self._pictures: OrderedDict[int, Reference] = OrderedDict()

    def add(self, stream: Stream, start: Start | None) -> None:
        if not (stream.header.disposable or self.holds(stream.checksums[-1])):
            _put(self._frames, stream.checksums[-1], _Frame(stream, start), FRAMES_HELD)

    def holds(self, name: int) -> bool:
        return self._key_of(name) is not None

    def _key_of(self, name: int) -> int | None:
        return next((key for key, frame in self._frames.items() if name in frame.stream.checksums), None)

    def decoded(self, name: int) -> Reference:
        key = self._key_of(name)
        assert key is not None
        frame = self._frames[key]
        self._frames.move_to_end(key)
        decoded = self._pictures.get(name)
        if decoded is None:
            decoded = _reconstruct(
                self._model, frame.stream.cut(frame.stream.checksums.index(name) + 1), frame.start
            )
        _put(self._pictures, name, decoded, _PICTURES_HELD)
        return decoded

    def reference(self, name: int, header: Header) -> Reference | None:
        """None unless it is held, and of the same size."""
        key = self._key_of(name)
        if key is None or _size(self._frames[key].stream.header) != _size(header):
            return None
        return self.decoded(name)


def _reconstruct(model: Model, stream: Stream, start: Start | None) -> Reference:
    if start is not None:
        return predicted.decode(model.variant_for(stream.header), stream, start)
    padded, levels = still.decode(model, stream)
    return Reference(motion_compensation.fine(padded), levels)


def _size(header: Header) -> tuple[int, int, bool]:
    return header.width, header.height, header.half_size


def _put(held: OrderedDict[int, Any], key: int, value: object, most: int) -> None:
    held[key] = value
    held.move_to_end(key)
    if len(held) > most:
        held.popitem(last=False)


class VideoEncoder:
    """For one stream of frames, and one thread at a time."""

    def __init__(self, model: Model, key_interval: int) -> None:
        if key_interval < 1:
            raise ValueError(f"key_interval must be at least 1, not {key_interval}")
        self._model = model
        self._key_interval = key_interval
        self._history = _History(model)
        self._previous: bytes | None = None
        self._since_key = 0
        self._busyness = 1.0

    def encode(
        self, rgb: Rgb, depth: int | None = None, *, max_bytes: int | None = None, focus: Focus = True
    ) -> bytes:
        """Predict from the whole of the frame before, with a still at least every `key_interval` frames."""
        reference = self._previous if self._since_key < self._key_interval else None
        self._previous = self.encode_from(reference, rgb, depth, max_bytes=max_bytes, focus=focus)
        self._since_key = self._since_key + 1 if read_stream(self._previous, 1).header.predicted else 1
        return self._previous

    def encode_from(
        self,
        reference: bytes | None,
        rgb: Rgb,
        depth: int | None = None,
        *,
        max_bytes: int | None = None,
        focus: Focus = True,
        disposable: bool = False,
    ) -> bytes:
        """Predict from `reference`: an earlier result, cut to the layers that the receivers hold.

        Gives a still if there is none, if it is too old or of another size, or if the scene has changed.
        Nothing can be predicted from a `disposable` frame, and it takes none of the `FRAMES_HELD` places.
        """
        request = still.Request.checked(self._model, rgb, depth, max_bytes, focus)
        request = replace(request, header=replace(request.header, disposable=disposable))
        coded = None
        if reference is not None and self._model.predicted:
            checksums = read_stream(reference).checksums
            if (held := self._history.reference(checksums[-1], request.header)) is not None:
                earlier = predicted.Earlier(held, len(checksums), self._busyness)
                coded = predicted.encode(self._model.predicted, request, checksums[-1], earlier)
        if coded:
            data, start = coded
        else:
            (data, self._busyness), start = still.encode(self._model, request), None
        self._history.add(read_stream(data), start)
        return data

    def prepare(self, reference: bytes) -> None:
        """Rebuild a reference's picture between frames, so that `encode_from` need not."""
        name = read_stream(reference).checksums[-1]
        if self._history.holds(name):
            self._history.decoded(name)


class VideoDecoder:
    """For one stream of frames, and one thread at a time. Frames may be lost, cut short or out of order."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._history = _History(model)

    def decode(self, data: bytes, depth: int | None = None) -> Rgb:
        """Raises `MissingReferenceError`, and stays usable, if the frame starts from one that is not held.

        Layers past `depth` are not shown, but later frames may still be predicted from them.
        """
        stream = read_stream(data)
        header, start = stream.header, None
        shown = stream if depth is None else stream.cut(deepest(depth))
        self._model.variant_for(header)  # another model's frame must not enter the history
        if header.reference is not None and not self._history.holds(stream.checksums[-1]):
            earlier = self._history.reference(header.reference, header)
            if earlier is None:
                raise MissingReferenceError("the frame is predicted from one that this decoder does not hold")
            start = predicted.start_of(stream, earlier)
        self._history.add(stream, start)
        if header.disposable:
            decoded = _reconstruct(self._model, shown, start)
        else:
            decoded = self._history.decoded(shown.checksums[-1])
        return picture.restore(motion_compensation.rounded(decoded.picture), header)
