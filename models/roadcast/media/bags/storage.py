"""The messages of a bag: in one file or many, compressed or not, and past any damage."""

import heapq
import sqlite3
import tempfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path, PurePath

import yaml

from roadcast.media.bags import METADATA, is_ros2_file, mcap_file, ros1_file, sqlite_file
from roadcast.media.bags.compression import ZSTD_MAGIC, decompressed_blocks
from roadcast.media.bags.records import Channel, Message, StorageFile
from roadcast.media.pictures import list_files
from roadcast.media.timeline import MAX_GAP_S

_MOST_DISORDER_NS = MAX_GAP_S * 1e9
"""A log time that is further behind shows that the clock was set back, and sorting would be wrong."""
_MOST_WAITING_BYTES = 128 << 20
"""Of messages that wait to be sorted: 20 raw 1080p frames, and read in a fraction of a second."""


class Bag:
    def __init__(self, path: Path, resources: ExitStack) -> None:
        """`resources` closes it, and removes the files that it decompressed."""
        self._resources = resources
        self._files: dict[str, StorageFile] = {}
        self._faults: list[str] = []
        files = _storage_files(path) if path.is_dir() else [path]
        for file in files:
            try:
                self._files[file.name] = self._open(file)
            except (ValueError, OSError, sqlite3.DatabaseError) as error:
                self._faults.append(
                    f"{file.name} cannot be read ({getattr(error, 'strerror', None) or error})"
                )
        found = {file.name.removesuffix(".zstd") for file in files}
        self._faults += [f"{name} is missing" for name in _listed_files(path) if name not in found]

    @property
    def faults(self) -> list[str]:
        """Those met so far."""
        met = [
            f"{name} {' and '.join(sorted(file.faults))}" for name, file in self._files.items() if file.faults
        ]
        return self._faults + met

    def channels(self) -> dict[str, Channel]:
        """By topic, for each that has messages."""
        return {channel.topic: channel for file in self._files.values() for channel in file.channels()}

    def messages(self, topics: Collection[str]) -> Iterator[Message]:
        """In the order in which they were written."""
        return (message for file in self._files.values() for message in file.messages(topics))

    def _open(self, path: Path) -> StorageFile:
        with path.open("rb") as file:
            if file.peek().startswith(ZSTD_MAGIC):
                folder = self._resources.enter_context(tempfile.TemporaryDirectory())
                path = Path(folder, path.stem)
                with path.open("wb") as plain:
                    plain.writelines(decompressed_blocks("zstd", file))
        with path.open("rb") as file:
            start = file.peek()
        if start.startswith(mcap_file.MAGIC):
            return mcap_file.McapFile(path)
        if start.startswith(ros1_file.MAGIC):
            return ros1_file.Ros1File(path)
        if start.startswith(sqlite_file.MAGIC):
            return sqlite_file.SqliteFile(path, self._resources)
        raise ValueError("it begins as neither an MCAP file nor a ROS bag does" if start else "it is empty")


def _storage_files(folder: Path) -> list[Path]:
    """A recorder that is killed while it compresses a file leaves both, and the plain one is whole."""
    files = [file for file in list_files(folder) if file.parent == folder and is_ros2_file(file)]
    return [file for file in files if not (file.suffix == ".zstd" and file.with_suffix("") in files)]


def _listed_files(path: Path) -> list[str]:
    """By the bag's metadata, which is used for nothing else, and so may be absent or nonsense."""
    with suppress(OSError, yaml.YAMLError, ValueError, LookupError, TypeError):
        about = yaml.safe_load((path / METADATA).read_bytes())["rosbag2_bagfile_information"]
        listed = [PurePath(name) for name in about["relative_file_paths"]]
        return [each.name.removesuffix(".zstd") for each in listed if is_ros2_file(Path(each))]
    return []


def by_log_time(messages: Iterable[Message]) -> Iterator[Message]:
    """A recorder with several threads writes a little out of order, and so does a tool that merges bags."""
    waiting: list[tuple[int, int, Message]] = []
    size_bytes = last_ns = 0
    for number, message in enumerate(messages):
        set_back, last_ns = message.log_time_ns < last_ns - _MOST_DISORDER_NS, message.log_time_ns
        while waiting and (
            set_back or size_bytes > _MOST_WAITING_BYTES or waiting[0][0] < last_ns - _MOST_DISORDER_NS
        ):
            first = heapq.heappop(waiting)[2]
            size_bytes -= len(first.data)
            yield first
        heapq.heappush(waiting, (message.log_time_ns, number, message))
        size_bytes += len(message.data)
    yield from (message for _, _, message in sorted(waiting))
