"""The chance that a stream reaches a whole audience in time. Compiled: it runs many times for each frame.

A block is sent until the last of its audience holds it, so its number of transmissions is the
largest of theirs. Convolving that over the blocks gives the distribution of the finishing slot.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from roadcast.cache.deferred import deferred
from roadcast.radio.mcs import error_rate, normal_tail

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]

THRESHOLD_DB, NEEDED_DB, PAYLOAD_BYTES = range(3)
"""The rows of `Link.mcs_rows`."""
_NEGLIGIBLE = 1e-6
"""A chance this small is dropped, being far below the strictest target's 1e-4."""


class ArrivalModel(NamedTuple):
    """One frame on one link. Sizes, slack and jitter have an entry for each option."""

    size_bytes: Floats
    slack_ms: Floats
    """The air time that the deadline leaves."""
    jitter_ms: Floats
    """Its standard deviation."""
    sinr_db: Floats
    """Strongest first."""
    mcs_rows: Floats
    gains_db: Floats
    fading_db: float
    period_ms: float
    idle_slots: int
    """Slots that pass before a NACK can be answered."""


@deferred
def attempt_chances(model: ArrivalModel, mcs: int, audience: int) -> Floats:
    """The chance that a block needs exactly 1, 2, ... transmissions. What is missing from 1 is failure."""
    attempts = np.ones(len(model.gains_db))
    for rank in range(audience - 1, -1, -1):
        margin_db = model.sinr_db[rank] - model.mcs_rows[THRESHOLD_DB, mcs]
        missing = 1.0
        for attempt in range(len(attempts)):
            missing *= error_rate(margin_db + model.gains_db[attempt], model.fading_db)
            if missing < _NEGLIGIBLE:
                break
            attempts[attempt] *= 1 - missing
        if attempt == 0 and missing < _NEGLIGIBLE:
            break  # The rest are stronger still.
    for attempt in range(len(attempts) - 1, 0, -1):
        attempts[attempt] -= attempts[attempt - 1]
    return attempts


@deferred
def arrival_chances(model: ArrivalModel, mcs: Integers, audience: Integers) -> tuple[Floats, Floats]:
    """For each of the first `len(mcs)` options: the chance of being in time, and the mean air time."""
    options, retries = len(mcs), len(model.gains_db) - 1
    chance, air_ms = np.zeros(options), np.zeros(options)
    horizon_ms = 0.0
    for option in range(options):
        horizon_ms = max(horizon_ms, model.slack_ms[option] + 6 * model.jitter_ms[option])
    slots = int(horizon_ms / model.period_ms + 1e-9)
    most_blocks = int(model.size_bytes[options - 1] / model.mcs_rows[PAYLOAD_BYTES, 0]) + 1
    # repeats[n] is the chance of n retransmissions so far; all but low..high are negligible or too late.
    repeats = np.zeros(min(slots, most_blocks * retries) + retries + 1)
    repeats[0] = 1.0
    low = high = blocks = 0
    sent_bytes = mean_slots = mean_attempts = 0.0
    attempts = repeats[:0]
    for option in range(options):
        if option == 0 or mcs[option] != mcs[option - 1] or audience[option] != audience[option - 1]:
            attempts = attempt_chances(model, mcs[option], audience[option])
            mean_attempts = retries + 1.0
            for retry in range(retries):
                mean_attempts -= attempts[retry] * (retries - retry)
        while sent_bytes < model.size_bytes[option]:
            sent_bytes += model.mcs_rows[PAYLOAD_BYTES, mcs[option]]
            blocks += 1
            mean_slots += mean_attempts
            top = min(high + retries, slots - blocks) if low <= high else -1
            for count in range(top, low - 1, -1):
                total = 0.0
                for retry in range(max(0, count - high), min(retries, count - low) + 1):
                    total += repeats[count - retry] * attempts[retry]
                repeats[count] = total
            high = top
            while high >= low and repeats[high] < _NEGLIGIBLE**2:
                high -= 1
            while low <= high and repeats[low] < _NEGLIGIBLE**2:
                low += 1
        air_ms[option] = mean_slots * model.period_ms
        for count in range(low, high + 1):
            # At worst the retransmissions are all of the last block, with nothing to send meanwhile.
            used_ms = (blocks + count + model.idle_slots * min(count, retries)) * model.period_ms
            over_ms = used_ms - model.slack_ms[option] - 1e-6
            chance[option] += repeats[count] * normal_tail(over_ms / max(model.jitter_ms[option], 1e-9))
    return chance, air_ms


@deferred
def uniform_chances(model: ArrivalModel, options: int, mcs: int, audience: int) -> tuple[Floats, Floats]:
    """`arrival_chances` with every block at one MCS."""
    return arrival_chances(model, np.full(options, mcs), np.full(options, audience))
