"""JPEG, AVIF, HEVC and AV1: the codecs that roadcast is compared with."""

import io
import math
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import av
import cv2
import numpy as np
import PIL
from numpy.typing import NDArray
from PIL import Image

from roadcast.evaluation.av1 import Av1Decoder, Av1Encoder
from roadcast.evaluation.material import CLIP_FPS, Segment, SourceFrame, digest
from roadcast.evaluation.settings import (
    EACH_ALONE,
    KEY_EACH_SECOND,
    KEY_EACH_SEGMENT,
    STEADY,
    Decode,
    Encode,
    Setting,
)
from roadcast.evaluation.x265 import BLOCK, X265Decoder, X265Encoder, enlarge, shrink, video_parameters
from roadcast.media.pictures import Rgb, read_picture

STILL_PEERS = ("jpeg", "hevc", "avif")
HEVC, HEVC_ROI, HEVC_VIDEO, HEVC_VIDEO_ROI = "hevc", "hevc-roi", "hevc-video", "hevc-video-roi"
AV1_VIDEO = "av1-video"
VIDEO_PEERS = (HEVC_VIDEO, AV1_VIDEO, HEVC_VIDEO_ROI)
PEERS = (*STILL_PEERS, HEVC_ROI, *VIDEO_PEERS)
ROI_PEERS = (HEVC_ROI, HEVC_VIDEO_ROI)
"""These are given roadcast's importance map as regions of interest."""
HALF, FULL = "half size", "full size"

Importance = Callable[[SourceFrame], NDArray[np.float32]]

# Raise the number when a change here, in x265.py or in av1.py alters a stream, or the cache will hide it.
_RECIPE = f"2 av {av.__version__} pillow {PIL.__version__}"
_BUFFER_S = 0.25  # of a constant-rate encoder: what a live stream can wait
_LOWEST_RATE = 100  # bytes a frame; a ladder's rates are this times powers of two, so that runs share them


@dataclass(frozen=True)
class Peer(Setting):
    """Codes at full size, or at half size between an area shrink and a cubic enlargement."""

    level: int

    @abstractmethod
    def _encoder(self, width: int, height: int) -> Callable[[Rgb, SourceFrame], bytes]: ...

    def _decoder(self) -> Callable[[bytes, int, int], Rgb]:
        return lambda data, width, height: read_picture(data)

    def encoder(self, first: SourceFrame) -> Encode:
        encode = self._encoder(*self._coded_size(first))
        return lambda frame: encode(shrink(frame.rgb) if self.variant.startswith(HALF) else frame.rgb, frame)

    def decoder(self) -> Decode:
        decode = self._decoder()
        return lambda data, frame: enlarge(decode(data, *self._coded_size(frame)), *frame.rgb.shape[1::-1])

    def cache_key(self, segment: Segment) -> str | None:
        return f"{_RECIPE} {self.codec} {self.variant} {self.level} {self.playback}"

    def _coded_size(self, frame: SourceFrame) -> tuple[int, int]:
        divisor = 2 if self.variant.startswith(HALF) else 1
        return math.ceil(frame.rgb.shape[1] / divisor), math.ceil(frame.rgb.shape[0] / divisor)


class Jpeg(Peer):
    def _encoder(self, width: int, height: int) -> Callable[[Rgb, SourceFrame], bytes]:
        return lambda rgb, _: _saved(rgb, "JPEG", quality=self.level, optimize=True)


class Avif(Peer):
    def _encoder(self, width: int, height: int) -> Callable[[Rgb, SourceFrame], bytes]:
        options = {"speed": 6, "advanced": {"tune": "psnr"}, "max_threads": 1}
        return lambda rgb, _: _saved(rgb, "AVIF", quality=self.level, **options)

    def size_bytes(self, data: bytes, frame: SourceFrame) -> int:
        """The AV1 stream alone: the boxes around it would add 275 bytes."""
        return len(data.partition(b"mdat")[2])


class Hevc(Peer):
    def _encoder(self, width: int, height: int) -> Callable[[Rgb, SourceFrame], bytes]:
        return lambda rgb, _: X265Encoder(width, height, "psnr", f"qp={self.level}:keyint=1").encode(
            rgb, last=True
        )

    def _decoder(self) -> Callable[[bytes, int, int], Rgb]:
        return lambda data, width, height: X265Decoder().decode(data, width, height, last=True)


@dataclass(frozen=True)
class HevcRoi(Hevc):
    """`level` is the background's quantizer; where importance is 1 it is `qp_span` lower."""

    qp_span: int
    importance: Importance = field(compare=False)

    def _encoder(self, width: int, height: int) -> Callable[[Rgb, SourceFrame], bytes]:
        parameters = f"{self._rate_control()}:keyint=1"
        return lambda rgb, frame: X265Encoder(width, height, "psnr", parameters).encode(
            rgb, self._qp_drops(frame), last=True
        )

    def cache_key(self, segment: Segment) -> str | None:
        return " ".join([f"{super().cache_key(segment)}", *(digest(self._qp_drops(one)) for one in segment)])

    def _rate_control(self) -> str:
        # x265 heeds regions only with adaptive quantization on, which a fixed qp turns off.
        # A rate factor with qcomp=1 is a fixed qp all the same.
        return f"crf={self.level}:qcomp=1:aq-mode=1:aq-strength=0.001:cutree=0:qg-size={BLOCK}"

    def _qp_drops(self, frame: SourceFrame) -> NDArray[np.int64]:
        blocks = [math.ceil(side / BLOCK) for side in self._coded_size(frame)]
        importance = cv2.resize(self.importance(frame), blocks, interpolation=cv2.INTER_AREA)
        # Steps of two: every change of quantizer costs x265 bits.
        return 2 * np.rint(importance * self.qp_span / 2).astype(np.int64)


