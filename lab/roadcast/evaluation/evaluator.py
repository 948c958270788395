"""Codes every frame with every setting, and measures the decoded pictures."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace

import numpy as np

from roadcast.evaluation.cache import Cache
from roadcast.evaluation.coding import Cost, SegmentCoder
from roadcast.evaluation.external import EXTERNAL
from roadcast.evaluation.judge import FrameMatches, GroundTruth, Judge, RankedMatches
from roadcast.evaluation.material import Material, Segment, SourceFrame
from roadcast.evaluation.measures import Measure, frechet_distance
from roadcast.evaluation.ratios import Bootstrap, Point
from roadcast.evaluation.results import FOCUS_OFF, DetectionScores, Row
from roadcast.evaluation.settings import Setting
from roadcast.media.labels import ROAD_USERS
from roadcast.media.pictures import Rgb
from roadcast.media.progress import progress
from roadcast.perception.detections import Floats

FIRST_JUDGE, SECOND_JUDGE = "", "second_"
"""Each is the prefix of that detector's fields in `DetectionScores`."""


@dataclass
class _Record:
    """One setting's results, frame by frame."""

    judges: Mapping[str, Judge]
    costs: list[Cost] = field(default_factory=list)
    matches: dict[str, list[FrameMatches]] = field(default_factory=lambda: defaultdict(list))
    values: dict[str, list[Floats]] = field(default_factory=lambda: defaultdict(list))


@dataclass(frozen=True)
class Curves:
    original: DetectionScores
    rows: tuple[Row, ...]
    points: tuple[Point, ...]
    """The same settings, with each score's resamples."""


class Evaluator:
    def __init__(
        self, material: Material, measures: Mapping[str, Measure], judges: Mapping[str, Judge], cache: Cache
    ) -> None:
        self._material, self._measures, self._judges, self._cache = material, measures, judges, cache
        self._bootstrap = Bootstrap([len(names) for names in material.names])

    def run(self, settings: Sequence[Setting]) -> Curves:
        # The second detector is slow, and detections are compared only with focus on.
        first_only = {name: judge for name, judge in self._judges.items() if name == FIRST_JUDGE}
        original = _Record(self._judges)
        records = [_Record(first_only if one.variant == FOCUS_OFF else self._judges) for one in settings]
        coders = [SegmentCoder(setting, self._cache) for setting in settings]
        pixels = 0
        for segment in progress(self._material.segments(), "Evaluating", len(self._material.names)):
            pixels += sum(frame.rgb.size // 3 for frame in segment)
            try:
                self._add_segment(segment, coders, original, records)
            except ValueError as error:
                raise ValueError(f"at {segment[0].name}: {error}") from error
        pairs = list(zip(settings, records, strict=True))
        return Curves(
            self._detection_scores(original),
            tuple(self._row(setting, record, original, pixels) for setting, record in pairs),
            tuple(self._point(setting, record) for setting, record in pairs),
        )

    def ground_truth(self, frame: SourceFrame, judge_name: str = FIRST_JUDGE) -> GroundTruth | None:
        if (judge := self._judges.get(judge_name)) is None:
            return None
        source = frame.labels or self._detections(judge, frame, frame.digest, frame.rgb.view)
        return judge.ground_truth(source, frame.rgb.shape[1], frame.rgb.shape[0])

    def _add_segment(
        self, segment: Segment, coders: Sequence[SegmentCoder], original: _Record, records: list[_Record]
    ) -> None:
        truths = [{name: self.ground_truth(frame, name) for name in self._judges} for frame in segment]

        def measure(record: _Record, index: int, digest: str, picture: Callable[[], Rgb]) -> None:
            frame = segment[index]
            for name, judge in record.judges.items():
                if truth := truths[index][name]:
                    detections = self._detections(judge, frame, digest, picture)
                    record.matches[name].append(judge.match(detections, truth))
            for name, one in self._measures.items():
                if not (record is original and one.needs_original):
                    record.values[name].append(one.of(frame, digest, picture, self._cache))

        for index, frame in enumerate(segment):
            measure(original, index, frame.digest, frame.rgb.view)
        for coder, record in zip(coders, records, strict=True):
            for index, coded in enumerate(coder.code(segment)):
                record.costs.append(coded.cost)
                measure(record, index, coded.digest, coded.picture)

    def _detections(
        self, judge: Judge, frame: SourceFrame, digest: str, picture: Callable[[], Rgb]
    ) -> Floats:
        if judge.key is None:
            return judge.detect(picture())
        detect = Measure(judge.key, lambda _, rgb: judge.detect(rgb), needs_original=False)
        return detect.of(frame, digest, picture, self._cache).reshape(-1, 6)

    def _ranked(self, record: _Record) -> Iterator[tuple[str, Judge, RankedMatches]]:
        for name, judge in record.judges.items():
            yield name, judge, RankedMatches(record.matches[name], self._bootstrap.segment_of_frame)

    def _detection_scores(self, record: _Record) -> DetectionScores:
        scores = {name: judge.scores(ranked) for name, judge, ranked in self._ranked(record)}
        first, second = (scores.get(name, DetectionScores()) for name in (FIRST_JUDGE, SECOND_JUDGE))
        return replace(first, second_vehicle_ap50=second.vehicle_ap50, second_person_ap50=second.person_ap50)

    def _row(self, setting: Setting, record: _Record, original: _Record, pixels: int) -> Row:
        sizes = [cost.size_bytes for cost in record.costs]
        fixed = sum(cost.fixed_length_bytes or 0 for cost in record.costs)
        means = {name: float(np.mean(values, dtype=np.float64)) for name, values in record.values.items()}
        timed = setting.variant != EXTERNAL
        fid = None
        if "fid" in means and len(sizes) > 1:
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

    def _point(self, setting: Setting, record: _Record) -> Point:
        scores = {
            f"{name}{user}_ap50": judge.ap50(ranked, user, self._bootstrap.draws)
            for name, judge, ranked in self._ranked(record)
            for user in ROAD_USERS
        }
        if "psnr" in record.values:
            scores["psnr_db"] = self._bootstrap.mean(np.concatenate(record.values["psnr"]))
        sizes = self._bootstrap.mean([cost.size_bytes for cost in record.costs])
        known = {name: values for name, values in scores.items() if not np.isnan(values[0])}
        return Point(setting.codec, setting.variant, setting.level, sizes, known)
