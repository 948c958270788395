"""Reed-Solomon coding of a frame across packets, in two tiers (Albanese et al.'s priority encoding).

Every shard holds a slice of each tier. The base tier is the start of the frame, and is coded so that fewer
shards restore it. With `base_needed` 2 and `needed` 3, where P and Q are parity:

    shard       0    1    2    3    4
    base tier   B0   B1   P    P    P      any two give B0 B1
    the rest    R0   R1   R2   Q    Q      any three give R0 R1 R2

Both codes are systematic, so each tier is also good up to its first missing slice.
"""

from typing import NamedTuple

import reed_solomon_leopard as reed_solomon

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
        """Parity depends on how much of it the code has, so both ends fix that, whatever is sent."""
        return 2 * self.needed + 32


def _coded(data: bytes, needed: int, width: int, total: int) -> list[bytes]:
    padded = data.ljust(needed * width, b"\0")
    slices = [padded[start : start + width] for start in range(0, len(padded), width)]
    return slices + list(reed_solomon.encode(slices, total - needed))


def make_shards(data: bytes, layout: ShardLayout) -> list[bytes]:
    """All `most_shards` of them."""
    if len(data) > layout.size_bytes:
        raise ValueError(f"{len(data)} bytes do not fit a layout of {layout.size_bytes}")
    total = layout.most_shards
    rest = _coded(data[layout.base_bytes :], layout.needed, layout.width - layout.base_width, total)
    if not layout.base_width:
        return rest
    base = _coded(data[: layout.base_bytes], layout.base_needed, layout.base_width, total)
    return [first + second for first, second in zip(base, rest, strict=True)]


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
        slices = {index: shard[part] for index, shard in self._shards.items() if index < needed}
        if len(slices) < needed:
            parity = {index - needed: shard[part] for index, shard in self._shards.items() if index >= needed}
            slices |= reed_solomon.decode(needed, self.layout.most_shards - needed, slices, parity)
            self.used_parity = True
        return b"".join(slices[index] for index in range(needed))
