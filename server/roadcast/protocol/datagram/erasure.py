"""Erasure coding of a frame across packets, in two tiers (Albanese et al.'s priority encoding).

Every shard holds a slice of each tier. The base tier is the start of the frame, and is coded so that fewer
shards restore it. With `base_needed` 2 and `needed` 3, where P and Q are parity:

    shard       0    1    2    3    4
    base tier   B0   B1   P    P    P      any two give B0 B1
    the rest    R0   R1   R2   Q    Q      any three give R0 R1 R2

Both codes are systematic, so each tier is also good up to its first missing slice. Parity comes from a
Cauchy matrix (Blömer et al., 1995), so any slices will do that are as many as the originals, and each slice
of parity can be made alone, when it is wanted.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from roadcast.protocol.datagram import galois

MAX_NEEDED = 8192
"""Shards of a frame: about 9 MB."""


class ShardLayout(NamedTuple):
    needed: int
    """Any this many shards give the whole frame."""
    width: int
    """Of a shard, in bytes. The code works on pairs of bytes, so both widths are even."""
    base_needed: int
    base_width: int
    """0 if there is only one tier; `base_needed` is then `needed`."""

    @property
    def base_bytes(self) -> int:
        return self.base_needed * self.base_width

    @property
    def size_bytes(self) -> int:
        return self.base_bytes + self.needed * (self.width - self.base_width)

    @property
    def most_shards(self) -> int:
        """A frame that needs more repair than this is given up."""
        return 2 * self.needed + 32


def _coefficients(parity: Sequence[int], originals: Sequence[int]) -> galois.Elements:
    """A row for each slice of parity, and a column for each original, by their positions."""
    return galois.reciprocal(np.array(parity, np.uint16)[:, None] ^ np.array(originals, np.uint16))


class _Tier:
    def __init__(self, data: bytes, needed: int, width: int) -> None:
        self._data, self._needed, self._width = data.ljust(needed * width, b"\0"), needed, width
        self._rows = galois.Rows(galois.from_bytes(self._data).reshape(needed, -1))

    def slice(self, position: int) -> bytes:
        if position < self._needed:
            return self._data[position * self._width : (position + 1) * self._width]
        return galois.to_bytes(self._rows.combine(_coefficients([position], range(self._needed))[0]))


class ShardEncoder:
    def __init__(self, data: bytes, layout: ShardLayout) -> None:
        if len(data) > layout.size_bytes:
            raise ValueError(f"{len(data)} bytes do not fit a layout of {layout.size_bytes}")
        self._tiers = [_Tier(data[layout.base_bytes :], layout.needed, layout.width - layout.base_width)]
        if layout.base_width:
            self._tiers.insert(0, _Tier(data[: layout.base_bytes], layout.base_needed, layout.base_width))
        self._made: dict[int, bytes] = {}

    def shard(self, position: int) -> bytes:
        """Made once, for however many receivers it goes to."""
        if position not in self._made:
            self._made[position] = b"".join(tier.slice(position) for tier in self._tiers)
        return self._made[position]


class ShardDecoder:
    def __init__(self, layout: ShardLayout) -> None:
        self.layout = layout
        self.prefix = bytearray()
        """As much of the padded frame as is known."""
        self.used_parity = False
        self._shards: dict[int, bytes] = {}
        self._in_order = 0

    @property
    def held(self) -> int:
        return len(self._shards)

    @property
    def whole(self) -> bool:
        return len(self._shards) >= self.layout.needed

    def add(self, index: int, shard: bytes) -> None:
        if self.whole or index in self._shards:
            return
        self._shards[index], layout = shard, self.layout
        if layout.base_width and self.held < layout.base_needed:
            while (next_slice := len(self.prefix) // layout.base_width) in self._shards:
                self.prefix += self._shards[next_slice][: layout.base_width]
            return
        if layout.base_width and self.held == layout.base_needed:
            self.prefix[:] = self._restore(layout.base_needed, slice(layout.base_width))
        if self.whole:
            self.prefix[layout.base_bytes :] = self._restore(layout.needed, slice(layout.base_width, None))
            return
        while self._in_order in self._shards:
            self.prefix += self._shards[self._in_order][layout.base_width :]
            self._in_order += 1

    def _restore(self, needed: int, part: slice) -> bytes:
        """From exactly `needed` shards."""
        known = [index for index in self._shards if index < needed]
        if len(known) == needed:
            return b"".join(self._shards[index][part] for index in range(needed))
        self.used_parity = True
        parity = [index for index in self._shards if index >= needed]
        lost = [index for index in range(needed) if index not in self._shards]
        held = galois.from_bytes(b"".join(self._shards[index][part] for index in known + parity))
        known_rows, parity_rows = np.split(held.reshape(needed, -1), [len(known)])
        # Less what the known originals put into it, parity is a combination of the lost ones alone.
        parity_rows ^= np.array(list(map(galois.Rows(known_rows).combine, _coefficients(parity, known))))
        lost_rows = galois.solve(_coefficients(parity, lost), parity_rows)
        return galois.to_bytes(np.vstack([known_rows, lost_rows])[np.argsort(known + lost)])
