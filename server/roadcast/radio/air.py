"""One flow's slots as a frame finds them: how many it gets, and how many bytes are worth encoding for them.

Times count from now.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from roadcast.radio.arrival import ArrivalModel, Floats, uniform_chances
from roadcast.radio.limits import MAX_SINR_DB
from roadcast.radio.link import ASSUMED_SINR_DB, Link
from roadcast.radio.menu import Menu, cut_quality
from roadcast.radio.plan import Conditions
from roadcast.radio.reliable import MCS_STEPS_DOWN, search

_LARGEST_FIRST = 2.0
"""Other frames' deeper layers do not hold a first layer up, so it may come out this many times larger."""
_CUT_SHARES = (1.4, 1.0, 0.85, 0.7, 0.56, 0.42, 0.28)
"""The sizes tried for a first layer that is not safe, as multiples of a usual one. At 720p the last is two
transport blocks of the lowest MCS."""
_PICTURE_UTILITY = 3.5
"""The utility of any picture in time, to which its quality of up to 1 is added. Cutting the first layer
short loses about 0.45 of quality for everyone, so it pays if it saves one covered receiver in eight."""
_HOPELESS = 0.1 * _PICTURE_UTILITY
"""A cut that gives less than a tenth of one picture is not worth encoding."""

Room = Callable[[float, float, float], float]
"""Bytes, for a frame that is ready and due at the first two times. The third is their deviation."""


class FirstLayer(NamedTuple):
    size_bytes: float
    audience: int
    mcs: int
    air_ms: float


class Air:
    def __init__(self, link: Link, conditions: Conditions) -> None:
        group, backlog = conditions.group, conditions.backlog
        self.sinr_db = group.sinr_db if group.names else np.array([ASSUMED_SINR_DB])
        self.covered = link.covered(len(self.sinr_db))
        self.group_db = float(self.sinr_db[self.covered - 1])
        self.group_mcs = link.mcs_for(self.group_db)
        self.period_ms = link.slot_period_ms(conditions.flows, len(group.names))
        self._link, self._backlog, self._streams = link, backlog, conditions.streams
        # On a direct link nothing is lost, so a lower MCS buys nothing; a higher one would overrun the rate.
        self._mcs_rows = link.mcs_rows.copy() if link.direct else link.mcs_rows
        if link.direct:
            self._mcs_rows[:] = link.mcs_rows[:, self.group_mcs, None]

    def begins_ms(self, ready_ms: float, due_ms: float, *, deeper: bool) -> float:
        """When a layer has the slots. Deeper layers also wait for later frames' first ones, of which as many
        are expected while this frame is on the air as came in the same time just past."""
        backlog = self._backlog
        begins_ms = max(ready_ms, backlog.promised_ms if deeper else backlog.first_layers_ms)
        if deeper:
            begins_ms += sum(air for age, air in backlog.recent if age + ready_ms < due_ms - ready_ms)
        return begins_ms - self.period_ms * self._link.direct  # its first block leaves at once

    def slack_ms(self, ready_ms: float, due_ms: float, *, deeper: bool, shared: bool) -> float:
        """The air time until `due_ms`. If `shared`, no more than this stream's part of it."""
        slack_ms = due_ms - self.begins_ms(ready_ms, due_ms, deeper=deeper)
        if shared and self._streams > 1:
            return min(slack_ms, (due_ms - ready_ms) / self._streams)
        return slack_ms

    def model(self, size_bytes: Floats, slack_ms: Floats | float, jitter_ms: Floats | float) -> ArrivalModel:
        link, zeros = self._link, np.zeros(len(size_bytes))
        return ArrivalModel(
            size_bytes,
            zeros + slack_ms,
            zeros + jitter_ms,
            np.full(self.covered, MAX_SINR_DB) if link.direct else self.sinr_db,
            self._mcs_rows,
            link.gains_db,
            float(link.fading_db),
            self.period_ms,
            max(math.ceil(link.round_trip_ms / self.period_ms - 1e-9) - 1, 0),
        )

    def mean_room(self, ready_ms: float, due_ms: float, _: float) -> float:
        """What the group MCS is expected to carry."""
        slack_ms = self.slack_ms(ready_ms, due_ms, deeper=False, shared=False)
        block_ms = self.period_ms * self._link.nominal_attempts
        return max(slack_ms, 0) // block_ms * self._link.payload_bytes[self.group_mcs]

    def safe_room(self, menu: Menu, target: float, ready_ms: float, due_ms: float, jitter_ms: float) -> Room:
        """The times are those of the smallest option, which settles who can be served at all."""
        first_ms = self.slack_ms(ready_ms, due_ms, deeper=False, shared=False)
        first_bytes, audience, mcs, air_ms = self.first_layer(menu, target, first_ms, jitter_ms)
        air_ms = min(air_ms, first_ms) if first_ms > 0 else air_ms
        # Slots that retransmissions leave carry more layers, for the strongest quarter at least.
        extra_mcs = self._link.mcs_for(self.sinr_db[(audience - 1) // 4])
        extra_bytes = self._link.payload_bytes[self.group_mcs if self._link.direct else extra_mcs]
        top_mcs = max(mcs, self._link.mcs_for(self.sinr_db[audience - 1]))

        def room(ready_ms: float, due_ms: float, jitter_ms: float) -> float:
            first_share = max(self.slack_ms(ready_ms, due_ms, deeper=False, shared=False) / air_ms, 0)
            if first_bytes < menu.size_bytes[0] or first_share < 1:
                return first_bytes * min(first_share, 1)
            slack_ms = self.slack_ms(ready_ms, due_ms, deeper=menu.layered, shared=True)
            if menu.layered:
                more_bytes = (slack_ms - air_ms) / self.period_ms * extra_bytes
                return max(first_bytes * min(first_share, _LARGEST_FIRST), first_bytes + more_bytes)
            model, options = self.model(menu.size_bytes, slack_ms, jitter_ms), len(menu.depths)
            tried = range(max(top_mcs - MCS_STEPS_DOWN, 0), top_mcs + 1)
            chances = np.max([uniform_chances(model, options, each, audience)[0] for each in tried], 0)
            return float(menu.size_bytes[chances >= target].max(initial=first_bytes))

        return room

    def first_layer(
        self, menu: Menu, target: float, slack_ms: float, jitter_ms: float, cutting_ms: float = 0.0
    ) -> FirstLayer:
        """The smallest option, whole or cut short, whichever does the receivers most good."""
        whole_bytes = menu.size_bytes.item(0)
        cuts = (share * menu.cut_unit_bytes // 1 for share in _CUT_SHARES)
        most, best = -1.0, FirstLayer(whole_bytes, self.covered, self.group_mcs, math.inf)
        for size_bytes in (whole_bytes, *(each for each in cuts if 0 < each < whole_bytes)):
            utility = _PICTURE_UTILITY + menu.quality.item(0) * cut_quality(size_bytes / whole_bytes)
            if self.covered * utility <= most:
                break
            left_ms = slack_ms - cutting_ms * (size_bytes < whole_bytes)
            model = self.model(np.array([size_bytes]), left_ms, jitter_ms)
            _, _, mcs, audience, chance, air_ms = search(
                model, np.ones(1), False, self.covered, self.group_mcs, self.group_mcs, target
            )
            if (utility := audience.item(0) * chance * utility) > most:
                best = FirstLayer(size_bytes, audience.item(0), mcs.item(0), air_ms)
                most = max(utility, _HOPELESS)
            if chance >= target and audience[0] == self.covered:
                break
        return best
