"""SVT-AV1 and dav1d through PyAV, from RGB arrays to RGB arrays, with no frame held back."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from fractions import Fraction
from pathlib import Path
from typing import cast

import av
import numpy as np

from roadcast.evaluation.material import CLIP_FPS
from roadcast.evaluation.x265 import padded_size, yuv_frame
from roadcast.media.pictures import Rgb

# Low delay, a constant rate, tuned for PSNR, and as few threads as it allows.
_PARAMETERS = "pred-struct=1:rc=2:tune=1:lp=1"


class Av1Encoder:
    def __init__(self, width: int, height: int, kbps: int, buffer_kbits: int, key_interval: int) -> None:
        if "libsvtav1" not in av.codecs_available:
            raise ValueError("this build of PyAV has no SVT-AV1: install its wheel, or leave out av1-video")
        os.environ.setdefault("SVT_LOG", "1")  # errors only; it prints a banner for each stream otherwise
        context = av.CodecContext.create("libsvtav1", "w")
        context.width, context.height = self._size = padded_size(width, height)
        context.pix_fmt, context.bit_rate = "yuv420p", 1000 * kbps
        context.time_base, context.framerate = Fraction(1, CLIP_FPS), Fraction(CLIP_FPS)
        context.options = {
            "preset": "8",
            "bufsize": str(1000 * buffer_kbits),
            "svtav1-params": f"{_PARAMETERS}:keyint={key_interval}",
        }
        with _same_priority():
            context.open()
        self._context, self._count = context, 0

    def encode(self, rgb: Rgb) -> bytes:
        self._count += 1
        return b"".join(map(bytes, self._context.encode(yuv_frame(rgb, self._size, self._count - 1))))

    def __del__(self) -> None:
        if hasattr(self, "_context"):
            self._context.encode(None)  # SVT-AV1 logs an error if a stream is closed without its end


class Av1Decoder:
    def __init__(self) -> None:
        self._context = cast(av.VideoCodecContext, av.CodecContext.create("libdav1d", "r"))
        self._context.thread_count = 1

    def decode(self, data: bytes, width: int, height: int) -> Rgb:
        [frame] = self._context.decode(av.Packet(data))
        return np.ascontiguousarray(frame.to_ndarray(format="rgb24", threads=1)[:height, :width], np.uint8)


@contextmanager
def _same_priority() -> Iterator[None]:
    """Under root, SVT-AV1 gives its threads and its caller real-time priority, and starves all others."""
    threads = Path("/proc/self/task")
    if not threads.is_dir():
        yield
        return
    policy, priority = os.sched_getscheduler(0), os.sched_getparam(0)
    try:
        yield
    finally:
        for thread in (int(path.name) for path in threads.iterdir()):
            with suppress(ProcessLookupError):
                if os.sched_getscheduler(thread) == os.SCHED_FIFO:
                    os.sched_setscheduler(thread, policy, priority)
