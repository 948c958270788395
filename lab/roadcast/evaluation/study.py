"""Runs every setting over every frame, and sums up."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field

import numpy as np
from numpy.typing import NDArray

from roadcast.evaluation.cache import Cache
from roadcast.evaluation.coding import Cost, code_run
from roadcast.evaluation.external import EXTERNAL
from roadcast.evaluation.judge import Judge, Tally, Truth, Verdict
from roadcast.evaluation.material import Material, Run, Shot
from roadcast.evaluation.measures import Measure, frechet_distance
from roadcast.evaluation.ratios import Point, Values, compare, draw_runs
from roadcast.evaluation.results import DetectionScores, Report, Row
from roadcast.evaluation.settings import Setting
from roadcast.media.labels import ROAD_USERS
from roadcast.media.pictures import Rgb
from roadcast.media.progress import progress
from roadcast.perception.detections import Floats


@dataclass
class _Record:
    """One setting's results, frame by frame."""

    costs: list[Cost] = field(default_factory=list)
    verdicts: list[Verdict] = field(default_factory=list)
    values: dict[str, list[Floats]] = field(default_factory=lambda: defaultdict(list))


class Study:
    def __init__(
        self, material: Material, measures: Mapping[str, Measure], judge: Judge | None, cache: Cache
    ) -> None:
        """`measures` are by their names in `MEASURES`; detection comes with `judge`."""
        self._material, self._measures, self._judge, self._cache = material, measures, judge, cache
        self._run_lengths = [len(run) for run in material.names]
        self._runs = np.arange(len(material.names)).repeat(self._run_lengths)

    def run(self, settings: Sequence[Setting], notes: Sequence[str] = ()) -> Report:
        original, records = _Record(), [_Record() for _ in settings]
        pixels = []
        for run in progress(self._material.runs(), "Evaluating", len(self._run_lengths)):
            pixels += [shot.rgb.size // 3 for shot in run]
            try:
                self._take(run, settings, original, records)
            except ValueError as error:
                raise ValueError(f"at {run[0].name}: {error}") from error
        draws = draw_runs(len(self._run_lengths))
        rows, points = [], []
        for setting, record in zip(settings, records, strict=True):
            tally = Tally(record.verdicts, self._runs) if self._judge else None
            rows.append(self._row(setting, record, tally, original, np.array(pixels)))
            points.append(self._point(setting, record, tally, draws))
        starts = np.flatnonzero(np.diff(self._runs, prepend=-1))
        return Report(
            frames=len(pixels),
            labels=("data set" if self._material.class_names else "model-labelled") if self._judge else None,
            key_frames=tuple(starts.tolist()) if self._material.is_video else None,
            original=self._scores(Tally(original.verdicts, self._runs) if self._judge else None),
            rows=tuple(rows),
            comparisons=tuple(compare(points)),
            notes=tuple(notes),
        )

    def truth(self, shot: Shot) -> Truth | None:
        if self._judge is None:
            return None
        source = shot.labels or self._seen(self._judge, shot, shot.digest, lambda: shot.rgb)
        return self._judge.truth(source, shot.rgb.shape[1], shot.rgb.shape[0])

    def _take(self, run: Run, settings: Sequence[Setting], original: _Record, records: list[_Record]) -> None:
        truths = [self.truth(shot) for shot in run]
        for shot, truth in zip(run, truths, strict=True):
            self._measure(original, shot, truth, shot.digest, shot.rgb.view, is_original=True)
        for setting, record in zip(settings, records, strict=True):
            for shot, truth, coded in zip(run, truths, code_run(setting, run, self._cache), strict=True):
                record.costs.append(coded.cost)
                self._measure(record, shot, truth, coded.digest, coded.picture)

    def _measure(
        self,
        record: _Record,
        shot: Shot,
        truth: Truth | None,
        digest: str,
        picture: Callable[[], Rgb],
        is_original: bool = False,
    ) -> None:
        if self._judge and truth:
            record.verdicts.append(self._judge.verdict(self._seen(self._judge, shot, digest, picture), truth))
        for name, measure in self._measures.items():
            if not (is_original and measure.compares):
                record.values[name].append(measure.of(shot, digest, picture, self._cache))

    def _seen(self, judge: Judge, shot: Shot, digest: str, picture: Callable[[], Rgb]) -> Floats:
        look = Measure(judge.key, lambda _, rgb: judge.look(rgb), compares=False)
        return look.of(shot, digest, picture, self._cache).reshape(-1, 6)

    def _scores(self, tally: Tally | None) -> DetectionScores:
        return self._judge.scores(tally) if self._judge and tally else DetectionScores()

    def _row(
        self,
        setting: Setting,
        record: _Record,
        tally: Tally | None,
        original: _Record,
        pixels: NDArray[np.int64],
    ) -> Row:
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
            bits_per_pixel=float(8 * sum(sizes) / pixels.sum()),
            compression_ratio=float(3 * pixels.sum() / sum(sizes)),
            nac_gain=fixed / sum(sizes) or None,
            encode_ms=float(np.median([cost.encode_ms for cost in record.costs])) if timed else None,
            decode_ms=float(np.median([cost.decode_ms for cost in record.costs])) if timed else None,
            psnr_db=means.get("psnr"),
            ssim=means.get("ssim"),
            lpips=means.get("lpips"),
            fid=fid,
            frame_bytes=tuple(sizes),
            **asdict(self._scores(tally)),
        )

    def _point(
        self, setting: Setting, record: _Record, tally: Tally | None, draws: NDArray[np.int32]
    ) -> Point:
        def mean(values: Sequence[int] | Floats) -> Values:
            return np.asarray(
                draws @ np.bincount(self._runs, values) / (draws @ self._run_lengths), np.float64
            )

        scores = {}
        if "psnr" in record.values:
            scores["psnr_db"] = mean(np.concatenate(record.values["psnr"]))
        if self._judge and tally:
            scores |= {f"{user}_ap50": self._judge.ap50(tally, user, draws) for user in ROAD_USERS}
        sizes = mean([cost.size_bytes for cost in record.costs])
        known = {name: values for name, values in scores.items() if not np.isnan(values[0])}
        return Point(setting.codec, setting.variant, setting.level, sizes, known)
