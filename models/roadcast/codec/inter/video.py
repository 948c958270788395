"""A camera's frames in turn, each a still or predicted from an earlier one that both ends hold."""

from functools import partial

from roadcast.codec import detail
from roadcast.codec.entropy.layers import deepest
from roadcast.codec.focus.importance import Focus
from roadcast.codec.frame import PreparedFrame
from roadcast.codec.inter import predicted
from roadcast.codec.inter.history import CodedFrame, DecodedFrame, History
from roadcast.codec.inter.rate_control import Rate
from roadcast.codec.inter.tracking import LatestTracks, Track, Tracker
from roadcast.codec.intra import still
from roadcast.codec.memory import check_memory
from roadcast.codec.model import Model
from roadcast.codec.picture import Rgb
from roadcast.codec.stream import MissingReferenceError, Stream, read_stream
from roadcast.codec.workers import ALONE

KEY_INTERVAL = 10


class VideoEncoder:
    """For one stream of frames, and one thread at a time."""

    def __init__(self, model: Model, key_interval: int) -> None:
        if key_interval < 1:
            raise ValueError(f"key_interval must be at least 1, not {key_interval}")
        self._model = model
        self._key_interval = key_interval
        self._history = History(model)
        self._previous: bytes | None = None
        self._since_key = 0
        self._complexity = 1.0
        self._tracks = LatestTracks()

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
        frame = PreparedFrame.checked(self._model, rgb, depth, max_bytes, focus, disposable)
        earlier, variant, coded = None, self._model.predicted, None
        if reference is not None and variant:
            names = read_stream(reference).checksums
            if earlier := self._history.reference(names[-1], frame.header):
                tracker = Tracker(frame, self._tracks.of(names[0], frame))
                rate = Rate(frame, len(names), self._complexity)
                coded = predicted.encode(variant, rate, names[-1], earlier.base, tracker)
        if coded:
            data = coded.data
            result = DecodedFrame(self._model, CodedFrame(read_stream(data), coded.prediction), coded.rebuilt)
        else:
            data, self._complexity = still.encode(self._model, frame)
            result = DecodedFrame(self._model, CodedFrame(read_stream(data)))
        if detail.is_wanted(frame, result.coded.stream):
            prediction, base_picture = result.coded.prediction, result.base
            borrowed = earlier.lend_detail(prediction) if earlier and prediction else None
            data, detailed = detail.encode(
                self._model, frame, result.coded.stream, result.enlarged_base(), borrowed
            )
            result = DecodedFrame(
                self._model,
                CodedFrame(read_stream(data), prediction, borrowed),
                lambda: base_picture,
                detailed,
            )
        self._history.add(result)
        track = coded.track if coded else Track(frame.road_users, is_moved=False)
        self._tracks.add(result.coded.stream.checksums[0], frame, track)
        return data

    def prepare(self, reference: bytes) -> None:
        """Rebuild a reference's picture between frames, so that `encode_from` need not."""
        name = read_stream(reference).checksums[-1]
        if self._history.holds(name):
            self._history.decoded(name).prepare()


class VideoDecoder:
    """For one stream of frames, and one thread at a time. Frames may be lost, cut short or out of order."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._history = History(model)

    def decode(self, data: bytes, depth: int | None = None) -> Rgb:
        """Raises `MissingReferenceError`, and stays usable, if the frame starts from one that is not held.

        Layers past `depth` are not shown, but later frames may still be predicted from them.
        """
        stream = read_stream(data)
        header, name = stream.header, stream.checksums[-1]
        depth = stream.depth if depth is None else min(deepest(depth), stream.depth)
        # A frame that cannot be decoded must not enter the history.
        check_memory(self._model.variant_for(header), stream, in_video=True)
        frame = DecodedFrame(self._model, CodedFrame(stream))
        if header.reference is not None and not self._history.holds(name):
            earlier = self._history.reference(header.reference, header)
            if earlier is None:
                raise MissingReferenceError("the frame is predicted from one that this decoder does not hold")
            frame = self._predicted(stream, earlier, is_shown_whole=depth == stream.depth)
        if header.disposable:
            shown = frame if depth == stream.depth else DecodedFrame(self._model, frame.coded.cut(depth))
            return shown.rgb()
        self._history.add(frame)
        return self._history.decoded(stream.checksums[depth - 1]).rgb()

    def _predicted(self, stream: Stream, earlier: DecodedFrame, *, is_shown_whole: bool) -> DecodedFrame:
        variant, reference = self._model.variant_for(stream.header), earlier.base
        correction = (self._model.workers if is_shown_whole else ALONE).start(
            partial(predicted.correction, variant, stream, reference.levels)
        )
        prediction = predicted.predict(stream, reference)
        borrowed = earlier.lend_detail(prediction) if detail.is_present(stream) else None
        coded = CodedFrame(stream, prediction, borrowed)
        return DecodedFrame(self._model, coded, lambda: correction().applied(prediction))
