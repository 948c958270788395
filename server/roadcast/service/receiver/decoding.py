"""Does the state machine's decoding, on a thread of its own."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from roadcast.client.connection import MAX_FRAME_PIXELS
from roadcast.codec import Codec, StreamError
from roadcast.codec.inter.video import VideoDecoder
from roadcast.codec.stream import Stream, read_stream
from roadcast.media.pictures import Rgb
from roadcast.protocol.processing import decode_step
from roadcast.protocol.receiver.events import Decode
from roadcast.protocol.receiver.received_frames import ReceivedFrames
from roadcast.service.worker import Worker


class Pixels(NamedTuple):
    rgb: Rgb
    size_bytes: int
    """Of the layers that they were decoded from."""


class DecodeWorker:
    def __init__(
        self, codec: Codec, done: Callable[[Pixels | None], None], failed: Callable[[Exception], None]
    ) -> None:
        self.thread = Worker("decode")
        self._codec, self._done, self._failed = codec, done, failed
        self._decoders: WeakKeyDictionary[ReceivedFrames, VideoDecoder] = WeakKeyDictionary()

    def warm_up(self) -> None:
        self._codec.warm_up_decoding()
        decode_step(1, True, 0.0, np.zeros(1))

    def decode(self, work: Decode) -> None:
        if work.history and work.history not in self._decoders:
            self._decoders[work.history] = self._codec.video_decoder()
        video = self._decoders[work.history] if work.history else None
        self.thread.start(partial(_decode, self._codec, video, work), self._done, self._failed)


def _decode(codec: Codec, video: VideoDecoder | None, work: Decode) -> Pixels | None:
    for data, reference_depth in work.references:
        assert video is not None
        _checked(data, None)
        video.decode(data, reference_depth, post_filter=False)
    if (frame := work.frame) is None:
        return None
    depth = frame.depth if frame.menu.layered else None
    stream = _checked(frame.data, depth)
    if depth not in (None, stream.depth):
        raise StreamError(f"the blocks claim depth {depth}, which the stream does not hold")
    if (stream.header.width, stream.header.height) != (frame.announcement.width, frame.announcement.height):
        raise StreamError("the picture is not of the size that was announced")
    decode = partial(video.decode, post_filter=work.post_filter) if video else codec.decode
    return Pixels(decode(frame.data, depth), stream.layer_ends[-1])


def _checked(data: bytes, depth: int | None) -> Stream:
    stream = read_stream(data, depth)
    if stream.header.width * stream.header.height > MAX_FRAME_PIXELS:
        raise StreamError(f"the picture is over the limit of {MAX_FRAME_PIXELS:,} pixels")
    return stream
