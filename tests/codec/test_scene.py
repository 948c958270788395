"""What a driver must see: lamps, obstacles, and what comes or goes."""

import cv2
import numpy as np
import pytest

from roadcast.codec import read_stream
from roadcast.codec.entropy.range_coder import Coder
from roadcast.codec.focus import lamps
from roadcast.demo.scene import draw_road
from roadcast.evaluation.patches import Patch, ellipse
from roadcast.evaluation.scene import OBSTACLE_COLOURS, Obstacle

WARM, GREEN = 1, -1
LAMP_COLOURS = {WARM: (235, 50, 35), GREEN: (40, 225, 150)}


class Lamp(Patch):
    def reads(self, rgb):
        red, green, _ = self.mean(rgb)
        return int(np.sign(red - green)) if abs(red - green) > 15 else 0


def with_lamp(rgb, x, y, colour):
    disc, rgb = ellipse(x, y, 8, 8), rgb.copy()
    rgb[disc.box][disc.mask] = LAMP_COLOURS[colour]
    return rgb, Lamp(disc.box, disc.mask)


def test_a_lamp_is_put_out_amid_the_other_colour():
    picture = np.full((32, 32, 3), (20, 60, 20), np.uint8)
    picture[13:18, 13:18] = (80, 20, 20)
    lamps.uphold(picture, np.int32([[10, 10, 5, 5, 0, 0]]), 1)
    assert picture[15, 15].tolist() == [20, 20, 20]


def obstacle_on(rgb, kind):
    patch = ellipse(610, 560, 20, 14)
    return Obstacle(patch.box, patch.mask, OBSTACLE_COLOURS[kind], patch.mean(rgb))


@pytest.mark.parametrize("options", [{"depth": 1}, {"max_bytes": 150}])
@pytest.mark.parametrize(("colour", "around"), [(WARM, (30, 90, 40)), (GREEN, (100, 50, 30))])
def test_a_lamp_keeps_its_colour_amid_the_other_one(codec, road, options, colour, around):
    rgb = road.copy()
    rgb[:200] = around
    rgb, lamp = with_lamp(rgb, 501, 93, colour)
    assert lamp.reads(codec.decode(codec.encode(rgb, **options))) == colour


@pytest.mark.parametrize("options", [{"depth": 1}, {"depth": 2}, {"max_bytes": 120}])
def test_a_traffic_light_changes_in_the_same_frame(codec, road, options):
    housing = road.copy()
    housing[140:190, 895:915] = 25
    red, red_lamp = with_lamp(housing, 901, 145, WARM)
    green, green_lamp = with_lamp(housing, 901, 175, GREEN)
    encoder, decoder = codec.video_encoder(), codec.video_decoder()
    decoder.decode(encoder.encode(green, 8))
    for rgb, expected in ((red, (WARM, 0)), (green, (0, GREEN)), (red, (WARM, 0))):
        data = encoder.encode(rgb, **options)
        shown = decoder.decode(data)
        assert read_stream(data).header.predicted
        assert (red_lamp.reads(shown), green_lamp.reads(shown)) == expected


def test_a_lamp_that_changes_colour_in_place_is_not_put_out_with_its_old_glow():
    dark = np.full((64, 64, 3), 20, np.uint8)
    before, _ = with_lamp(dark, 28, 28, WARM)
    before[24:40, 24:40, 0] = np.maximum(before[24:40, 24:40, 0], 55)
    now, lamp = with_lamp(dark, 28, 28, GREEN)
    shown = before.copy()
    lamps.uphold(shown, lamps.mispredicted(now, before, before), 1)
    assert lamp.reads(shown) == GREEN


def test_a_listed_lamp_that_has_its_colour_is_left_as_it_is(road):
    rgb, _ = with_lamp(road[:128, :128], 60, 60, WARM)
    listed, after = lamps.at_risk(rgb, np.full((8, 8), 1e4, np.float32)), rgb.copy()
    lamps.uphold(after, listed, 1)
    assert len(listed) == 1 and (after == rgb).all()


@pytest.mark.parametrize("seed", range(5))
def test_a_list_of_lamps_comes_back(seed):
    rng = np.random.default_rng(seed)
    listed = rng.integers((640, 384, 8, 8, 2, 4), size=(rng.integers(1, 90), 6)).astype(np.int32)
    writer = Coder.writer(999)
    lamps.code_lamps(writer, listed, (384, 640))
    assert np.array_equal(
        lamps.code_lamps(Coder.reader(writer.finish()), lamps.NO_LAMPS, (384, 640)), listed[:64]
    )


@pytest.mark.parametrize("kind", OBSTACLE_COLOURS)
def test_an_obstacle_ahead_shows_in_a_still(codec, road, kind):
    obstacle = obstacle_on(road, kind)
    assert obstacle.shown(codec.decode(codec.encode(obstacle.painted(road), 4))) > 0.5


@pytest.mark.parametrize("kind", OBSTACLE_COLOURS)
def test_an_obstacle_shows_within_two_frames(codec, road, kind):
    obstacle = obstacle_on(road, kind)
    encoder, decoder = codec.video_encoder(), codec.video_decoder()
    *_, last = (decoder.decode(encoder.encode(rgb, 4)) for rgb in (road, *[obstacle.painted(road)] * 2))
    assert obstacle.shown(last) > 0.5


@pytest.mark.parametrize("kind", OBSTACLE_COLOURS)
def test_an_obstacle_leaves_no_ghost_after_two_frames_at_depth_1(codec, road, kind):
    obstacle = obstacle_on(road, kind)
    encoder, decoder = codec.video_encoder(), codec.video_decoder()
    assert obstacle.shown(decoder.decode(encoder.encode(obstacle.painted(road), 12))) > 0.7
    *_, last = (decoder.decode(encoder.encode(road, 1)) for _ in range(2))
    assert obstacle.shown(last) < 0.3


def test_a_large_new_object_is_drawn_evenly_in_a_frame_that_is_cut_short(codec, road):
    changed, box = road.copy(), np.s_[180:540, 420:860]
    changed[box] = 255 - road[box][::-1]
    encoder, decoder = codec.video_encoder(), codec.video_decoder()
    decoder.decode(encoder.encode(road, 4))
    drawn = decoder.decode(encoder.encode(changed, 4, max_bytes=200))[box] - road[box].astype(float)
    bands = zip(np.split(drawn, 4), np.split(changed[box] - road[box].astype(float), 4), strict=True)
    shown = [np.vdot(got, wanted) / np.vdot(wanted, wanted) for got, wanted in bands]
    assert min(shown) > 0.5 and np.ptp(shown) < 0.3


def test_a_standing_noisy_camera_sharpens_within_the_depths_usual_bytes(codec):
    rng = np.random.default_rng(0)
    texture = cv2.resize(rng.normal(0, 14, (45, 80, 3)), (640, 360), interpolation=cv2.INTER_CUBIC)
    clean = (cv2.resize(draw_road(0.0), (640, 360), interpolation=cv2.INTER_AREA) + texture).clip(0, 255)
    encoder, decoder = codec.video_encoder(100), codec.video_decoder()
    streams = [
        encoder.encode((clean + rng.normal(0, 2, clean.shape)).clip(0, 255).astype(np.uint8), 2)
        for _ in range(50)
    ]
    first, *_, last = (cv2.PSNR(clean.astype(np.uint8), decoder.decode(data)) for data in streams)
    assert last > first + 4
    assert np.mean([len(data) for data in streams[1:]]) < 0.35 * len(streams[0])
