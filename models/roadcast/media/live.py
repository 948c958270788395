"""Cameras and network streams, which are opened afresh whenever their video stops."""

import logging
import re
import sys
import threading
import time
from collections.abc import Generator, Iterator
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

import av
from av.container import InputContainer

from roadcast.media.decoding import ContainerDecoder, open_input, reason
from roadcast.media.reading import LazyFrame, SourceOptions, VideoError

FIRST_FRAME_S = 30.0
"""A restreamer may wake its camera before it answers, and the first key frame may come 10 s after that."""
QUICK_START = {"analyzeduration": "500000"}
"""FFmpeg would otherwise study a stream for five seconds."""

_log = logging.getLogger(__name__)
_CAMERA_NUMBER = re.compile(r"(?:camera:)?(\d{1,3})")
_RETRY_S = 0.5
_PLAIN_RTP = {"protocol_whitelist": "file,udp,rtp", "listen_timeout": str(round(FIRST_FRAME_S))}
"""FFmpeg lets a file open no socket unless it is told to, and would wait only 10 s for the first packet."""
_MOST_DRIVER_DELAY_S = 1.0
"""A camera's stamp that is no older than this is taken to be on the monotonic clock, as V4L2's are."""


def is_camera(source: str) -> bool:
    """A number, or a V4L2 device by any of its names, such as /dev/v4l/by-id/..."""
    if _CAMERA_NUMBER.fullmatch(source):
        return not Path(source).exists()
    path = Path(source)
    return source.startswith(("/dev/video", "/dev/v4l/")) or (
        "://" not in source and path.is_symlink() and str(path.resolve()).startswith("/dev/video")
    )


def is_live(source: str) -> bool:
    return "://" in source or is_camera(source) or is_sdp_file(source)


def is_sdp_file(source: str) -> bool:
    """It describes a stream of plain RTP, which does not name its own codec."""
    return source.lower().endswith(".sdp") and ("://" not in source or source.startswith("file://"))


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
    source: str, options: SourceOptions, timeout_s: float, unwanted: threading.Event
) -> Generator[LazyFrame, None, None]:
    """Timed by their arrival. Failing at the start is an error; later, it reconnects."""
    start_s: float | None = None
    while not unwanted.is_set():
        cause, connected = "it ended", False
        try:
            with _open(source, options, timeout_s) as container:
                for captured_s, frame in _arrivals(container, source, options, timeout_s):
                    start_s, connected = start_s or captured_s, True
                    yield replace(frame, time_s=captured_s - start_s, captured_s=captured_s)
        except av.ExitError:
            cause = "it does not answer"
        except (av.FFmpegError, ValueError) as error:
            cause = reason(error)
        if start_s is None:
            hint = ". RTP that holds no MPEG-TS needs an .sdp file" * source.startswith("rtp://")
            raise VideoError(f"cannot read {shown(source)}: {cause}{hint}")
        if connected:
            _log.warning("lost %s (%s); reconnecting", shown(source), cause)
        unwanted.wait(_RETRY_S)


def _open(source: str, options: SourceOptions, timeout_s: float) -> InputContainer:
    timeouts_s = max(FIRST_FRAME_S, timeout_s), timeout_s
    if is_sdp_file(source):
        path = Path(url2pathname(urlsplit(source).path) if "://" in source else source)
        return open_input(str(path.absolute()), "sdp", QUICK_START | _PLAIN_RTP, timeouts_s)
    if not is_camera(source):
        # RTSP over UDP loses packets in silence.
        return open_input(source, None, QUICK_START | {"rtsp_flags": "prefer_tcp"}, timeouts_s)
    number = _CAMERA_NUMBER.fullmatch(source)
    if sys.platform == "darwin":
        return open_input(
            number[1] if number else source, "avfoundation", {"framerate": "30"} | options.for_ffmpeg()
        )
    return open_input(
        f"/dev/video{number[1]}" if number else source, "v4l2", options.for_ffmpeg("input_format")
    )


def _arrivals(
    container: InputContainer, source: str, options: SourceOptions, timeout_s: float
) -> Iterator[tuple[float, LazyFrame]]:
    """Each frame with the moment of its capture, as nearly as that is known."""
    camera = is_camera(source)
    decoder = ContainerDecoder(container, options, from_webcam=camera)
    size = decoder.stream.codec_context.width, decoder.stream.codec_context.height
    if options.size and options.size != size:  # a driver picks the nearest size that it has
        _log.warning("%s has no size of %dx%d, and gives %dx%d", source, *options.size, *size)
    # FFmpeg's own time-out is satisfied by any packet, such as one of sound.
    allowed_s, last_s = max(FIRST_FRAME_S, timeout_s), time.perf_counter()
    for packet in container.demux():
        now_s = time.perf_counter()
        for frame in (
            decoder.decode(packet if packet.size else None) if packet.stream is decoder.stream else []
        ):
            allowed_s, last_s = timeout_s, now_s
            stamp_s = decoder.stamp_s if camera else None
            yield stamp_s if stamp_s and 0 <= now_s - stamp_s < _MOST_DRIVER_DELAY_S else now_s, frame
        if now_s - last_s > allowed_s:
            raise VideoError(f"no video for {allowed_s:g} s")
