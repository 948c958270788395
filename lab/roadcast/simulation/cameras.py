"""One trial's frames of a video. A frame's size and quality depend on which earlier frames arrived."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from typing_extensions import Self

from roadcast.codec.sizes import FRAMES_HELD
from roadcast.protocol.costs import SizeForecast
from roadcast.protocol.references import Reference, References
from roadcast.radio.arrival import Floats, Integers
from roadcast.simulation.codecs import Camera, FrameCosts

_MEASURED_INTERVAL_MS = 100.0
"""The clips were coded at ten frames a second."""
_UNCOVERED_KEY_GAP_MS = 1000.0
"""An uncovered receiver, too, earns a key frame after this long, as it earns a still from roadcast."""
_SWEEP_FRAMES, _QUICK_SHARE, _FINE_FRAMES, _FINE_SHARE = 8, 0.38, 40, 0.15
"""A welcome and its quick sweep take the first share of so many frames' bytes, and the fine sweep the second
share. The frames of the fine sweep are a guess."""


def newcomer_share(frames: Floats) -> Floats:
    """What a receiver has of the others' quality, so many frames after it started from a welcome.

    It is not measured, so it is taken to start from nearly nothing.
    """
    return np.minimum((frames + 1) / _SWEEP_FRAMES, 1)


@dataclass(frozen=True, eq=False)
class PredictionCosts:
    """Sizes and times are multiples of the codec's menu, which was measured without loss."""

    size_factors: Floats
    """For each frame of the clips."""
    ages: Floats
    reference_quality: Floats
    sizes: Floats
    """By the reference's age, by its quality, and by depth; as is the next."""
    quality: Floats
    still_share: Floats
    """By age and by quality: how often the encoder tries the reference, and then makes a still."""
    still_sizes: Floats
    still_encode_times: Floats
    still_decode_times: Floats
    still_quality: Floats

    def after(self, age_ms: float, reference_quality: float) -> tuple[Floats, Floats, Floats]:
        """By depth: size, quality and time to encode."""
        by_age = _weights(age_ms / _MEASURED_INTERVAL_MS, self.ages)
        by_quality = _weights(reference_quality, self.reference_quality)
        weights = np.outer(by_age, by_quality)
        sizes, quality, stills = (
            np.tensordot(weights, each) for each in (self.sizes, self.quality, self.still_share)
        )
        return sizes, quality, 1 + stills * self.still_encode_times


def _weights(place: float, places: Floats) -> Floats:
    """For linear interpolation, level beyond the ends."""
    ranks = np.arange(len(places))
    return np.asarray(np.maximum(1 - np.abs(ranks - np.interp(place, places, ranks)), 0), np.float64)


@dataclass(frozen=True, eq=False)
class RoadcastClips:
    """roadcast on the clips: predicted, or without `prediction` as stills."""

    still_factors: Floats
    prediction: PredictionCosts | None = None

    def camera(self, drawn: Iterator[FrameCosts], start: float) -> Camera:
        return _RoadcastCamera(self, drawn, start)

    def evened(self) -> Self:
        even, prediction = np.ones(1), self.prediction
        if prediction:
            # A measured mean already holds what its references, and its stills, cost.
            sizes, no_stills = np.ones_like(prediction.sizes), np.zeros_like(prediction.still_share)
            prediction = replace(prediction, size_factors=even, sizes=sizes, still_share=no_stills)
        return replace(self, still_factors=even, prediction=prediction)


