"""What the codec costs in bytes and time, as both ends forecast it for a frame of any size."""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from roadcast.codec.profile import PROFILE_PIXELS, Profile, size_scale
from roadcast.codec.sizes import work_scale
from roadcast.codec.stream import BASE_DEPTH
from roadcast.radio import Menu

if TYPE_CHECKING:
    from roadcast.codec import Codec

SHALLOW_STILLS = 3
"""With no more bytes than a still of this depth, a frame's coding time goes by its bytes and not by its
layers. A predicted frame may need many layers to reach so few."""
_PREDICTED_SIZE = 0.3
"""A predicted frame's bytes divided by a still's, at the shallow depths where a wrong forecast matters."""
_FIXED_SHARE = 0.05
"""The share of a profiled time that even a one-pixel frame takes. Without it, a tiny frame's time would
make the machine seem very slow."""
_HAND_OVER_MS = 4.0
"""From a decoded 720p picture to a watcher on the same machine holding it (`roadcast bench overhead`)."""
_FILLED = 0.9
"""A stream this near its `max_bytes` was stopped by it."""


class CodingCosts:
    """A model's profile, and the ids that its streams carry."""

    def __init__(
        self,
        profile: Profile,
        *,
        layered: bool = True,
        models: Collection[str] = (),
        readable: Collection[str] = (),
    ) -> None:
        self.profiled = Menu.from_profile(profile, layered=layered)
        timed = {
            row.depth: (row.predicted_decode_ms or row.decode_ms) / (row.decode_ms or 1) for row in profile
        }
        self.predicted_decode_shares = np.array([timed[depth] for depth in self.profiled.depths])
        """By option, inter decode time divided by intra decode time; 1 where the profile does not say."""
        self.models = frozenset(models)
        self.readable = self.models.union(readable)
        """Also those that it only decodes."""
        self.menu = lru_cache(64)(self._menu)

    @classmethod
    def of(cls, codec: "Codec") -> "CodingCosts":
        models = [variant.settings.model_id for variant in codec.model.writing()]
        return cls(codec.profile, layered=codec.layered, models=models, readable=codec.readable_ids)

    def _menu(self, height: int, width: int, predicted: bool = False) -> Menu:
        work, size = work_scale(height, width, self.profiled.layered), size_scale(height, width)
        menu = self.profiled.scaled(
            size * (_PREDICTED_SIZE if predicted else 1), time=_FIXED_SHARE + (1 - _FIXED_SHARE) * work
        )
        decode_ms = menu.decode_ms * (self.predicted_decode_shares if predicted else 1)
        return replace(menu, decode_ms=decode_ms, cut_unit_bytes=self.profiled.cut_unit_bytes * size)

    def hand_over_ms(self, height: int, width: int) -> float:
        return _HAND_OVER_MS * height * width / PROFILE_PIXELS


def timed_for(menu: Menu, predicted: bool, most_bytes: float) -> Menu:
    """A quiet scene fits every layer into a few bytes. Those past the base then add no time."""
    if not predicted or most_bytes > SHALLOW_STILLS * menu.cut_unit_bytes:
        return menu
    timed = np.arange(len(menu.depths)).clip(max=BASE_DEPTH - 1)
    return replace(menu, encode_ms=menu.encode_ms[timed], decode_ms=menu.decode_ms[timed])


def is_filled(size_bytes: int, max_bytes: int | None) -> bool:
    return max_bytes is not None and size_bytes >= _FILLED * max_bytes


class SizeForecast:
    """One camera's recent frame sizes, as a multiple of the usual ones, for stills and predicted frames."""

    def __init__(self) -> None:
        self._factors = {False: 1.0, True: 1.0}

    def applied(self, usual: Menu, predicted: bool) -> Menu:
        return usual.scaled(self._factors[predicted])

    def learn(
        self, usual: Menu, predicted: bool, depth: int, layer_ends: Sequence[float], max_bytes: int | None
    ) -> None:
        """Moves half way, on a log scale: traffic changes quickly."""
        option, size_bytes = usual.option(depth), layer_ends[-1]
        if is_filled(int(size_bytes), max_bytes):  # only the layers before the last have their natural size
            if not usual.layered or depth == 1:
                return
            option, size_bytes = option - 1, layer_ends[-2]
        self._factors[predicted] = math.sqrt(self._factors[predicted] * size_bytes / usual.size_bytes[option])
