"""Which of a frame's layers are promised, and the MCS of each."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from roadcast.radio.air import Air
from roadcast.radio.arrival import ArrivalModel, Floats, uniform_chances
from roadcast.radio.blocks import Layer
from roadcast.radio.group import Group
from roadcast.radio.limits import check_range
from roadcast.radio.link import Link
from roadcast.radio.menu import Menu
from roadcast.radio.plan import Conditions, TransmissionPlan
from roadcast.radio.reliable import search

POLICIES = ("reliable", "paper", "fixed")

_QUALITY_WEIGHT, _LATENCY_WEIGHT = 0.8, 0.2
"""The paper's own weights (Luo et al., arXiv 2610.10886)."""
_LEAST_GUARD_DB, _MOST_GUARD_DB = 3.0, 7.0
"""The first layer's margin below the group SINR. 3 dB is two deviations of fading; by 7 dB the layer takes
over twice the slots."""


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

    def plan(self, link: Link, menu: Menu, conditions: Conditions) -> TransmissionPlan:
        """How the sidelink sends a frame of these sizes and times."""
        air, left_ms = Air(link, conditions), conditions.deadline_ms - conditions.spent_ms
        deeper = np.arange(len(menu.depths)) > (0 if menu.layered else np.inf)
        reserve_ms = menu.decode_ms if conditions.reserve_ms is None else conditions.reserve_ms
        due_ms = np.where(deeper, reserve_ms, menu.decode_ms)
        times = list(zip(menu.encode_ms.tolist(), (left_ms - due_ms).tolist(), deeper.tolist(), strict=True))
        slack_ms = [air.slack_ms(*each[:2], deeper=each[2], shared=n > 0) for n, each in enumerate(times)]
        model = air.model(menu.size_bytes, np.array(slack_ms), np.where(deeper, 0.0, conditions.jitter_ms))
        begins_ms = [air.begins_ms(*each[:2], deeper=each[2]) for each in times]
        off_air_ms = conditions.spent_ms + menu.decode_ms + begins_ms
        if self.name == "reliable":
            crowded = conditions.streams > 1 or air.begins_ms(*times[0][:2], deeper=True) > times[0][0]
            choice = _most_reliable(link, menu, air, model, self.target, crowded=crowded)
        else:
            choice = _at_group_mcs(link, menu, air, model, off_air_ms, conditions.deadline_ms, self.depth)
        sent = slice(0 if menu.layered else choice.last, choice.last + 1)
        columns = (
            map(int, menu.size_bytes[sent]),
            choice.mcs[sent],
            choice.audience[sent],
            due_ms[sent].tolist(),
        )
        depth, reported = menu.depths[choice.option], len(conditions.group.names)
        heard = (
            f"{air.covered} of {reported} receivers covered at" if reported else "no SINR report, so assuming"
        )
        reason = (
            f"depth {depth} {choice.why} ({heard} {air.group_db:.1f} dB, MCS {air.group_mcs}, "
            f"a slot every {air.period_ms:.3g} ms, {conditions.deadline_ms:.0f} ms to plan with)"
        )
        layers = tuple(map(Layer, menu.depths[sent], *columns))
        outlook = float(off_air_ms[choice.option] + choice.air_ms), min(choice.chance, 1.0), reason
        return TransmissionPlan(
            depth, layers, *outlook, conditions.group, air.group_db, air.covered, air.period_ms
        )


def _most_reliable(
    link: Link, menu: Menu, air: Air, model: ArrivalModel, target: float, *, crowded: bool
) -> _Choice:
    """`crowded` if other frames want the same slots."""
    guard_db = min(max(air.group_db - model.sinr_db[-1], _LEAST_GUARD_DB), _MOST_GUARD_DB)
    guard_mcs = link.mcs_for(air.group_db - float(guard_db) * (not crowded))
    option, last, mcs_array, audience, chance, air_ms = search(
        model, menu.quality, menu.layered, air.covered, air.group_mcs, guard_mcs, target
    )
    mcs = [air.group_mcs] * len(mcs_array) if link.direct else mcs_array.tolist()
    why = "is the best that is safe" if chance >= target else "is the smallest, and may be late"
    if audience[option] < air.covered:
        why += f" for the strongest {audience[option]}; nothing reaches all the covered safely"
        chance = float(uniform_chances(model, option + 1, mcs[0], air.covered)[0][option])
    if last > option:
        why += f"; spare slots carry up to depth {menu.depths[last]} at MCS {mcs[last]}"
    return _Choice(option, last, mcs, audience.tolist(), chance, air_ms, why)


def _at_group_mcs(
    link: Link,
    menu: Menu,
    air: Air,
    model: ArrivalModel,
    off_air_ms: Floats,
    deadline_ms: float,
    depth: int | None,
) -> _Choice:
    mcs, options = air.group_mcs, len(menu.depths)
    air_ms = np.ceil(menu.size_bytes / link.payload_bytes[mcs]) * link.nominal_attempts * air.period_ms
    if depth is None:
        option, why = highest_utility(menu, (off_air_ms + air_ms) / deadline_ms)
    else:
        option, why = menu.option(depth), "was asked for"
    chance = float(uniform_chances(model, option + 1, mcs, air.covered)[0][option])
    return _Choice(option, option, [mcs] * options, [air.covered] * options, chance, air_ms[option], why)


def highest_utility(menu: Menu, share_of_deadline: Floats) -> tuple[int, str]:
    """The paper's rule, given each option's expected latency over the deadline: the option, and why."""
    utility = _QUALITY_WEIGHT / menu.quality_span * menu.quality - _LATENCY_WEIGHT * share_of_deadline
    utility[share_of_deadline > 1] = -np.inf
    best = int(utility.argmax())
    if share_of_deadline[best] > 1:
        return int(share_of_deadline.argmin()), "is the fastest, as none is expected in time"
    return best, "has the highest utility of those expected in time"
