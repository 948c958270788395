"""The measures of one simulation."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from roadcast.radio.arrival import Floats, Integers
from roadcast.simulation.engine import simulate
from roadcast.simulation.estimates import Estimate, quantile, ratio, share
from roadcast.simulation.settings import SimulationSettings

_LABELS_AND_FORMATS = {
    "deadline_meet_ratio": ("Deadline-meet ratio", ".2%"),
    "deadline_meet_ratio_all": ("The same, all receivers", ".2%"),
    "whole_depth_ratio": ("Whole chosen depth in time", ".2%"),
    "success_ratio": ("Success ratio", ".2%"),
    "timely_ap": ("Timely AP", ".3f"),
    "timely_agreement": ("Timely agreement", ".3f"),
    "predicted_ratio": ("Frames predicted", ".1%"),
    "mean_depth": ("Mean depth chosen", ".2f"),
    "mean_sent_depth": ("Mean depth sent", ".2f"),
    "mean_shown_depth": ("Mean depth shown in time", ".2f"),
    "mean_latency_ms": ("Latency, mean (ms)", ".1f"),
    "median_latency_ms": ("Latency, median (ms)", ".1f"),
    "p99_latency_ms": ("Latency, 99th percentile (ms)", ".1f"),
    "detected_latency_ms": ("Latency with detection, mean (ms)", ".1f"),
    "mean_bytes": ("Bytes a frame", ",.0f"),
    "mean_air_ms": ("Air time a frame (ms)", ".1f"),
    "attempts_per_block": ("Transmissions a block", ".3f"),
    "dropped_ratio": ("Frames dropped by a busy encoder", ".2%"),
}
LABELS = {name: label for name, (label, _) in _LABELS_AND_FORMATS.items()}


@dataclass(frozen=True)
class Measures:
    """docs/reference/simulation.md defines each. One that does not apply, such as a peer's depth, is None."""

    deadline_meet_ratio: Estimate
    deadline_meet_ratio_all: Estimate
    whole_depth_ratio: Estimate
    success_ratio: Estimate
    timely_ap: Estimate | None
    timely_agreement: Estimate | None
    predicted_ratio: Estimate | None
    mean_depth: Estimate | None
    mean_sent_depth: Estimate | None
    mean_shown_depth: Estimate | None
    mean_latency_ms: Estimate | None
    median_latency_ms: Estimate | None
    p99_latency_ms: Estimate | None
    detected_latency_ms: Estimate | None
    mean_bytes: Estimate | None
    mean_air_ms: Estimate | None
    attempts_per_block: Estimate | None
    dropped_ratio: Estimate
    trials: int
    ap_by_trial: Floats | None = field(repr=False, compare=False)

    @property
    def timely_quality(self) -> float:
        estimate = self.timely_ap or self.timely_agreement
        return estimate.value if estimate else 0.0

    def text(self, name: str, *, interval: bool = True) -> str:
        estimate, spec = getattr(self, name), _LABELS_AND_FORMATS[name][1]
        if estimate is None:
            return "-"
        bounds = f" ({estimate.low:{spec}}-{estimate.high:{spec}})"
        return f"{estimate.value:{spec}}{bounds if interval else ''}"

    def as_json(self) -> dict[str, Any]:
        estimates = {name: getattr(self, name) for name in LABELS}
        return {
            "trials": self.trials,
            **{name: each and each.value for name, each in estimates.items()},
            "intervals": {name: each and [each.low, each.high] for name, each in estimates.items()},
        }

    def ap_over(self, other: "Measures") -> Estimate | None:
        """Our timely AP or agreement over that of a run with the same seed, paired over shared trials."""
        if self.ap_by_trial is None or other.ap_by_trial is None:
            return None
        both = min(len(self.ap_by_trial), len(other.ap_by_trial))
        return ratio(self.ap_by_trial[:both], other.ap_by_trial[:both])


def measure(settings: SimulationSettings) -> Measures:
    outcomes = simulate(settings)
    codec, menu, trials = settings.codec, settings.codec.menu, settings.trials
    frame = np.arange(len(outcomes.receivers)).repeat(outcomes.receivers)
    trial: Integers = frame // settings.frames
    rank = np.arange(len(frame)) - (outcomes.receivers.cumsum() - outcomes.receivers)[frame]
    covered = rank < np.array([settings.link.covered(count) for count in outcomes.receivers.tolist()])[frame]
    chosen = outcomes.option[frame]
    shown = outcomes.layers - 1 if menu.layered else chosen
    delivered = covered & (outcomes.layers > 0)
    in_time = outcomes.latency_ms <= settings.scenario.deadline_ms
    sent = outcomes.option >= 0
    depths = np.array(menu.depths)

    def by_pair(values: np.ndarray) -> Floats:
        return np.bincount(trial, values, trials).astype(np.float64)

    def by_frame(values: np.ndarray) -> Floats:
        return np.asarray(values.reshape(trials, -1).sum(axis=1), dtype=np.float64)

    def frame_mean(values: np.ndarray) -> Estimate | None:
        return ratio(by_frame(values * sent), by_frame(sent))

    def mean_latency(added_ms: float) -> Estimate | None:
        return ratio(by_pair(np.where(delivered, outcomes.latency_ms + added_ms, 0)), by_pair(delivered))

    everyone, covered_pairs = by_frame(outcomes.receivers), by_pair(covered)
    ap = by_pair(outcomes.quality * in_time) if codec.has_ap else None
    timely = None if ap is None else ratio(ap, everyone)
    latencies = outcomes.latency_ms[delivered], trial[delivered], trials
    shown_depth = ratio(by_pair(depths[shown] * in_time), by_pair(in_time))
    return Measures(
        deadline_meet_ratio=share(by_pair(covered & in_time), covered_pairs),
        deadline_meet_ratio_all=share(by_pair(in_time), everyone),
        whole_depth_ratio=share(by_pair(covered & in_time & (shown >= chosen)), covered_pairs),
        success_ratio=share(by_pair(delivered), covered_pairs),
        timely_ap=None if codec.footage else timely,
        timely_agreement=timely if codec.footage else None,
        predicted_ratio=frame_mean(outcomes.predicted) if codec.footage else None,
        mean_depth=frame_mean(depths[outcomes.option]) if codec.has_depths else None,
        mean_sent_depth=frame_mean(outcomes.sent_depth) if codec.has_depths else None,
        mean_shown_depth=shown_depth if codec.has_depths else None,
        mean_latency_ms=mean_latency(0),
        median_latency_ms=quantile(*latencies, 0.5),
        p99_latency_ms=quantile(*latencies, 0.99),
        detected_latency_ms=None if settings.detect_ms is None else mean_latency(settings.detect_ms),
        mean_bytes=frame_mean(outcomes.size_bytes),
        mean_air_ms=frame_mean(outcomes.air_ms),
        attempts_per_block=ratio(by_frame(outcomes.attempts_per_block), by_frame(outcomes.air_ms > 0)),
        dropped_ratio=share(by_frame(~sent), by_frame(np.ones_like(sent))),
        trials=trials,
        ap_by_trial=ap,
    )
