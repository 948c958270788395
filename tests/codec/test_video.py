from unittest import mock

import cv2
import numpy as np
import pytest

from roadcast.codec import Codec, MissingReferenceError, read_stream
from roadcast.codec.inter.frames import Still
from roadcast.codec.inter.persistence import read_from
from roadcast.codec.inter.predicted import PredictedFrame
from roadcast.codec.picture import FIXED_POINT_SCALE, WHITE
from roadcast.codec.sizes import FRAMES_HELD
from roadcast.demo.scene import draw_road


@pytest.fixture(scope="module")
def drive():
    return [
        cv2.resize(draw_road(index / 30), (320, 180), interpolation=cv2.INTER_AREA) for index in range(30)
    ]


def is_predicted(data):
    return read_stream(data).header.predicted


def test_prediction_saves_bytes_and_keeps_a_key_frame_every_ten(codec, drive):
    encoder, decoder = codec.video_encoder(), codec.video_decoder()
    streams = [encoder.encode(rgb, 4, focus=False) for rgb in drive[:21]]
    assert [index for index, data in enumerate(streams) if not is_predicted(data)] == [0, 10, 20]
    for rgb, data in list(zip(drive, streams, strict=False))[:10]:
        quality = cv2.PSNR(rgb, decoder.decode(data))
        if is_predicted(data):
            alone = codec.decode(codec.encode(rgb, max_bytes=2 * len(data), focus=False))
            assert quality > cv2.PSNR(rgb, alone)


@pytest.mark.parametrize("depth", [1, 4, 16])
@pytest.mark.parametrize("corner", [(110, 110, 110), (255, 0, 0)])
def test_a_flat_scene_that_stands_still_is_predicted(codec, depth, corner):
    rgb = np.full((192, 320, 3), 110, np.uint8)
    rgb[:96, 160:] = corner
    encoder = codec.video_encoder()
    key, *following = (encoder.encode(rgb, depth, focus=False) for _ in range(4))
    assert all(map(is_predicted, following)) and len(following[-1]) < len(key)


def test_a_predicted_frame_is_layered_and_keeps_max_bytes(codec, drive):
    encoder = codec.video_encoder()
    key = encoder.encode(drive[0])
    deep, shallow = (encoder.encode_from(key, drive[3], depth) for depth in (9, 4))
    assert is_predicted(deep) and deep.startswith(shallow)
    for limit in (64, 100, 300, 900):
        assert 0.9 * limit <= len(encoder.encode_from(key, drive[3], max_bytes=limit)) <= limit


def test_a_cut_a_new_size_and_a_forgotten_reference_give_stills(codec, drive):
    encoder = codec.video_encoder()
    first = encoder.encode(drive[0])
    assert not is_predicted(encoder.encode(drive[1][::-1, :, ::-1]))
    assert not is_predicted(encoder.encode_from(first, drive[1][:-1]))
    assert not is_predicted(codec.video_encoder().encode_from(first, drive[1]))
    for rgb in drive[1 : 1 + FRAMES_HELD]:
        encoder.encode_from(None, rgb)
    assert not is_predicted(encoder.encode_from(first, drive[1]))


def test_a_reference_in_use_is_never_forgotten(codec, drive):
    encoder, decoder = codec.video_encoder(), codec.video_decoder()
    decoder.decode(key := encoder.encode(drive[0]))
    for index in range(2 * FRAMES_HELD):
        data = encoder.encode_from(key, np.roll(drive[0], index, 1))
        assert is_predicted(data) and decoder.decode(data).shape == drive[0].shape


@pytest.mark.parametrize("waits", [2, 3])
@pytest.mark.parametrize("depth", [1, 4])
def test_a_road_user_appears_at_once_and_leaves_no_ghost(codec, depth, waits):
    """The importance network rests on every other frame, so it comes once on each kind."""
    with_car = draw_road(0.0)
    place = np.s_[560:660, 200:380]
    empty = with_car.copy()
    with_car[place] = (200, 30, 30)
    with_car[580:610, 220:360] = (20, 20, 40)
    encoder, decoder = codec.video_encoder(), codec.video_decoder()
    change = with_car[place].astype(float) - empty[place]
    for index, rgb in enumerate([empty] * waits + [with_car, with_car, empty, empty]):
        data = encoder.encode(rgb, depth)
        assert is_predicted(data) == (index > 0)
        shown = ((decoder.decode(data)[place] - empty[place].astype(float)) * change).sum() / (
            change**2
        ).sum()
        assert shown > 0.75 if rgb is with_car else abs(shown) < (0.05 if index > waits + 2 else 0.1), (
            index,
            shown,
        )


