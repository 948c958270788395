"""Finding, coding and painting motion, without any network."""

import cv2
import numpy as np
import pytest

from roadcast.codec.entropy.range_coder import Coder
from roadcast.codec.inter import motion, motion_compensation
from roadcast.codec.inter.motion import ACTION, BLUR, CANDIDATE, KEEP, MOVE, MV_X, MV_Y
from roadcast.codec.inter.motion_compensation import BORDER
from roadcast.codec.inter.motion_estimation import estimate_motion
from roadcast.codec.picture import FIXED_POINT_SCALE, halve


def texture(height, width, seed=0):
    noise = np.random.default_rng(seed).integers(256, size=(height // 8, width // 8, 3), dtype=np.uint8)
    return cv2.resize(noise, (width, height), interpolation=cv2.INTER_CUBIC)


def motion_between(earlier, now):
    squared_steps = np.full((now.shape[0] // 16, now.shape[1] // 16), 100.0**2, np.float32)
    return estimate_motion(now, halve(now), motion_compensation.to_fixed_point(earlier), squared_steps)


def all_moving(height, width, across, down):
    tier = motion.blank_tier(height, width, [])
    tier[..., ACTION], tier[..., MV_X], tier[..., MV_Y] = MOVE, across, down
    return [tier]


def painted(earlier, tiers):
    return motion_compensation.predict(earlier, tiers)[BORDER:-BORDER, BORDER:-BORDER] / FIXED_POINT_SCALE


@pytest.mark.parametrize("seed", range(10))
def test_any_bytes_read_as_motion_that_paints_and_comes_back(seed):
    rng = np.random.default_rng(seed)
    height, width = 32 * rng.integers(1, 7, 2)
    data = rng.bytes(rng.integers(400)) if seed else b""
    tiers = motion.read_tiers(Coder.reader(data), height, width)
    assert (
        np.abs(painted(np.full((height, width, 3), 90 * FIXED_POINT_SCALE, np.uint16), tiers) - 90).max() == 0
    )

    writer = Coder.writer(20_000)
    motion.write_tiers(writer, tiers)
    again = motion.read_tiers(Coder.reader(writer.finish()), height, width)
    assert all((one == other).all() for one, other in zip(tiers, again, strict=True))


@pytest.mark.parametrize(("across", "down"), [(6, -4), (5, 0), (0, -3), (-7, 9)])
def test_blocks_move_by_whole_and_by_half_pixels_and_leave_no_seams(across, down):
    def scene(x, y):
        return np.dstack([x + 20, y + 20, (x + 20) * (y + 20) / 128])

    y, x = np.mgrid[:96, :128]
    earlier = np.rint(scene(x, y) * FIXED_POINT_SCALE).astype(np.uint16)
    error = painted(earlier, all_moving(96, 128, across, down)) - scene(x + across / 2, y + down / 2)
    assert np.abs(error)[9:-9, 9:-9].max() < 0.02


def test_the_tracker_finds_a_pan_and_a_patch_that_moves_against_it():
    world, patch = texture(256, 384), texture(48, 48, seed=1)
    earlier, now = world[32:224, 32:352].copy(), world[35:227, 12:332].copy()
    earlier[64:112, 100:148], now[64:112, 128:176] = patch, patch
    estimate = motion_between(earlier, now)
    tiers = estimate.tiers
    assert (
        estimate.prediction == motion_compensation.predict(motion_compensation.to_fixed_point(earlier), tiers)
    ).all()
    assert tiers[-1][18, 30, [MV_X, MV_Y]].tolist() == [-40, 6]
    assert tiers[-1][11, 19, [MV_X, MV_Y]].tolist() == [-56, 0]
    assert np.median(np.abs(painted(motion_compensation.to_fixed_point(earlier), tiers) - now)) < 0.5

    writer = Coder.writer(20_000)
    motion.write_tiers(writer, tiers)
    again = motion.read_tiers(Coder.reader(writer.finish()), 192, 320)
    assert all((one == other)[..., :CANDIDATE].all() for one, other in zip(tiers, again, strict=True))


def test_a_still_scene_needs_no_motion_and_what_vanishes_is_blurred():
    plain = np.full((96, 128, 3), 128, np.uint8)
    noise = np.random.default_rng(0).integers(256, size=plain.shape, dtype=np.uint8)
    assert all((tier[..., ACTION] == KEEP).all() for tier in motion_between(noise, noise).tiers)
    assert (motion_between(noise, plain).tiers[0][1, 1:3, ACTION] == BLUR).all()
