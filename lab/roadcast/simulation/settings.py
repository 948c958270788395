"""Everything that a simulation is given."""

from dataclasses import dataclass, field

from roadcast.radio import Link, Policy, Scenario, Trace
from roadcast.radio.limits import check_range
from roadcast.simulation.codecs import CodecModel

MAX_PAIRS = 20_000_000
MAX_FRAMES = 1_000_000


@dataclass(frozen=True)
class SimulationSettings:
    scenario: Scenario
    codec: CodecModel
    policy: Policy = field(default_factory=Policy)
    link: Link = field(default_factory=Link)
    trials: int = 2000
    seed: int = 0
    frames: int = 1
    """In each trial, to one group. With more than one, frames can queue behind each other."""
    frames_per_second: float = 10.0
    trace: Trace | None = None
    """Replaces the scenario's SINR: each receiver replays it from a random point of its own."""
    report_age_ms: float = 100.0
    """How far the sender's view of a trace lags behind it."""
    detect_ms: float | None = None
    """Detection follows the picture, outside the deadline; it is only reported."""

    def __post_init__(self) -> None:
        check_range("trials", self.trials, 1, MAX_FRAMES)
        check_range("frames", self.frames, 1, MAX_FRAMES)
        check_range("seed", self.seed, 0, 2**64)
        check_range("frames a second", self.frames_per_second, 0.01, 1000)
        check_range("the reports' age in ms", self.report_age_ms, 0, 1e6)
        check_range("detect_ms", self.detect_ms or 0, 0, 1e6)
        frames = self.trials * self.frames
        check_range("trials x frames", frames, 1, MAX_FRAMES)
        check_range("trials x frames x receivers", frames * self.scenario.receivers[1], 1, MAX_PAIRS)
