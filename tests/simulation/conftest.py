import pytest

from roadcast.codec.profile import write_profile
from roadcast.simulation.codecs import profiled_codec
from tests.radio.conftest import profile  # noqa: F401


@pytest.fixture(scope="session")
def codec(profile):  # noqa: F811
    return profiled_codec(profile)


@pytest.fixture(scope="session")
def model(profile, tmp_path_factory):  # noqa: F811
    folder = tmp_path_factory.mktemp("model")
    write_profile(folder, profile)
    return folder
