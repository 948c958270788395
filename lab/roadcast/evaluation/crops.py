"""The same part of a frame from each codec, at equal bytes."""

import bisect
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from roadcast.evaluation.cache import Cache
from roadcast.evaluation.coding import Coded, code_run
from roadcast.evaluation.judge import Truth
from roadcast.evaluation.material import Material, Shot
from roadcast.evaluation.measures import psnr_db
from roadcast.evaluation.peers import STILL_PEERS, Peer
from roadcast.evaluation.results import FOCUS, STILLS
from roadcast.evaluation.settings import Setting
from roadcast.evaluation.study import Study
from roadcast.media.pictures import Rgb

_FRAMES = 3
_DEPTH = 4
_SIZE = (248, 248)  # five fit across the page unscaled
_NEAR = 1.15
_LEVELS_BY_SIZE = {"jpeg": range(1, 96), "hevc": range(51, 9, -1), "avif": range(91)}


@dataclass(frozen=True)
class Crop:
    caption: str
    rgb: Rgb


def equal_byte_crops(
    study: Study, material: Material, settings: Sequence[Setting], cache: Cache
) -> Iterator[list[Crop]]:
    """For a few evenly spread frames: the original, ours near depth 4, and each peer with no fewer bytes."""
    ours = [setting for setting in settings if (setting.codec, setting.variant) == (STILLS, FOCUS)]
    if not ours:
        return
    chosen = min(ours, key=lambda setting: abs(int(setting.level) - _DEPTH))
    curves = {(one.codec, one.variant): one for one in settings if isinstance(one, Peer)}
    step = max(1, len(material.names) // _FRAMES)
    for shot, *_ in itertools.islice(material.runs(), step // 2, step * _FRAMES, step):
        window = _window(shot, study.truth(shot))
        [coded] = code_run(chosen, [shot], cache)
        shown = {f"roadcast, depth {chosen.level}": coded}
        for name in STILL_PEERS:
            if peers := [peer for peer in curves.values() if peer.codec == name]:
                peer, match = _best_match(peers, shot, coded.cost.size_bytes, cache)
                shown[f"{name}, {peer.variant}"] = match
        yield [Crop(shot.name, shot.rgb[window])] + [
            Crop(f"{label}: {one.cost.size_bytes:,} bytes", one.picture()[window])
            for label, one in shown.items()
        ]


def _best_match(peers: Sequence[Peer], shot: Shot, size_bytes: int, cache: Cache) -> tuple[Peer, Coded]:
    """Of full and half size, the better picture among those that come near the size."""
    matches = [(peer, _at_least(peer, shot, size_bytes, cache)) for peer in peers]
    limit = _NEAR * min(coded.cost.size_bytes for _, coded in matches)
    near = [
        (peer, coded) for peer, coded in matches if coded.cost.size_bytes <= max(limit, _NEAR * size_bytes)
    ]
    return max(near, key=lambda match: psnr_db(shot.rgb, match[1].picture()))


def _at_least(peer: Peer, shot: Shot, size_bytes: int, cache: Cache) -> Coded:
    def coded(level: int) -> Coded:
        return code_run(replace(peer, level=level), [shot], cache)[0]

    levels = _LEVELS_BY_SIZE[peer.codec]
    index = bisect.bisect_left(levels, size_bytes, hi=len(levels) - 1, key=lambda n: coded(n).cost.size_bytes)
    return coded(levels[index])


def _window(shot: Shot, truth: Truth | None) -> tuple[slice, ...]:
    """Around the middle of the true boxes, or of the picture."""
    centre = np.array(shot.rgb.shape[:2]) / 2
    if truth and len(truth.boxes):
        centre = np.median(truth.boxes[:, [1, 0]] + truth.boxes[:, [3, 2]], 0) / 2
    starts = np.minimum(centre - np.array(_SIZE) / 2, np.subtract(shot.rgb.shape[:2], _SIZE)).clip(0)
    return tuple(slice(int(start), int(start) + side) for start, side in zip(starts, _SIZE, strict=True))
