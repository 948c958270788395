"""Codes every frame with every setting, and measures the decoded pictures."""

import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import numpy as np

from roadcast.evaluation.cache import Cache
from roadcast.evaluation.coding import Cost, Picture, code_segment
from roadcast.evaluation.external import EXTERNAL
from roadcast.evaluation.judge import FrameMatches, GroundTruth, Judge, RankedMatches
from roadcast.evaluation.material import Material, Segment, SourceFrame, scored
from roadcast.evaluation.measures import Measure, frechet_distance
from roadcast.evaluation.ratios import Draws, Point, bootstrap, resampled_mean
from roadcast.evaluation.results import FOCUS_OFF, DetectionScores, Row, Support
from roadcast.evaluation.settings import Setting
from roadcast.media.labels import ROAD_USERS
from roadcast.media.progress import progress
from roadcast.perception.detections import Floats

FIRST_JUDGE, SECOND_JUDGE = "", "second_"
"""Each is the prefix of that detector's fields in `DetectionScores`."""


@dataclass
class _Record:
    """One setting's results, frame by frame."""

    judges: Mapping[str, Judge]
    costs: list[Cost] = field(default_factory=list)
    """Of every frame. The rest is of the scored frames."""
    segments: list[int] = field(default_factory=list)
    matches: dict[str, list[FrameMatches]] = field(default_factory=lambda: defaultdict(list))
    values: dict[str, list[Floats]] = field(default_factory=lambda: defaultdict(list))


@dataclass(frozen=True)
class Curves:
    original: DetectionScores
    rows: tuple[Row, ...]
    points: tuple[Point, ...]
    """The same settings, with each score's resamples."""
    points_by_clip: dict[Path, tuple[Point, ...]]