class _RoadcastCamera(Camera):
    """The live sender's choice of reference, and its forecast of sizes."""

    def __init__(self, footage: RoadcastClips, drawn: Iterator[FrameCosts], start: float) -> None:
        super().__init__(drawn)
        self.listens = footage.prediction is not None
        self._footage, self._start = footage, int(start * len(footage.still_factors))
        self._references = References(FRAMES_HELD)
        self._sent: dict[int, tuple[float, Floats]] = {}
        self._sizes, self._welcome_step = SizeForecast(), -math.inf

    def offer(self, step: int, covered: Integers, uncovered: Integers, now_ms: float) -> FrameCosts:
        drawn, prediction = next(self._drawn), self._footage.prediction
        position = (self._start + step) % len(self._footage.still_factors)
        self._covered, self._now_ms = covered.tolist(), now_ms
        reference, self._welcome = self._references.choose(self._covered, uncovered.tolist(), now_ms)
        self._reference, self._welcome_step = reference, step if self._welcome else self._welcome_step
        usual, sizes = drawn.forecast, drawn.actual.size_bytes
        factor, quality = self._footage.still_factors[position], usual.quality
        if prediction and reference:
            sent_ms, qualities = self._sent[reference.frame]
            growth, quality, slower = prediction.after(now_ms - sent_ms, qualities[reference.depth - 1])
            usual = replace(usual, encode_ms=usual.encode_ms * slower)
            since = step - self._welcome_step
            swept = _QUICK_SHARE if since < _SWEEP_FRAMES else _FINE_SHARE * (since < _FINE_FRAMES)
            factor = growth * prediction.size_factors[position] / (1 - swept)
        elif prediction:
            quality, sizes = prediction.still_quality, sizes * prediction.still_sizes
            usual = replace(
                usual,
                size_bytes=usual.size_bytes * prediction.still_sizes,
                encode_ms=usual.encode_ms * prediction.still_encode_times,
                decode_ms=usual.decode_ms * prediction.still_decode_times,
                quality=quality,
            )
        actual = replace(usual, size_bytes=np.ceil(sizes * factor))
        self._usual, forecast = usual, self._sizes.applied(usual, reference is not None)
        return FrameCosts(forecast, actual, drawn.encode_factor, quality, reference, self._welcome)

    def encoded(self, depth: int, layer_ends: Floats, max_bytes: int | None) -> None:
        self._sizes.learn(self._usual, self._reference is not None, depth, layer_ends.tolist(), max_bytes)

    def sent(self, step: int, quality: Floats) -> None:
        self._references.sent(step, None if self._welcome else self._reference, self._covered, self._now_ms)
        self._sent[step] = self._now_ms, quality

    def answered(self, step: int, layers: Integers, overdue: bool) -> None:
        for receiver, depth in enumerate(layers.tolist()):
            if depth:
                self._references.acknowledge(receiver, step, depth)


@dataclass(frozen=True, eq=False)
class X265Clips:
    key_sizes: Floats
    """By frame of the clips and by quantizer, as multiples of the codec's menu; as is the next."""
    predicted_sizes: Floats
    key_gap_ms: float
    """The least time between key frames that covered receivers ask for."""

    def camera(self, drawn: Iterator[FrameCosts], start: float) -> Camera:
        return _X265Camera(self, drawn, start)

    def evened(self) -> Self:
        keys, others = (sizes.mean(0, keepdims=True) for sizes in (self.key_sizes, self.predicted_sizes))
        return replace(self, key_sizes=keys, predicted_sizes=others)


class _X265Camera(Camera):
    """Each frame needs the one before it. It may change its quantizer at any frame, and knows its sizes.

    Both assumptions about a change favour it: a finer quantizer costs only the difference between two key
    frames, and a coarser one keeps half of the quality that it gives up.
    """

    listens = True

    def __init__(self, footage: X265Clips, drawn: Iterator[FrameCosts], start: float) -> None:
        super().__init__(drawn)
        self._footage, self._start = footage, int(start * len(footage.key_sizes))
        self._previous, self._quality = -1, 0.0
        self._key, self._key_ms = -1, -math.inf
        self._broken: Integers | None = None

    def offer(self, step: int, covered: Integers, uncovered: Integers, now_ms: float) -> FrameCosts:
        drawn, footage = next(self._drawn), self._footage
        position, menu = (self._start + step) % len(footage.key_sizes), drawn.actual
        sizes, quality = menu.size_bytes * footage.key_sizes[position], menu.quality
        reference = None
        if self._previous < 0 or self._is_key_wanted(covered, now_ms - self._key_ms):
            self._key, self._key_ms, self._broken = step, now_ms, None
        else:
            reference = Reference(self._previous, 1)
            held_bytes = np.interp(self._quality, [0, *np.maximum.accumulate(quality)], [0, *sizes])
            sizes = menu.size_bytes * footage.predicted_sizes[position] + np.maximum(sizes - held_bytes, 0)
            quality = np.maximum(quality, (quality + self._quality) / 2)
        actual = replace(menu, size_bytes=np.ceil(np.maximum.accumulate(sizes)), quality=quality)
        return FrameCosts(actual, actual, drawn.encode_factor, quality, reference)

    def sent(self, step: int, quality: Floats) -> None:
        self._previous, self._quality = step, float(quality[0])

    def answered(self, step: int, layers: Integers, overdue: bool) -> None:
        if overdue and step >= self._key:
            self._broken = layers == 0

    def _is_key_wanted(self, covered: Integers, since_key_ms: float) -> bool:
        if self._broken is None or since_key_ms < self._footage.key_gap_ms:
            return False
        return bool(self._broken[covered if since_key_ms < _UNCOVERED_KEY_GAP_MS else slice(None)].any())
