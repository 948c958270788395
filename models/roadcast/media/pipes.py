"""Video from standard input or a named pipe, which a camera or a file may be feeding."""

import threading
import time
from collections import deque
from collections.abc import Generator, Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path

import av

from roadcast.media.decoding import ContainerDecoder, Packet, open_input, reason
from roadcast.media.live import QUICK_START
from roadcast.media.reading import DamageError, LazyFrame, SourceOptions, VideoError, name_frames

_WITHOUT_TIMESTAMPS = ("rawvideo", "h264", "hevc", "mjpeg", "mpjpeg", "pipe")
"""The ends of the names of such formats; FFmpeg has one like `png_pipe` for each kind of picture."""
_QUICK_PROBE = QUICK_START | {"formatprobesize": "16384"}
"""FFmpeg is never sure of MJPEG, and would wait for a megabyte of it."""
_FASTEST_CAMERA_FPS = 60
_PROBE_S = 0.3
_LIVE_SPEED = 1.5
"""A writer that gives less than this many seconds of video a second is taken to be live."""
_MOST_BACKLOG_S, _MOST_BACKLOG_BYTES = 10.0, 256 << 20
"""More than a live writer piles up while this program starts."""
_CATCH_UP = 1.1
"""Live video may play this much faster than its timestamps say, so that no delay lasts."""


def is_pipe(source: str) -> bool:
    return source in ("-", "/dev/stdin") or Path(source).is_fifo()


def piped_frames(
    source: str, options: SourceOptions, unwanted: threading.Event
) -> Generator[LazyFrame, None, None]:
    """A live writer's frames as they come, and a faster writer's at the pace of their timestamps."""
    name, address = ("standard input", "pipe:0") if source == "-" else (source, str(Path(source).absolute()))
    if options.size:
        options = replace(options, pixel_format=options.pixel_format or "rgb24")
    try:
        with open_input(
            address, options.size and "rawvideo", _QUICK_PROBE | options.for_ffmpeg()
        ) as container:
            decoder = ContainerDecoder(container, options)
            kind = container.format.name
            timed = bool(options.fps) or kind == "yuv4mpegpipe" or not kind.endswith(_WITHOUT_TIMESTAMPS)
            yield from _paced(decoder, timed, unwanted)
            if not decoder.count:
                raise VideoError("it holds no frames that can be decoded")
    except (av.FFmpegError, VideoError) as error:
        hint = "Bare pixels need --size and --pixel-format, and MP4 cannot be read from a pipe"
        raise VideoError(f"cannot read {name}: {reason(error)}. {hint}") from None
    if decoder.damaged:
        raise DamageError(f"{name} is damaged at {name_frames(decoder.damaged)}")


def _paced(decoder: ContainerDecoder, timed: bool, unwanted: threading.Event) -> Iterator[LazyFrame]:
    packets = decoder.packets()
    backlog, live = _read_ahead(decoder, packets, decoder.step_s if timed else 1 / _FASTEST_CAMERA_FPS)
    head_s = 0.0
    while live and backlog:  # these are stale, but later frames are predicted from them
        head_s = max([head_s, *(frame.time_s for frame in decoder.decode(backlog.popleft()))])
    speed = _CATCH_UP if live else 1.0
    start_s = time.perf_counter() - head_s / speed
    for packet in chain((backlog.popleft() for _ in range(len(backlog))), packets, [None]):
        arrived_s = time.perf_counter()
        for frame in decoder.decode(packet):
            if live and not timed:
                yield replace(frame, time_s=arrived_s - start_s, captured_s=arrived_s)
                continue
            due_s = start_s + frame.time_s / speed
            if unwanted.wait(due_s - time.perf_counter()):
                return
            yield replace(frame, captured_s=max(due_s, arrived_s))


def _read_ahead(
    decoder: ContainerDecoder, packets: Iterator[Packet], step_s: float
) -> tuple[deque[Packet], bool]:
    """Reads until the writer has to be waited for, which shows that it is live, or until it is far ahead."""
    backlog: deque[Packet] = deque()
    size_bytes, video_s = 0, 0.0
    probe_start_s, probe_video_s = time.perf_counter(), 0.0
    for packet in packets:
        backlog.append(packet)
        size_bytes += packet.size
        video_s += step_s * (packet.stream is decoder.stream)
        if video_s > _MOST_BACKLOG_S or size_bytes > _MOST_BACKLOG_BYTES:
            break
        if (elapsed_s := time.perf_counter() - probe_start_s) > _PROBE_S:
            if video_s - probe_video_s < _LIVE_SPEED * elapsed_s:
                return backlog, True
            probe_start_s, probe_video_s = time.perf_counter(), video_s
    return backlog, False
