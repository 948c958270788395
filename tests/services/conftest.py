import pytest

from roadcast.perception import Detector
from tests.perception.tiny_detector import write_tiny_detector
from tests.services.rig import shared_codec


@pytest.fixture(scope="session")
def codec():
    return shared_codec()


@pytest.fixture(scope="session")
def detector_file(tmp_path_factory):
    return write_tiny_detector(tmp_path_factory.mktemp("detector") / "tiny.onnx")


@pytest.fixture
def detector(detector_file):
    return Detector.load(detector_file)
