"""The stream's container: a header, then layers that each carry their own length and checksum.

The first d layers of a stream are, byte for byte, the depth-d stream.
docs/reference/stream-format.md has the layout.
"""

import struct
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce
from operator import xor

BASE_DEPTH = 16
"""The layers up to this one code the working picture. Those after it add detail at full size."""
MAX_DEPTH = 24
MAX_SIDE = 16384
MAX_PIXELS = 8192 * 4320
MAX_DETAIL_PIXELS = 4096 * 3072
"""A larger picture's detail layers are empty."""
MAX_PAYLOAD_BYTES, MAX_DETAIL_PAYLOAD_BYTES = 0xFFFF, 0x1FFFFF
FORMAT_VERSION = 3

_MAGIC = 0xCA
_HEADER = struct.Struct(">BB3sBHH")
_CHECKSUM = struct.Struct(">I")
_PREDICTED, _ALIGNED_TO_64 = 2, 8
_FLAGS = {
    "half_size": 1,
    "disposable": 4,
    "has_spots": 16,
    "has_tints": 32,
    "welcome": 64,
    "has_refresh": 128,
}
"""The others, by their names in `Header`."""
_KNOWN_FLAGS = {1: 3, 2: 31, 3: 255}
"""By format version."""

LAYER_OVERHEAD_BYTES = 3 + _CHECKSUM.size
"""A detail layer's is one more."""
MAX_STREAM_BYTES = (
    _HEADER.size
    + _CHECKSUM.size
    + BASE_DEPTH * (LAYER_OVERHEAD_BYTES + MAX_PAYLOAD_BYTES)
    + (MAX_DEPTH - BASE_DEPTH) * (LAYER_OVERHEAD_BYTES + 1 + MAX_DETAIL_PAYLOAD_BYTES)
)


class StreamError(ValueError):
    """The bytes cannot be decoded; the message says why."""


class MissingReferenceError(StreamError):
    """The frame is sound, but is predicted from one that the decoder never had or no longer holds."""


@dataclass(frozen=True)
class Header:
    model_id: str
    """Six hexadecimal digits that name the networks and tables which wrote the stream."""
    width: int
    height: int
    half_size: bool = False
    """The picture was halved before coding."""
    reference: int | None = None
    """For a predicted frame, the last checksum of the earlier stream that it starts from."""
    disposable: bool = False
    """A non-reference frame: nothing is predicted from it, so neither end keeps it."""
    alignment: int = 32
    """The working picture is padded to multiples of this: 32 or 64."""
    has_spots: bool = False
    """The first layer lists spots, whose colour the decoder upholds."""
    has_tints: bool = False
    """A still's first layer gives the mean colour of each block."""
    welcome: bool = False
    """A predicted frame that a decoder can also start from, without the reference."""
    has_refresh: bool = False
    """A predicted frame's first layer has a part for decoders that started so."""
    version: int = FORMAT_VERSION

    @property
    def predicted(self) -> bool:
        return self.reference is not None

    @property
    def size_bytes(self) -> int:
        return _HEADER.size + _CHECKSUM.size * self.predicted


@dataclass(frozen=True)
class Stream:
    """The whole, checked layers of a stream."""

    header: Header
    payloads: tuple[bytes, ...]
    layer_ends: tuple[int, ...]
    """`data[:layer_ends[d - 1]]` is the depth-d stream."""
    checksums: tuple[int, ...]
    """Each covers all that comes before it, so a predicted frame names its reference by one."""

    @property
    def depth(self) -> int:
        return len(self.payloads)

    def cut(self, depth: int) -> "Stream":
        return Stream(self.header, self.payloads[:depth], self.layer_ends[:depth], self.checksums[:depth])


def size_fault(width: int, height: int) -> str | None:
    """Why a picture of this size is refused, or None."""
    if min(width, height) < 1:
        return f"a {width}x{height} picture is empty"
    if max(width, height) > MAX_SIDE or width * height > MAX_PIXELS:
        return f"a {width}x{height} picture is over the limit of {MAX_SIDE} a side and {MAX_PIXELS:,} pixels"
    return None


