from dataclasses import replace

import numpy as np
import pytest

from roadcast.codec.profile import DepthProfile
from roadcast.protocol.processing import ProcessingTime
from roadcast.radio import SCENARIOS, Link, Policy, Scenario, Trace
from roadcast.scenarios.traces import read_trace
from roadcast.simulation.codecs import load_codec, paper_codec, profiled_codec
from roadcast.simulation.estimates import quantile, ratio, share
from roadcast.simulation.measures import measure
from roadcast.simulation.peers import read_peers
from roadcast.simulation.settings import SimulationSettings
from roadcast.simulation.studies import at_paper_deadline, beside_peers

COLLISION = SCENARIOS["collision"]


def steady(codec):
    return replace(codec, size_spread=0, encode=ProcessingTime(1, 0), decode=ProcessingTime(1, 0))


@pytest.mark.parametrize("shipped", [False, True])
def test_reliable_meets_its_deadlines_at_falling_depth(codec, shipped):
    runs = [
        measure(SimulationSettings(each, load_codec() if shipped else codec, trials=600))
        for each in SCENARIOS.values()
    ]
    assert all(run.deadline_meet_ratio.value >= 0.99 for run in runs)
    assert all(run.whole_depth_ratio.value >= 0.99 for run in runs)
    cruise, junction, collision = (run.mean_depth.value for run in runs)
    assert cruise > junction > collision > 1


@pytest.mark.slow
def test_reliable_leads_in_collision(codec):
    settings = SimulationSettings(COLLISION, codec, trials=500)
    runs = beside_peers(settings, read_peers(), peer_trials=400)
    ours = runs["roadcast"]
    assert ours.ap_over(runs["jpeg"]).low >= 2
    assert ours.ap_over(runs["hevc"]).low > 1
    assert ours.ap_over(measure(replace(settings, policy=Policy("paper")))).low > 1


@pytest.mark.parametrize("name", ["cicv5g-arterial.txt", "ucc5g-drive.csv", "ucc5g-gaps.csv"])
@pytest.mark.parametrize("scenario", ["cruise", "collision"])
@pytest.mark.slow
def test_recorded_traces(shared, codec, name, scenario):
    trace = read_trace(shared / "data/traces" / name)
    run = measure(SimulationSettings(SCENARIOS[scenario], codec, trials=1000, trace=trace, report_age_ms=100))
    assert run.deadline_meet_ratio.value >= 0.95


@pytest.mark.parametrize("ours", [True, False])
def test_a_deep_fade_cuts_any_codec_short_at_the_cost_of_its_quality(codec, ours):
    model = steady(codec if ours else read_peers()[1]).with_times(encode_ms=15, decode_ms=10)
    run = measure(
        SimulationSettings(
            replace(COLLISION, mean_sinr_db=-5, sinr_spread_db=0, receivers=(3, 3)), model, trials=50
        )
    )
    assert run.deadline_meet_ratio.value > 0.9
    assert run.mean_bytes.value < 0.8 * model.menu.size_bytes[0]
    assert 0 < run.timely_ap.value < 0.64 * model.menu.quality[0]


def test_old_reports_cost_deadlines(codec):
    flipping = Trace(np.array([0.0, 1]), np.array([25.0, 2]), 2.0)
    settings = SimulationSettings(replace(COLLISION, receivers=(1, 1)), codec, trials=300, trace=flipping)
    fresh, old = (measure(replace(settings, report_age_ms=age)).deadline_meet_ratio for age in (0, 1000))
    assert old.high < 0.65 < 0.9 < fresh.low


