"""Passes pixels between a caller and a service on one Linux machine, while gRPC carries the rest.

The caller owns an anonymous file in memory, and names it in the call's metadata. The file starts with a
random key, which the caller must also state, so nobody can point a service at memory that is not their own.
Both ends copy in and out, and neither maps the file, so neither can crash the other by shrinking it.
"""

import os
import re
import secrets
import sys
import weakref

from roadcast.client.connection import MAX_MESSAGE_BYTES

METADATA_KEY = "roadcast-shared-memory"
MIN_BYTES = 2**16
"""Below this, gRPC's own copies cost no more."""

_NAME = "roadcast-pixels"
_KEY_BYTES = 16
_LENGTH_BYTES = 8
_DATA_OFFSET = 4096
"""The key and the length have the first page to themselves."""


class SharedBuffer:
    """Holds one picture at a time."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self.close = weakref.finalize(self, os.close, descriptor)

    @classmethod
    def create(cls) -> "SharedBuffer | None":
        """None where the system has no such memory."""
        if sys.platform != "linux" or not hasattr(os, "memfd_create"):
            return None
        buffer = cls(os.memfd_create(_NAME))
        os.pwrite(buffer._descriptor, secrets.token_bytes(_KEY_BYTES), 0)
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
        except OSError:
            return None
        return buffer if secrets.compare_digest(buffer._key(), named[3]) else None

    @property
    def metadata(self) -> tuple[tuple[str, str], ...]:
        return ((METADATA_KEY, f"{os.getpid()}/{self._descriptor}/{self._key()}"),)

    def write(self, data: bytes | memoryview) -> None:
        written = os.pwrite(self._descriptor, data, _DATA_OFFSET)
        os.pwrite(self._descriptor, written.to_bytes(_LENGTH_BYTES, "little"), _KEY_BYTES)

    def read(self) -> bytes:
        length = int.from_bytes(os.pread(self._descriptor, _LENGTH_BYTES, _KEY_BYTES), "little")
        return os.pread(self._descriptor, min(length, MAX_MESSAGE_BYTES), _DATA_OFFSET)

    def _key(self) -> str:
        return os.pread(self._descriptor, _KEY_BYTES, 0).hex()
