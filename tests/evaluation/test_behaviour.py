"""The checks, on codecs whose faults are known."""

import numpy as np
import pytest

from roadcast.evaluation.behaviour import check_behaviour
from roadcast.evaluation.material import Material, SourceFrame

ROAD = np.random.default_rng(0).integers(150, 200, (240, 320, 3), np.uint8)
MATERIAL = Material(lambda: iter([[SourceFrame("road", ROAD)]]), (("road",),))


class Faulty:
    """Both ends of a video codec, which sends what `show` makes of the frames so far."""

    def __init__(self, show):
        self.show, self.frames = show, []

    def video_encoder(self, _=None):
        return Faulty(self.show)

    video_decoder = video_encoder

    def encode(self, rgb, depth, max_bytes=None):
        frames = [*self.frames, rgb]
        self.frames = frames
        return np.uint8(self.show(frames, max_bytes)).tobytes()

    def decode(self, data):
        return np.frombuffer(data, np.uint8).reshape(ROAD.shape)


def check(show):
    [found] = check_behaviour(Faulty(show), MATERIAL, [2, 8])
    return found


def test_a_lossless_codec_has_no_fault():
    found = check(lambda frames, _: frames[-1])
    assert (found.depth, found.lamp_pictures, found.lamp_changes, found.objects) == (2, 160, 35, 5)
    assert (
        found.lamp_pictures_wrong == found.lamp_changes_late == found.objects_late == found.ghost_frames == 0
    )
    assert (found.cut_short_unevenness, found.sharpening_db) == pytest.approx((0, 0), abs=0.05)


def test_a_picture_three_frames_behind_is_wrong_late_and_haunted():
    found = check(lambda frames, _: frames[-4:][0])
    assert (found.lamp_pictures_wrong, found.lamp_changes_late) == (3 * 35, 35)
    assert (found.objects_late, found.ghost_frames) == (5, 3)


def test_a_picture_that_is_always_too_dark_has_no_ghost():
    assert check(lambda frames, _: frames[-1] // 2).ghost_frames == 0


def test_half_new_and_half_old_is_uneven_but_coarse_all_over_is_not():
    def halves(frames, cut):
        return np.vstack([frames[-1][:120], frames[0 if cut else -1][120:]])

    assert check(halves).cut_short_unevenness == pytest.approx(1, abs=0.01)
    assert check(lambda frames, _: frames[-1] // 2 + frames[0] // 2).cut_short_unevenness < 0.02


def test_averaging_four_noisy_frames_sharpens():
    assert check(lambda frames, _: np.rint(np.mean(frames[-4:], 0))).sharpening_db == pytest.approx(
        5.7, abs=0.3
    )
