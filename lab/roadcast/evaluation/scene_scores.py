"""The scene's measures over the material, beside half-size HEVC's at the same bytes.

The frames are coded again for them, with obstacles or lamps painted in, which must not reach other measures.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from roadcast.evaluation.cache import Cache
from roadcast.evaluation.coding import Picture, code_segment
from roadcast.evaluation.material import Material, Segment, SourceFrame, digest
from roadcast.evaluation.ours import Ours
from roadcast.evaluation.peers import HALF, HEVC_VIDEO, peer_settings
from roadcast.evaluation.ratios import (
    HEVC_FOR,
    Point,
    bootstrap,
    interval,
    resampled_mean,
    score_at,
    select_curve,
)
from roadcast.evaluation.results import FOCUS_ON, SceneScore, Support
from roadcast.evaluation.scene import Staged, Tally, stage_lamps, stage_scene
from roadcast.evaluation.settings import STEADY, Setting
from roadcast.media.progress import progress

SCENE_DEPTHS = (1, 2, 4, 8)
LAMP_DEPTHS = (1, 4)
_LAMP_RATES = (400, 800)  # a ladder around these spans the bytes of `LAMP_DEPTHS` in 720p video
# Raise the number when a change in scene.py or lamps.py alters a tally, or the cache will hide it.
_RECIPE = "tallies 1"
_BYTES = "bytes"

_Stage = Callable[[Segment], Sequence[Staged]]
_Tallies = dict[str, list[list[Tally]]]
"""For each measure, and for `_BYTES`: by segment, the tally of each frame."""


def score_scene(material: Material, settings: Sequence[Setting], cache: Cache) -> Iterator[SceneScore]:
    """At each of our rates; or at those of `SCENE_DEPTHS` that were chosen, or else at the shallowest."""

    def stage(segment: Segment) -> Sequence[Staged]:
        return stage_scene([frame.rgb for frame in segment], segment[0].labels, material.class_names)

    if ours := _focused(settings):
        depths = {one.level for one in ours}.intersection(SCENE_DEPTHS) or {ours[0].level}
        chosen = [one for one in ours if one.is_rate or one.level in depths]
        yield from _score("the scene", stage, material, chosen, _half_size_hevc(settings), cache)


def score_lamps(material: Material, settings: Sequence[Setting], cache: Cache) -> Iterator[SceneScore]:
    """At those of `LAMP_DEPTHS` that the model offers, or else at its shallowest, in any run."""

    def stage(segment: Segment) -> Sequence[Staged]:
        return stage_lamps([frame.rgb for frame in segment])

    if ours := _focused(settings):
        offered = ours[0].model.depths
        depths = sorted(set(offered).intersection(LAMP_DEPTHS) or offered[:1])
        chosen = dict.fromkeys(replace(one, level=depth, is_rate=False) for one in ours for depth in depths)
        rivals = _half_size_hevc(settings)
        if any(one.playback == STEADY for one in rivals):
            rivals = [one for one in rivals if one.playback != STEADY]
            rivals += _half_size_hevc(list(peer_settings(HEVC_VIDEO, rates=_LAMP_RATES)))
        yield from _score("lamps", stage, material, list(chosen), rivals, cache)


def _focused(settings: Sequence[Setting]) -> list[Ours]:
    return [
        one for one in settings if isinstance(one, Ours) and one.codec in HEVC_FOR and one.variant == FOCUS_ON
    ]


def _half_size_hevc(settings: Sequence[Setting]) -> list[Setting]:
    return [one for one in settings if one.codec in HEVC_FOR.values() and one.variant == HALF]


def _score(
    title: str,
    stage: _Stage,
    material: Material,
    ours: Sequence[Ours],
    rivals: Sequence[Setting],
    cache: Cache,
) -> Iterator[SceneScore]:
    tallies = _count(title, stage, material, [*ours, *rivals], cache)
    draws = bootstrap(len(material.names))

    def point(setting: Setting) -> Point:
        means = {name: resampled_mean(draws, *_sums(each).T) for name, each in tallies[setting].items()}
        return Point(setting.codec, setting.variant, setting.level, means.pop(_BYTES), means)

    rival_points = list(map(point, rivals))
    for setting in ours:
        own, rival = point(setting), HEVC_FOR[setting.codec]
        for name, values in own.scores.items():
            if samples := int(_sums(tallies[setting][name])[:, 1].sum()):
                theirs = score_at(select_curve(rival_points, rival, HALF), name, own.size_bytes)
                yield SceneScore(
                    setting.codec,
                    None if setting.is_rate else setting.level,
                    setting.level if setting.is_rate else None,
                    float(own.size_bytes[0]),
                    name,
                    samples,
                    float(values[0]),
                    rival,
                    None if theirs is None else float(theirs[0]),
                    *((None, None) if theirs is None else interval(values - theirs)),
                    Support.of([max(one.samples for one in segment) for segment in tallies[setting][name]]),
                )


def _sums(segments: list[list[Tally]]) -> NDArray[np.float64]:
    return np.array([np.sum(frames, 0) for frames in segments], np.float64)


def _count(
    title: str, stage: _Stage, material: Material, settings: Sequence[Setting], cache: Cache
) -> dict[Setting, _Tallies]:
    def kept(frame: SourceFrame, staged: Staged, picture: Picture) -> dict[str, Tally]:
        boxes = frame.labels and (
            digest(frame.labels.corners),
            digest(frame.labels.class_ids),
            material.class_names,
        )
        key = f"{_RECIPE} {title} {boxes} {frame.digest} {picture.digest}"
        saved = cache.get(key, lambda: json.dumps(staged.kept(picture.rgb())).encode())
        return {name: Tally(*pair) for name, pair in json.loads(saved).items()}

    tallies: dict[Setting, _Tallies] = {setting: defaultdict(list) for setting in settings}
    for segment in progress(material.segments(), f"Measuring {title}", len(material.names)):
        pairs = [
            (replace(frame, rgb=one.rgb), one) for frame, one in zip(segment, stage(segment), strict=True)
        ]
        scored = [(frame, staged) for frame, staged in pairs if frame.is_scored]
        for setting in settings:
            coded = code_segment(setting, [frame for frame, _ in pairs], cache)
            frames = [kept(*pair, picture) for pair, picture in zip(scored, coded.pictures, strict=True)]
            tallies[setting][_BYTES].append([Tally(cost.size_bytes, 1) for cost in coded.costs])
            for name in frames[0]:
                tallies[setting][name].append([frame[name] for frame in frames])
    return tallies
