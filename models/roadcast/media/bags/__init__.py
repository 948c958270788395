"""Camera topics of MCAP files and ROS bags. Reading them needs the `bags` extra; this module does not."""

from pathlib import Path

_SUFFIXES = (".mcap", ".db3", ".bag", ".bag.active")


def is_bag(path: Path) -> bool:
    """A file, or the folder that ROS 2 writes."""
    if path.is_dir():
        return (path / "metadata.yaml").is_file() and any(
            suffix in file.suffixes for file in path.iterdir() for suffix in (".mcap", ".db3")
        )
    return path.name.lower().endswith(_SUFFIXES)