def count_bytes(layer: int) -> int:
    """The size of a layer's length, and of its count of codewords. Layers count from 1."""
    return 2 if layer <= BASE_DEPTH else 3


def write_stream(header: Header, payloads: Iterable[bytes]) -> bytes:
    flags = _PREDICTED * header.predicted | _ALIGNED_TO_64 * (header.alignment == 64)
    flags |= sum(flag for name, flag in _FLAGS.items() if getattr(header, name))
    model_id = bytes.fromhex(header.model_id)
    parts = [_HEADER.pack(_MAGIC, header.version, model_id, flags, header.width, header.height)]
    if header.reference is not None:
        parts.append(_CHECKSUM.pack(header.reference))
    checksum = zlib.crc32(b"".join(parts))
    for layer, payload in enumerate(payloads, 1):
        checksum = zlib.crc32(payload, checksum)
        length = len(payload).to_bytes(count_bytes(layer), "big")
        parts += [length, bytes([_length_check(length)]), payload, _CHECKSUM.pack(checksum)]
    return b"".join(parts)


def read_stream(data: bytes, depth: int | None = None) -> Stream:
    """Check and split `data`, up to `depth` layers. A last layer that is cut short is left out."""
    if not isinstance(data, bytes | bytearray | memoryview):
        raise StreamError(f"a stream must be bytes, not {type(data).__name__}")
    if not data:
        raise StreamError("the stream is empty")
    if data[0] != _MAGIC:
        raise StreamError("not a roadcast stream: its first byte is wrong")
    if len(data) < _HEADER.size + _CHECKSUM.size:
        raise StreamError("the stream is cut short inside its header")
    _, version, model_id, flags, width, height = _HEADER.unpack_from(data)
    if version not in _KNOWN_FLAGS:
        raise StreamError(
            f"the stream has format version {version}; this release reads 1 to {FORMAT_VERSION}"
        )
    if fault := size_fault(width, height):
        raise StreamError(f"the stream's header is refused: {fault}")
    if flags & ~_KNOWN_FLAGS[version]:
        raise StreamError(f"the stream's header has unknown flags {flags:#04x}")

    reference = _CHECKSUM.unpack_from(data, _HEADER.size)[0] if flags & _PREDICTED else None
    named = {name: bool(flags & flag) for name, flag in _FLAGS.items()}
    alignment = 64 if flags & _ALIGNED_TO_64 else 32
    header = Header(
        model_id.hex(), width, height, reference=reference, alignment=alignment, version=version, **named
    )

    payloads: list[bytes] = []
    ends: list[int] = []
    checksums: list[int] = []
    checksum = zlib.crc32(data[: header.size_bytes])
    position = header.size_bytes
    while position < len(data) and len(payloads) != depth:
        layer = len(payloads) + 1
        if layer > MAX_DEPTH:
            raise StreamError(f"the stream goes on after layer {MAX_DEPTH}")
        start = position + count_bytes(layer) + 1
        if start > len(data):
            break
        length = int.from_bytes(data[position : start - 1], "big")
        if data[start - 1] != _length_check(data[position : start - 1]) or length > MAX_DETAIL_PAYLOAD_BYTES:
            raise StreamError(f"the length of layer {layer} is damaged")
        position = start + length + _CHECKSUM.size
        if position > len(data):
            break
        payload = bytes(data[start : start + length])
        checksum = zlib.crc32(payload, checksum)
        if _CHECKSUM.unpack_from(data, start + length)[0] != checksum:
            raise StreamError(f"layer {layer} is damaged: its checksum does not match")
        payloads.append(payload)
        ends.append(position)
        checksums.append(checksum)
    if not payloads:
        raise StreamError("the stream is cut short inside its first layer")
    return Stream(header, tuple(payloads), tuple(ends), tuple(checksums))


def _length_check(length: bytes) -> int:
    """Without this byte, a damaged length would pass for a stream that was cut short."""
    return reduce(xor, length, 0xA5)
