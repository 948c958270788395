"""Decompression that gives all that comes before a cut or a fault."""

import bz2
import io
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any, BinaryIO

import lz4.frame
import zstandard

ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_READERS: dict[str, Callable[[BinaryIO], Any]] = {
    "zstd": lambda file: zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True),
    "lz4": lz4.frame.open,
    "bz2": bz2.open,
}
_BLOCK_BYTES = 1 << 16
_MOST_BLOCKS = (1 << 30) // _BLOCK_BYTES
"""A gigabyte, against a few bytes that claim to be endless. Recorders write chunks of about a megabyte."""


def decompressed_blocks(compression: str, file: BinaryIO) -> Iterator[bytes]:
    """The caller tells from the content whether these are all."""
    # As the three libraries report a cut or damage.
    with suppress(EOFError, OSError, RuntimeError, zstandard.ZstdError):
        yield from iter(partial(_READERS[compression](file).read1, _BLOCK_BYTES), b"")


def decompressed(compression: str, data: bytes) -> bytes:
    """Raises `KeyError` for an unknown kind of compression."""
    if compression in ("", "none"):
        return data
    return b"".join(islice(decompressed_blocks(compression, io.BytesIO(data)), _MOST_BLOCKS))
