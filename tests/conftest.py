import os
from pathlib import Path

import pytest

os.environ["ROADCAST_OFFLINE"] = "1"

SHARED = Path(__file__).resolve().parents[2] / "shared"


@pytest.fixture(scope="session")
def shared():
    """The folder of real frames, clips, traces and the detector, which the repository may not hold."""
    if not (SHARED / "data").is_dir():
        pytest.skip("needs the data folder ../shared")
    return SHARED
