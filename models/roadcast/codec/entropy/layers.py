"""A picture's codewords, cut into the layers of a stream and read back from them."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from roadcast.codec.entropy.codeword_search import Floats
from roadcast.codec.entropy.quantizer import RvqCoding
from roadcast.codec.entropy.range_coder import Coder
from roadcast.codec.sizes import LEAST_STREAM_BYTES
from roadcast.codec.stream import (
    BASE_DEPTH,
    LAYER_OVERHEAD_BYTES,
    MAX_DEPTH,
    MAX_DETAIL_PAYLOAD_BYTES,
    MAX_PAYLOAD_BYTES,
    StreamError,
    count_bytes,
)

DEFAULT_DEPTH = 4

ONE_CODEWORD = b"\0\1"
"""A payload that any model decodes: with no bytes to read, every flag is set and every symbol is 0."""
_FULLEST = 0.9
"""The share of its limit that a layer aims at, at most. A layer that hits the limit is the last."""
_LEAST_ERROR = 1.0
"""A mean squared error. Below it rounding rules, and another layer could as well make the picture worse."""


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


def layer_writer(layer: int = 1) -> Coder:
    """The caller puts its side information into the first layer's."""
    return Coder.writer(_most_coded_bytes(layer))


def leaves_room(used: int, coder: Coder, max_bytes: int | None, share: float = 0.5) -> bool:
    """Whether the side information in `coder` takes at most `share` of what `used` bytes leave."""
    return coder.position <= share * _room(1, used + framing_bytes(1), max_bytes)


def framing_bytes(layer: int) -> int:
    """What a layer takes besides its range-coded bytes."""
    return LAYER_OVERHEAD_BYTES - 2 + 2 * count_bytes(layer)


def _most_coded_bytes(layer: int) -> int:
    """The first detail layer also names its model, in three bytes."""
    return MAX_PAYLOAD_BYTES - 2 if layer <= BASE_DEPTH else MAX_DETAIL_PAYLOAD_BYTES - 6


def _room(layer: int, used: int, max_bytes: int | None) -> int:
    return (
        _most_coded_bytes(layer)
        if max_bytes is None
        else min(int(max_bytes) - used, _most_coded_bytes(layer))
    )


def write_layers(
    used: int,
    coder: Coder,
    coding: RvqCoding,
    targets: Iterable[Floats | None],
    max_bytes: int | None,
    *,
    first_layer: int = 1,
    least_bytes: float = 0,
    improves: Callable[[], bool] = lambda: True,
) -> list[bytes]:
    """A payload for each target: the stream's size at which it ends, by pass; or None for one whole pass.

    `used` bytes of the stream come before them. Codewords that do not pass `improves` leave their layer
    empty, and wait for the next layer's to join them.
    """
    payloads: list[bytes] = []
    count = 0
    for layer, target in enumerate(targets, first_layer):
        count_size, framing = count_bytes(layer), framing_bytes(layer)
        used += framing
        room, more = _room(layer, used, max_bytes), 0
        if target is None:
            more = coding.advance(coder, len(coding.tokens.coded))
        elif not payloads or coding.error_left() >= _LEAST_ERROR:
            enough = np.clip(target - used, coder.position + least_bytes, _FULLEST * len(coder.buffer))
            enough[enough > room - 2 * framing] = room  # no further layer would fit, so fill this one
            more = coding.advance(coder, 256**count_size - 1 - count, enough.astype(np.float32), room)
        count += more
        if payloads and (room < 0 or (coding.out_of_room and not count)):
            break
        if (more and improves()) or not payloads:
            coded = coder.finish()
            used += len(coded)
            payloads.append(count.to_bytes(count_size, "big") + coded)
            coder, count = layer_writer(layer + 1), 0
        else:
            payloads.append(bytes(count_size))
    return payloads


def layer_reader(payload: bytes, layer: int = 1) -> Coder:
    """The caller reads its side information from the first layer's."""
    if len(payload) < count_bytes(layer):
        raise StreamError(f"layer {layer} is too short to hold its count of codewords")
    return Coder.reader(payload[count_bytes(layer) :])


def read_layers(
    payloads: Sequence[bytes], coder: Coder, coding: RvqCoding, first_layer: int = 1
) -> RvqCoding:
    """`coder` has read the first payload's side information."""
    for layer, payload in enumerate(payloads, first_layer):
        coder = coder if layer == first_layer else layer_reader(payload, layer)
        count = int.from_bytes(payload[: count_bytes(layer)], "big")
        if coding.advance(coder, count) != count:
            raise StreamError(f"layer {layer} claims more codewords than its passes hold")
    return coding
