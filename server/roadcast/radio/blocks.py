"""Transport blocks, and cutting a layered stream into them."""

import struct
from collections.abc import Sequence
from typing import NamedTuple

from typing_extensions import Self

from roadcast.radio.limits import MAX_FRAME_BYTES

_HEADER = struct.Struct(">IHHBI")
_RADIO_CRC_BYTES = 3
BLOCK_OVERHEAD_BYTES = _HEADER.size + _RADIO_CRC_BYTES
MAX_BLOCKS = 0xFFFF


class BlockError(ValueError):
    """A block is malformed, or contradicts the others of its frame."""


class TransportBlock(NamedTuple):
    frame_id: int
    """32 bits, unique among the frames of all streams on the link."""
    number: int
    total: int
    depth: int
    """The depth that this block and all before it make whole, 0 for none."""
    whole_bytes: int
    """The length of the stream at that depth."""
    payload: bytes

    def to_bytes(self) -> bytes:
        return _HEADER.pack(*self[:-1]) + self.payload

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        if len(data) <= _HEADER.size:
            raise BlockError(f"a block of {len(data)} bytes has no payload")
        return cls._make((*_HEADER.unpack_from(data), data[_HEADER.size :]))


class Layer(NamedTuple):
    """How one layer is sent. A stream that is not layered is a single one, of its own depth."""

    depth: int
    end_bytes: int
    mcs: int
    audience: int
    """NACKs are honoured from this many of the strongest receivers."""
    due_ms: float
    """How long before the deadline it must arrive, to be decoded in time."""


def cut_blocks(
    frame_id: int, data: bytes, layers: Sequence[Layer], payload_bytes: Sequence[int]
) -> tuple[list[TransportBlock], list[int]]:
    """The blocks, and for each the index of the layer that it starts in, whose MCS it takes.

    Layers share blocks, so only the last block of a frame has unused room.
    """
    end = layers[-1].end_bytes
    if not 0 < end <= min(len(data), MAX_FRAME_BYTES):
        raise ValueError(f"cannot send {end:,} bytes of a {len(data):,}-byte stream; the limit is 4 MiB")
    spans = []
    owners = []
    start = current = depth = whole_bytes = 0
    while start < end:
        owners.append(current)
        stop = min(start + payload_bytes[layers[current].mcs], end)
        while current < len(layers) and layers[current].end_bytes <= stop:
            depth, whole_bytes = layers[current][:2]
            current += 1
        spans.append((depth, whole_bytes, data[start:stop]))
        start = stop
    if len(spans) > MAX_BLOCKS:
        raise ValueError(f"the frame needs {len(spans):,} blocks; the limit is {MAX_BLOCKS:,}")
    return [TransportBlock(frame_id, number, len(spans), *span) for number, span in enumerate(spans)], owners
