"""Camera topics of MCAP files and ROS bags. Reading them needs the `bags` extra; this module does not."""

import re
from pathlib import Path

METADATA = "metadata.yaml"
_SQLITE_SIDE_FILES = (".db3-wal", ".db3-shm", ".db3-journal")


def is_bag(path: Path) -> bool:
    """A file, or the folder that ROS 2 writes."""
    if not path.is_dir():
        return is_ros2_file(path) or path.name.lower().endswith((".bag", ".bag.active"))
    files = [
        file
        for file in path.iterdir()
        if not (file.name.startswith(".") or file.name.endswith(_SQLITE_SIDE_FILES))
    ]
    if (path / METADATA).is_file():
        return any(map(is_ros2_file, files))
    # A recorder that is killed writes no metadata, but it has named its files after their folder.
    own_name = re.compile(rf"{re.escape(path.resolve().name)}(_\d+)?\.(mcap|db3)(\.zstd)?")
    return bool(files) and all(own_name.fullmatch(file.name) for file in files)


def is_ros2_file(path: Path) -> bool:
    return path.name.lower().removesuffix(".zstd").endswith((".mcap", ".db3"))
