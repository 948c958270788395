"""The stream's container: a header, then layers that each carry their own length and checksum.

The first d layers of a stream are, byte for byte, the depth-d stream. docs/stream-format.md has the layout.
"""

import struct
import zlib
from collections.abc import Iterable
from dataclasses import dataclass

MAX_DEPTH = 16
MAX_SIDE = 16384
MAX_PIXELS = 8192 * 4320
MAX_PAYLOAD_BYTES = 0xFFFF
FORMAT_VERSION = 1

_MAGIC = 0xCA
_HEADER = struct.Struct(">BB3sBHH")
_LENGTH = struct.Struct(">HB")
_CHECKSUM = struct.Struct(">I")
_HALF_SIZE, _PREDICTED, _DISPOSABLE = 1, 2, 4

LAYER_OVERHEAD_BYTES = _LENGTH.size + _CHECKSUM.size
MAX_STREAM_BYTES = _HEADER.size + _CHECKSUM.size + MAX_DEPTH * (LAYER_OVERHEAD_BYTES + MAX_PAYLOAD_BYTES)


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


def write_stream(header: Header, payloads: Iterable[bytes]) -> bytes:
    flags = _HALF_SIZE * header.half_size | _PREDICTED * header.predicted | _DISPOSABLE * header.disposable
    model_id = bytes.fromhex(header.model_id)
    parts = [_HEADER.pack(_MAGIC, FORMAT_VERSION, model_id, flags, header.width, header.height)]
    if header.reference is not None:
        parts.append(_CHECKSUM.pack(header.reference))
    checksum = zlib.crc32(b"".join(parts))
    for payload in payloads:
        checksum = zlib.crc32(payload, checksum)
        parts += [_LENGTH.pack(len(payload), _length_check(len(payload))), payload, _CHECKSUM.pack(checksum)]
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
    if version != FORMAT_VERSION:
        raise StreamError(f"the stream has format version {version}; this release reads {FORMAT_VERSION}")
    if fault := size_fault(width, height):
        raise StreamError(f"the stream's header is refused: {fault}")
    if flags & ~(_HALF_SIZE | _PREDICTED | _DISPOSABLE):
        raise StreamError(f"the stream's header has unknown flags {flags:#04x}")

    reference = _CHECKSUM.unpack_from(data, _HEADER.size)[0] if flags & _PREDICTED else None
    header = Header(
        model_id.hex(), width, height, bool(flags & _HALF_SIZE), reference, bool(flags & _DISPOSABLE)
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
        if position + _LENGTH.size > len(data):
            break
        length, check = _LENGTH.unpack_from(data, position)
        if check != _length_check(length):
            raise StreamError(f"the length of layer {layer} is damaged")
        start = position + _LENGTH.size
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


def _length_check(length: int) -> int:
    """Without this byte, a damaged length would pass for a stream that was cut short."""
    return (length >> 8 ^ length ^ 0xA5) & 0xFF
