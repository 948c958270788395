import math
from dataclasses import replace

import numpy as np
import pytest

from roadcast.codec.profile import DepthProfile
from roadcast.radio import SCENARIOS, Backlog, Conditions, Group, Link, Menu, Policy

LINK, RELIABLE = Link(), Policy()


def group_of(*sinr_db):
    return Group.of({f"r{number}": value for number, value in enumerate(sinr_db)})


def middling(**changes):
    return replace(Conditions(group_of(10, 12, 15, 18, 22), flows=8, deadline_ms=120), **changes)


@pytest.mark.parametrize("policy", [RELIABLE, Policy("paper")], ids=lambda policy: policy.name)
@pytest.mark.parametrize(
    "worse",
    [
        {"deadline_ms": 70},
        {"flows": 20},
        {"group": group_of(3, 12, 15)},
        {"spent_ms": 50},
        {"backlog": Backlog(30, 70)},
        {"backlog": Backlog(recent=((20, 25), (50, 25)))},
    ],
    ids=str,
)
def test_worse_conditions_lower_the_depth(menu, policy, worse):
    assert policy.plan(LINK, menu, middling(**worse)).depth < policy.plan(LINK, menu, middling()).depth


@pytest.mark.parametrize("worse", [{"reserve_ms": np.full(16, 50.0)}, {"streams": 3}], ids=str)
def test_reliable_allows_for_an_erratic_host_and_other_streams(menu, worse):
    assert RELIABLE.plan(LINK, menu, middling(**worse)).depth < RELIABLE.plan(LINK, menu, middling()).depth


@pytest.mark.parametrize("slots", [5, 6, 7, 8, 9])
@pytest.mark.parametrize("receivers", [1, 3])
def test_chance_is_the_closed_form(slots, receivers):
    """With one retry and no combining, a block takes one slot or two, so the total is binomial."""
    link, blocks = Link(feedback_ms=0, chase_combining=False, max_retransmissions=1), 6
    menu = Menu.from_profile([DepthProfile(1, 4120, 30, 0, 0)])
    conditions = Conditions(group_of(*[4.87] * receivers), 10, slots * 10)
    once = 0.9**receivers
    twice = 0.99**receivers - once
    expected = sum(math.comb(blocks, k) * twice**k * once ** (blocks - k) for k in range(slots - blocks + 1))
    assert Policy("fixed", 1).plan(link, menu, conditions).chance == pytest.approx(expected, abs=1e-5)


def test_reliable_plans_keep_their_rules(menu):
    rng, with_extras, guarded = np.random.default_rng(0), 0, 0
    for scenario in [*SCENARIOS.values()] * 60:
        group = group_of(*scenario.draw_sinr_db(rng, rng.integers(*scenario.receivers, endpoint=True)))
        conditions = Conditions(group, scenario.draw_flows(rng), scenario.deadline_ms, spent_ms=15)
        real = menu.encoded(16, menu.size_bytes)
        plan = RELIABLE.plan(LINK, real, conditions)
        assert plan.chance >= 0.99
        assert list(plan.mcs) == sorted(plan.mcs)
        # Only a last resort goes above the group's MCS, counting on combined copies.
        assert plan.depth == 1 or plan.mcs[plan.depth - 1] <= LINK.mcs_for(plan.group_sinr_db)
        assert {layer.audience for layer in plan.layers[: plan.depth]} == {plan.covered}
        if plan.depth < 16:
            assert Policy("fixed", plan.depth + 1).plan(LINK, real, conditions).chance < 0.99
        with_extras += plan.mcs[-1] > plan.mcs[plan.depth - 1]
        guarded += plan.mcs[0] < plan.mcs[plan.depth - 1]
    assert with_extras > 40
    assert guarded > 40


def test_replanning_follows_the_real_sizes(menu):
    first = RELIABLE.plan(LINK, menu, middling())
    ends = np.arange(1, first.sent_depth + 1)
    small, large = (
        RELIABLE.plan(LINK, menu.encoded(first.sent_depth, ends * size), middling(spent_ms=18))
        for size in (600, 2000)
    )
    assert large.depth < first.depth < small.depth
    assert large.size_bytes == 2000 * large.sent_depth


def test_a_receiver_beyond_help_does_not_sink_the_rest(menu):
    plan = RELIABLE.plan(LINK, menu, middling(group=group_of(-20, 15, 18)))
    assert plan.depth > 4
    assert plan.layers[0].audience == 2
    assert plan.chance == 0
    assert "strongest 2" in plan.reason


@pytest.mark.parametrize("policy", [RELIABLE, Policy("paper")], ids=lambda policy: policy.name)
def test_with_no_hope_the_smallest_is_sent(menu, policy):
    plan = policy.plan(LINK, menu, middling(deadline_ms=1))
    assert (plan.depth, plan.chance) == (1, 0)


def test_paper_rule_weighs_quality_against_latency():
    def choice(middle_ap):
        rows = [(4, 0.0, 10), (8, middle_ap, 20), (16, 1.0, 80)]
        menu = Menu.from_profile([DepthProfile(d, d, 30, ms, 0, ap) for d, ap, ms in rows], layered=False)
        return Policy("paper").plan(LINK, menu, Conditions(group_of(20), 1, 100)).depth

    # 60% of the deadline costs 0.12, which 0.15 of quality makes up.
    assert (choice(0.84), choice(0.86)) == (16, 8)


def test_without_layers_the_best_safe_option_is_sent_whole():
    rows = [(1, 900, 0.3, 5), (2, 2000, 0.6, 5), (3, 2500, 0.5, 5), (4, 3000, 0.9, 200), (5, 90_000, 1.0, 5)]
    menu = Menu.from_profile(
        [DepthProfile(d, size, 30, ms, 1, ap) for d, size, ap, ms in rows], layered=False
    )
    plan = RELIABLE.plan(LINK, menu, middling())
    assert (plan.depth, plan.sent_depth, len(plan.layers)) == (2, 2, 1)
    assert RELIABLE.plan(LINK, menu.encoded(2, [500, 2100]), middling()).size_bytes == 2100
    with pytest.raises(ValueError, match="depth 7 is not on offer"):
        Policy("fixed", 7).plan(LINK, menu, middling())


def test_direct_link_sends_everything_at_the_group_rate(menu):
    plan = RELIABLE.plan(Link(direct=True), menu, middling())
    assert set(plan.mcs) == {LINK.mcs_for(10)}
    assert plan.chance == 1


def test_no_reports_and_no_ap_still_give_a_plan(profile):
    menu = Menu.from_profile([replace(row, vehicle_ap50=None) for row in profile])
    plan = RELIABLE.plan(LINK, menu, middling(group=Group.of({})))
    assert plan.depth > 1
    assert "no SINR report" in plan.reason


def test_any_conditions_give_a_sound_plan(menu):
    rng = np.random.default_rng(1)
    for _ in range(400):
        link = Link(max_retransmissions=int(rng.integers(6)), direct=bool(rng.random() < 0.2))
        group = group_of(*rng.normal(rng.uniform(-20, 40), 8, rng.integers(30)))
        conditions = Conditions(
            group, int(10 ** rng.uniform(0, 3)), 10 ** rng.uniform(-1, 5), rng.uniform(0, 50)
        )
        for policy in RELIABLE, Policy("paper"), Policy("fixed", 5):
            plan = policy.plan(link, menu.scaled(10 ** rng.uniform(-2, 0.7)), conditions)
            assert 1 <= plan.depth <= plan.sent_depth == len(plan.layers)
            assert 0 <= plan.chance <= 1
            assert 0 < plan.expected_latency_ms < math.inf
