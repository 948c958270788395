"""Choosing a depth, and an MCS for each layer."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numba import njit

from roadcast.radio.blocks import Layer
from roadcast.radio.group import Group
from roadcast.radio.limits import MAX_SINR_DB, check_range
from roadcast.radio.link import Link
from roadcast.radio.menu import Menu
from roadcast.radio.odds import Floats, Problem, uniform_odds
from roadcast.radio.plan import Conditions, Plan
from roadcast.radio.reliable import search

POLICIES = ("reliable", "paper", "fixed")
ASSUMED_SINR_DB = 5.0
"""Planned for when nobody has reported: a crowded scene's group SINR."""

_QUALITY_WEIGHT, _LATENCY_WEIGHT = 0.8, 0.2
_LEAST_GUARD_DB, _MOST_GUARD_DB = 3.0, 7.0


class _Choice(NamedTuple):
    option: int
    last: int
    mcs: list[int]
    audience: list[int]
    chance: float
    air_ms: float
    why: str


@dataclass(frozen=True)
class Policy:
    name: str = "reliable"
    depth: int | None = None
    """For `fixed`."""
    target: float = 0.99
    """For `reliable`: the least chance that all the covered receivers have the depth in time."""

    def __post_init__(self) -> None:
        if self.name not in POLICIES:
            raise ValueError(f"unknown policy {self.name!r}; choose from {', '.join(POLICIES)}")
        if (self.name == "fixed") != (self.depth is not None):
            raise ValueError("the fixed policy needs a depth, and no other policy takes one")
        check_range("target", self.target, 0.01, 0.9999)

    def warm_up(self, link: Link, menu: Menu) -> None:
        """Load or compile the search now, so that the first frame does not pay for it."""
        for policy in (self, Policy("paper")):
            policy.plan(link, menu, Conditions(Group.of({}), flows=1, deadline_ms=100))

    def plan(self, link: Link, menu: Menu, conditions: Conditions) -> Plan:
        """Call it before encoding, and again with `menu.encoded(...)` on the real sizes."""
        reported = len(conditions.group.sinr_db)
        sinr_db = conditions.group.sinr_db if reported else np.array([ASSUMED_SINR_DB])
        covered = link.covered(len(sinr_db))
        group_db = float(sinr_db[covered - 1])
        group_mcs = link.mcs_for(group_db)
        period_ms = link.slot_period_ms(conditions.flows)
        encode, decode = conditions.encode, conditions.decode
        slack_ms, jitter_ms, off_air_ms, due_ms = _budget(
            menu.encode_ms,
            menu.decode_ms,
            decode.reserve_ms(menu.decode_ms),
            menu.layered,
            # A direct link's first block leaves at once, which gives one period back.
            np.array(
                [
                    *(encode.factor, encode.spread, decode.factor, decode.spread, *conditions.backlog),
                    *(
                        conditions.deadline_ms,
                        conditions.spent_ms - period_ms * link.direct,
                        conditions.streams,
                    ),
                ],
                dtype=np.float64,
            ),
        )
        problem = Problem(
            menu.size_bytes,
            slack_ms,
            jitter_ms,
            np.full(covered, MAX_SINR_DB) if link.direct else sinr_db,
            link.mcs_rows,
            link.gains_db,
            float(link.fading_db),
            period_ms,
            max(math.ceil(link.round_trip_ms / period_ms - 1e-9) - 1, 0),
        )
        if self.name != "reliable":
            choice = self._at_group_mcs(link, menu, problem, group_mcs, covered, off_air_ms, conditions)
        elif link.direct:
            one_rate = problem._replace(mcs_rows=link.mcs_rows[:, group_mcs : group_mcs + 1].copy())
            choice = self._reliable(menu, one_rate, 0, 0, covered)._replace(
                mcs=[group_mcs] * len(menu.depths)
            )
        else:
            guard_db = min(max(group_db - sinr_db[-1], _LEAST_GUARD_DB), _MOST_GUARD_DB)
            choice = self._reliable(menu, problem, group_mcs, link.mcs_for(group_db - guard_db), covered)

        columns = (
            menu.depths,
            menu.size_bytes.astype(int).tolist(),
            choice.mcs,
            choice.audience,
            due_ms.tolist(),
        )
        layers = tuple(map(Layer, *columns))[0 if menu.layered else choice.last : choice.last + 1]
        depth = menu.depths[choice.option]
        heard = f"{covered} of {reported} receivers covered at" if reported else "no SINR report, so assuming"
        reason = (
            f"depth {depth} {choice.why} ({heard} {group_db:.1f} dB, MCS {group_mcs}, "
            f"a slot every {period_ms:g} ms, deadline {conditions.deadline_ms:g} ms)"
        )
        return Plan(
            depth,
            layers,
            float(off_air_ms[choice.option] + choice.air_ms),
            min(choice.chance, 1.0) if choice.audience[choice.option] == covered else 0.0,
            reason,
            conditions.group,
            group_db,
            covered,
            period_ms,
        )

    def _reliable(
        self, menu: Menu, problem: Problem, group_mcs: int, guard_mcs: int, covered: int
    ) -> _Choice:
        option, last, mcs, audience, chance, air_ms = search(
            problem, menu.quality, menu.layered, covered, group_mcs, guard_mcs, self.target
        )
        if chance >= self.target:
            why = f"is the best with a {self.target * 100:g}% chance of being in time"
        else:
            why = f"is the smallest, and has only a {chance:.0%} chance of being in time"
        if audience[option] < covered:
            why += f" for the strongest {audience[option]}; nothing reaches all the covered safely"
        if last > option:
            why += f"; spare slots carry up to depth {menu.depths[last]} at MCS {mcs[last]}"
        return _Choice(option, last, mcs.tolist(), audience.tolist(), chance, air_ms, why)

    def _at_group_mcs(
        self, link: Link, menu: Menu, problem: Problem, mcs: int, covered: int, off_air_ms: Floats,
        conditions: Conditions,
    ) -> _Choice:  # fmt: skip
        air_ms = np.ceil(menu.size_bytes / link.payload_bytes[mcs]) * (
            link.nominal_attempts * problem.period_ms
        )
        if self.depth is not None:
            option, why = menu.option(self.depth), "was asked for"
        else:
            option, why = _highest_utility(menu.quality, (off_air_ms + air_ms) / conditions.deadline_ms)
        chance = float(uniform_odds(problem, option + 1, mcs, covered)[0][option])
        options = len(menu.depths)
        return _Choice(option, option, [mcs] * options, [covered] * options, chance, air_ms[option], why)


