"""The scene's measures over the material, beside half-size HEVC's at the same bytes.

The frames are coded a second time, with obstacles painted in, which must not reach the other measures.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from roadcast.evaluation.cache import Cache
from roadcast.evaluation.coding import code_segment
from roadcast.evaluation.material import Material
from roadcast.evaluation.peers import HALF
from roadcast.evaluation.ratios import HEVC_FOR, Bootstrap, Point, Values, interval, select_curve
from roadcast.evaluation.results import FOCUS_ON, SceneScore
from roadcast.evaluation.scene import SCENE_MEASURES, Counts, stage
from roadcast.evaluation.settings import Setting
from roadcast.media.progress import progress

SCENE_DEPTHS = (1, 2, 4, 8)


def score_scene(material: Material, settings: Sequence[Setting], cache: Cache) -> Iterator[SceneScore]:
    """At those of `SCENE_DEPTHS` that are among `settings`, or else at the shallowest depth that is."""
    ours = [one for one in settings if one.codec in HEVC_FOR and one.variant == FOCUS_ON]
    if not ours:
        return
    depths = {one.level for one in ours}.intersection(SCENE_DEPTHS) or {ours[0].level}
    chosen = [one for one in ours if one.level in depths]
    chosen += [one for one in settings if one.codec in HEVC_FOR.values() and one.variant == HALF]
    sizes, counts = _count(material, chosen, cache)
    bootstrap = Bootstrap([len(names) for names in material.names])

    def column(setting: Setting, name: str) -> list[float]:
        return [getattr(frame, name) for frame in counts[setting]]

    samples = {name: round(sum(column(chosen[0], of))) for name, (_, of) in SCENE_MEASURES.items()}
    points = [
        Point(
            one.codec,
            one.variant,
            one.level,
            bootstrap.mean(sizes[one]),
            {
                name: bootstrap.mean(column(one, kept), column(one, of))
                for name, (kept, of) in SCENE_MEASURES.items()
                if samples[name]
            },
        )
        for one in chosen
    ]
    for point in (point for point in points if point.codec in HEVC_FOR):
        rival = HEVC_FOR[point.codec]
        for name, values in point.scores.items():
            theirs = score_at(select_curve(points, rival, HALF), name, point.size_bytes)
            yield SceneScore(
                point.codec,
                int(point.level),
                float(point.size_bytes[0]),
                name,
                samples[name],
                float(values[0]),
                rival,
                None if theirs is None else float(theirs[0]),
                *((None, None) if theirs is None else interval(values - theirs)),
            )


def score_at(curve: Sequence[Point], measure: str, size_bytes: Values) -> Values | None:
    """Interpolated in log bytes along a curve that runs from small to large; None off its ends."""
    if not curve or not curve[0].size_bytes[0] <= size_bytes[0] <= curve[-1].size_bytes[0]:
        return None
    logs = np.log([point.size_bytes for point in curve]).T
    scores = np.array([point.scores[measure] for point in curve]).T
    return np.array(list(map(np.interp, np.log(size_bytes), logs, scores)))


def _count(
    material: Material, settings: Sequence[Setting], cache: Cache
) -> tuple[dict[Setting, list[int]], dict[Setting, list[Counts]]]:
    sizes: dict[Setting, list[int]] = {setting: [] for setting in settings}
    counts: dict[Setting, list[Counts]] = {setting: [] for setting in settings}
    for segment in progress(material.segments(), "Measuring the scene", len(material.names)):
        scenes = stage([frame.rgb for frame in segment], segment[0].labels, material.class_names)
        staged = [replace(frame, rgb=scene.rgb) for frame, scene in zip(segment, scenes, strict=True)]
        for setting in settings:
            for scene, coded in zip(scenes, code_segment(setting, staged, cache), strict=True):
                sizes[setting].append(coded.cost.size_bytes)
                counts[setting].append(scene.kept(coded.picture()))
    return sizes, counts
