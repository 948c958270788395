"""The small pure parts of the services."""

import json
import logging

import numpy as np
import pytest

from roadcast.demo.scene import draw_road
from roadcast.perception import Detector
from roadcast.service import logs
from roadcast.service.latest_by_stream import MOST_WAITING, LatestByStream


async def test_streams_take_turns_and_their_number_is_bounded():
    waiting = LatestByStream()
    assert [waiting.put(*each) for each in (("a", "a1"), ("b", "b1"), ("a", "a2"))] == [None, None, "a1"]
    assert await waiting.take() == "a2"
    waiting.put("a", "a3")
    assert await waiting.take() == "b1"
    assert [waiting.put(str(number), "x") for number in range(MOST_WAITING)][-2:] == [None, "a3"]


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
