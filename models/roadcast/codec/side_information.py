"""What a first layer holds before its codewords, and after any motion: the focus map and the lamps."""

from dataclasses import replace

from roadcast.codec.entropy.range_coder import Coder
from roadcast.codec.focus.focus_map import FocusMap, blank_focus_map, code_focus_map
from roadcast.codec.focus.lamps import LAMP_BYTES, NO_LAMPS, Lamps, code_lamps
from roadcast.codec.picture import padded_working_size
from roadcast.codec.stream import Header

_LAMP_BYTES_ANYWAY, _LAMP_SHARE = 20, 0.1
"""Lamps get at most these bytes plus this share of a layer. A street at night can have a hundred."""


def write_side_information(
    coder: Coder,
    header: Header,
    levels: FocusMap,
    earlier: FocusMap | None,
    lamps: Lamps,
    stream_bytes: float,
) -> tuple[Header, Lamps]:
    """Gives the header that announces it, and the lamps that there was room for."""
    code_focus_map(coder, levels, earlier)
    lamps = lamps[: int(min(_LAMP_BYTES_ANYWAY + _LAMP_SHARE * stream_bytes, stream_bytes / 4) / LAMP_BYTES)]
    if len(lamps):
        lamps = code_lamps(coder, lamps, padded_working_size(header))
    return replace(header, has_lamps=len(lamps) > 0), lamps


def read_side_information(
    coder: Coder, header: Header, earlier: FocusMap | None = None
) -> tuple[FocusMap, Lamps]:
    levels = code_focus_map(coder, blank_focus_map(header), earlier)
    return levels, code_lamps(coder, NO_LAMPS, padded_working_size(header)) if header.has_lamps else NO_LAMPS
