"""What a still's first layer holds before its codewords: the focus map, the tints and the spots."""

from dataclasses import dataclass, replace

from roadcast.codec.colour.spot_search import find_spots, without_small_colours
from roadcast.codec.colour.spots import NO_SPOTS, Spots, code_spots, uphold
from roadcast.codec.colour.tints import CONTEXTS, Tints, blank_tints, code_tints, measure_tints, uphold_tints
from roadcast.codec.entropy.adaptive import SideCoder, even_prior
from roadcast.codec.entropy.layers import layer_writer, leaves_room
from roadcast.codec.entropy.range_coder import Coder
from roadcast.codec.focus.focus_map import FocusMap, blank_focus_map, code_focus_map
from roadcast.codec.frame import PreparedFrame
from roadcast.codec.picture import Rgb, padded_working_size
from roadcast.codec.stream import Header
from roadcast.codec.version2.lamps import Lamps, read_lamps, uphold_lamps

_PRIOR = even_prior(CONTEXTS)


@dataclass(frozen=True)
class SideInformation:
    levels: FocusMap
    tints: Tints | None = None
    spots: Spots | None = None
    lamps: Lamps | None = None
    """What format version 2 has in place of spots."""

    @classmethod
    def of(cls, frame: PreparedFrame, levels: FocusMap) -> "SideInformation":
        if not frame.focused:
            return cls(levels, measure_tints(frame.padded))
        found = find_spots(frame.padded, without_small_colours(frame.padded), frame.first_layer_bytes)
        return cls(levels, measure_tints(frame.padded), found if len(found) else None)

    @classmethod
    def read(cls, coder: Coder, header: Header) -> "SideInformation":
        levels, shape = code_focus_map(coder, blank_focus_map(header)), padded_working_size(header)
        if header.version < 3:
            return cls(levels, lamps=read_lamps(coder, shape) if header.has_spots else None)
        side = SideCoder(coder, _PRIOR)
        return cls(
            levels,
            code_tints(side, blank_tints(*shape)) if header.has_tints else None,
            code_spots(side, NO_SPOTS, shape) if header.has_spots else None,
        )

    def written(self, header: Header, max_bytes: int | None) -> tuple[Header, Coder, "SideInformation"]:
        """The header that announces it, a first layer's coder, and as much as there was room for."""
        unfocused = replace(self, levels=blank_focus_map(header))
        for kept in (self, unfocused, replace(unfocused, tints=None)):
            side = SideCoder(layer_writer(), _PRIOR)
            code_focus_map(side.coder, kept.levels)
            if kept.tints is not None:
                code_tints(side, kept.tints)
            if kept.spots is not None:
                code_spots(side, kept.spots, padded_working_size(header))
            if leaves_room(header.size_bytes, side.coder, max_bytes):
                break
        header = replace(header, has_tints=kept.tints is not None, has_spots=kept.spots is not None)
        return header, side.coder, kept

    def uphold(self, padded: Rgb) -> None:
        if self.tints is not None:
            uphold_tints(padded, self.tints)
        if self.spots is not None:
            uphold(padded, self.spots)
        if self.lamps is not None:
            uphold_lamps(padded, self.lamps, 1)
