"""The same part of a frame from each codec, at equal bytes."""

import bisect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from roadcast.evaluation.cache import Cache
from roadcast.evaluation.coding import Coded, code_segment
from roadcast.evaluation.evaluator import Evaluator
from roadcast.evaluation.judge import GroundTruth
from roadcast.evaluation.material import Material, SourceFrame
from roadcast.evaluation.measures import psnr_db
from roadcast.evaluation.ours import Ours
from roadcast.evaluation.peers import STILL_PEERS, Peer
from roadcast.evaluation.results import FOCUS_ON, STILLS
from roadcast.evaluation.settings import Setting
from roadcast.media.pictures import Rgb

_FRAMES = 3
_DEPTH = 4
_SIZE = (192, 192)  # six fit across the page at about their own size
_NEAR = 1.15  # a peer counts as near our size up to this multiple: about one step of its quantizer
_LEVELS_BY_SIZE = {"jpeg": range(1, 96), "hevc": range(51, 9, -1), "avif": range(91)}


@dataclass(frozen=True)
class Crop:
    caption: str
    rgb: Rgb


def equal_byte_crops(
    evaluator: Evaluator, material: Material, settings: Sequence[Setting], cache: Cache
) -> Iterator[list[Crop]]:
    """For a few evenly spread frames: the original, ours, and each peer with no fewer bytes.

    Ours is at the depth nearest 4, or at its lowest rate.
    """
    ours = [
        one for one in settings if isinstance(one, Ours) and (one.codec, one.variant) == (STILLS, FOCUS_ON)
    ]
    if not ours:
        return
    chosen = min(ours, key=lambda setting: abs(setting.level - _DEPTH))
    curves = {(one.codec, one.variant): one for one in settings if isinstance(one, Peer)}
    for frame, *_ in material.sample(_FRAMES):
        window = _window(frame, evaluator.ground_truth(frame))
        coded = code_segment(chosen, [frame], cache)
        shown = {"roadcast" if chosen.is_rate else f"roadcast, depth {chosen.level}": coded}
        for name in STILL_PEERS:
            if peers := [peer for peer in curves.values() if peer.codec == name]:
                peer, match = _best_match(peers, frame, coded.costs[0].size_bytes, cache)
                shown[f"{name}, {peer.variant}"] = match
        yield [Crop(frame.name, frame.rgb[window])] + [
            Crop(f"{label}: {one.costs[0].size_bytes:,} bytes", one.pictures[0].rgb()[window])
            for label, one in shown.items()
        ]


def _best_match(
    peers: Sequence[Peer], frame: SourceFrame, size_bytes: int, cache: Cache
) -> tuple[Peer, Coded]:
    """Of full and half size, the better picture among those that come near the size."""
    matches = [(peer, _at_least(peer, frame, size_bytes, cache)) for peer in peers]
    limit = _NEAR * min(coded.costs[0].size_bytes for _, coded in matches)
    near = [
        (peer, coded)
        for peer, coded in matches
        if coded.costs[0].size_bytes <= max(limit, _NEAR * size_bytes)
    ]
    return max(near, key=lambda match: psnr_db(frame.rgb, match[1].pictures[0].rgb()))


def _at_least(peer: Peer, frame: SourceFrame, size_bytes: int, cache: Cache) -> Coded:
    def coded(level: int) -> Coded:
        return code_segment(replace(peer, level=level), [frame], cache)

    levels = _LEVELS_BY_SIZE[peer.codec]
    index = bisect.bisect_left(
        levels, size_bytes, hi=len(levels) - 1, key=lambda n: coded(n).costs[0].size_bytes
    )
    return coded(levels[index])


def _window(frame: SourceFrame, truth: GroundTruth | None) -> tuple[slice, ...]:
    """Around the middle of the true boxes, or of the picture."""
    centre = np.array(frame.rgb.shape[:2]) / 2
    if truth and len(truth.boxes):
        centre = np.median(truth.boxes[:, [1, 0]] + truth.boxes[:, [3, 2]], 0) / 2
    starts = np.minimum(centre - np.array(_SIZE) / 2, np.subtract(frame.rgb.shape[:2], _SIZE)).clip(0)
    return tuple(slice(int(start), int(start) + side) for start, side in zip(starts, _SIZE, strict=True))