class HevcVideo(Peer):
    """`level` is the quantizer."""

    def _encoder(self, width: int, height: int) -> Callable[[Rgb, SourceFrame], bytes]:
        parameters = video_parameters(self._rate_control(), self.playback.key_interval)
        encoder = X265Encoder(width, height, "zerolatency", parameters)
        return lambda rgb, _: encoder.encode(rgb)

    def _rate_control(self) -> str:
        return f"qp={self.level}"

    def _decoder(self) -> Callable[[bytes, int, int], Rgb]:
        return X265Decoder().decode


class ConstantRateHevc(HevcVideo):
    """`level` is the bytes a frame that it aims at."""

    def _rate_control(self) -> str:
        kbps, buffer_kbits = _rate_and_buffer(self.level)
        return f"bitrate={kbps}:vbv-maxrate={kbps}:vbv-bufsize={buffer_kbits}"


class ConstantRateAv1(Peer):
    """`level` is the bytes a frame that it aims at."""

    def _encoder(self, width: int, height: int) -> Callable[[Rgb, SourceFrame], bytes]:
        encoder = Av1Encoder(width, height, *_rate_and_buffer(self.level), self.playback.key_interval)
        return lambda rgb, _: encoder.encode(rgb)

    def _decoder(self) -> Callable[[bytes, int, int], Rgb]:
        return Av1Decoder().decode


class HevcVideoRoi(HevcRoi):
    """x265 video at its strongest on a link that loses nothing: our map, and few key frames."""

    def _encoder(self, width: int, height: int) -> Callable[[Rgb, SourceFrame], bytes]:
        parameters = f"{self._rate_control()}:keyint={self.playback.key_interval}:psy-rd=0:scenecut=0"
        encoder = X265Encoder(width, height, "zerolatency", parameters)
        return lambda rgb, frame: encoder.encode(rgb, self._qp_drops(frame))

    def _decoder(self) -> Callable[[bytes, int, int], Rgb]:
        return X265Decoder().decode


# Each ladder spans roadcast's sizes on 720p road scenes. Full-size HEVC goes on until it passes 39 dB.
_LADDERS: dict[str, tuple[type[Peer], dict[str, tuple[int, ...]]]] = {
    "jpeg": (Jpeg, {HALF: (3, 5, 6, 8, 12, 25, 50), FULL: (5, 20)}),
    "hevc": (Hevc, {HALF: (51, 48, 44, 41, 38, 33, 28, 23), FULL: (51, 48, 43, 38, 34, 28, 24, 20)}),
    "avif": (Avif, {HALF: (0, 3, 15, 30, 45), FULL: (10, 22, 35)}),
    HEVC_VIDEO: (HevcVideo, {HALF: (51, 46, 42, 39, 36, 31, 26, 21), FULL: (48, 42, 36, 30, 25, 20)}),
}
_ROI_LADDERS: dict[str, tuple[type[HevcRoi], dict[tuple[str, int], tuple[int, ...]]]] = {
    HEVC_ROI: (HevcRoi, {(HALF, 12): (51, 46, 41, 36, 31), (FULL, 12): (51, 46, 41), (FULL, 20): (51, 46)}),
    # On road clips a span of 12 serves people best, 6 vehicles, and none the PSNR.
    HEVC_VIDEO_ROI: (
        HevcVideoRoi,
        {
            (HALF, 12): (51, 47, 43, 39, 34, 29),
            (HALF, 6): (46, 42, 38, 33, 28),
            (HALF, 0): (46, 41, 36, 31, 26),
        },
    ),
}
_CONSTANT_RATE: dict[str, type[Peer]] = {HEVC_VIDEO: ConstantRateHevc, AV1_VIDEO: ConstantRateAv1}


def peer_settings(
    name: str, importance: Importance | None = None, rates: Sequence[int] = ()
) -> Iterator[Peer]:
    """With roadcast's `rates`, a video peer sends a steady stream."""
    playback = EACH_ALONE
    if name in VIDEO_PEERS:
        playback = STEADY if rates else KEY_EACH_SEGMENT if name in ROI_PEERS else KEY_EACH_SECOND
    if name in ROI_PEERS and importance:
        roi_kind, roi_ladders = _ROI_LADDERS[name]
        for (size, span), levels in roi_ladders.items():
            for level in levels:
                yield roi_kind(name, f"{size}, {span} qp", level, span, importance, playback=playback)
        return
    if rates and name in _CONSTANT_RATE:
        kind, ladders = _CONSTANT_RATE[name], dict.fromkeys((HALF, FULL), _rate_ladder(rates))
    else:
        kind, ladders = _LADDERS[name]
    for size, levels in ladders.items():
        yield from (kind(name, size, level, playback=playback) for level in levels)


def _rate_ladder(rates: Sequence[int]) -> tuple[int, ...]:
    """From half of our lowest rate to four times our highest, so that ratios in that range can be read."""
    lowest, highest = math.log2(min(rates) / 2 / _LOWEST_RATE), math.log2(4 * max(rates) / _LOWEST_RATE)
    return tuple(_LOWEST_RATE << step for step in range(max(0, math.floor(lowest)), math.ceil(highest) + 1))


def _rate_and_buffer(frame_bytes: int) -> tuple[int, int]:
    """In kbit/s and kbit."""
    kbps = round(8 * frame_bytes * CLIP_FPS / 1000)
    return kbps, round(kbps * _BUFFER_S)


def _saved(rgb: Rgb, kind: str, **options: object) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(rgb).save(buffer, kind, **options)
    return buffer.getvalue()
