"""The small pure parts of the services."""

import json
import logging

import numpy as np
import pytest

from roadcast.codec.profile import read_profile
from roadcast.demo.scene import draw_road
from roadcast.perception import Detector
from roadcast.radio import Menu
from roadcast.service import logs
from roadcast.service.clocks import SenderClock
from roadcast.service.limits import MAX_STREAMS
from roadcast.service.menus import menu_for
from roadcast.service.newest import Newest


async def test_streams_take_turns_and_their_number_is_bounded():
    waiting = Newest()
    assert [waiting.put(*each) for each in (("a", "a1"), ("b", "b1"), ("a", "a2"))] == [None, None, "a1"]
    assert await waiting.take() == "a2"
    waiting.put("a", "a3")
    assert await waiting.take() == "b1"
    assert [waiting.put(str(number), "x") for number in range(MAX_STREAMS)][-2:] == [None, "a3"]


def test_the_senders_clock_comes_from_the_quickest_round_trip_and_follows_drift():
    now_ms = 0.0
    clock = SenderClock(lambda: now_ms)

    def ping(offset_ms, out_ms, back_ms):
        nonlocal now_ms
        asked_ms, now_ms = now_ms, now_ms + out_ms + back_ms
        clock.sample(asked_ms, asked_ms + out_ms + offset_ms)

    for out_ms, back_ms in ((300, 1), (1, 1), (1, 80)):
        ping(3_600_000, out_ms, back_ms)
    assert clock() - now_ms == 3_600_000
    for _ in range(40):
        ping(3_600_005, 2, 2)
    assert clock() - now_ms == 3_600_005


@pytest.mark.parametrize("as_json", [False, True])
def test_a_callers_text_stays_on_its_own_line_and_in_its_own_field(as_json, capsys, monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [])
    logs.start_logging(as_json=as_json)
    logs.event("refused", cause="one\ntwo level=error\x1b[2J")
    logging.captureWarnings(False)
    (line,) = capsys.readouterr().err.splitlines()
    if as_json:
        assert json.loads(line)["cause"] == "one\ntwo level=error\x1b[2J"
    else:
        assert line.endswith(r' info refused cause="one\ntwo level=error\u001b[2J"')


def test_the_drawn_road_moves_and_is_the_same_each_time():
    assert draw_road(0).shape == (720, 1280, 3)
    np.testing.assert_array_equal(draw_road(86_400), draw_road(86_400))
    assert (draw_road(0) != draw_road(0.1)).any(2).mean() > 0.02


def test_a_real_detector_sees_the_drawn_cars(shared):
    detector = Detector.load(shared / "models/yolov8n-384x640.onnx")
    labels = [detector.class_names[each] for each in detector.detect(draw_road(3)).class_ids]
    assert labels.count("car") >= 3


def test_a_frames_time_follows_the_pixels_that_are_coded():
    profiled = Menu.from_profile(read_profile())
    shares = [
        menu_for(profiled, *size).encode_ms[0] / profiled.encode_ms[0]
        for size in ((720, 1280), (360, 640), (480, 640), (1440, 2560))
    ]
    assert shares == pytest.approx([1, 1, 4 / 3, 4], rel=0.05)
