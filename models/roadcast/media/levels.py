"""Pixels of more than 8 bits, brought to 8 without losing their contrast, and without flicker."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Rgb = NDArray[np.uint8]
"""Height x width x 3."""
Pixels = NDArray[Any]
"""Height x width grey, or height x width x 3 RGB, of any type of number."""

_WHITE_LEVELS = (1, 2**8 - 1, 2**10 - 1, 2**12 - 1, 2**14 - 1, 2**16 - 1)
"""Of floats, and of the usual sensors. Files do not say how many of their 16 bits the sensor fills."""
_LEAST_CONTRAST = 0.4
"""A picture that spans less of its range than this, as raw thermal ones do, would have under 100 levels."""
_OUTLIER_PERCENT = 0.1
"""Dead and hot pixels, at each end."""
_SAMPLE_SIZE = 100_000
_MOST_CLIPPED = 0.05
"""A picture may pass its range by this share of it, so that noise alone does not move the range."""
_BLANK_CONTRAST = 0.02
"""Five levels of 255, in which nothing can be made out."""
_BLANK_SHARE = 0.9
"""With this share of its pixels outside the range, a picture is as good as all black or all white."""
_PATIENCE_FRAMES = 25
"""A second or two: longer than a headlight or a hot exhaust takes to pass."""
_GLIDE = 0.02
"""The share of the range by which each of its ends may move in a frame, which the eye takes for a fade."""


class _Range(NamedTuple):
    low: float
    high: float

    @property
    def span(self) -> float:
        return self.high - self.low


class Levels:
    """Which values are black and white, for one camera.

    The first frame sets them. They glide to a new range once it has long been the better one, and they jump
    only where a frame would otherwise be blank.
    """

    def __init__(self) -> None:
        self._range: _Range | None = None
        self._poor_frames = 0

    def rgb(self, values: Pixels) -> Rgb:
        """Eight bits stay as they are. NaN is black."""
        if values.dtype != np.uint8:
            shown = self._follow(values)
            scaled = np.subtract(values, shown.low, dtype=np.float32 if values.itemsize < 4 else np.float64)
            scaled *= 255 / shown.span
            scaled += 0.5
            values = np.fmin(np.fmax(scaled, 0, out=scaled), 255, out=scaled).astype(np.uint8)
        return np.ascontiguousarray(values if values.ndim == 3 else np.dstack([values] * 3))

    def _follow(self, values: Pixels) -> _Range:
        stride = max(round((values.size / _SAMPLE_SIZE) ** 0.5), 1)
        sample = values[::stride, ::stride].astype(np.float64)
        sample = sample[np.isfinite(sample)]
        scene, best = _measure(sample)
        held = self._range or best
        if not scene.span:  # a closed shutter says nothing of the range
            return held
        contrast = (min(scene.high, held.high) - max(scene.low, held.low)) / held.span
        if contrast < _BLANK_CONTRAST or np.mean((sample < held.low) | (sample > held.high)) > _BLANK_SHARE:
            self._range, self._poor_frames = best, 0
            return best
        clipped = max(scene.high - held.high, held.low - scene.low) / held.span
        # Half the contrast that sets a range, or a scene at the threshold would move it to and fro.
        is_poor = clipped > _MOST_CLIPPED or contrast < _LEAST_CONTRAST / 2
        self._poor_frames = self._poor_frames + 1 if is_poor else 0
        if self._poor_frames > _PATIENCE_FRAMES:
            step = _GLIDE * held.span
            held = _Range(*np.clip(best, np.subtract(held, step), np.add(held, step)).tolist())
        self._range = held
        return held


def _measure(sample: NDArray[np.float64]) -> tuple[_Range, _Range]:
    """The range of a picture's values, and the best to show it in: the sensor's, if it fills enough."""
    if not sample.size:
        return _Range(0, 0), _Range(0, 1)
    scene = _Range(*np.percentile(sample, [_OUTLIER_PERCENT, 100 - _OUTLIER_PERCENT]).tolist())
    if not scene.span:  # the outliers are all there is to see
        scene = _Range(float(sample.min()), float(sample.max()))
    if not (sample % 257).any():  # an 8-bit picture that was saved with 16
        return scene, _Range(0, _WHITE_LEVELS[-1])
    white = next((level for level in _WHITE_LEVELS if scene.high <= level), scene.high)
    fills_sensor = scene.low >= 0 and scene.span >= _LEAST_CONTRAST * white
    return scene, _Range(0, white) if fills_sensor or not scene.span else scene
