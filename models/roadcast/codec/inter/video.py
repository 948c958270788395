"""A camera's frames in turn, each a still or predicted from an earlier one that both ends hold."""

from roadcast.codec import detail
from roadcast.codec.entropy.layers import deepest
from roadcast.codec.focus.importance import Focus
from roadcast.codec.frame import PreparedFrame
from roadcast.codec.inter.encoding import Encoded, FrameEncoder, Notes
from roadcast.codec.inter.frames import Frame, Still
from roadcast.codec.inter.history import History
from roadcast.codec.inter.persistence import Persistence
from roadcast.codec.inter.predicted import PredictedFrame
from roadcast.codec.inter.tracking import LatestTracks, Track, Tracker
from roadcast.codec.intra import still
from roadcast.codec.memory import check_memory
from roadcast.codec.model import Model
from roadcast.codec.picture import Rgb, grey
from roadcast.codec.stream import MissingReferenceError, Stream, read_stream
from roadcast.codec.version2.predicted import Version2Frame

KEY_INTERVAL = 10


class VideoEncoder:
    """For one stream of frames, and one thread at a time."""

    def __init__(self, model: Model, key_interval: int) -> None:
        if key_interval < 1:
            raise ValueError(f"key_interval must be at least 1, not {key_interval}")
        self._model = model
        self._key_interval = key_interval
        self._history = History[Notes]()
        self._previous: bytes | None = None
        self._since_key = 0
        self._tracks = LatestTracks()

    def encode(
        self,
        rgb: Rgb,
        depth: int | None = None,
        *,
        max_bytes: int | None = None,
        focus: Focus = True,
        welcome: bool = False,
    ) -> bytes:
        """Predict from the whole of the frame before, with a still at least every `key_interval` frames."""
        reference = self._previous if self._since_key < self._key_interval else None
        data = self.encode_from(reference, rgb, depth, max_bytes=max_bytes, focus=focus, welcome=welcome)
        self._previous = data
        self._since_key = self._since_key + 1 if read_stream(data, 1).header.predicted else 1
        return data

    def encode_from(
        self,
        reference: bytes | None,
        rgb: Rgb,
        depth: int | None = None,
        *,
        max_bytes: int | None = None,
        focus: Focus = True,
        disposable: bool = False,
        welcome: bool = False,
    ) -> bytes:
        """Predict from `reference`: an earlier result, cut to the layers that the receivers hold.

        Gives a still if there is none, if it is too old or of another size, or if the scene has changed.
        Nothing can be predicted from a `disposable` frame, and it takes none of the `FRAMES_HELD` places.
        A decoder that holds nothing can start from a `welcome`, and the others keep their picture.
        """
        frame = PreparedFrame.checked(self._model, rgb, depth, max_bytes, focus, disposable)
        encoded = None
        if reference is not None and self._model.layered:
            names = read_stream(reference).checksums
            if held := self._history.reference(names[-1], frame.header):
                tracker = Tracker(frame, self._tracks.of(names[0], frame))
                encoded = FrameEncoder(frame, *held, tracker, welcome=welcome).encode()
        data, result, notes, track = encoded or _encode_still(frame)
        self._history.add(result, notes)
        self._tracks.add(result.stream.checksums[0], frame, track)
        return data

    def prepare(self, reference: bytes) -> None:
        """Rebuild a reference's picture between frames, so that `encode_from` need not."""
        if frame := self.held(reference):
            frame.prepare()

    def held(self, data: bytes) -> Frame | None:
        """An earlier result as decoders have it, unless it is too old."""
        name = read_stream(data).checksums[-1]
        return self._history.get(name)[0] if self._history.holds(name) else None


def _encode_still(frame: PreparedFrame) -> Encoded:
    data, complexity = still.encode(frame.model, frame)
    result = Still(frame.model, read_stream(data))
    if detail.is_wanted(frame, result.stream):
        data, detailed = detail.encode(frame, result.stream, result.full_size())
        result = result.with_detail(read_stream(data), detailed)
    notes = Notes(result.stream.depth, complexity, Persistence(grey(frame.halved)))
    return Encoded(data, result, notes, Track(frame.road_users, is_moved=False))


class VideoDecoder:
    """For one stream of frames, and one thread at a time. Frames may be lost, cut short or out of order."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._history = History[None]()

    def decode(self, data: bytes, depth: int | None = None, *, post_filter: bool = True) -> Rgb:
        """Raises `MissingReferenceError`, and stays usable, if the frame starts from one that is not held.

        Layers past `depth` are not shown, but later frames may still be predicted from them. Going without
        the `post_filter` halves the time, and changes no later frame.
        """
        stream = read_stream(data)
        depth = stream.depth if depth is None else min(deepest(depth), stream.depth)
        # A frame that cannot be decoded must not enter the history.
        check_memory(self._model.variant_for(stream.header), stream, in_video=True)
        if stream.header.disposable:
            frame = self._read(stream.cut(depth))
        else:
            if not self._history.holds(stream.checksums[-1]):
                self._history.add(self._read(stream), None)
            frame, _ = self._history.get(stream.checksums[depth - 1])
        return frame.shown() if post_filter else frame.full_size()

    def _read(self, stream: Stream) -> Frame:
        header = stream.header
        if header.reference is None:
            return Still(self._model, stream)
        earlier, _ = self._history.reference(header.reference, header) or (None, None)
        if earlier is None and not header.welcome:
            raise MissingReferenceError("the frame is predicted from one that this decoder does not hold")
        if header.version < 3:
            return Version2Frame.read(self._model, stream, earlier)
        return PredictedFrame.read(self._model, stream, earlier)
