"""What a driver must see: obstacles, and what comes or goes."""

import cv2
import numpy as np
import pytest

from roadcast.demo.scene import draw_road
from roadcast.evaluation.patches import ellipse
from roadcast.evaluation.scene import OBSTACLE_COLOURS, Obstacle


def obstacle_on(rgb, kind):
    patch = ellipse(610, 560, 20, 14)
    return Obstacle(patch.box, patch.mask, OBSTACLE_COLOURS[kind], patch.mean(rgb))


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