@pytest.mark.parametrize("seed", range(3))
def test_under_loss_every_picture_shown_is_one_that_the_sender_could_compute(codec, drive, seed):
    rng = np.random.default_rng(seed)
    encoder, witness = codec.video_encoder(), codec.video_decoder()
    receivers = [codec.video_decoder() for _ in range(3)]
    delayed, truth, reference, shown, refused = [], {}, None, 0, 0
    held = {}
    for index, rgb in enumerate(drive):
        data = encoder.encode_from(None if index % 5 == 0 else reference, rgb, 3)
        cuts = [data[:end] for end in read_stream(data).layer_ends]
        truth |= {cut: witness.decode(data, depth) for depth, cut in enumerate(cuts, 1)}
        if rng.random() < 0.15:
            receivers[rng.integers(3)] = codec.video_decoder()
        delayed += [
            (index + rng.choice([0, 0, 0, 2]), who, cuts[rng.integers(3)])
            for who in range(3)
            if rng.random() > 0.2
        ]
        for _, who, cut in (item for item in delayed if item[0] == index):
            try:
                assert (receivers[who].decode(cut) == truth[cut]).all()
                shown += is_predicted(cut)
                holders = held.setdefault(read_stream(cut).checksums[0], [])
                holders.append(cut)
                reference = min(holders, key=len) if len(holders) > 1 else reference
            except MissingReferenceError:
                refused += 1
    assert shown >= 10 and refused >= 3


def test_a_difference_between_two_machines_fades(codec, drive):
    encoder = codec.video_encoder(key_interval=100)
    key, *streams = (read_stream(encoder.encode(rgb, 4)) for rgb in drive + drive[::-1])
    here, there, gaps = Still(codec.model, key), Still(codec.model, key), []
    noise = np.random.default_rng(0).integers(-1, 2, there.picture.shape) * FIXED_POINT_SCALE
    there.picture[:] = (there.picture + noise).clip(0, WHITE)
    for stream in streams:
        here, there = (PredictedFrame.read(codec.model, stream, earlier) for earlier in (here, there))
        gaps.append(np.square((here.picture - there.picture.astype(float)) / FIXED_POINT_SCALE).mean())
    assert max(gaps) < 2 / 3 and gaps[-1] < gaps[0]


def test_motion_gives_way_when_few_bytes_are_allowed(codec):
    frames = [cv2.resize(draw_road(time_s), (640, 360), interpolation=cv2.INTER_AREA) for time_s in (0, 0.1)]
    encoder = codec.video_encoder()
    key = encoder.encode(frames[0], 16)
    assert read_stream(encoder.encode_from(key, frames[1], 16)).layer_ends[0] > 200
    data = encoder.encode_from(key, frames[1], max_bytes=200)
    assert is_predicted(data) and len(data) <= 200


def test_a_map_moves_with_the_picture():
    found = np.zeros((4, 6), np.float32)
    found[1, 2] = 1
    moved = read_from(found, np.full((4, 6, 2), (-1.5, -2), np.float32))
    assert np.argwhere(moved).tolist() == [[3, 3], [3, 4]] and moved[3, 3] == 0.5


def test_the_importance_network_runs_on_every_other_predicted_frame(codec, drive, monkeypatch):
    network, runs = codec.model.importance, []
    encoder = codec.video_encoder()
    monkeypatch.setattr(codec.model, "importance", mock.Mock(wraps=network))
    for rgb in drive[:6]:
        encoder.encode(rgb)
        runs.append(codec.model.importance.run.call_count)
    assert runs == [1, 1, 2, 2, 3, 3]


@pytest.mark.parametrize("depth", [4, 18])
def test_threads_change_neither_the_bytes_nor_the_pictures(codec, depth):
    frames, results = [draw_road(index / 10) for index in range(3)], []
    for each in (codec, Codec.load(threads=2)):
        encoder, decoder = each.video_encoder(), each.video_decoder()
        streams = [encoder.encode(rgb, depth) for rgb in frames]
        results.append((streams, [decoder.decode(data).tobytes() for data in streams]))
    assert results[0] == results[1]


@pytest.mark.parametrize("seed", range(3))
def test_the_encoder_holds_the_very_pictures_that_a_decoder_shows(codec, drive, seed):
    """It rebuilds them from its own codewords, also where `max_bytes` ends a layer early."""
    rng = np.random.default_rng(seed)
    encoder, decoder = codec.video_encoder(), codec.video_decoder()
    for rgb in drive[:8]:
        data = encoder.encode(rgb, max_bytes=int(np.exp(rng.uniform(5, 10))))
        assert np.array_equal(encoder.held(data).shown(), decoder.decode(data))


@pytest.mark.parametrize(
    ("options", "size_bytes", "psnr_db"),
    [
        ({"depth": 4}, 723, 29.33),
        ({"max_bytes": 800, "focus": False}, 797, 29.24),
        ({"depth": 18, "focus": False}, 14971, 43.04),
    ],
)
def test_a_drawn_drive_keeps_its_size_and_its_psnr(codec, options, size_bytes, psnr_db):
    """Change these figures only for a gain."""
    encoder, decoder, figures = codec.video_encoder(100), codec.video_decoder(), []
    for index in range(16):
        data = encoder.encode(rgb := draw_road(index / 10), **options)
        figures.append((len(data), cv2.PSNR(rgb, decoder.decode(data))))
    mean_bytes, mean_db = np.mean(figures[4:], 0)
    assert (mean_bytes, mean_db) == (pytest.approx(size_bytes, rel=0.06), pytest.approx(psnr_db, abs=0.25))