def test_worked_case_and_closed_form_harq():
    """4,120 bytes at MCS 8's threshold: six blocks, each lost one time in ten."""
    codec = steady(profiled_codec((DepthProfile(1, 4120, 30, 0, 0, 0.5),)))
    scenario = Scenario("worked", (1, 1), 4.87, (10, 10), 1000, sinr_spread_db=0)
    settings = SimulationSettings(
        scenario, codec, Policy("fixed", 1), Link(chase_combining=False, feedback_ms=0), trials=2500
    )
    run = measure(settings)
    assert run.attempts_per_block.value == pytest.approx(1.111, abs=0.01)
    assert run.mean_air_ms.value == pytest.approx(66.7, abs=0.6)
    assert run.success_ratio.value == pytest.approx((1 - 0.1**4) ** 6, abs=0.002)
    seven_slots = measure(replace(settings, scenario=replace(scenario, deadline_ms=70)))
    assert seven_slots.deadline_meet_ratio.value == pytest.approx(0.9**6 * (1 + 6 * 0.1), abs=0.025)
    assert seven_slots.success_ratio.value > 0.995
    assert seven_slots.timely_ap.value == pytest.approx(0.5 * seven_slots.deadline_meet_ratio.value)


def test_measures_count_the_right_receivers(codec):
    """Half the receivers hear everything and half nothing; two fifths are covered."""
    split = Trace(np.array([0.0, 1e6]), np.array([30.0, -50]), 2e6)
    scenario = replace(SCENARIOS["cruise"], receivers=(400, 400))
    run = measure(
        SimulationSettings(scenario, codec, Policy("fixed", 4), Link(coverage=0.4), 30, trace=split)
    )
    assert run.deadline_meet_ratio.value == run.whole_depth_ratio.value == 1
    assert run.deadline_meet_ratio_all.value == pytest.approx(0.5, abs=0.02)
    assert run.timely_ap.value == pytest.approx(0.69 * run.deadline_meet_ratio_all.value)


def test_frames_that_a_busy_encoder_drops_are_misses(codec):
    slow = steady(codec).with_times(encode_ms=50)
    run = measure(SimulationSettings(SCENARIOS["cruise"], slow, trials=3, frames=100, frames_per_second=40))
    assert run.dropped_ratio.value == pytest.approx(0.5, abs=0.02)
    assert run.deadline_meet_ratio.value == pytest.approx(0.5, abs=0.02)


def test_a_queue_lowers_the_depth_and_not_the_deadlines_met(codec):
    settings = SimulationSettings(COLLISION, codec, trials=10, frames=30)
    calm, hurried = measure(settings), measure(replace(settings, frames_per_second=30))
    assert hurried.mean_depth.high < calm.mean_depth.low
    assert hurried.deadline_meet_ratio.value > 0.99


def test_paper_codec_takes_one_depth_in_each_scenario(codec):
    runs = [
        measure(at_paper_deadline(SimulationSettings(each, paper_codec(codec), Policy("paper"), trials=100)))
        for each in SCENARIOS.values()
    ]
    assert [round(run.mean_depth.value) for run in runs] == [16, 8, 4]
    assert runs[-1].mean_bytes.value == 4120


def test_feedback_takes_air_time(codec):
    crowd = replace(COLLISION, receivers=(40, 40), flows=(4, 4), mean_sinr_db=30, sinr_spread_db=0)
    free, charged = (
        measure(
            SimulationSettings(crowd, steady(codec), Policy("fixed", 8), Link(feedback_ms=each), trials=5)
        )
        for each in (0, 100)
    )
    assert charged.mean_air_ms.value == pytest.approx(free.mean_air_ms.value / (1 - 8 / 100))


def test_a_seed_fixes_the_figures(codec):
    first, again, other = (
        measure(SimulationSettings(COLLISION, codec, trials=30, seed=seed)) for seed in (1, 1, 2)
    )
    assert first == again != other


def test_intervals_cover_the_truth_when_receivers_share_a_fate():
    rng, trials, covering = np.random.default_rng(0), 200, []
    trial = np.arange(trials).repeat(10)
    for _ in range(300):
        counts = rng.integers(20, 41, trials).astype(float)
        hits = counts * (rng.random(trials) < 0.9)
        values = rng.normal(size=trials)[trial] + rng.normal(50, 0.3, len(trial))
        found = (
            (share(hits, counts), 0.9),
            (ratio(hits, counts), 0.9),
            (quantile(values, trial, trials, 0.5), 50),
        )
        covering.append([estimate.low <= truth <= estimate.high for estimate, truth in found])
    assert np.mean(covering, axis=0) == pytest.approx(0.95, abs=0.04)
    assert share(counts, counts).low == pytest.approx(1 - 3.84 / 203.84, abs=1e-4)
