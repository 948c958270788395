"""What the benchmark is asked to run on."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from roadcast.bench.inputs import HD, KINDS, UHD, Inputs, Size
from roadcast.bench.link.cases import CASES, parse_case
from roadcast.bench.timing import TimingBudget
from roadcast.codec import MAX_DEPTH, Codec
from roadcast.service.limits import MAX_RECEIVERS

TRANSPORTS = ("stream", "unicast", "multicast")


@dataclass(frozen=True)
class Setup:
    inputs: Inputs = field(default_factory=Inputs)
    timing: TimingBudget = field(default_factory=TimingBudget)
    model: Path | None = None
    size: Size = HD
    """Of the targets and the services' tests."""

    sizes: tuple[Size, ...] = (HD, UHD)
    depths: tuple[int, ...] = (1, 4, 16)
    kinds: tuple[str, ...] = KINDS

    detector: Path | None = None
    weights: Path | None = None
    indices: Path | None = None

    fps: float = 10.0
    duration_s: float | None = None
    """Each of the services' tests has its own default."""
    subscribers: tuple[int, ...] = (200, 1000)
    transports: tuple[str, ...] = ("stream", "multicast")
    fault_every_s: float = 20.0
    loss: float = 0.05
    partition_s: float = 10.0
    partitions: int = 3

    cases: tuple[str, ...] = tuple(name for name, case in CASES.items() if not case.vanishings)
    peer: bool = True
    seed: int = 0
    traces: tuple[Path, ...] = ()

    def __post_init__(self) -> None:
        if unknown := set(self.kinds) - set(KINDS):
            raise ValueError(f"a kind of picture is one of {', '.join(KINDS)}, not {unknown.pop()!r}")
        if max(self.depths) > MAX_DEPTH:
            raise ValueError(f"a depth is at most {MAX_DEPTH}")
        if max(self.subscribers) > MAX_RECEIVERS:
            raise ValueError(f"a sender takes at most {MAX_RECEIVERS:,} subscribers")
        if unknown := set(self.transports) - set(TRANSPORTS):
            raise ValueError(f"a transport is one of {', '.join(TRANSPORTS)}, not {unknown.pop()!r}")
        for case in self.cases:
            parse_case(case)
        files = (self.detector, self.weights, self.indices, self.inputs.day, self.inputs.night)
        for path in (*files, *self.inputs.clips, *self.traces):
            if path and not path.exists():
                raise ValueError(f"{path} does not exist")

    @cached_property
    def codec(self) -> Codec:
        return Codec.load(self.model)
