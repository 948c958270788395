"""Where cached files lie, also for a user who can write neither to the install nor to a home."""

import os
import stat
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import platformdirs


def cache_folders() -> list[Path]:
    """Every folder that may hold cached files, the preferred one first. Some may be missing or read-only."""
    folders = [Path(os.environ.get("ROADCAST_CACHE") or user_cache_folder())]
    with suppress(OSError):
        folders.append(_private_temporary_folder())
    return folders


def user_cache_folder() -> Path:
    return platformdirs.user_cache_path("roadcast")


def cache_folder() -> Path:
    """The folder to write to."""
    return first_writable(cache_folders())


def first_writable(folders: list[Path]) -> Path:
    """Creates it if need be."""
    for folder in folders:
        with suppress(OSError):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
            return folder
    tried = ", ".join(map(str, folders))
    raise PermissionError(f"cannot write to a cache folder ({tried}): name one with ROADCAST_CACHE")


def _private_temporary_folder() -> Path:
    """Cached code is run, so the folder must not be one that another user could have filled."""
    if sys.platform == "win32":  # each user has a temporary folder of their own
        return Path(tempfile.gettempdir(), "roadcast")
    folder = Path(tempfile.gettempdir(), f"roadcast-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    status = folder.lstat()
    if status.st_uid != os.getuid() or not stat.S_ISDIR(status.st_mode) or status.st_mode & 0o022:
        raise PermissionError(f"others can write to {folder}")
    return folder
