"""The link's parameters, and what follows from them alone."""

import math
from bisect import bisect_right
from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from roadcast.radio.blocks import BLOCK_OVERHEAD_BYTES
from roadcast.radio.limits import check_range
from roadcast.radio.mcs import MCS_TABLE, THRESHOLD_SIGMAS, error_rate

ASSUMED_SINR_DB = 5.0
"""Stands in for a receiver with no SINR on the emulated link. It is the Collision scenario's group SINR."""
SLOT_MS = 0.5
DATA_ELEMENTS_PER_RESOURCE_BLOCK = 108
"""Of a slot's 168, what reference signals, control, the guard symbol and, on average, PSFCH leave."""
_SUBCHANNEL_RESOURCE_BLOCKS = 10
"""The least that a sidelink transmission can occupy (TS 38.331, sl-SubchannelSize)."""
_MOST_FEEDBACK_SHARE = 0.5
"""A group that would need more of the slots than this is taken to report less often."""


@dataclass(frozen=True)
class Link:
    """An NR sidelink carrier at 30 kHz spacing; the defaults are 20 MHz wide."""

    coverage: float = 0.9
    """The share of receivers, strongest first, that the sender must serve (eta)."""
    target_bler: float = 0.1
    resource_share: float = 0.5
    """The share of slots that all the flows have between them (rho)."""
    resource_blocks: int = 50
    fading_db: float = 1.45
    max_retransmissions: int = 3
    round_trip_ms: float = 3.0
    chase_combining: bool = True
    direct: bool = False
    """A real network carries the frames. Of this model only the rate is left: no loss, and no first wait."""
    feedback_ms: float = 100.0
    """How often each receiver sends its report and acknowledgements; 0 to charge no air time for them."""

    def __post_init__(self) -> None:
        check_range("coverage", self.coverage, 0.01, 1)
        check_range("target_bler", self.target_bler, 1e-6, 0.9)
        check_range("resource_share", self.resource_share, 0.001, 1)
        check_range("resource_blocks", self.resource_blocks, 10, 275)
        check_range("fading_db", self.fading_db, 0.01, 20)
        check_range("max_retransmissions", self.max_retransmissions, 0, 31)
        check_range("round_trip_ms", self.round_trip_ms, 0, 1000)
        if self.feedback_ms:
            check_range("feedback_ms", self.feedback_ms, 1, 60_000)

    def covered(self, receivers: int) -> int:
        """How many receivers are covered. The rounding keeps 0.28 * 25 from counting as over 7."""
        return math.ceil(round(self.coverage * receivers, 9))

    def mcs_for(self, sinr_db: float) -> int:
        """The highest MCS that holds the target BLER, or MCS 0 when none does."""
        return max(bisect_right(self._needed_db, sinr_db) - 1, 0)

    def block_bits(self, mcs: int) -> int:
        elements = self.resource_blocks * DATA_ELEMENTS_PER_RESOURCE_BLOCK
        return int(elements * MCS_TABLE[mcs].spectral_efficiency)

    def feedback_share(self, receivers: int) -> float:
        """The share of the flows' slots that feedback takes.

        A receiver's message, which answers all the flows at once, fills one subchannel of one slot.
        """
        if not self.feedback_ms:
            return 0.0
        slots = receivers / (self.resource_blocks // _SUBCHANNEL_RESOURCE_BLOCKS)
        return min(slots * SLOT_MS / self.resource_share / self.feedback_ms, _MOST_FEEDBACK_SHARE)

    def slot_period_ms(self, flows: int, receivers: int = 0) -> float:
        """The time from one of a flow's slots to its next."""
        return SLOT_MS * flows / (self.resource_share * (1 - self.feedback_share(receivers)))

    def rate_kbps(self, sinr_db: float, flows: int) -> float:
        """What a flow carries at the MCS for this SINR."""
        return self.block_bits(self.mcs_for(sinr_db)) / self.slot_period_ms(flows)

    def block_error_rate(self, sinr_db: float, mcs: int, attempt: int = 1) -> float:
        """The chance that a receiver still lacking a block fails on it at this attempt, counted from 1."""
        if self.direct:
            return 0.0
        gain_db = self.gains_db[min(attempt, len(self.gains_db)) - 1]
        return error_rate(sinr_db + gain_db - MCS_TABLE[mcs].threshold_db, float(self.fading_db))

    def loses(self, sinr_db: float, mcs: int, attempt: int, rng: np.random.Generator) -> bool:
        """One receiver's own draw for one transmission."""
        return rng.random() < self.block_error_rate(sinr_db, mcs, attempt)

    @cached_property
    def nominal_attempts(self) -> float:
        """Mean transmissions of a block if every attempt fails at the target BLER."""
        return sum(self.target_bler**retry for retry in range(len(self.gains_db)))

    @cached_property
    def gains_db(self) -> NDArray[np.float64]:
        """For each allowed attempt, what adding up the copies heard so far gains."""
        copies = np.arange(1.0, 2 if self.direct else self.max_retransmissions + 2)
        return 10 * np.log10(copies) if self.chase_combining else np.zeros_like(copies)

    @cached_property
    def payload_bytes(self) -> tuple[int, ...]:
        """For each MCS, the bytes of the stream that one block carries."""
        return tuple(self.block_bits(mcs) // 8 - BLOCK_OVERHEAD_BYTES for mcs in range(len(MCS_TABLE)))

    @cached_property
    def _needed_db(self) -> tuple[float, ...]:
        shift_db = self.fading_db * (-NormalDist().inv_cdf(self.target_bler) - THRESHOLD_SIGMAS)
        return tuple(mcs.threshold_db + shift_db for mcs in MCS_TABLE)

    @cached_property
    def mcs_rows(self) -> NDArray[np.float64]:
        """For compiled code: each MCS's threshold, the SINR that holds the target BLER, and payload bytes."""
        return np.array([[mcs.threshold_db for mcs in MCS_TABLE], self._needed_db, self.payload_bytes])
