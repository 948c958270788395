"""One predicted stream at a receiver."""

from contextlib import suppress

from roadcast.codec import Codec, MissingReferenceError
from roadcast.codec.inter.video import FRAMES_HELD
from roadcast.media.pictures import Rgb


class Video:
    """For the decoding thread alone."""

    def __init__(self, codec: Codec) -> None:
        self._decoder = codec.video_decoder()
        self._streams: dict[int, bytes] = {}
        self._shown: tuple[int, int | None] | None = None

    def decode(self, frame: int, data: bytes, depth: int | None) -> Rgb:
        rgb = self._decoder.decode(data, depth)
        self._streams[frame], self._shown = data, (frame, depth)
        if len(self._streams) > FRAMES_HELD:
            del self._streams[next(iter(self._streams))]
        return rgb

    def prepare(self, frame: int, depth: int) -> None:
        """Rebuild a reference that was shown at another depth, or a while ago. The decoder keeps it."""
        if frame in self._streams and (frame, depth) != self._shown:
            with suppress(MissingReferenceError):
                self._decoder.decode(self._streams[frame], depth)
