"""What an operator can change while the sender runs."""

from dataclasses import dataclass, field, replace

import numpy as np
from typing_extensions import Self

from roadcast.radio import Policy, Scenario
from roadcast.radio.limits import MAX_FLOWS, check_deadline, check_range
from roadcast.v1 import sender_pb2


@dataclass(frozen=True)
class Settings:
    policy: Policy = field(default_factory=Policy)
    deadline_ms: float = 100.0
    flows: int | Scenario = 1
    """A scenario draws them afresh for each frame."""

    def __post_init__(self) -> None:
        check_deadline(self.deadline_ms)
        if isinstance(self.flows, int):
            check_range("flows", self.flows, 1, MAX_FLOWS)

    def draw_flows(self, rng: np.random.Generator) -> int:
        return self.flows if isinstance(self.flows, int) else self.flows.draw_flows(rng)

    def changed(self, change: sender_pb2.SenderSettings) -> Self:
        policy = self.policy
        if change.HasField("depth"):
            policy = replace(policy, name=change.policy or "fixed", depth=change.depth)
        elif change.HasField("policy") and change.policy != policy.name:
            policy = replace(policy, name=change.policy, depth=None)
        deadline_ms = change.deadline_ms if change.HasField("deadline_ms") else self.deadline_ms
        return type(self)(policy, deadline_ms, change.flows if change.HasField("flows") else self.flows)

    def message(self) -> sender_pb2.SenderSettings:
        return sender_pb2.SenderSettings(
            deadline_ms=self.deadline_ms,
            flows=self.flows if isinstance(self.flows, int) else None,
            policy=self.policy.name,
            depth=self.policy.depth,
        )
