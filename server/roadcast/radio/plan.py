"""What a policy is told, and what it answers."""

from dataclasses import dataclass, field
from typing import NamedTuple

from roadcast.radio.arrival import Floats
from roadcast.radio.blocks import Layer
from roadcast.radio.group import Group
from roadcast.radio.limits import MAX_FLOWS, check_deadline, check_range


class Backlog(NamedTuple):
    """Air time owed to earlier frames. First layers overtake deeper ones, so they wait less."""

    first_layers_ms: float = 0.0
    promised_ms: float = 0.0
    recent: tuple[tuple[float, float], ...] = ()
    """The age and the air time of each recent first layer, from which those to come are forecast."""


@dataclass(frozen=True)
class Conditions:
    group: Group
    flows: int
    deadline_ms: float
    """From the sender's receipt of the frame to the decoded picture."""
    spent_ms: float = 0.0
    """How much of that has gone."""
    backlog: Backlog = field(default_factory=Backlog)
    streams: int = 1
    """Streams that share this flow; a frame plans on no more than its part of the slots."""
    jitter_ms: float = 0.0
    """The deviation of the menu's coding times."""
    reserve_ms: Floats | None = None
    """By option, how long before the deadline a layer after the first is due; by default, its decode time.
    A receiver that already holds a picture does not gamble it on a later layer."""

    def __post_init__(self) -> None:
        check_range("flows", self.flows, 1, MAX_FLOWS)
        check_deadline(self.deadline_ms)
        check_range("spent_ms", self.spent_ms, 0, 1e12)
        check_range("streams", self.streams, 1, 1e6)


@dataclass(frozen=True)
class TransmissionPlan:
    depth: int
    """The depth chosen for the covered receivers; latency and chance are for this one."""
    layers: tuple[Layer, ...]
    """All that is sent. Layers past `depth` are extras, for whatever slots retransmissions leave."""
    expected_latency_ms: float
    chance: float
    """That every covered receiver has `depth` decoded by the deadline."""
    reason: str
    group: Group
    group_sinr_db: float
    covered: int
    slot_period_ms: float

    @property
    def sent_depth(self) -> int:
        return self.layers[-1].depth

    @property
    def mcs(self) -> tuple[int, ...]:
        return tuple(layer.mcs for layer in self.layers)

    @property
    def size_bytes(self) -> int:
        return self.layers[-1].end_bytes