class Evaluator:
    def __init__(
        self, material: Material, measures: Mapping[str, Measure], judges: Mapping[str, Judge], cache: Cache
    ) -> None:
        self._material, self._measures, self._judges, self._cache = material, measures, judges, cache

    def run(self, settings: Sequence[Setting]) -> Curves:
        # The second detector is slow, and detections are compared only with focus on.
        first_only = {name: judge for name, judge in self._judges.items() if name == FIRST_JUDGE}
        original = _Record(self._judges)
        records = [_Record(first_only if one.variant == FOCUS_OFF else self._judges) for one in settings]
        pairs, count, pixels = list(zip(settings, records, strict=True)), len(self._material.names), 0
        for number, segment in enumerate(progress(self._material.segments(), "Evaluating", count)):
            pixels += sum(frame.rgb.size // 3 for frame in segment)
            try:
                self._add_segment(number, segment, original, pairs)
            except ValueError as error:
                raise ValueError(f"at {segment[0].name}: {error}") from error
        clips = self._material.clips
        whole = bootstrap(count)
        alone = {clip: np.array([[one == clip for one in clips]], np.int32) for clip in clips}
        ranked = [self._ranked(record) for record in records]

        def points(draws: Draws) -> tuple[Point, ...]:
            return tuple(self._point(*pair, ranks, draws) for pair, ranks in zip(pairs, ranked, strict=True))

        return Curves(
            self._detection_scores(original),
            tuple(self._row(setting, record, original, pixels) for setting, record in pairs),
            points(whole),
            {clip: points(draws) for clip, draws in alone.items()},
        )

    def ground_truth(self, frame: SourceFrame, judge_name: str = FIRST_JUDGE) -> GroundTruth | None:
        if (judge := self._judges.get(judge_name)) is None:
            return None
        source = frame.labels or self._detections(judge, frame, Picture(frame.digest, frame.rgb.view))
        return judge.ground_truth(source, frame.rgb.shape[1], frame.rgb.shape[0])

    def _add_segment(
        self, number: int, segment: Segment, original: _Record, pairs: Sequence[tuple[Setting, _Record]]
    ) -> None:
        frames = scored(segment)
        truths = [{name: self.ground_truth(frame, name) for name in self._judges} for frame in frames]

        def measure(record: _Record, pictures: Sequence[Picture]) -> None:
            for frame, frame_truths, picture in zip(frames, truths, pictures, strict=True):
                record.segments.append(number)
                for name, judge in record.judges.items():
                    if truth := frame_truths[name]:
                        record.matches[name].append(
                            judge.match(self._detections(judge, frame, picture), truth)
                        )
                for name, one in self._measures.items():
                    if not (record is original and one.needs_original):
                        record.values[name].append(one.of(frame, picture, self._cache))

        measure(original, [Picture(frame.digest, frame.rgb.view) for frame in frames])
        for setting, record in pairs:
            coded = code_segment(setting, segment, self._cache)
            record.costs += coded.costs
            measure(record, coded.pictures)

    def _detections(self, judge: Judge, frame: SourceFrame, picture: Picture) -> Floats:
        if judge.key is None:
            return judge.detect(picture.rgb())
        detect = Measure(judge.key, lambda _, rgb: judge.detect(rgb), needs_original=False)
        return detect.of(frame, picture, self._cache).reshape(-1, 6)

    def _ranked(self, record: _Record) -> dict[str, RankedMatches]:
        return {
            name: RankedMatches(record.matches[name], np.array(record.segments)) for name in record.judges
        }

    def _detection_scores(self, record: _Record) -> DetectionScores:
        scores = {name: self._judges[name].scores(ranked) for name, ranked in self._ranked(record).items()}
        first, second = (scores.get(name, DetectionScores()) for name in (FIRST_JUDGE, SECOND_JUDGE))
        return replace(first, second_vehicle_ap50=second.vehicle_ap50, second_person_ap50=second.person_ap50)

    def _row(self, setting: Setting, record: _Record, original: _Record, pixels: int) -> Row:
        sizes = [cost.size_bytes for cost in record.costs]
        fixed = sum(cost.fixed_length_bytes or 0 for cost in record.costs)
        means = {name: float(np.mean(values, dtype=np.float64)) for name, values in record.values.items()}
        timed = setting.variant != EXTERNAL
        fid = None
        if "fid" in means and len(record.segments) > 1:
            fid = frechet_distance(np.array(original.values["fid"]), np.array(record.values["fid"]))
        return Row(
            codec=setting.codec,
            variant=setting.variant,
            level=setting.level,
            size_bytes=float(np.mean(sizes)),
            bits_per_pixel=8 * sum(sizes) / pixels,
            compression_ratio=3 * pixels / sum(sizes),
            nac_gain=fixed / sum(sizes) or None,
            encode_ms=float(np.median([cost.encode_ms for cost in record.costs])) if timed else None,
            decode_ms=float(np.median([cost.decode_ms for cost in record.costs])) if timed else None,
            psnr_db=means.get("psnr"),
            ssim=means.get("ssim"),
            lpips=means.get("lpips"),
            fid=fid,
            frame_bytes=tuple(sizes),
            **asdict(self._detection_scores(record)),
        )

    def _point(
        self, setting: Setting, record: _Record, ranks: Mapping[str, RankedMatches], draws: Draws
    ) -> Point:
        scores, support = {}, {}
        for (name, ranked), user in itertools.product(ranks.items(), ROAD_USERS):
            scores[f"{name}{user}_ap50"] = self._judges[name].ap50(ranked, user, draws)
            support[f"{name}{user}_ap50"] = Support.of(self._judges[name].objects(ranked, user) * draws[0])
        if "psnr" in record.values:
            sums = np.bincount(record.segments, np.concatenate(record.values["psnr"]))
            scores["psnr_db"] = resampled_mean(draws, sums, np.bincount(record.segments))
        lengths = [len(names) for names in self._material.names]
        totals = np.bincount(
            np.arange(len(lengths)).repeat(lengths), [cost.size_bytes for cost in record.costs]
        )
        sizes = resampled_mean(draws, totals, lengths)
        known = {name: values for name, values in scores.items() if not np.isnan(values[0])}
        return Point(setting.codec, setting.variant, setting.level, sizes, known, support)
