"""Integer n-gram tables, fitted offline with additive smoothing."""

import numpy as np
from numpy.typing import NDArray

Frequencies = NDArray[np.uint16]
Weights = NDArray[np.floating]

ROW_TOTAL = 1 << 16


def frequencies(weights: Weights, total: int = ROW_TOTAL) -> Frequencies:
    """Scale each row to about `total`. No symbol falls to zero, so any sequence can be coded."""
    shares = weights / weights.sum(-1, keepdims=True)
    scaled: Frequencies = np.clip(np.rint(shares * total), 1, ROW_TOTAL - 1).astype(np.uint16)
    return scaled
