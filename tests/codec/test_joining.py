"""A decoder that holds nothing joins a video."""

import cv2
import numpy as np
import pytest

from roadcast.codec import MissingReferenceError, read_stream
from roadcast.demo.scene import draw_road
from roadcast.evaluation.lamps import LAMP_COLOURS, Reading, paint_lamps

BYTES = 500


@pytest.fixture(scope="module")
def roadside():
    """A fixed camera, whose picture takes many frames to build up, and something that crosses it."""
    texture = cv2.resize(
        np.random.default_rng(0).normal(0, 16, (30, 50, 3)), (320, 192), interpolation=cv2.INTER_CUBIC
    )
    scene = (cv2.resize(draw_road(0.0), (320, 192), interpolation=cv2.INTER_AREA) + texture).clip(0, 255)
    return [cv2.circle(scene.astype(np.uint8), (20 + 3 * n, 150), 12, (200, 40, 40), -1) for n in range(90)]


def coded(codec, frames, welcomes):
    encoder = codec.video_encoder(key_interval=1000)
    return [encoder.encode(rgb, max_bytes=BYTES, welcome=n in welcomes) for n, rgb in enumerate(frames)]


def watched(codec, frames, streams, start=0):
    decoder = codec.video_decoder()
    return np.array(
        [
            cv2.PSNR(rgb, decoder.decode(data))
            for rgb, data in zip(frames[start:], streams[start:], strict=True)
        ]
    )


@pytest.mark.parametrize("every", [10, 20])
def test_joins_cost_the_others_little_and_a_newcomer_catches_up(codec, roadside, every):
    alone = watched(codec, roadside, coded(codec, roadside, ()))
    streams = coded(codec, roadside, range(30, 90, every))
    others, newcomer = watched(codec, roadside, streams), watched(codec, roadside, streams, 30)
    assert max(map(len, streams)) <= BYTES and all(read_stream(data).header.predicted for data in streams[1:])
    assert (alone - others)[30:].mean() < 1
    assert newcomer[9] > max(newcomer[0] + 2, alone[0] + 1)
    assert newcomer[-1] > newcomer[9] + 1
    assert np.diff(newcomer).min() > -0.5  # a later welcome does not set it back


def test_only_a_welcome_lets_a_decoder_in(codec, roadside):
    streams, decoder = coded(codec, roadside[:6], [3]), codec.video_decoder()
    for data in (streams[2], streams[4]):
        with pytest.raises(MissingReferenceError):
            decoder.decode(data)
    assert [decoder.decode(data).shape for data in streams[3:]] == [roadside[0].shape] * 3


def test_refreshes_end_once_a_newcomer_has_the_others_picture(codec):
    frames = [cv2.resize(draw_road(n / 10), (320, 192), interpolation=cv2.INTER_AREA) for n in range(70)]
    streams = coded(codec, frames, [5])
    assert not any(read_stream(data).header.has_refresh for data in streams[-10:])
    assert watched(codec, frames, streams, 5)[-1] > watched(codec, frames, streams)[-1] - 1


@pytest.mark.parametrize("depth", [1, 4, 18])
def test_a_newcomer_sees_the_lamps_that_were_lit_before_it_came(codec, road, depth):
    rgb, lamps = paint_lamps(road, list(LAMP_COLOURS.values()))
    encoder, decoder = codec.video_encoder(100), codec.video_decoder()
    streams = [encoder.encode(rgb, depth, max_bytes=None, welcome=n == 2) for n in range(12)]
    *_, last = map(decoder.decode, streams[2:])
    assert {lamp.reads(last) for lamp in lamps} == {Reading.RIGHT}


def test_a_newcomer_follows_references_that_are_cut(codec, roadside):
    encoder, decoder = codec.video_encoder(), codec.video_decoder()
    reference = encoder.encode(roadside[0], 8)
    for n, rgb in enumerate(roadside[1:25]):
        data = encoder.encode_from(reference, rgb, 8, welcome=n == 0)
        reference = data[: read_stream(data).layer_ends[n % 8]]
        shown = decoder.decode(reference)
    assert cv2.PSNR(rgb, shown) > 25
