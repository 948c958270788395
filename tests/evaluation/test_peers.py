import os
from dataclasses import replace

import numpy as np
import pytest

from roadcast.evaluation.cache import Cache
from roadcast.evaluation.coding import code_segment
from roadcast.evaluation.external import external_settings
from roadcast.evaluation.material import SourceFrame, read_material
from roadcast.evaluation.measures import psnr_db
from roadcast.evaluation.peers import FULL, HALF, Avif, Jpeg, peer_settings
from roadcast.evaluation.x265 import X265RoundTrip
from roadcast.media.pictures import write_picture
from roadcast.media.video import VideoWriter
from tests.evaluation.scenes import HEIGHT, WIDTH, scene

FRAME = SourceFrame("f0", scene(0)[0])


@pytest.fixture
def cache(tmp_path):
    cache = Cache(tmp_path / "cache")
    yield cache
    cache.close()


@pytest.mark.parametrize("name", ["jpeg", "hevc", "avif", "hevc-video"])
def test_more_bytes_give_a_better_picture_at_an_odd_size(name, cache):
    frame = SourceFrame("odd", FRAME.rgb[:-1, :-3].copy())
    ladder = [peer for peer in peer_settings(name) if peer.variant == HALF]
    low, high = (code_segment(peer, [frame], cache) for peer in (ladder[0], ladder[-1]))
    assert 0 < low.costs[0].size_bytes < high.costs[0].size_bytes
    assert 15 < psnr_db(frame.rgb, low.pictures[0].rgb()) < psnr_db(frame.rgb, high.pictures[0].rgb())


@pytest.mark.parametrize("name", ["hevc-video", "av1-video"])
def test_a_steady_peer_follows_its_rate_and_answers_each_frame_at_once(name, cache):
    frames = [SourceFrame("odd", scene(index)[0][:-1, :-3].copy()) for index in range(30)]
    ladder = [peer for peer in peer_settings(name, rates=[400]) if peer.variant == FULL]
    assert [peer.level for peer in ladder] == [200, 400, 800, 1600]
    low, high = (code_segment(peer, frames, cache) for peer in (ladder[1], ladder[-1]))
    low_bytes, high_bytes = (np.mean([cost.size_bytes for cost in one.costs]) for one in (low, high))
    assert low_bytes < 1.2 * 400 < high_bytes < 1.2 * 1600
    low_db, high_db = (psnr_db(frames[-1].rgb, one.pictures[-1].rgb()) for one in (low, high))
    assert 25 < low_db < high_db


@pytest.mark.skipif(not hasattr(os, "sched_getscheduler"), reason="needs Linux")
def test_av1_leaves_the_scheduling_policy_as_it_was():
    before = os.sched_getscheduler(0)
    next(peer_settings("av1-video", rates=[400])).encoder(FRAME)(FRAME)
    assert os.sched_getscheduler(0) == before != os.SCHED_FIFO


def test_avifs_container_is_not_counted():
    peer = Avif("avif", HALF, 30)
    data = peer.encoder(FRAME)(FRAME)
    assert 200 < len(data) - peer.size_bytes(data, FRAME) < 400


def test_x265_spends_its_bytes_where_the_map_says(cache):
    frame = SourceFrame("texture", scene(0)[0][32:64].repeat(4, 0))
    left = np.float32([[1, 0]])
    for importance, sign in ((left, 1), (1 - left, -1)):
        *_, peer = peer_settings("hevc-roi", lambda _, importance=importance: importance)
        rgb = code_segment(peer, [frame], cache).pictures[0].rgb()
        halves = [psnr_db(*pair) for pair in zip(np.hsplit(frame.rgb, 2), np.hsplit(rgb, 2), strict=True)]
        assert sign * (halves[0] - halves[1]) > 3


@pytest.mark.parametrize("video", [False, True])
def test_the_timing_recipe_answers_each_frame_at_once(video):
    x265 = X265RoundTrip(WIDTH, HEIGHT, video=video)
    streams = [x265.encode(FRAME.rgb) for _ in range(3)]
    assert all(psnr_db(FRAME.rgb, x265.decode(data)) > 20 for data in streams)
    assert (len(streams[2]) < len(streams[0]) / 3) == video


def test_the_cache_is_keyed_by_content_and_setting(cache, monkeypatch):
    peer = Jpeg("jpeg", HALF, 20)
    first = code_segment(peer, [FRAME], cache)
    monkeypatch.setattr(Jpeg, "encoder", lambda *_: 1 / 0)
    again = code_segment(peer, [SourceFrame("renamed", FRAME.rgb.copy())], cache)
    assert again.costs == first.costs
    np.testing.assert_array_equal(again.pictures[0].rgb(), first.pictures[0].rgb())
    for other, frame in ((replace(peer, level=21), FRAME), (peer, SourceFrame("f0", scene(1)[0]))):
        with pytest.raises(ZeroDivisionError):
            code_segment(other, [frame], cache)


def outside(folder, name, text):
    write_picture(folder / "f0.png", FRAME.rgb)
    (folder / name).write_bytes(text.encode())
    return external_settings(folder, ["f0"])[0]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("f0.bin", "x" * 1234),
        ("sizes.csv", "f0,1234"),
        ("sizes.csv", "bpp,bytes,name\n0.01,1234,f0"),
        ("Sizes.CSV", '\ufeffMy codec\r\n\r\nName;Bytes\r\n"f0.png"; 1234;\r\n;\r\n'),
        ("sizes.csv", "out/f0.jpg\t1234.0\n"),
    ],
)
def test_outside_sizes_however_they_were_saved(tmp_path, name, text):
    assert outside(tmp_path, name, text).size_bytes(b"", FRAME) == 1234


@pytest.mark.parametrize(
    "text", ['f0,"1,234"', "name,bytes\nf0,1,234", "f0;1.234", "f0,0.05,1234", "f0,1\nf0,2", "f1,5", "f0,0"]
)
def test_an_unclear_outside_size_is_refused(tmp_path, text):
    with pytest.raises(ValueError, match=r"sizes\.csv"):
        outside(tmp_path, "sizes.csv", text)


@pytest.mark.parametrize(("fps", "kept"), [(25, [0, 2, 5, 7, 10]), (30, [0, 3, 6, 9, 12]), (5, range(13))])
def test_a_clip_gives_the_frame_on_show_at_each_tenth_of_a_second(tmp_path, fps, kept):
    with VideoWriter(tmp_path / "a.mkv", fps) as writer:
        for _ in range(13):
            writer.write(FRAME.rgb)
    assert sum(read_material([tmp_path]).names, ()) == tuple(f"a-{index:06d}" for index in kept)


def test_a_long_clip_is_cut_into_streams_and_scaled(tmp_path):
    with VideoWriter(tmp_path / "a.mkv", 10) as writer:
        for _ in range(104):
            writer.write(FRAME.rgb)
    first, rest = read_material([tmp_path], height=HEIGHT // 2, score_every=3).segments()
    assert (len(first), [frame.is_scored for frame in rest]) == (100, [True, False, False, True])
    assert rest[0].rgb.shape == (HEIGHT // 2, WIDTH // 2, 3)
