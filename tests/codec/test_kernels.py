"""The hand-written kernels, each against the library or the formula that it stands in for."""

import cv2
import numpy as np
import pytest

from roadcast.codec.enlarging import restore
from roadcast.codec.inter import blurring
from roadcast.codec.picture import FIXED_POINT_SCALE, pad, working_size
from roadcast.codec.stream import Header
from roadcast.codec.transform.patches import DIMENSIONS, PATCH, PatchTransform
from roadcast.codec.workers import ALONE, Workers


@pytest.mark.parametrize("workers", [ALONE, Workers(3)])
@pytest.mark.parametrize(("height", "width"), [(1, 1), (3, 11), (12, 12), (37, 1), (64, 65), (721, 1283)])
def test_enlarging_is_opencvs_cubic_filter(height, width, workers):
    size = working_size(height, width, True)
    working = np.random.default_rng(0).integers(256, size=(*size, 3), dtype=np.uint8)
    expected = cv2.resize(working, None, fx=2, fy=2, interpolation=cv2.INTER_CUBIC)[:height, :width]
    enlarged = restore(pad(working), Header("", width, height, True), workers)
    assert enlarged.shape == expected.shape and cv2.absdiff(enlarged, expected).max() <= 1


def test_blurring_is_a_mean_a_gaussian_and_a_bilinear_enlargement():
    picture = np.random.default_rng(0).integers(255 * FIXED_POINT_SCALE, size=(64, 96, 3), dtype=np.uint16)
    small = cv2.resize(picture.astype(np.float32), None, fx=1 / 4, fy=1 / 4, interpolation=cv2.INTER_AREA)
    np.testing.assert_allclose(blurring.quartered(picture), small, rtol=1e-6)
    expected = cv2.resize(cv2.GaussianBlur(small, (3, 3), 0), None, fx=4, fy=4)
    np.testing.assert_allclose(blurring.blurred(small)[4:-4, 4:-4], expected[4:-4, 4:-4], atol=1)


@pytest.fixture(scope="module")
def patches():
    """A complete basis in which, as in a fitted one, the first components are the mean colours."""
    rng = np.random.default_rng(0)
    means = np.tile(np.eye(3), (PATCH**2, 1))
    basis = np.linalg.qr(np.hstack([means, rng.normal(size=(192, 189))]))[0].astype(np.float32)
    basis = basis.reshape(PATCH, PATCH, 3, -1)
    lifting = rng.normal(0, 0.05, (3, 3, 9, DIMENSIONS)).astype(np.float32)
    return PatchTransform(basis[..., :9], basis[..., 9:169], lifting, np.zeros(0), np.zeros(0, np.int32))


@pytest.mark.parametrize("kind", ["noise", "white", "stripes"])
def test_the_patch_transform_is_a_projection_even_on_the_largest_residuals(patches, kind):
    levels = np.random.default_rng(1).integers(-255, 256, (32, 64, 3))
    if kind != "noise":
        levels[:] = 255
        levels[:, np.arange(64) // PATCH % 2 > 0] *= -1 if kind == "stripes" else 1
    values = levels.reshape(4, PATCH, 8, PATCH, 3).transpose(0, 2, 1, 3, 4)
    coarse, band = (np.tensordot(values, basis, 3) for basis in (patches.coarse_basis, patches.band_basis))
    projected = sum(
        np.einsum("rck,yxvk->rycxv", components, basis).reshape(levels.shape)
        for components, basis in ((coarse, patches.coarse_basis), (band, patches.band_basis))
    )
    around = np.lib.stride_tricks.sliding_window_view(
        np.pad(coarse, ((1, 1), (1, 1), (0, 0)), "edge"), (3, 3), (0, 1)
    )
    band[..., :DIMENSIONS] -= np.einsum("rckyx,yxkl->rcl", around, patches.lifting)

    planes = np.empty((patches.planes, 4, 8, DIMENSIONS), np.float32)
    found = patches.analyse((levels * FIXED_POINT_SCALE).astype(np.int16), FIXED_POINT_SCALE, planes, ALONE)
    np.testing.assert_allclose(found, coarse, atol=2)
    np.testing.assert_allclose(planes.transpose(1, 2, 0, 3).reshape(band.shape), band, atol=2)
    np.testing.assert_allclose(patches.synthesise(found, planes, None, 32, ALONE) / 32, projected, atol=1)
