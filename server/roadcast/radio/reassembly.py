"""Blocks in any order become the deepest whole layers of their frames, in bounded memory."""

from dataclasses import dataclass, field
from typing import NamedTuple

from roadcast.radio.blocks import MAX_BLOCKS, BlockError, TransportBlock
from roadcast.radio.limits import MAX_FRAME_BYTES

_BOOKKEEPING_BYTES = 256
"""Charged for each stored block, so that a flood of tiny ones is bounded as well."""
_CLOSED_FRAMES = 1024
"""How many finished frames are remembered, so that their late blocks are ignored."""


class WholeLayers(NamedTuple):
    depth: int = 0
    complete: bool = False
    """Every block that the sender cut has arrived."""


@dataclass(slots=True)
class _Frame:
    total: int
    blocks: dict[int, TransportBlock] = field(default_factory=dict)
    charged_bytes: int = 0
    in_order: int = 0
    in_order_bytes: int = 0
    depth: int = 0
    whole_bytes: int = 0

    def add(self, block: TransportBlock) -> None:
        if block.total != self.total:
            raise BlockError(f"frame {block.frame_id} has {self.total} blocks, not {block.total}")
        self.blocks[block.number] = block
        while following := self.blocks.get(self.in_order):
            self.in_order += 1
            self.in_order_bytes += len(following.payload)
            if not self.whole_bytes <= following.whole_bytes <= self.in_order_bytes:
                raise BlockError(
                    f"block {following.number} of frame {block.frame_id} misplaces a layer's end"
                )
            deeper, longer = following.depth > self.depth, following.whole_bytes > self.whole_bytes
            if following.depth < self.depth or deeper != longer:
                raise BlockError(f"block {following.number} of frame {block.frame_id} has the wrong depth")
            self.depth, self.whole_bytes = following.depth, following.whole_bytes


class Reassembler:
    """Past either limit the oldest frame is forgotten. Use a new one when the sender restarts."""

    def __init__(self, max_frames: int = 64, max_bytes: int = 4 * MAX_FRAME_BYTES) -> None:
        self._max_frames = max_frames
        self._max_bytes = max_bytes
        self._frames: dict[int, _Frame] = {}
        self._closed: dict[int, None] = {}
        self.stored_bytes = 0

    def wants(self, block: TransportBlock) -> bool:
        """False for a block already held and for a closed frame: neither deserves a NACK."""
        frame = self._frames.get(block.frame_id)
        return block.number not in frame.blocks if frame else block.frame_id not in self._closed

    def add(self, block: TransportBlock) -> WholeLayers:
        """Store a block. One that contradicts its frame closes that frame, and raises BlockError."""
        if not 0 <= block.number < block.total <= MAX_BLOCKS:
            raise BlockError(f"there is no block {block.number} in a frame of {block.total}")
        if not 0 < len(block.payload) <= MAX_FRAME_BYTES:
            raise BlockError(f"a block cannot carry {len(block.payload):,} bytes")
        if self.wants(block):
            frame = self._frames.setdefault(block.frame_id, _Frame(block.total))
            try:
                frame.add(block)
            except BlockError:
                self.close(block.frame_id)
                raise
            charge = len(block.payload) + _BOOKKEEPING_BYTES
            frame.charged_bytes += charge
            self.stored_bytes += charge
            while len(self._frames) > self._max_frames or self.stored_bytes > self._max_bytes:
                self.close(next(iter(self._frames)))
        return self.held(block.frame_id)

    def held(self, frame_id: int) -> WholeLayers:
        frame = self._frames.get(frame_id)
        return WholeLayers(frame.depth, frame.in_order == frame.total) if frame else WholeLayers()

    def close(self, frame_id: int) -> bytes:
        """The frame's deepest whole layers, empty if it has none. Its later blocks are ignored."""
        self._closed[frame_id] = None
        if len(self._closed) > _CLOSED_FRAMES:
            del self._closed[next(iter(self._closed))]
        frame = self._frames.pop(frame_id, None)
        if frame is None:
            return b""
        self.stored_bytes -= frame.charged_bytes
        return b"".join(frame.blocks[number].payload for number in range(frame.in_order))[: frame.whole_bytes]
