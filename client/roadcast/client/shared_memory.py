"""Passes pixels between a caller and a service on one Linux machine, while gRPC carries the rest.

The caller owns an anonymous file in memory, and names it in the call's metadata. The file starts with a
random key, which the caller must also state, so nobody can point a service at memory that is not their own.
Its size is sealed, so neither end can crash the other by shrinking it. Each end copies in or out, which
takes a quarter of a millisecond for 720p and leaves no picture at the mercy of the other process.
"""

import mmap
import os
import re
import secrets
import sys
import weakref

from roadcast.client.connection import MAX_MESSAGE_BYTES

if sys.platform == "linux":
    import fcntl

METADATA_KEY = "roadcast-shared-memory"
MIN_BYTES = 2**16
"""Below this, gRPC's own copies cost no more."""

_NAME = "roadcast-pixels"
_KEY, _LENGTH = slice(0, 16), slice(16, 24)
_DATA_OFFSET = 4096
"""The key and the length have the first page to themselves."""
_FILE_BYTES = _DATA_OFFSET + MAX_MESSAGE_BYTES
"""Only the pages that a picture has touched take memory."""
_ADD_SEALS, _GET_SEALS, _SEAL_SHRINK = 1033, 1034, 2
"""From <linux/fcntl.h>. A Python that was built on old headers, as conda-forge's is, lacks their names."""


class SharedBuffer:
    """Holds one picture at a time."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        weakref.finalize(self, os.close, descriptor)
        self._memory = mmap.mmap(descriptor, _FILE_BYTES)

    @classmethod
    def create(cls) -> "SharedBuffer | None":
        """None where the system has no such memory, or refuses it."""
        if sys.platform != "linux" or not hasattr(os, "memfd_create"):
            return None
        try:
            with os.fdopen(os.memfd_create(_NAME, os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING), "r+b") as file:
                file.truncate(_FILE_BYTES)
                fcntl.fcntl(file, _ADD_SEALS, _SEAL_SHRINK)
                buffer = cls(os.dup(file.fileno()))
        except OSError:
            return None
        buffer._memory[_KEY] = secrets.token_bytes(_KEY.stop)
        return buffer

    @classmethod
    def attach(cls, handle: str) -> "SharedBuffer | None":
        """The buffer that a caller named, or None if it is another user's, container's or machine's."""
        named = re.fullmatch(r"(\d{1,10})/(\d{1,10})/([0-9a-f]+)", handle, re.ASCII)
        if sys.platform != "linux" or not named:
            return None
        try:
            # O_PATH opens nothing, so a device or a pipe is turned away before it can be disturbed.
            link = os.open(f"/proc/{named[1]}/fd/{named[2]}", os.O_PATH)
            try:
                if os.readlink(f"/proc/self/fd/{link}") != f"/memfd:{_NAME} (deleted)":  # noqa: PTH115
                    return None
                buffer = cls(os.open(f"/proc/self/fd/{link}", os.O_RDWR | os.O_NONBLOCK))
            finally:
                os.close(link)
            sealed = fcntl.fcntl(buffer._descriptor, _GET_SEALS) & _SEAL_SHRINK
            whole = sealed and os.fstat(buffer._descriptor).st_size >= _FILE_BYTES
        except (OSError, ValueError):
            return None
        return buffer if whole and secrets.compare_digest(buffer._memory[_KEY].hex(), named[3]) else None

    @property
    def metadata(self) -> tuple[tuple[str, str], ...]:
        return ((METADATA_KEY, f"{os.getpid()}/{self._descriptor}/{self._memory[_KEY].hex()}"),)

    def write(self, data: bytes | memoryview) -> None:
        self._memory[_DATA_OFFSET : _DATA_OFFSET + len(data)] = data
        self._memory[_LENGTH] = len(data).to_bytes(_LENGTH.stop - _LENGTH.start, "little")

    def read(self) -> bytes:
        return self._memory[_DATA_OFFSET : _DATA_OFFSET + int.from_bytes(self._memory[_LENGTH], "little")]
