"""What an operator can change while the sender runs."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from roadcast.radio import Policy, Scenario
from roadcast.radio.limits import MAX_FLOWS, check_deadline, check_range
from roadcast.v1 import sender_pb2

_LEAST_KBPS, _MOST_KBPS = 10.0, 1e8


@dataclass(frozen=True)
class Settings:
    policy: Policy = field(default_factory=Policy)
    deadline_ms: float = 100.0
    flows: int | Scenario = 1
    """A scenario draws them afresh for each frame."""
    max_kbps: float = math.inf

    def __post_init__(self) -> None:
        check_deadline(self.deadline_ms)
        if isinstance(self.flows, int):
            check_range("flows", self.flows, 1, MAX_FLOWS)
        if self.max_kbps != math.inf:
            check_range("max_kbps", self.max_kbps, _LEAST_KBPS, _MOST_KBPS)

    def draw_flows(self, rng: np.random.Generator) -> int:
        return self.flows if isinstance(self.flows, int) else self.flows.draw_flows(rng)

    def changed(self, change: sender_pb2.SenderSettings, original: "Settings") -> "Settings":
        policy = self.policy
        if change.HasField("depth"):
            policy = replace(policy, name=change.policy or "fixed", depth=change.depth)
        elif change.HasField("policy") and change.policy != policy.name:
            policy = replace(policy, name=change.policy, depth=None)
        flows = original.flows if change.restore_flows else self.flows
        return Settings(
            policy,
            change.deadline_ms if change.HasField("deadline_ms") else self.deadline_ms,
            change.flows if change.HasField("flows") else flows,
            (change.max_kbps or math.inf) if change.HasField("max_kbps") else self.max_kbps,
        )

    def message(self) -> sender_pb2.SenderSettings:
        return sender_pb2.SenderSettings(
            deadline_ms=self.deadline_ms,
            flows=self.flows if isinstance(self.flows, int) else None,
            policy=self.policy.name,
            depth=self.policy.depth,
            max_kbps=self.max_kbps if self.max_kbps < math.inf else None,
        )
