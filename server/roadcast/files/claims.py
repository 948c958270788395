"""Keeps two processes from writing one output.

A writer holds a lock on its file, which ends with the process. Windows needs none for that, since it refuses
to remove or replace a file that is open.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

if sys.platform != "win32":
    import fcntl


def new_file(path: Path, overwrite: bool = False) -> BinaryIO:
    """Creates it, and keeps other writers off it until it is closed."""
    with sole_writer(path.parent):
        check_free(path, overwrite)
        path.unlink(missing_ok=True)
        file = path.open("xb")
        _lock(file)
    return file


def check_free(path: Path, overwrite: bool) -> None:
    """A file that is still being written gives way to nothing."""
    with suppress(FileNotFoundError), path.open("rb") as file:
        try:
            _lock(file, shared=True)
        except BlockingIOError:
            raise ValueError(f"{path} is being written by another process: choose another name") from None
        if not overwrite:
            raise ValueError(f"{path} exists: choose another name, or --overwrite")


@contextmanager
def sole_writer(folder: Path) -> Iterator[None]:
    """No other writer comes between a look at one of the folder's names and the taking of it."""
    with ExitStack() as stack:
        if sys.platform != "win32":
            descriptor = os.open(folder, os.O_RDONLY)
            stack.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield


def _lock(file: BinaryIO, *, shared: bool = False) -> None:
    """A writer waits out those who only look. They do not wait for it."""
    if sys.platform != "win32":
        fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB if shared else fcntl.LOCK_EX)
