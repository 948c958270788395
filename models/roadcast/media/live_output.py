"""Video that others play while it is being written: a file that survives a kill, a pipe, or a stream."""

import logging
import math
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import av

from roadcast.media.decoding import reason
from roadcast.media.encoding import ContainerEncoder
from roadcast.media.levels import Rgb
from roadcast.media.live import shown
from roadcast.media.reading import VideoError

_log = logging.getLogger(__name__)
_H264 = {"preset": "ultrafast", "tune": "zerolatency", "crf": "18", "g": "10"}
"""No frame is held back, and a viewer who joins waits ten frames at most."""
_NOMINAL_FPS = 30
"""Players go by each frame's own time. A transcoder that goes by this rate at least drops no frame."""
_NO_RATE = 1000
"""FFmpeg disbelieves such a rate in a NUT header, and measures the true one."""
_TIMEOUT_US = "5000000"
_RETRY_S = 1.0


class _Format(NamedTuple):
    name: str
    options: dict[str, str]


_FRAGMENTED = {"movflags": "empty_moov+default_base_moof", "frag_duration": "200000"}
_BY_SUFFIX = {
    ".mp4": _Format("mp4", _FRAGMENTED),
    ".mov": _Format("mov", _FRAGMENTED),
    ".mkv": _Format("matroska", {"cluster_time_limit": "200"}),
    ".ts": _Format("mpegts", {}),
}
_BY_SCHEME = {
    **dict.fromkeys(("rtsp", "rtsps"), _Format("rtsp", {"rtsp_transport": "tcp", "timeout": _TIMEOUT_US})),
    **dict.fromkeys(("rtmp", "rtmps"), _Format("flv", {"rw_timeout": _TIMEOUT_US})),
    "udp": _Format("mpegts", {}),
}
_UDP_PACKET_SIZE = "pkt_size=1316"
"""Seven MPEG-TS packets, which fit an Ethernet frame. PyAV 17 passes a protocol only what is in its URL."""
_PIPE = _Format("nut", {})
"""Of the formats that FFmpeg recognises in a pipe, the one that holds bare RGB with timestamps."""


class LiveOutput:
    """`target` is a file, `-` for standard output, or a URL. It is opened at the first frame.

    A server that goes away later is tried again, and the frames meanwhile are dropped.
    """

    def __init__(self, target: str) -> None:
        self._name, self._is_url = shown(target), "://" in target
        if target == "-" or (not self._is_url and Path(target).is_fifo()):
            self._format = _PIPE
        else:
            formats = _BY_SCHEME if self._is_url else _BY_SUFFIX
            kind = target.partition("://")[0] if self._is_url else Path(target).suffix
            if kind.lower() not in formats:
                raise VideoError(f"cannot write {self._name}: {kind} is none of {', '.join(formats)}")
            self._format = formats[kind.lower()]
        self._address = _address(target)
        self._encoder: ContainerEncoder | None = None
        self._start_s = 0.0
        self._has_written = False
        self._failed_s = -math.inf

    def write(self, rgb: Rgb, time_s: float) -> None:
        """Raises `BrokenPipeError` once the reader of a pipe has gone."""
        if time.monotonic() - self._failed_s < _RETRY_S:
            return
        was_open = self._encoder is not None
        try:
            if self._encoder is None:
                self._encoder, self._start_s = self._open(*rgb.shape[:2]), time_s
            self._encoder.write(rgb, time_s - self._start_s)
        except av.FFmpegError as error:
            with suppress(VideoError):
                self.close()
            if self._format is _PIPE and isinstance(error, BrokenPipeError):
                raise BrokenPipeError from None
            if not (self._is_url and self._has_written):
                raise VideoError(f"cannot write {self._name}: {reason(error)}") from None
            if was_open:
                _log.warning("lost %s (%s); reconnecting", self._name, reason(error))
            self._failed_s = time.monotonic()
        else:
            self._has_written = True

    def close(self) -> None:
        encoder, self._encoder = self._encoder, None
        try:
            if encoder:
                encoder.close()
        except av.FFmpegError as error:
            if not (self._is_url or self._format is _PIPE):
                raise VideoError(f"cannot write {self._name}: {reason(error)}") from None

    def _open(self, height: int, width: int) -> ContainerEncoder:
        options = self._format.options | {"flush_packets": "1"}
        container = av.open(self._address, "w", self._format.name, container_options=options)
        if self._format is _PIPE:
            return ContainerEncoder(container, "rawvideo", {}, _NO_RATE)
        # An odd side would need 4:4:4, which few players of streams can show.
        return ContainerEncoder(
            container, "libx264", _H264, _NOMINAL_FPS, (width + width % 2, height + height % 2)
        )


def _address(target: str) -> str:
    """As FFmpeg takes it."""
    if "://" not in target:
        return "pipe:1" if target == "-" else str(Path(target).absolute())
    if target.startswith("udp://") and "pkt_size=" not in target:
        return f"{target}{'&' if '?' in target else '?'}{_UDP_PACKET_SIZE}"
    return target
