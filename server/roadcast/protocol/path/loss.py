"""How a path loses packets, as a two-state Markov chain (Gilbert's model)."""

import math
from collections import deque
from typing import NamedTuple

_MEMORY_PACKETS = 600
"""About 8 s of a narrow link. A loss of 5% is then known to within one point."""
_PRIOR_PACKETS, _PRIOR_LOSS = 40, 0.05
"""An unmeasured path counts as a usual radio link. This fades as any other observation does."""
_RECENT_ARRIVALS, _CHANGE_NATS = 40, 12.0
"""All that came before this many packets is forgotten if a new loss explains them so much better. By chance,
that happens about once in an hour."""
_RARE = 0.01
"""No outcome counts as less likely, or a clean path's first losses would pass for a change."""


class LossModel(NamedTuple):
    loss: float
    """The share of packets lost."""
    persistence: float
    """The chance that a packet is lost if the one before it was. For independent losses it equals `loss`."""


class LossEstimator:
    def __init__(self) -> None:
        self.packets = float(_PRIOR_PACKETS)
        self.lost = _PRIOR_PACKETS * _PRIOR_LOSS
        self.runs = self.lost * (1 - _PRIOR_LOSS)
        """Of consecutive losses. All three counts decay."""
        self._prior_packets = float(_PRIOR_PACKETS)
        self._recent: deque[int] = deque(maxlen=_RECENT_ARRIVALS)

    def add(self, lost_before: int) -> None:
        """A packet arrived, after this many were lost in a row."""
        kept = (1 - 1 / _MEMORY_PACKETS) ** (lost_before + 1)
        self.packets = kept * self.packets + lost_before + 1
        self.lost = kept * self.lost + lost_before
        self.runs = kept * self.runs + (lost_before > 0)
        self._prior_packets *= kept
        self._recent.append(lost_before)
        # Runs are counted, and not packets, or one fade would pass for a change.
        count, runs = len(self._recent), len(self._recent) - self._recent.count(0)
        usual = min(max(self.runs / (self.packets - self.lost), _RARE), 1 - _RARE)
        outcomes = (runs, usual), (count - runs, 1 - usual)
        if sum(seen * math.log(seen / count / chance) for seen, chance in outcomes if seen) > _CHANGE_NATS:
            self.lost, self.runs, self._prior_packets = sum(self._recent), runs, 0.0
            self.packets = self.lost + len(self._recent)

    @property
    def loss(self) -> float:
        return self.lost / self.packets

    @property
    def measured_loss(self) -> float | None:
        """Without the assumed part, for showing to people. None before any packet."""
        packets = self.packets - self._prior_packets
        return max(self.lost - self._prior_packets * _PRIOR_LOSS, 0.0) / packets if packets > 0.5 else None

    @property
    def surely_lost(self) -> float:
        """The loss less its standard error, which grows with the length of the runs."""
        return self.loss * (1 - 1 / math.sqrt(max(self.runs, 1)))


def group_loss(members: list[LossEstimator]) -> LossModel:
    """The mean over a group, or its worst member's loss where that is surely higher.

    The highest of many estimates would be mostly noise.
    """
    lost = sum(each.lost for each in members)
    loss = max(lost / sum(each.packets for each in members), *(each.surely_lost for each in members))
    # One run of one packet is added, so that a path with hardly any loss does not count as bursty.
    persistence = 1 - (sum(each.runs for each in members) + 1) / (lost + 1)
    return LossModel(loss, max(persistence, loss))
