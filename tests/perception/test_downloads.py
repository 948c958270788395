import hashlib
import threading
from dataclasses import replace
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from roadcast.perception.downloads import Download, DownloadError, fetch


@pytest.fixture
def download(tmp_path, monkeypatch):
    monkeypatch.setenv("ROADCAST_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("ROADCAST_OFFLINE", "0")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (tmp_path / "a.bin").write_bytes(b"weights")
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        url = f"http://127.0.0.1:{server.server_port}/a.bin"
        yield Download("a.bin", url, hashlib.sha256(b"weights").hexdigest())
        server.shutdown()


def test_a_damaged_copy_is_replaced_and_a_good_one_needs_no_server(download, tmp_path):
    fetch(download).write_bytes(b"damaged")
    assert fetch(download).read_bytes() == b"weights"
    (tmp_path / "a.bin").unlink()
    assert fetch(download).read_bytes() == b"weights"


def test_a_wrong_or_failed_download_leaves_nothing(download, tmp_path):
    with pytest.raises(DownloadError, match="checksum"):
        fetch(replace(download, sha256="0" * 64))
    with pytest.raises(DownloadError, match="cannot download"):
        fetch(replace(download, url=download.url + ".gone"))
    assert not list((tmp_path / "cache").iterdir())


def test_offline_never_downloads(download, monkeypatch):
    monkeypatch.setenv("ROADCAST_OFFLINE", "1")
    with pytest.raises(DownloadError, match="ROADCAST_OFFLINE"):
        fetch(download)
