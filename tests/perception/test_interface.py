"""A detector of the user's own, the score floor and the class filter."""

import numpy as np
import pytest

from roadcast.perception import Detector, DetectorError
from tests.perception.tiny_detector import write_tiny_detector

RGB = np.zeros((50, 100, 3), np.uint8)
SOURCE = """
from roadcast.perception import Detections, Detector

class Fixed(Detector):
    class_names = ("Car", "traffic light")

    def find(self, rgb, min_score):
        return Detections([[1, 2, 3, 4], [-5, 0, 200, 200], [5, 5, 9, 9]], [0.3, 0.9, 0.1], [0, 1, 0])

class Blind(Fixed):
    def find(self, rgb, min_score):
        return Detections([], [], [])

class Nameless(Fixed):
    class_names = ()

class Unfinished(Detector):
    class_names = ("car",)

class OutOfRange(Fixed):
    class_names = ("car",)

class Listing(Fixed):
    def find(self, rgb, min_score):
        return []
"""


@pytest.fixture
def source(tmp_path):
    (path := tmp_path / "own_detectors.py").write_text(SOURCE)
    return path


def test_a_class_is_named_by_its_file_or_its_module(source, monkeypatch):
    monkeypatch.syspath_prepend(source.parent)
    for name in (f"{source}:Fixed", "own_detectors:Fixed"):
        detector = Detector.load(name, threads=3)
        found = detector.detect(RGB)
        assert (detector.path, detector.threads) == (source, 3)
        assert found.boxes.tolist() == [[0, 0, 100, 50], [1, 2, 3, 4]]
        assert found.class_ids.tolist() == [1, 0]
    assert Detector.load(f"{source}:Blind").detect(RGB).boxes.shape == (0, 4)


def test_it_can_be_measured_like_yolo(source):
    for name, scores in (("Fixed", [0.9, 0.3, 0.1]), ("Blind", [])):
        candidates = Detector.load(f"{source}:{name}").candidates(RGB, 0.01)
        assert candidates.merged([[0, 1]]).select(0.01).scores.tolist() == pytest.approx(scores)


@pytest.mark.parametrize(
    ("options", "scores"),
    [
        ({"min_score": 0.05}, [0.9, 0.3, 0.1]),
        ({"min_score": 0.5}, [0.9]),
        ({"classes": ["car"]}, [0.3]),
        ({"classes": ["CAR, Traffic light"]}, [0.9, 0.3]),
        ({"classes": "car", "min_score": 0.05}, [0.3, 0.1]),
    ],
)
def test_the_floor_and_the_classes_filter(source, options, scores):
    assert Detector.load(f"{source}:Fixed", **options).detect(RGB).scores.tolist() == pytest.approx(scores)


def test_they_filter_yolo_too(tmp_path):
    rgb = np.zeros((384, 640, 3), np.uint8)
    rgb[:32, :32, 0], rgb[64:96, :32, 2] = 255, 90  # a sure car and a doubtful person
    tiny = write_tiny_detector(tmp_path / "tiny.onnx")
    for options, class_ids in [({}, [1, 0]), ({"min_score": 0.5}, [1]), ({"classes": ["person"]}, [0])]:
        assert Detector.load(tiny, **options).detect(rgb).class_ids.tolist() == class_ids


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("{}:Fixed", {"classes": ["lorry"]}, "no class lorry: it has Car, traffic light"),
        ("{}:Fixed", {"min_score": 25}, "between 0 and 1"),
        ("{}:Missing", {}, "no subclass"),
        ("{}:Detections", {}, "no subclass"),
        ("{}:Nameless", {}, "must set `class_names`"),
        ("{}:Unfinished", {}, "must implement `find`"),
        ("{}:OutOfRange", {}, "class id"),
        ("{}:Listing", {}, "gave a list"),
        ("{}.py:Fixed", {}, "cannot import"),
        ("no_such_module:Fixed", {}, "cannot import"),
    ],
)
def test_a_mistake_is_named(source, name, options, message):
    with pytest.raises((DetectorError, ValueError), match=message):
        Detector.load(name.format(source), **options).warm_up()
