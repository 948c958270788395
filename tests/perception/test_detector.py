import numpy as np
import pytest

from roadcast.perception import Detector, DetectorError
from roadcast.perception.detections import Candidates
from tests.perception.tiny_detector import write_tiny_detector


@pytest.fixture
def tiny(tmp_path):
    return write_tiny_detector(tmp_path / "tiny.onnx")


def test_red_stays_red_and_boxes_are_in_the_pictures_pixels(tiny):
    detector = Detector.load(tiny)
    wide, tall = np.zeros((720, 1280, 3), np.uint8), np.zeros((768, 384, 3), np.uint8)
    wide[104:168, 128:192, 0] = tall[64:128, 0:64, 2] = 255
    for rgb, name, box in [(wide, "car", [128, 104, 192, 168]), (tall, "person", [0, 64, 64, 128])] * 2:
        found = detector.detect(rgb)
        assert [detector.class_names[index] for index in found.class_ids] == [name]
        assert found.boxes.tolist() == [box]
    assert detector.detect(np.zeros((1, 1, 3), np.uint8)).boxes.shape == (0, 4)


def test_overlaps_are_suppressed_within_a_class_only():
    boxes = np.float32([[0, 0, 10, 10], [0, 0, 10, 9], [0, 0, 10, 11]])
    candidates = Candidates(boxes, np.float32([[0.5, 0], [0.9, 0], [0, 0.6]]), 10, 10)
    assert candidates.select(0.25).boxes.tolist() == [[0, 0, 10, 9], [0, 0, 10, 10]]
    assert candidates.merged([[0, 1]]).select(0.25).boxes.tolist() == [[0, 0, 10, 9]]


def test_the_environment_names_the_detector(tiny, monkeypatch):
    monkeypatch.setenv("ROADCAST_DETECTOR", str(tiny))
    assert Detector.load().path == tiny


@pytest.mark.parametrize(
    ("name", "message"),
    [("", "ROADCAST_OFFLINE.*--detector"), ("none", "none"), ("gone.onnx", "not a file"), ("a.pt", "export")],
)
def test_a_missing_or_wrong_detector_says_how_to_supply_one(tmp_path, monkeypatch, name, message):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ROADCAST_CACHE", str(tmp_path))
    monkeypatch.setenv("ROADCAST_DETECTOR", name)
    (tmp_path / "a.pt").write_text("weights")
    with pytest.raises(DetectorError, match=message):
        Detector.load()
