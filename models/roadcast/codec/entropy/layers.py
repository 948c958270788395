"""A run through the quantizer, cut into the layers of a stream and read back from them."""

import struct
from collections.abc import Callable, Iterable

import numpy as np

from roadcast.codec.entropy.codeword_search import Floats
from roadcast.codec.entropy.quantizer import Run
from roadcast.codec.entropy.range_coder import Coder
from roadcast.codec.stream import (
    LAYER_OVERHEAD_BYTES,
    MAX_DEPTH,
    MAX_PAYLOAD_BYTES,
    Header,
    Stream,
    StreamError,
    write_stream,
)

DEFAULT_DEPTH = 4
LEAST_STREAM_BYTES = 32

_TAKES = struct.Struct(">H")
ONE_CODEWORD = _TAKES.pack(1)
"""A payload that any model decodes: with no bytes to read, every flag is set and every symbol is 0."""
_MOST_TAKES = 0xFFFF
_FRAME_BYTES = LAYER_OVERHEAD_BYTES + _TAKES.size
_MOST_CODED_BYTES = MAX_PAYLOAD_BYTES - _TAKES.size
_FULL_BYTES = 0.9 * _MOST_CODED_BYTES
_LEAST_ERROR = 1.0
"""Below this the networks' own rounding rules, and another layer could as well make the picture worse."""


def deepest(depth: int | None, max_bytes: int | None = None) -> int:
    """Check a caller's limits, and give the last layer that they allow."""
    if max_bytes is not None and not (_is_whole(max_bytes) and max_bytes >= LEAST_STREAM_BYTES):
        raise ValueError(
            f"max_bytes must be a whole number, at least {LEAST_STREAM_BYTES}, not {max_bytes!r}"
        )
    if depth is None:
        return DEFAULT_DEPTH if max_bytes is None else MAX_DEPTH
    if not (_is_whole(depth) and 1 <= depth <= MAX_DEPTH):
        raise ValueError(f"depth must be a whole number from 1 to {MAX_DEPTH}, not {depth!r}")
    return int(depth)


def _is_whole(number: object) -> bool:
    return isinstance(number, int | np.integer) and not isinstance(number, bool)


def layer_writer() -> Coder:
    """The caller puts its side information into the first layer's."""
    return Coder.writer(_MOST_CODED_BYTES)


def leaves_room(header: Header, coder: Coder, max_bytes: int | None) -> bool:
    """Whether the side information in `coder` leaves half of what is allowed to the codewords."""
    return 2 * coder.position <= _room(header.size_bytes + _FRAME_BYTES, max_bytes)


def _room(used: int, max_bytes: int | None) -> int:
    return _MOST_CODED_BYTES if max_bytes is None else min(int(max_bytes) - used, _MOST_CODED_BYTES)


def write_layers(
    header: Header,
    coder: Coder,
    run: Run,
    targets: Iterable[Floats | None],
    max_bytes: int | None,
    least_bytes: float = 0,
    improves: Callable[[], bool] = lambda: True,
) -> bytes:
    """A layer for each target: the stream's size at which it ends, by pass; or None for one whole pass.

    Codewords that do not pass `improves` leave their layer empty, and wait for the next layer's to join them.
    """
    payloads: list[bytes] = []
    used, takes = header.size_bytes, 0
    for target in targets:
        used += _FRAME_BYTES
        room, more = _room(used, max_bytes), 0
        if target is None:
            more = run.advance(coder, len(run.tokens.values))
        elif not payloads or run.error_left() >= _LEAST_ERROR:
            enough = np.minimum(np.maximum(target - used, coder.position + least_bytes), _FULL_BYTES)
            enough[enough > room - 2 * _FRAME_BYTES] = room  # no further layer would fit, so fill this one
            more = run.advance(coder, _MOST_TAKES - takes, enough, room)
        takes += more
        if payloads and (room < 0 or (run.out_of_room and not takes)):
            break
        if (more and improves()) or not payloads:
            coded = coder.finish()
            used += len(coded)
            payloads.append(_TAKES.pack(takes) + coded)
            coder, takes = layer_writer(), 0
        else:
            payloads.append(_TAKES.pack(0))
    return write_stream(header, payloads)


def layer_reader(stream: Stream, layer: int = 0) -> Coder:
    """The caller reads its side information from the first layer's."""
    if len(stream.payloads[layer]) < _TAKES.size:
        raise StreamError(f"layer {layer + 1} is too short to hold its count of codewords")
    return Coder.reader(stream.payloads[layer][_TAKES.size :])


def read_layers(stream: Stream, coder: Coder, run: Run) -> Run:
    for layer, payload in enumerate(stream.payloads):
        coder = layer_reader(stream, layer) if layer else coder
        (takes,) = _TAKES.unpack_from(payload)
        if run.advance(coder, takes) != takes:
            raise StreamError(f"layer {layer + 1} claims more codewords than its passes hold")
    return run
