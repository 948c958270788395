"""Does the state machine's encoding, on a thread of its own."""

from collections.abc import Callable
from functools import partial
from weakref import WeakKeyDictionary

from roadcast.codec import Codec
from roadcast.codec.inter.video import VideoEncoder
from roadcast.protocol.sender.events import Encode, PrepareReference
from roadcast.protocol.sender.streams import ReferenceBuffer
from roadcast.service.worker import Worker


class EncodeWorker:
    def __init__(
        self, codec: Codec, done: Callable[[bytes], None], failed: Callable[[Exception], None]
    ) -> None:
        self.thread = Worker("encode")
        self._codec, self._done, self._failed = codec, done, failed
        self._encoders: WeakKeyDictionary[ReferenceBuffer, VideoEncoder] = WeakKeyDictionary()

    def encode(self, work: Encode) -> None:
        rgb, focus = work.request.picture
        code: Callable[..., bytes] = self._codec.encode
        if work.buffer:
            code = partial(self._encoder(work.buffer).encode_from, work.reference, disposable=work.disposable)
        job = partial(code, rgb, work.depth, max_bytes=work.max_bytes, focus=focus)
        self.thread.start(job, self._done, self._failed)

    def prepare(self, work: PrepareReference) -> None:
        self.thread.submit(self._encoder(work.buffer).prepare, work.reference)

    def _encoder(self, buffer: ReferenceBuffer) -> VideoEncoder:
        if buffer not in self._encoders:
            self._encoders[buffer] = self._codec.video_encoder()
        return self._encoders[buffer]
