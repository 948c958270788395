import csv
import math
from statistics import NormalDist

import numpy as np
import pytest

from roadcast.codec.profile import DepthProfile
from roadcast.protocol.processing import ProcessingTime, ProcessingTimeEstimator, decode_step
from roadcast.radio import Conditions, Group, Link, Menu, Policy
from roadcast.radio.mcs import MCS_TABLE, normal_tail


def test_worked_case():
    link = Link()
    assert link.mcs_for(5.0) == 8
    assert link.block_bits(8) == 6349
    assert link.slot_period_ms(10) == 10
    assert math.ceil(4120 / link.payload_bytes[8]) == 6
    assert link.nominal_attempts == pytest.approx(1.111)
    instant = Menu.from_profile([DepthProfile(4, 4120, 30, 0, 0)], layered=False)
    plan = Policy("paper").plan(link, instant, Conditions(Group.of({"a": 5.0}), 10, 100))
    assert plan.mcs == (8,)
    assert round(plan.expected_latency_ms) == 67


def test_table_matches_its_source(shared):
    with (shared / "design/mcs-table.csv").open() as file:
        rows = [[float(cell) for cell in row[1:]] for row in list(csv.reader(file))[1:]]
    ours = [[*mcs[:2], mcs.spectral_efficiency, mcs.threshold_db] for mcs in MCS_TABLE]
    np.testing.assert_allclose(ours, rows, atol=6e-5)


def test_tabulated_tail_is_the_q_function():
    for sigmas in np.linspace(-7, 7, 1401):
        assert normal_tail(sigmas) == pytest.approx(NormalDist().cdf(-sigmas), abs=5e-7)


@pytest.mark.parametrize("target", [0.001, 0.1, 0.3])
def test_mcs_is_the_highest_that_holds_the_target(target):
    link = Link(target_bler=target)
    for sinr_db in np.arange(3.003, 25, 0.1):
        holding = [mcs for mcs in range(len(MCS_TABLE)) if link.block_error_rate(sinr_db, mcs) <= target]
        assert link.mcs_for(sinr_db) == max(holding)
    assert link.mcs_for(-40) == 0


def test_chase_combining_adds_up_the_copies():
    link = Link()
    assert link.block_error_rate(4.87, 8) == pytest.approx(0.1, abs=1e-6)
    assert link.block_error_rate(4.87 - 10 * math.log10(3), 8, attempt=3) == pytest.approx(0.1, abs=1e-6)
    assert Link(chase_combining=False).block_error_rate(4.87, 8, attempt=3) == pytest.approx(0.1, abs=1e-6)


def test_only_the_emulated_link_loses_blocks():
    rng = np.random.default_rng(0)
    assert np.mean([Link().loses(4.87, 8, 1, rng) for _ in range(3000)]) == pytest.approx(0.1, abs=0.02)
    assert not any(Link(direct=True).loses(-50, 27, 1, rng) for _ in range(100))


@pytest.mark.parametrize(
    ("coverage", "receivers", "covered"),
    [(0.9, 1, 1), (0.9, 9, 9), (0.9, 10, 9), (0.9, 11, 10), (0.28, 25, 7)],
)
def test_coverage_quantile(menu, coverage, receivers, covered):
    group = Group.of({f"r{sinr_db}": sinr_db for sinr_db in range(receivers)})
    plan = Policy().plan(Link(coverage=coverage), menu, Conditions(group, 2, 200))
    assert (plan.covered, plan.group_sinr_db) == (covered, receivers - covered)


def test_feedback_takes_a_subchannel_of_a_slot_from_each_receiver():
    """Thirty receivers fill six slots of the hundred that the flows have in 100 ms."""
    assert Link().feedback_share(30) == pytest.approx(0.06)
    assert Link().slot_period_ms(10, 30) == pytest.approx(10 / 0.94)
    assert Link(feedback_ms=0).slot_period_ms(10, 30) == 10
    assert Link().slot_period_ms(10, 10_000) == 20


@pytest.mark.parametrize(
    ("make", "named"),
    [
        (lambda: Group.of({"a": 3, "b": math.nan, "c": 9}), "sinr_db"),
        (lambda: Link(feedback_ms=-1), "feedback_ms"),
        (lambda: Conditions(Group.of({}), 1, 0), "deadline_ms"),
        (lambda: Conditions(Group.of({}), 0, 100), "flows"),
        (lambda: Link(coverage=math.nan), "coverage"),
        (lambda: Policy("best"), "unknown policy"),
        (lambda: Policy("fixed"), "needs a depth"),
        (lambda: Menu.from_profile([DepthProfile(1, math.nan, 30, 1, 1)]), "finite"),
        (lambda: Menu.from_profile([DepthProfile(4, 100, 30, 1, 1)]), "every depth"),
    ],
)
def test_bad_values_are_named(make, named):
    with pytest.raises(ValueError, match=named):
        make()


def test_estimator_finds_mean_and_spread_and_forgets_a_stall():
    estimator, rng, paces = ProcessingTimeEstimator(), np.random.default_rng(0), []
    for profiled_ms in rng.uniform(10, 20, 1000):
        estimator.add(profiled_ms * rng.normal(2, 0.3), profiled_ms)
        paces.append((estimator.estimate.factor, estimator.estimate.spread))
    assert np.mean(paces[100:], axis=0) == pytest.approx([2, 0.3], rel=0.1)
    estimator.add(500, 10)
    assert estimator.estimate.cautious_factor > 10
    for _ in range(127):
        estimator.add(20, 10)
    assert estimator.estimate.cautious_factor < 2.3


def test_estimator_reserves_for_a_wait_that_recurs_seldom():
    estimator = ProcessingTimeEstimator()
    for frame in range(200):
        estimator.add(25 if frame % 50 == 0 else 10, 10)
    assert estimator.estimate.cautious_factor == pytest.approx(2.5)


def test_a_receiver_waits_for_layers_only_while_it_can_afford_to():
    reserve_ms = ProcessingTime(1, 0).reserve_ms(np.array([9.0, 14, 19, 24]))
    assert decode_step(2, False, 50.0, reserve_ms) == (2, 30)
    assert decode_step(2, True, 50.0, reserve_ms) == (2, 0)
    assert decode_step(2, False, 20.0, reserve_ms) == (2, 0)
    assert decode_step(4, True, 16.0, reserve_ms) == (2, 0)
    assert decode_step(4, True, -5.0, reserve_ms) == (4, 0)
    assert decode_step(200, False, 50.0, reserve_ms) == (4, 0)
