"""The layers after the sixteenth, which restore full-size detail."""

from unittest import mock

import cv2
import numpy as np
import pytest

from roadcast.codec import MAX_DEPTH, Codec, read_stream
from roadcast.codec.intra import still
from roadcast.codec.profile import SHIPPED_MODEL


@pytest.fixture(scope="module")
def small_print(road):
    rgb = road[:512, :768].copy()
    for row in range(12):
        cv2.putText(
            rgb, f"exit {row} in 400 m, keep to the left lane", (20, 20 + 14 * row), 0, 0.4, (0, 0, 0)
        )
    return rgb


def test_they_give_what_no_half_size_picture_can(codec, small_print):
    halved = cv2.resize(small_print, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    ceiling = cv2.PSNR(small_print, cv2.resize(halved, None, fx=2, fy=2, interpolation=cv2.INTER_CUBIC))
    data = codec.encode(small_print, MAX_DEPTH)
    assert cv2.PSNR(small_print, codec.decode(data, 16)) < ceiling + 1
    assert cv2.PSNR(small_print, codec.decode(data)) > max(ceiling + 8, 38)


def test_max_bytes_holds_around_their_start(codec, small_print):
    base = len(codec.encode(small_print, 16))
    for more in (0, 1, 20, 143, 144, 160, 500, 5000):
        data = codec.encode(small_print, max_bytes=base + more)
        assert base + more - 160 <= len(data) <= base + more
        assert codec.decode(data).shape == small_print.shape


@pytest.mark.parametrize("options", [{"depth": 17}, {"max_bytes": 6000}])
def test_with_room_a_frame_is_predicted_at_full_size(codec, small_print, options):
    moved = np.roll(small_print, (2, 7), (0, 1))
    encoder, decoder = codec.video_encoder(), codec.video_decoder()
    sharp = cv2.PSNR(small_print, decoder.decode(key := encoder.encode(small_print, 22)))
    data = encoder.encode_from(key, moved, **options)
    header = read_stream(data).header
    assert header.predicted and not header.half_size and read_stream(data).depth == 17
    assert len(data) < len(key) / 4
    assert cv2.PSNR(moved, decoder.decode(data)) > sharp - 2


def test_a_video_stays_sharp_when_references_are_cut_to_any_depth(codec, small_print):
    encoder, decoder, reference = codec.video_encoder(), codec.video_decoder(), None
    for index, kept in enumerate((24, 18, 16, 3, 24, 24)):
        rgb = np.roll(small_print, 3 * index, 1)
        data = encoder.encode_from(reference, rgb, MAX_DEPTH)
        assert cv2.PSNR(rgb, decoder.decode(data)) > 36
        reference = data[: read_stream(data).layer_ends[kept - 1]]


def test_an_encoder_decodes_a_detailed_still_once(codec, small_print):
    encoder = codec.video_encoder()
    with mock.patch.object(still, "decode", wraps=still.decode) as decode:
        encoder.encode(small_print, 18)
        assert read_stream(encoder.encode(small_print, 4)).header.predicted
    assert decode.call_count == 1


def test_a_model_without_them_stops_at_depth_16(tmp_path, small_print):
    for part in SHIPPED_MODEL.iterdir():
        if part.name != "detail":
            (tmp_path / part.name).symlink_to(part)
    codec = Codec.load(tmp_path)
    assert read_stream(codec.encode(small_print, max_bytes=10**6)).depth == codec.depths[-1] == 16
    with pytest.raises(ValueError, match="not 17"):
        codec.encode(small_print, 17)
