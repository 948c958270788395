"""A caller's picture, checked and made ready for coding."""

from dataclasses import dataclass

import numpy as np

from roadcast.backports import cached_property
from roadcast.codec import picture
from roadcast.codec.entropy.codeword_search import Floats
from roadcast.codec.entropy.layers import deepest
from roadcast.codec.focus.focus_map import blank_focus_map
from roadcast.codec.focus.importance import Focus, RoadUsers, find_road_users, given_importance, is_off
from roadcast.codec.focus.salience import Contrast, contrast
from roadcast.codec.intra.budget import layer_bytes
from roadcast.codec.model import Model, Variant
from roadcast.codec.picture import CELL, Rgb
from roadcast.codec.sizes import wants_half_size
from roadcast.codec.stream import BASE_DEPTH, Header


@dataclass(frozen=True, eq=False)
class PreparedFrame:
    model: Model
    header: Header
    rgb: Rgb
    padded: Rgb
    """The working picture."""
    focused: bool
    given: Floats | None
    """Each cell's importance, unless the codec is to find it."""
    depth: int
    max_bytes: int | None

    @classmethod
    def checked(
        cls,
        model: Model,
        rgb: Rgb,
        depth: int | None,
        max_bytes: int | None,
        focus: Focus,
        disposable: bool = False,
    ) -> "PreparedFrame":
        rgb = picture.checked(rgb)
        height, width = rgb.shape[:2]
        depth = deepest(depth, max_bytes)
        if max_bytes is None and depth not in model.depths:
            raise ValueError(f"this model offers depths {', '.join(map(str, model.depths))}, not {depth}")
        focused = model.layered and not is_off(focus)
        half_size = model.layered and wants_half_size(height, width)
        model_id = model.still_variant(focused).settings.model_id
        header = Header(model_id, width, height, half_size, alignment=model.alignment, disposable=disposable)
        blank = blank_focus_map(header).astype(np.float32)
        given = None if focused else blank
        if focused and not isinstance(focus, bool | np.bool_):
            given = given_importance(focus, height, width, CELL << half_size, blank.shape)
        padded = picture.pad(picture.shrink(rgb, half_size), header.alignment)
        return cls(model, header, rgb, padded, focused, given, min(depth, model.depths[-1]), max_bytes)

    @property
    def variant(self) -> Variant:
        """The one that codes it as a still."""
        return self.model.still_variant(self.focused)

    @property
    def base_depth(self) -> int:
        return min(self.depth, BASE_DEPTH)

    @property
    def first_layer_bytes(self) -> float:
        """As a still's."""
        return min(layer_bytes(*self.rgb.shape[:2]), self.max_bytes or np.inf)

    @cached_property
    def halved(self) -> Rgb:
        return picture.halve(self.padded)

    @cached_property
    def road_users(self) -> RoadUsers:
        """Found by the network, which takes a good part of a frame's time."""
        if self.given is not None:
            return RoadUsers(self.given, np.ones_like(self.given))
        rows, columns = picture.working_size(self.header.height, self.header.width, self.header.half_size)
        shape = blank_focus_map(self.header).shape
        return find_road_users(self.model.importance, self.padded[:rows, :columns], shape)

    def find_contrast(self) -> None:
        """Do now what `importance` will need."""
        if self.given is None:
            _ = self._contrast

    def importance(self, road_users: RoadUsers) -> Floats:
        """For each cell, from 0 to 1."""
        return self._contrast.added_to(*road_users) if self.given is None else self.given

    @cached_property
    def _contrast(self) -> Contrast:
        return Contrast.by_cell(contrast(self.halved))
