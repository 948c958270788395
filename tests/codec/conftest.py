import pytest

from roadcast.codec import Codec
from roadcast.demo.scene import draw_road


@pytest.fixture(scope="session")
def codec():
    return Codec.load()


@pytest.fixture(scope="session")
def road():
    return draw_road(1.0)
