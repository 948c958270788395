"""Choosing a depth, and an MCS for each layer."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from roadcast.radio.arrival import Floats, uniform_chances
from roadcast.radio.blocks import Layer
from roadcast.radio.budget import AirTimeBudget, budget_for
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
_SPARE_LAYERS = 2
"""Encoded beyond the forecast, in case the frame comes out small. They cost little time."""
_PICTURE_UTILITY = 3.5
"""The utility of any picture in time, to which its quality of up to 1 is added. Cutting the first layer
short loses about 0.45 of quality for everyone, so it pays if it saves one covered receiver in eight."""
_HOPELESS = 0.1 * _PICTURE_UTILITY
"""A cut that gives less than a tenth of one picture is not worth encoding."""


class _Choice(NamedTuple):
    option: int
    last: int
    mcs: list[int]
    audience: list[int]
    chance: float
    air_ms: float
    why: str
    utility: float = 0.0
    """For `reliable`: the expected utility of the pictures that arrive in time."""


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
        """Call it before encoding, and again with `menu.encoded(...)` on the real sizes."""
        budget, max_bytes = budget_for(link, menu, conditions), None
        if self.name == "reliable":
            choice = _most_reliable(link, menu, budget, self.target)
            for cut in menu.cuts() if choice.chance < self.target else ():
                if budget.covered * (_PICTURE_UTILITY + cut.quality[0]) <= choice.utility:
                    break
                cut_budget = budget_for(link, cut, conditions)
                other = _most_reliable(link, cut, cut_budget, self.target)
                if other.utility > max(choice.utility, _HOPELESS):
                    menu, budget, max_bytes = cut, cut_budget, int(cut.size_bytes[0])
                    choice = other._replace(why=f"is cut to {max_bytes} bytes, and {other.why}")
        else:
            choice = _at_group_mcs(link, menu, budget, conditions.deadline_ms, self.depth)
        sent = slice(0 if menu.layered else choice.last, choice.last + 1)
        ends, due_ms = map(int, menu.size_bytes[sent].tolist()), budget.due_ms[sent].tolist()
        layers = tuple(map(Layer, menu.depths[sent], ends, choice.mcs[sent], choice.audience[sent], due_ms))
        depth, covered, period_ms = menu.depths[choice.option], budget.covered, budget.model.period_ms
        reported = len(conditions.group.names)
        heard = f"{covered} of {reported} receivers covered at" if reported else "no SINR report, so assuming"
        reason = (
            f"depth {depth} {choice.why} ({heard} {budget.group_db:.1f} dB, MCS {budget.group_mcs}, "
            f"a slot every {period_ms:.3g} ms, {conditions.deadline_ms:.0f} ms to plan with)"
        )
        latency_ms = float(budget.off_air_ms[choice.option] + choice.air_ms)
        chance = min(choice.chance, 1.0)
        group = conditions.group, budget.group_db, covered
        return TransmissionPlan(depth, layers, latency_ms, chance, reason, *group, period_ms, max_bytes)


def _most_reliable(link: Link, menu: Menu, budget: AirTimeBudget, target: float) -> _Choice:
    model, covered, group_mcs = budget.model, budget.covered, budget.group_mcs
    if link.direct:
        # Nothing is lost, so a lower MCS buys nothing; a higher one would overrun the rate.
        model = model._replace(mcs_rows=link.mcs_rows[:, group_mcs : group_mcs + 1].copy())
        top_mcs = guard_mcs = 0
    else:
        guard_db = min(max(budget.group_db - model.sinr_db[-1], _LEAST_GUARD_DB), _MOST_GUARD_DB)
        if budget.crowded:
            guard_db = 0.0
        top_mcs, guard_mcs = group_mcs, link.mcs_for(float(budget.group_db - guard_db))
    option, last, mcs_array, audience_array, chance, air_ms = search(
        model, menu.quality, menu.layered, covered, top_mcs, guard_mcs, target
    )
    mcs, audience = (
        [group_mcs] * len(mcs_array) if link.direct else mcs_array.tolist(),
        audience_array.tolist(),
    )
    utility = audience[option] * chance * (_PICTURE_UTILITY + float(menu.quality[option]))
    why = "is the best that is safe" if chance >= target else "is the smallest, and may be late"
    if audience[option] < covered:
        why += f" for the strongest {audience[option]}; nothing reaches all the covered safely"
        chance = float(uniform_chances(model, option + 1, mcs[0], covered)[0][option])
    if last > option:
        why += f"; spare slots carry up to depth {menu.depths[last]} at MCS {mcs[last]}"
    if menu.layered and menu.forecast:
        last = min(last + _SPARE_LAYERS, len(mcs) - 1)
    return _Choice(option, last, mcs, audience, chance, air_ms, why, utility)


def _at_group_mcs(
    link: Link, menu: Menu, budget: AirTimeBudget, deadline_ms: float, depth: int | None
) -> _Choice:
    mcs, covered, options = budget.group_mcs, budget.covered, len(menu.depths)
    block_ms = link.nominal_attempts * budget.model.period_ms
    air_ms = np.ceil(menu.size_bytes / link.payload_bytes[mcs]) * block_ms
    if depth is None:
        option, why = highest_utility(menu, (budget.off_air_ms + air_ms) / deadline_ms)
    else:
        option, why = menu.option(depth), "was asked for"
    chance = float(uniform_chances(budget.model, option + 1, mcs, covered)[0][option])
    return _Choice(option, option, [mcs] * options, [covered] * options, chance, air_ms[option], why)


def highest_utility(menu: Menu, share_of_deadline: Floats) -> tuple[int, str]:
    """The paper's rule, given each option's expected latency over the deadline: the option, and why."""
    utility = _QUALITY_WEIGHT / menu.quality_span * menu.quality - _LATENCY_WEIGHT * share_of_deadline
    utility[share_of_deadline > 1] = -np.inf
    best = int(utility.argmax())
    if share_of_deadline[best] > 1:
        return int(share_of_deadline.argmin()), "is the fastest, as none is expected in time"
    return best, "has the highest utility of those expected in time"
