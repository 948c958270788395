"""A run through the quantizer, cut into the payloads of a stream's layers and read back from them."""

import struct
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from roadcast.codec.quantizer import Run
from roadcast.codec.rangecoder import Coder
from roadcast.codec.search import Floats
from roadcast.codec.stream import HEADER_BYTES, LAYER_OVERHEAD_BYTES, MAX_PAYLOAD_BYTES, StreamError

_TAKES = struct.Struct(">H")
_MOST_TAKES = 0xFFFF
_FRAME_BYTES = LAYER_OVERHEAD_BYTES + _TAKES.size
_MOST_CODED_BYTES = MAX_PAYLOAD_BYTES - _TAKES.size

LEAST_STREAM_BYTES = 32


def first_coder() -> Coder:
    """For the first layer, into which the caller writes its side information."""
    return Coder.writer(_MOST_CODED_BYTES)


def write_layers(
    run: Run, coder: Coder, targets: Iterable[Floats | None], max_bytes: int | None
) -> Iterator[bytes]:
    """A layer for each target: the stream's size at which it ends, by pass; or None for one whole pass."""
    used = HEADER_BYTES
    for index, target in enumerate(targets):
        used += _FRAME_BYTES
        room = _MOST_CODED_BYTES if max_bytes is None else min(max_bytes - used, _MOST_CODED_BYTES)
        if target is None:
            takes = run.advance(coder, len(run.tokens.values))
        else:
            enough = np.minimum(target - used, 0.9 * _MOST_CODED_BYTES)
            takes = run.advance(coder, _MOST_TAKES, enough, room)
        coded = coder.finish() if takes or not index else b""
        if index and (len(coded) > room or (run.out_of_room and not takes)):
            return
        used += len(coded)
        yield _TAKES.pack(takes) + coded
        coder = first_coder()


def read_layers(payloads: Iterable[bytes], start: Callable[[Coder], Run]) -> Iterator[Run]:
    """The same run after each layer. `start` reads the side information at the head of the first."""
    run = None
    for layer, payload in enumerate(payloads, 1):
        if len(payload) < _TAKES.size:
            raise StreamError(f"layer {layer} is too short to hold its count of codewords")
        (takes,) = _TAKES.unpack_from(payload)
        coder = Coder.reader(payload[_TAKES.size :])
        run = run or start(coder)
        if run.advance(coder, takes) != takes:
            raise StreamError(f"layer {layer} claims more codewords than its passes hold")
        yield run
