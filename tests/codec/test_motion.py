"""Finding, coding and compensating motion, without any network."""

import cv2
import numpy as np
import pytest

from roadcast.codec.entropy.adaptive import SideCoder, even_prior
from roadcast.codec.entropy.range_coder import Coder
from roadcast.codec.inter import step_map
from roadcast.codec.inter.compensation import TAPS, Sources
from roadcast.codec.inter.motion import BLURRED, CANDIDATE, PHASES, Motion, next_base
from roadcast.codec.inter.motion_search import MotionSearch
from roadcast.codec.picture import FIXED_POINT_SCALE, grey, to_fixed_point

PRIOR = even_prior(step_map.CONTEXTS)


def texture(height, width, seed=0):
    noise = np.random.default_rng(seed).integers(256, size=(height // 8, width // 8, 3), dtype=np.uint8)
    return cv2.resize(noise, (width, height), interpolation=cv2.INTER_CUBIC)


def search(codec, earlier, now, base=None):
    """The motion, its choices, and its bytes."""
    motion, sources = Motion.starting_from(base, *now.shape[:2]), Sources(to_fixed_point(earlier))
    coder = SideCoder(Coder.writer(20_000), codec.model.video_variant(fine=False).quantizer.side_prior)
    weights = np.full(motion.base.shape[:2], 100.0**-2, np.float32)
    choices, _ = MotionSearch(grey(now), sources).choices(motion, weights, coder.contexts)
    motion.code(coder, choices)
    return motion, choices, coder.coder.finish()


def moved(earlier, motion):
    return Sources(earlier).moved(motion) / FIXED_POINT_SCALE


@pytest.mark.parametrize("seed", range(10))
def test_any_bytes_read_as_motion_that_paints_and_comes_back(seed):
    rng = np.random.default_rng(seed)
    height, width = 64 * rng.integers(1, 4, 2)
    base = rng.integers(-4095, 4096, (height // 8 + 1, width // 8 + 1, 2), np.int16) if seed % 2 else None
    motion, again, back = (Motion.starting_from(base, height, width) for _ in range(3))
    choices = motion.blank_choices()
    motion.code(SideCoder(Coder.reader(rng.bytes(rng.integers(400)) if seed else b""), PRIOR), choices)
    flat = np.full((height, width, 3), 90 * FIXED_POINT_SCALE, np.uint16)
    assert np.abs(moved(flat, motion) - 90).max() == 0

    again.code(writer := SideCoder(Coder.writer(20_000), PRIOR), choices)
    back.code(SideCoder(Coder.reader(writer.coder.finish()), PRIOR), back.blank_choices())
    assert np.array_equal(back.field, again.field)


@pytest.mark.parametrize(("across", "down"), [(48, -32), (40, 0), (0, -21), (-55, 73)])
def test_tiles_move_by_any_part_of_a_pixel_and_leave_no_seams(across, down):
    def scene(x, y):
        return np.dstack([x + 20, y + 20, (x + 20) * (y + 20) / 128])

    y, x = np.mgrid[:128, :128]
    earlier = np.rint(scene(x, y) * FIXED_POINT_SCALE).astype(np.uint16)
    motion = Motion.starting_from(np.full((17, 17, 2), (across, down), np.int16), 128, 128)
    error = moved(earlier, motion) - scene(x + across / PHASES, y + down / PHASES)
    assert np.abs(error)[9:-9, 9:-9].max() < 0.02


def test_no_phase_amplifies_any_frequency():
    assert np.abs(np.fft.rfft(TAPS, 512)).max() < 1 + 1e-6


def test_the_search_finds_a_pan_and_a_patch_that_moves_against_it(codec):
    world, patch = texture(256, 384), texture(48, 48, seed=1)
    earlier, now = world[32:224, 32:352].copy(), world[35:227, 12:332].copy()
    earlier[64:112, 100:148], now[64:112, 128:176] = patch, patch
    motion, _, _ = search(codec, earlier, now)
    assert (motion.vectors()[18, 30] / PHASES).tolist() == [-20, 3]
    assert (motion.vectors()[11, 19] / PHASES).tolist() == [-28, 0]
    assert np.median(np.abs(moved(to_fixed_point(earlier), motion) - now)) < 0.5


def test_a_steady_zoom_is_paid_for_once(codec):
    world = texture(256, 384)
    first, second, third = (
        cv2.warpAffine(
            world, cv2.getRotationMatrix2D((192, 128), 0, 1.03**n), (384, 256), flags=cv2.INTER_CUBIC
        )
        for n in range(3)
    )
    motion, _, _ = search(codec, first, second)
    afresh, carried = (
        len(search(codec, second, third, base)[2]) for base in (None, next_base(motion.vectors()))
    )
    assert carried < afresh / 3


def test_a_still_scene_needs_no_motion_and_what_vanishes_is_blurred(codec):
    plain = np.full((128, 128, 3), 128, np.uint8)
    noise = np.random.default_rng(0).integers(256, size=plain.shape, dtype=np.uint8)
    assert all((tier[..., CANDIDATE] < 0).all() for tier in search(codec, noise, noise)[1])
    assert (search(codec, noise, plain)[0].field & BLURRED).all()


@pytest.mark.parametrize("seed", range(6))
def test_a_step_map_comes_back(seed):
    rng = np.random.default_rng(seed)
    levels, earlier = rng.integers(step_map.LEVELS if seed > 1 else 2, size=(2, 8, 12), dtype=np.uint8)
    earlier = earlier if seed % 2 else None
    step_map.code_step_map(writer := SideCoder(Coder.writer(999), PRIOR), levels.copy(), earlier)
    reader = SideCoder(Coder.reader(writer.coder.finish()), PRIOR)
    assert np.array_equal(step_map.code_step_map(reader, np.zeros_like(levels), earlier), levels)
