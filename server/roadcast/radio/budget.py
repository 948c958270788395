"""From a frame's conditions to the air time that each of its options can afford."""

import math
from typing import NamedTuple

import numpy as np

from roadcast.cache.deferred import deferred
from roadcast.radio.arrival import ArrivalModel, Floats
from roadcast.radio.limits import MAX_SINR_DB
from roadcast.radio.link import Link
from roadcast.radio.menu import Menu
from roadcast.radio.plan import Conditions

ASSUMED_SINR_DB = 5.0
"""Stands in for a receiver with no SINR on the emulated link. It is the Collision scenario's group SINR."""


class AirTimeBudget(NamedTuple):
    model: ArrivalModel
    off_air_ms: Floats
    """Each option's expected latency, less its air time."""
    due_ms: Floats
    """How long before the deadline each option must have arrived."""
    covered: int
    group_db: float
    group_mcs: int
    crowded: bool
    """Other frames want the same slots."""


def budget_for(link: Link, menu: Menu, conditions: Conditions) -> AirTimeBudget:
    sinr_db = conditions.group.sinr_db if conditions.group.names else np.array([ASSUMED_SINR_DB])
    covered = link.covered(len(sinr_db))
    group_db = float(sinr_db[covered - 1])
    period_ms = link.slot_period_ms(conditions.flows, len(conditions.group.names))
    encode, decode = conditions.encode, conditions.decode
    # A direct link's first block leaves at once, which gives one period back.
    spent_ms = conditions.spent_ms - period_ms * link.direct
    processing = encode.factor, encode.spread, decode.factor, decode.spread
    backlog = conditions.backlog
    queue_ms = backlog.first_layers_ms, backlog.promised_ms, _overtaking_ms(menu, conditions)
    # As one array of floats, so that whole numbers do not compile a second version.
    numbers = np.array([*processing, *queue_ms, conditions.deadline_ms, spent_ms, conditions.streams], float)
    reserve_ms = decode.reserve_ms(menu.decode_ms)
    times = _times(menu.encode_ms, menu.decode_ms, reserve_ms, menu.layered, numbers)
    model = ArrivalModel(
        menu.size_bytes,
        times[0],
        times[1],
        np.full(covered, MAX_SINR_DB) if link.direct else sinr_db,
        link.mcs_rows,
        link.gains_db,
        float(link.fading_db),
        period_ms,
        max(math.ceil(link.round_trip_ms / period_ms - 1e-9) - 1, 0),
    )
    crowded = any(queue_ms) or conditions.streams > 1
    return AirTimeBudget(model, times[2], times[3], covered, group_db, link.mcs_for(group_db), crowded)


def _overtaking_ms(menu: Menu, conditions: Conditions) -> float:
    """The air time of later frames' first layers, which go ahead of this frame's deeper ones.

    As many are expected while this frame is on the air as came in the same time just past.
    """
    if not conditions.backlog.recent:
        return 0.0
    encode_ms = menu.encode_ms[0] * conditions.encode.factor
    on_air_ms = (
        conditions.deadline_ms
        - conditions.spent_ms
        - encode_ms
        - menu.decode_ms[0] * conditions.decode.factor
    )
    return sum(air_ms for age_ms, air_ms in conditions.backlog.recent if age_ms + encode_ms < on_air_ms)


@deferred
def _times(
    encode_ms: Floats, decode_ms: Floats, reserve_ms: Floats, layered: bool, numbers: Floats
) -> Floats:
    """Rows: the air time left, its deviation, latency besides air time, and when the option is due."""
    encode, encode_spread, decode, decode_spread = numbers[:4]
    first_layers_ms, promised_ms, overtaking_ms, deadline_ms, spent_ms, streams = numbers[4:]
    times = np.zeros((4, len(encode_ms)))
    for option in range(len(encode_ms)):
        deeper = layered and option > 0
        # The queue drains while the frame is being encoded.
        ready_ms = spent_ms + encode_ms[option] * encode
        start_ms = max(ready_ms, spent_ms + (promised_ms if deeper else first_layers_ms))
        if deeper:
            start_ms += overtaking_ms
            # A receiver that already holds a picture does not gamble it on a later layer.
            due_ms, jitter_ms = reserve_ms[option], 0.0
        else:
            due_ms = decode_ms[option] * decode
            jitter_ms = math.hypot(encode_ms[option] * encode_spread, decode_ms[option] * decode_spread)
        slack_ms = deadline_ms - due_ms - start_ms
        if option > 0:
            slack_ms = min(slack_ms, (deadline_ms - due_ms - ready_ms) / streams)
        times[0, option] = slack_ms
        times[1, option] = jitter_ms
        times[2, option] = start_ms + decode_ms[option] * decode
        times[3, option] = due_ms
    return times
