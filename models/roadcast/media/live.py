"""Cameras and network streams: read without pause on a thread, so that the newest frame always wins."""

import logging
import re
import sys
import threading
import time
from collections.abc import Iterator

import av
from av.container import InputContainer

from roadcast.media.video import VideoError, decoded_frames, reason

_log = logging.getLogger(__name__)
_CAMERA = re.compile(r"(?:/dev/video|camera:)?(\d{1,2})")
_RETRY_S = 0.5
_STOP_POLL_S = 0.2


def is_live(source: str) -> bool:
    return "://" in source or _CAMERA.fullmatch(source) is not None


def shown(source: str) -> str:
    """The address without its user, password or query. Some cameras take the password in the path."""
    if "://" not in source:
        return source
    scheme, rest = source.split("://", 1)
    address = re.split(r"[?#]", rest.rpartition("@")[2])[0]
    if re.search(r"[?=][^@]*@", rest):  # the @ may lie inside a query's password, so no part is safe
        address = "..."
    return f"{scheme}://{re.sub(r'/[^/]*=.*', '/...', address)}"


def live_frames(
    source: str, timeout_s: float, stop: threading.Event
) -> Iterator[tuple[float, av.VideoFrame]]:
    """The newest frame and its time of arrival. Failing at the start is an error; later we reconnect."""
    reader = _Reader(source, timeout_s)
    reader.start()
    try:
        while not stop.is_set():
            if arrival := reader.take():
                yield arrival
    finally:
        reader.closed.set()
        reader.join(timeout_s)


class _Reader(threading.Thread):
    def __init__(self, source: str, timeout_s: float) -> None:
        super().__init__(name="roadcast-source", daemon=True)
        self.closed = threading.Event()
        self._source, self._timeout_s = source, timeout_s
        self._changed = threading.Condition()
        self._newest: tuple[float, av.VideoFrame] | VideoError | None = None

    def take(self) -> tuple[float, av.VideoFrame] | None:
        with self._changed:
            self._changed.wait_for(lambda: self._newest is not None, _STOP_POLL_S)
            newest, self._newest = self._newest, None
        if isinstance(newest, VideoError):
            raise newest
        return newest

    def run(self) -> None:
        start_s, connected = None, False
        while not self.closed.is_set():
            cause = "it ended"
            try:
                with self._open() as container:
                    for frame in decoded_frames(container, skip_damage=True):
                        if self.closed.is_set():
                            return
                        now_s = time.monotonic()
                        start_s, connected = start_s or now_s, True
                        self._offer((now_s - start_s, frame))
            except av.ExitError:
                cause = f"no answer for {self._timeout_s:g} s"
            except (av.FFmpegError, ValueError) as error:
                cause = reason(error)
            if start_s is None:
                self._offer(VideoError(f"cannot read {shown(self._source)}: {cause}"))
                return
            if connected:
                _log.warning("lost %s (%s); reconnecting", shown(self._source), cause)
            connected = False
            self.closed.wait(_RETRY_S)

    def _offer(self, newest: tuple[float, av.VideoFrame] | VideoError) -> None:
        with self._changed:
            self._newest = newest
            self._changed.notify()

    def _open(self) -> InputContainer:
        if camera := _CAMERA.fullmatch(self._source):
            if sys.platform == "darwin":
                return av.open(camera[1], "r", "avfoundation", {"framerate": "30"})
            return av.open(f"/dev/video{camera[1]}", "r", "v4l2")
        # FFmpeg would otherwise study the stream for five seconds, and UDP loses packets in silence.
        options = {"rtsp_flags": "prefer_tcp", "analyzeduration": "500000"}
        return av.open(self._source, "r", options=options, timeout=self._timeout_s)
