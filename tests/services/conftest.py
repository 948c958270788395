import pytest

from roadcast.codec import Codec
from roadcast.perception import Detector
from tests.perception.tiny_detector import write_tiny_detector


@pytest.fixture(scope="session")
def codec():
    """The tests' own, to work out what a receiver ought to show."""
    return Codec.load()


@pytest.fixture(scope="session")
def detector_file(tmp_path_factory):
    return write_tiny_detector(tmp_path_factory.mktemp("detector") / "tiny.onnx")


@pytest.fixture
def detector(detector_file):
    return Detector.load(detector_file)
