"""Measures of one decoded picture, each a flat array so that one cache holds them all."""

from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import ArrayLike

from roadcast.evaluation.cache import Cache
from roadcast.evaluation.coding import Picture
from roadcast.evaluation.material import SourceFrame
from roadcast.media.pictures import Rgb
from roadcast.perception.detections import Floats

MEASURES = ("detection", "psnr", "scene", "lamps", "behaviour", "ssim", "lpips", "fid")
_IDENTICAL_DB = 100.0  # stands in for infinity, which no mean or JSON can hold
_SSIM_WINDOW = 11  # pixels, as in Wang et al.


@dataclass(frozen=True)
class Measure:
    key: str
    """Everything but the pixels that decides the value."""
    compute: Callable[[SourceFrame, Rgb], ArrayLike]
    needs_original: bool = True
    """False if it looks at the decoded picture alone."""

    def of(self, frame: SourceFrame, picture: Picture, cache: Cache) -> Floats:
        key = f"{self.key} {picture.digest}" + f" {frame.digest}" * self.needs_original
        value = cache.get(key, lambda: np.asarray(self.compute(frame, picture.rgb()), np.float32).tobytes())
        return np.frombuffer(value, np.float32).copy()


def psnr_db(original: Rgb, decoded: Rgb) -> float:
    return min(cv2.PSNR(original, decoded), _IDENTICAL_DB)


def ssim(original: Rgb, decoded: Rgb) -> float:
    """Wang et al.'s, with its Gaussian window, as a mean over red, green and blue."""
    from skimage.metrics import structural_similarity

    if min(original.shape[:2]) < _SSIM_WINDOW:
        raise ValueError(f"SSIM needs at least {_SSIM_WINDOW} pixels a side")
    planes = (np.ascontiguousarray(rgb.transpose(2, 0, 1), np.float32) for rgb in (original, decoded))
    options = {"gaussian_weights": True, "use_sample_covariance": False}
    return float(structural_similarity(*planes, data_range=255, channel_axis=0, **options))  # type: ignore[no-untyped-call]


PSNR = Measure("psnr 1", lambda frame, rgb: psnr_db(frame.rgb, rgb))
SSIM = Measure("ssim 1", lambda frame, rgb: ssim(frame.rgb, rgb))


def frechet_distance(first: Floats, second: Floats) -> float:
    """Between Gaussians fitted to two sets of feature rows.

    With covariances A'A and B'B, the trace of the root of their product is the sum of the singular
    values of AB'. For a few hundred frames that is exact in milliseconds, where a 2048 x 2048 root is not.
    """
    means = [rows.mean(0, dtype=np.float64) for rows in (first, second)]
    a, b = (
        np.asarray(np.linalg.qr((rows - mean) / np.sqrt(len(rows) - 1), mode="r"))
        for rows, mean in zip((first, second), means, strict=True)
    )
    spread = np.square(a).sum() + np.square(b).sum() - 2 * np.linalg.svdvals(a @ b.T).sum()
    return max(0.0, float(np.square(means[0] - means[1]).sum() + spread))
