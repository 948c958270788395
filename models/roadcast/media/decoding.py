"""The frames of an open FFmpeg container, with steady times, past any damage."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any, TypeAlias

import av
from av.container import InputContainer

from roadcast.codec.stream import MAX_PIXELS, size_fault
from roadcast.media.display import display_rgb
from roadcast.media.reading import LazyFrame, SourceOptions, VideoError
from roadcast.media.timeline import MAX_GAP_S, Timeline

Packet: TypeAlias = "av.Packet[Any]"

_ANY_TAGS: dict[str, Any] = {"metadata_errors": "replace"} if int(av.__version__.split(".")[0]) < 19 else {}
"""Earlier PyAV refuses a file with a tag that is not UTF-8. Version 19 reads it, and has no such option."""
_USUAL_FPS = 25
"""FFmpeg's own guess, for video that states no rate."""
_IN_DECODING_ORDER = ("avi", "asf")
"""These containers stamp packets in decoding order, so with B-frames their frames' stamps are shuffled."""
_MOST_FAILED_READS = 100
MOST_FRAMING_BYTES = 64
"""From one packet's end to the next one's start, in Matroska, the header of a cluster included."""
_GAP_WITHIN_PACKETS = 3
"""FFmpeg's parsers delay packets, so a gap in time shows a little after the sign that bytes were lost."""


def open_input(
    address: str,
    kind: str | None,
    options: dict[str, str],
    timeout_s: tuple[float, float] | None = None,
) -> InputContainer:
    """`kind` is FFmpeg's name for the format; `timeout_s` is for opening, and for each read."""
    container: InputContainer = av.open(address, "r", kind, options, timeout=timeout_s, **_ANY_TAGS)
    return container


def reason(error: Exception) -> str:
    """FFmpeg's own text for an error would repeat the address, with any password in it."""
    return str(getattr(error, "strerror", None) or error)


class ContainerDecoder:
    def __init__(
        self, container: InputContainer, options: SourceOptions, *, from_webcam: bool = False
    ) -> None:
        stream = container.streams.best("video")
        if not isinstance(stream, av.VideoStream) or stream.codec_context is None:
            raise VideoError("it holds no video")
        stream.codec_context.options["max_pixels"] = str(MAX_PIXELS)
        self.stream = stream
        self.step_s = 1 / float(options.fps or stream.guessed_rate or _USUAL_FPS)
        self.count = 0
        """Frames so far."""
        self.damaged: list[range] = []
        """The numbers of the frames, from 1, at which damage was met."""
        self.stamp_s: float | None = None
        """The last frame's own timestamp."""
        self.end_byte = 0
        """Where the last packet ends, where the format tells."""
        self._container = container
        self._display = partial(display_rgb, from_webcam=from_webcam, yuv=options.yuv)
        self.format_name = container.format.name
        self._timeline = Timeline(self.step_s)
        self._first_codec_aspect = stream.codec_context.sample_aspect_ratio
        self._pixel_aspect = self._container_aspect = stream.sample_aspect_ratio
        self._last_packet_s: float | None = None
        self._packets_since_loss = math.inf

    def frames(self) -> Iterator[LazyFrame]:
        for packet in self.packets():
            yield from self.decode(packet)
        yield from self.decode(None)

    def packets(self) -> Iterator[Packet]:
        """Of every stream, to the end of a file or pipe. A part that cannot be read is passed over."""
        failures = 0
        while failures < _MOST_FAILED_READS:
            try:
                for packet in self._container.demux():
                    if packet.size:
                        failures = 0
                        yield packet
            except av.FFmpegError:
                failures += 1
                if self.format_name != "mpjpeg":  # which takes its own closing boundary for an error
                    self._note_damage()
            else:
                return

    def decode(self, packet: "Packet | None") -> list[LazyFrame]:
        """The frames that this packet completes. None, at the end, gives those that the decoder holds."""
        if packet is not None and not self._is_whole_video(packet):
            return []
        try:
            frames = self.stream.decode(packet)
        except av.FFmpegError:
            self._note_damage()
            return []
        return [self._lazy(frame) for frame in frames]

    def _is_whole_video(self, packet: Packet) -> bool:
        """Also notes frames that the demuxer passed over in silence: lost bytes, and then a gap in time."""
        lost_bytes = packet.is_corrupt
        if (
            lost_bytes and self.format_name != "mpegts"
        ):  # there, the seam of two joined files is marked so too
            self._note_damage()
            return False
        if packet.pos is not None:
            if self.format_name.startswith("matroska"):
                lost_bytes = packet.pos > (self.end_byte or packet.pos) + MOST_FRAMING_BYTES
            self.end_byte = packet.pos + packet.size
        if lost_bytes:
            self._packets_since_loss = 0
        if packet.stream_index != self.stream.index:
            return False
        if (time_s := self._seconds(packet.dts)) is not None:
            step_s = time_s - (time_s if self._last_packet_s is None else self._last_packet_s)
            if self._packets_since_loss <= _GAP_WITHIN_PACKETS and 1.5 * self.step_s < step_s < MAX_GAP_S:
                self._note_damage()
            self._last_packet_s = time_s
        self._packets_since_loss += 1
        return True

    def _lazy(self, frame: av.VideoFrame) -> LazyFrame:
        if fault := size_fault(frame.width, frame.height):
            raise VideoError(fault)
        if frame.is_corrupt:  # the decoder has patched it up from its neighbours
            self._note_damage()
        self.count += 1
        context = self.stream.codec_context
        if (frame.width, frame.height) == (context.width, context.height):  # or it precedes a change
            changed = context.sample_aspect_ratio != self._first_codec_aspect
            self._pixel_aspect = context.sample_aspect_ratio if changed else self._container_aspect
        self.stamp_s = self._seconds(frame.dts if self.format_name in _IN_DECODING_ORDER else frame.pts)
        load = partial(self._display, frame, float(self._pixel_aspect or 1))
        return LazyFrame(load, self._timeline.place(self.stamp_s))

    def _seconds(self, ticks: int | None) -> float | None:
        return None if ticks is None or not self.stream.time_base else float(ticks * self.stream.time_base)

    def _note_damage(self) -> None:
        number = self.count + 1
        first = self.damaged.pop().start if self.damaged and self.damaged[-1].stop >= number else number
        self.damaged.append(range(first, number + 1))
