"""Never a wrong colour: lamps of any hue, and large areas."""

import cv2
import numpy as np
import pytest

from roadcast.codec import read_stream
from roadcast.codec.colour import spots, tints
from roadcast.codec.colour.spot_search import find_spots, without_small_colours
from roadcast.codec.entropy.adaptive import SideCoder, even_prior
from roadcast.codec.entropy.range_coder import Coder
from roadcast.demo.scene import draw_road
from roadcast.evaluation.lamps import LAMP_COLOURS, Reading, paint_lamps
from roadcast.evaluation.scene import area_colours

HUES = list(LAMP_COLOURS.values())


def readings(lamps, rgb):
    return {lamp.reads(rgb) for lamp in lamps}


def meadow(road):
    """Fields of faint hues, which a dashboard camera seldom sees."""
    hues = np.random.default_rng(0).normal((-12, 14, -14), 14, (5, 9, 3))
    return (
        (road + cv2.resize(hues, road.shape[1::-1], interpolation=cv2.INTER_CUBIC))
        .clip(0, 255)
        .astype(np.uint8)
    )


def share_off(rgb, shown):
    return np.mean(np.linalg.norm(area_colours(shown) - area_colours(rgb), axis=-1) > 6)


@pytest.mark.parametrize("options", [{"depth": 1}, {"depth": 16}, {"max_bytes": 400}])
def test_a_still_shows_a_lamp_of_every_hue(codec, road, options):
    rgb, lamps = paint_lamps(road, HUES)
    assert readings(lamps, codec.decode(codec.encode(rgb, **options))) == {Reading.RIGHT}


@pytest.mark.parametrize("options", [{"depth": 1}, {"depth": 4}, {"max_bytes": 300}])
def test_lamps_light_up_change_and_go_out_in_the_same_frame(codec, options):
    dark, encoder, decoder = [None] * len(HUES), codec.video_encoder(), codec.video_decoder()
    decoder.decode(encoder.encode(paint_lamps(draw_road(0.0), dark)[0], 8))
    for index, colours in enumerate([HUES, HUES, HUES[2:] + HUES[:2], dark, dark], 1):
        rgb, lamps = paint_lamps(draw_road(index / 10), colours)
        data = encoder.encode(rgb, **options)
        assert read_stream(data).header.predicted
        assert readings(lamps, decoder.decode(data)) == {Reading.RIGHT}, index


@pytest.mark.parametrize("focus", [True, False])
def test_large_areas_keep_their_colour_in_a_shallow_still(codec, road, focus):
    rgb = meadow(road)
    assert share_off(rgb, codec.decode(codec.encode(rgb, 1, focus=focus))) < 0.03


def test_large_areas_keep_their_colour_in_a_shallow_video(codec):
    encoder, decoder = codec.video_encoder(), codec.video_decoder()
    for index in range(8):
        rgb = np.roll(meadow(draw_road(index / 10)), 10 * index, 1)
        assert share_off(rgb, decoder.decode(encoder.encode(rgb, max_bytes=800))) < 0.05


def test_a_picture_that_has_its_colours_is_left_as_it_is(road):
    rgb = paint_lamps(meadow(road), HUES)[0][:704]
    found, after = find_spots(rgb, without_small_colours(rgb), 1000), rgb.copy()
    spots.uphold(after, found)
    tints.uphold_tints(after, tints.measure_tints(rgb))
    assert len(found) >= len(HUES) and np.array_equal(after, rgb)


@pytest.mark.parametrize("seed", range(5))
def test_spots_and_tints_come_back(seed):
    rng, prior = np.random.default_rng(seed), even_prior(tints.CONTEXTS)
    listed = rng.integers((640, 384, 8, 8, 32, 32, 32), size=(rng.integers(1, 65), 7), dtype=np.int32)
    blocks = rng.integers(-(2**seed), 2**seed + 1, (12, 20, 2), np.int32)
    writer = SideCoder(Coder.writer(2000), prior)
    spots.code_spots(writer, listed.copy(), (384, 640))
    tints.code_tints(writer, blocks.copy())
    reader = SideCoder(Coder.reader(writer.coder.finish()), prior)
    assert np.array_equal(spots.code_spots(reader, spots.NO_SPOTS, (384, 640)), listed)
    assert np.array_equal(tints.code_tints(reader, np.zeros_like(blocks)), blocks)
