"""A caller's picture, checked and made ready for coding."""

from dataclasses import dataclass

import numpy as np

from roadcast.codec import picture
from roadcast.codec.entropy.codeword_search import Floats
from roadcast.codec.entropy.layers import deepest
from roadcast.codec.focus.focus_map import blank_focus_map
from roadcast.codec.focus.importance import Focus, find_road_users, given_importance, is_off
from roadcast.codec.focus.salience import contrast, with_salience
from roadcast.codec.model import Model, Variant
from roadcast.codec.picture import CELL, Rgb
from roadcast.codec.stream import BASE_DEPTH, Header


@dataclass(frozen=True)
class PreparedFrame:
    variant: Variant
    """The one that codes it as a still."""
    header: Header
    rgb: Rgb
    padded: Rgb
    """The working picture."""
    focused: bool
    importance: Floats
    road: Floats
    """For each cell, how likely it shows road; 1 where that is not known."""
    depth: int
    max_bytes: int | None

    @property
    def base_depth(self) -> int:
        return min(self.depth, BASE_DEPTH)

    @classmethod
    def checked(
        cls, model: Model, rgb: Rgb, depth: int | None, max_bytes: int | None, focus: Focus
    ) -> "PreparedFrame":
        rgb = picture.checked(rgb)
        height, width = rgb.shape[:2]
        depth = deepest(depth, max_bytes)
        if max_bytes is None and depth not in model.depths:
            raise ValueError(f"this model offers depths {', '.join(map(str, model.depths))}, not {depth}")
        focused = model.layered and not is_off(focus)
        variant = model.still_variant(focused)
        half_size = model.layered and picture.wants_half_size(height, width)
        header = Header(variant.settings.model_id, width, height, half_size, alignment=model.alignment)
        working = picture.shrink(rgb, half_size)
        padded = picture.pad(working, header.alignment)
        importance = blank_focus_map(header).astype(np.float32)
        road = importance + 1
        if focused and isinstance(focus, bool | np.bool_):
            importance, road = find_road_users(model.importance, working, importance.shape)
            importance = with_salience(importance, contrast(padded), road)
        elif focused:
            importance = given_importance(focus, height, width, CELL << half_size, importance.shape)
        depth = min(depth, model.depths[-1])
        return cls(variant, header, rgb, padded, focused, importance, road, depth, max_bytes)