def _highest_utility(quality: Floats, share_of_deadline: Floats) -> tuple[int, str]:
    utility = _QUALITY_WEIGHT * quality - _LATENCY_WEIGHT * share_of_deadline
    utility[share_of_deadline > 1] = -np.inf
    best = int(utility.argmax())
    if share_of_deadline[best] > 1:
        return int(share_of_deadline.argmin()), "is the fastest, as none is expected in time"
    return best, "has the highest utility of those expected in time"


@njit(cache=True)
def _budget(
    encode_ms: Floats, decode_ms: Floats, reserve_ms: Floats, layered: bool, numbers: Floats
) -> tuple[Floats, Floats, Floats, Floats]:
    """For each option: air time left, its deviation, latency besides air time, and when it is due."""
    encode, encode_spread, decode, decode_spread, first_ms, promised_ms, deadline_ms, spent_ms, streams = (
        numbers
    )
    slack_ms, jitter_ms, off_air_ms, due_ms = np.zeros((4, len(encode_ms)))
    for option in range(len(encode_ms)):
        deeper = layered and option > 0
        # The queue drains while the frame is being encoded.
        ready_ms = spent_ms + encode_ms[option] * encode
        start_ms = max(ready_ms, spent_ms + (promised_ms if deeper else first_ms))
        off_air_ms[option] = start_ms + decode_ms[option] * decode
        if deeper:
            # A receiver that already holds a picture does not gamble it on a later layer.
            due_ms[option] = reserve_ms[option]
        else:
            due_ms[option] = decode_ms[option] * decode
            jitter_ms[option] = math.hypot(
                encode_ms[option] * encode_spread, decode_ms[option] * decode_spread
            )
        last_ms = deadline_ms - due_ms[option]
        slack_ms[option] = last_ms - start_ms
        if option > 0:
            slack_ms[option] = min(slack_ms[option], (last_ms - ready_ms) / streams)
    return slack_ms, jitter_ms, off_air_ms, due_ms
