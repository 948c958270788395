"""Files fetched on first use, checked against their hash and cached."""

import os
from dataclasses import dataclass
from pathlib import Path

import pooch

from roadcast.cache.folders import cache_folder, cache_folders

_TIMEOUT_S = 10


class DownloadError(OSError):
    """The file is not in the cache and cannot be fetched."""


@dataclass(frozen=True)
class Download:
    name: str
    url: str
    sha256: str


YOLOV8N = Download(
    "yolov8n.onnx",
    "https://github.com/ultralytics/assets/releases/download/v8.4.0/yolov8n.onnx",
    "b2bc52f40e8e1c532427d5bde3575a5d5b571b739fab2c6df443733ed1589cbd",
)
HIGHWAY_CLIP = Download(
    "highway-720p.mp4",
    "https://raw.githubusercontent.com/udacity/CarND-Vehicle-Detection/"
    "66d678b186f4e70bbb283b52e1ae36d4187f2ff9/test_video.mp4",
    "6d809d2bc58d837b2a7c53e6da5c75f4476dac64370c0adc245107b592853aa8",
)


def offline() -> bool:
    return os.environ.get("ROADCAST_OFFLINE", "").casefold() not in ("", "0", "false", "no", "off")


def fetch(download: Download) -> Path:
    """The cached file. A damaged copy is fetched again; a wrong download is never kept."""
    places = [folder / download.name for folder in cache_folders()]
    for path in places:
        if os.access(path, os.R_OK) and pooch.file_hash(str(path)) == download.sha256:
            return path
    remedy = f"save {download.url} as {places[0]}"
    if offline():
        raise DownloadError(f"{download.name} is not cached and ROADCAST_OFFLINE is set: {remedy}")
    try:
        path = cache_folder() / download.name
        downloader = pooch.HTTPDownloader(timeout=_TIMEOUT_S)
        pooch.retrieve(download.url, download.sha256, download.name, path.parent, downloader=downloader)
    except ValueError as error:
        raise DownloadError(f"the download of {download.name} has the wrong checksum: {remedy}") from error
    except OSError as error:
        raise DownloadError(f"cannot download {download.name} ({type(error).__name__}): {remedy}") from error
    return path
