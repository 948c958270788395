"""A range coder on integers alone, so that a stream decodes alike on every machine.

Each function serves both directions: encoding, it writes the symbol it is given; decoding, it ignores
that symbol and returns the one it reads. A model is therefore walked by the same code at both ends.

The coder keeps an interval of a 48-bit number. A symbol that owns [3, 5) of a total of 8 narrows
[low, low + width) to [low + 3 * (width // 8), low + 5 * (width // 8)); whenever the width falls below
2**40, the top byte of `low` is settled but for a carry, and goes out.
"""

import numpy as np
from numpy.typing import NDArray

from roadcast.codec.jit import inlined, kernel

FLAG_TOTAL = 1 << 16

Bytes = NDArray[np.uint8]
State = tuple[int, int, int]
"""Low end (decoding: the stream's number less the low end), width, and position in the buffer."""

_BITS = 48
_TOP = 1 << _BITS
_BOTTOM = 1 << _BITS - 8


class Coder:
    """One run of bytes, being written or read."""

    def __init__(self, buffer: Bytes, state: State, decoding: bool) -> None:
        self.buffer = buffer
        self.state = state
        self.decoding = decoding

    @classmethod
    def writer(cls, capacity: int) -> "Coder":
        """Bytes past `capacity` are lost; `finish` then raises."""
        return cls(np.zeros(capacity, np.uint8), (0, _TOP, 0), decoding=False)

    @classmethod
    def reader(cls, data: bytes) -> "Coder":
        start = int.from_bytes(data[: _BITS // 8].ljust(_BITS // 8, b"\0"), "big")
        return cls(np.frombuffer(data, np.uint8).copy(), (start, _TOP, _BITS // 8), decoding=True)

    @property
    def position(self) -> int:
        return self.state[2]

    def copy(self) -> "Coder":
        return Coder(self.buffer.copy(), self.state, self.decoding)

    def finish(self) -> bytes:
        length = _flush(self.state, self.buffer)
        if length > len(self.buffer):
            raise OverflowError(f"the coder wrote {length} bytes into a buffer of {len(self.buffer)}")
        return self.buffer[:length].tobytes()


@inlined
def _narrow(decoding: bool, state: State, buffer: Bytes, start: int, width: int) -> State:
    low, _, position = state
    if decoding:
        low = min(low - start, width - 1)  # only a forged stream lies outside the interval
    else:
        low += start
        if low >= _TOP:
            low -= _TOP
            for earlier in range(min(position, len(buffer)) - 1, -1, -1):
                buffer[earlier] = buffer[earlier] + 1 & 0xFF
                if buffer[earlier]:
                    break
    while width < _BOTTOM:
        if decoding:
            low = low << 8 | (buffer[position] if position < len(buffer) else 0)
        else:
            if position < len(buffer):
                buffer[position] = low >> _BITS - 8
            low = low << 8 & _TOP - 1
        width <<= 8
        position += 1
    return low, width, position


@kernel
def _flush(state: State, buffer: Bytes) -> int:
    """One more byte names a number inside the interval, since the reader pads with zeros."""
    return _narrow(False, state, buffer, -state[0] % _BOTTOM, _BOTTOM - 1)[2]


@inlined
def code_flag(decoding: bool, state: State, buffer: Bytes, chance: int, flag: bool) -> tuple[State, bool]:
    """`chance` in `FLAG_TOTAL` that the flag is set."""
    split = (state[1] >> 16) * chance
    if decoding:
        flag = state[0] < split
    if flag:
        return _narrow(decoding, state, buffer, 0, split), True
    return _narrow(decoding, state, buffer, split, state[1] - split), False


@inlined
def _below(cumulative: NDArray[np.int32], rows: NDArray[np.int32], symbol: int) -> int:
    total = 0
    for row in rows:
        total += cumulative[row, symbol]
    return total


@inlined
def code_symbol(
    decoding: bool,
    state: State,
    buffer: Bytes,
    cumulative: NDArray[np.int32],
    rows: NDArray[np.int32],
    symbol: int,
) -> tuple[State, int]:
    """The symbol's frequency is the sum of its frequencies in `rows` of a table of running totals."""
    alphabet = cumulative.shape[1] - 1
    unit = state[1] // _below(cumulative, rows, alphabet)
    if decoding:
        target = state[0] // unit
        symbol, span = 0, alphabet
        while span > 1:
            half = span >> 1
            symbol += half * (_below(cumulative, rows, symbol + half) <= target)
            span -= half
    start = _below(cumulative, rows, symbol)
    size = _below(cumulative, rows, symbol + 1) - start
    return _narrow(decoding, state, buffer, unit * start, unit * size), symbol
