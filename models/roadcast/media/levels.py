"""Pixels of more than 8 bits, brought to 8 without losing their contrast."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Rgb = NDArray[np.uint8]
"""Height x width x 3."""

_WHITE_LEVELS = (1, 2**8 - 1, 2**10 - 1, 2**12 - 1, 2**14 - 1, 2**16 - 1)
"""Of floats, and of the usual sensors. Files do not say how many of their 16 bits the sensor fills."""
_LEAST_CONTRAST = 0.4
"""A picture that spans less of its range than this, as raw thermal ones do, would have under 100 levels."""
_OUTLIER_PERCENT = 0.1
"""Dead and hot pixels, at each end."""
_SAMPLE_SIZE = 100_000


def eight_bit_rgb(values: NDArray[Any]) -> Rgb:
    """From height x width grey, or height x width x 3 RGB, of any type of number. NaN is black."""
    if values.dtype != np.uint8:
        black, white = _black_and_white(values)
        scaled = np.subtract(values, black, dtype=np.float32 if values.itemsize < 4 else np.float64)
        scaled *= 255 / (white - black)
        scaled += 0.5
        values = np.fmin(np.fmax(scaled, 0, out=scaled), 255, out=scaled).astype(np.uint8)
    return np.ascontiguousarray(values if values.ndim == 3 else np.dstack([values] * 3))


def _black_and_white(values: NDArray[Any]) -> tuple[float, float]:
    """The sensor's whole range where the picture fills enough of it, and else the picture's own."""
    stride = max(round((values.size / _SAMPLE_SIZE) ** 0.5), 1)
    sample = values[::stride, ::stride].astype(np.float64)
    sample = sample[np.isfinite(sample)]
    if not sample.size:
        return 0, 1
    if not (sample % 257).any():  # an 8-bit picture that was saved with 16
        return 0, _WHITE_LEVELS[-1]
    low, high = np.percentile(sample, [_OUTLIER_PERCENT, 100 - _OUTLIER_PERCENT]).tolist()
    if low == high:  # the outliers are all there is to see
        low, high = sample.min(), sample.max()
    white = next((level for level in _WHITE_LEVELS if high <= level), high)
    if low == high or (low >= 0 and high - low >= _LEAST_CONTRAST * white):
        return 0, white
    return low, high
