"""Does the state machine's encoding, on threads of its own."""

from collections.abc import Callable
from functools import partial
from threading import Lock
from weakref import WeakKeyDictionary

from roadcast.codec import Codec
from roadcast.codec.inter.video import VideoEncoder
from roadcast.protocol.sender.events import Encode, PrepareReference, PublishRequest
from roadcast.protocol.sender.streams import ReferenceBuffer
from roadcast.service.worker import Worker


class _StreamEncoder:
    """A frame may come while its reference is still being prepared on another thread."""

    def __init__(self, encoder: VideoEncoder) -> None:
        self._encoder, self._lock = encoder, Lock()

    def encode(self, work: Encode) -> bytes:
        rgb, focus = work.request.picture
        with self._lock:
            return self._encoder.encode_from(
                work.reference,
                rgb,
                work.depth,
                max_bytes=work.max_bytes,
                focus=focus,
                disposable=work.disposable,
                welcome=work.welcome,
            )

    def prepare(self, reference: bytes) -> None:
        with self._lock:
            self._encoder.prepare(reference)


class EncodeWorker:
    def __init__(
        self,
        codec: Codec,
        encoders: int,
        done: Callable[[PublishRequest, bytes], None],
        failed: Callable[[PublishRequest, Exception], None],
    ) -> None:
        self.threads = Worker("encode", threads=encoders)
        self._codec, self._done, self._failed = codec, done, failed
        self._streams: WeakKeyDictionary[ReferenceBuffer, _StreamEncoder] = WeakKeyDictionary()

    def encode(self, work: Encode) -> None:
        job = partial(self._stream(work.buffer).encode if work.buffer else self._still, work)
        self.threads.start(job, partial(self._done, work.request), partial(self._failed, work.request))

    def prepare(self, work: PrepareReference) -> None:
        self.threads.submit(self._stream(work.buffer).prepare, work.reference)

    def _still(self, work: Encode) -> bytes:
        rgb, focus = work.request.picture
        return self._codec.encode(rgb, work.depth, max_bytes=work.max_bytes, focus=focus)

    def _stream(self, buffer: ReferenceBuffer) -> _StreamEncoder:
        if buffer not in self._streams:
            self._streams[buffer] = _StreamEncoder(self._codec.video_encoder())
        return self._streams[buffer]
