import os
import re
import socket
from pathlib import Path

import pytest

os.environ["ROADCAST_OFFLINE"] = "1"

TESTS = Path(__file__).resolve().parent
SHARED = TESTS.parents[1] / "shared"


def needs_torch(path):
    """Tests of training, and every file of tests that imports torch at its top."""
    if path.is_relative_to(TESTS / "training"):
        return True
    return path.suffix == ".py" and bool(re.search(r"^(import|from) torch", path.read_text("utf-8"), re.M))


def pytest_ignore_collect(collection_path, config):
    """The quick tests run where torch is not installed, so they may not even import those files."""
    return ("not slow" in config.option.markexpr and needs_torch(collection_path)) or None


def pytest_itemcollected(item):
    if needs_torch(item.path):
        item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session")
def shared():
    """The folder of real frames, clips, traces and the detector, which the repository may not hold."""
    if not (SHARED / "data").is_dir():
        pytest.skip("needs the data folder ../shared")
    return SHARED


@pytest.fixture
def loopback_group(monkeypatch):
    """A multicast group that is joined on no interface but loopback."""
    monkeypatch.setattr("roadcast.transport.group_sockets.multicast_hosts", list)
    with socket.socket(type=socket.SOCK_DGRAM) as free:
        free.bind(("127.0.0.1", 0))
        return "239.255.82.67", free.getsockname()[1]
