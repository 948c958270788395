import numpy as np
import pytest

from roadcast.codec.profile import DepthProfile
from roadcast.radio import Menu


@pytest.fixture(scope="session")
def profile():
    """Round figures near the shipped model's, so that retraining moves no test of the link."""
    quality = np.interp(np.log2(range(1, 17)), range(5), [0.42, 0.58, 0.69, 0.74, 0.76])
    return tuple(
        DepthProfile(depth, 1000 * depth, 25 + depth / 2, 12 + 0.6 * depth, 10 + 0.6 * depth, float(ap))
        for depth, ap in enumerate(quality, 1)
    )


@pytest.fixture(scope="session")
def menu(profile):
    return Menu.from_profile(profile)
