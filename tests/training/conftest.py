import logging

import pytest
from huggingface_hub import constants

from roadcast.training import autoencoding, linear_transform
from tests.training.drawn import write_scenes

logging.getLogger("torch.__trace").disabled = True  # hundreds of empty lines in a failure's report


@pytest.fixture(scope="module", autouse=True)
def quick_and_uncached(tmp_path_factory):
    """Fewer crops a step, a shorter fit of the laps, and none of the downloads that this machine may hold."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(autoencoding.AutoencodingStage, "batch_size", 1)
        patch.setattr(linear_transform, "_LAP_STEPS", 5)
        patch.setattr(constants, "HF_HUB_CACHE", str(tmp_path_factory.mktemp("hub")))
        patch.setenv("ROADCAST_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def pictures(tmp_path_factory):
    """A plain folder of few pictures, of mixed sizes, some smaller than a crop."""
    return write_scenes(tmp_path_factory.mktemp("pictures"), [(320, 192), (700, 500), (33, 47), (1, 1)])
