"""The whole protocol on the radios that vehicles carry. Periods and rates differ from the benchmark's."""

import random
from functools import cache

import pytest

from roadcast.bench.link.cases import Case, recorded
from roadcast.bench.simulated.drives import Drive
from roadcast.protocol.path.estimator import Arrival, PathEstimator, SendLog
from roadcast.protocol.path.loss import LossEstimator

SETTLED_S = 4


def driven(case, seconds=12):
    drive = Drive(case).play(seconds)
    return drive, drive.figures(SETTLED_S)


@cache
def smooth_bytes(kbps):
    return driven(Case(kbps))[1].size_bytes


def statistics(drive):
    sender = drive.sender
    return [
        sender.protocol.statistics(each, sender.now_ms) for each in sender.protocol.registry.by_name.values()
    ]


@pytest.mark.parametrize("period_ms", [8, 16, 40, 80])
def test_a_radio_that_sends_in_grants_is_filled_in_time(period_ms):
    drive, figures = driven(Case(400, grant_ms=period_ms))
    assert figures.on_time >= 0.97
    assert figures.promised == pytest.approx(figures.on_time, abs=0.03)
    assert figures.size_bytes > 0.75 * smooth_bytes(400)
    assert drive.figures(1, 2).size_bytes > 0.75 * figures.size_bytes
    assert statistics(drive)[0].rate_kbps == pytest.approx(400, rel=0.25)


@pytest.mark.parametrize("period_ms", [60, 125])
def test_long_grants_mislead_neither_a_pictures_age_nor_the_reported_rate(period_ms):
    drive = Drive(Case(400, grant_ms=period_ms, receivers=2))
    for _ in range(35):
        assert all(each.rate_kbps < 500 for each in statistics(drive.play(0.2)))
    for peer in drive.peers:
        picture = peer.receiver.pictures[-1]
        published_ms = drive.world.now_ms - 100 * (len(drive.receipts) + 1 - picture.frame)
        assert (
            -4 < picture.age_ms - (peer.receiver.shown_ms[picture.frame] - published_ms) < period_ms / 6 + 5
        )


def test_a_link_that_delivers_whole_frames_at_once_is_not_reported_as_fast():
    path = PathEstimator(SendLog())
    for start_ms in (100 * number + number**2 % 23 for number in range(20)):
        frame = [path.log.add(1000, start_ms, starts_frame=True) for _ in range(5)]
        padding = path.log.add(40, start_ms + 60)
        arrivals = [Arrival(each, start_ms + 45 + each % 6 / 50) for each in frame]
        path.observe([*arrivals, Arrival(padding, start_ms + 65)])
    assert path.sustained_kbps == pytest.approx(1000, rel=0.15)


def test_both_ends_report_a_new_loss_within_five_seconds():
    drive = Drive(Case(400, receivers=2)).play(6)
    for peer in drive.peers:
        peer.udp_loss = 0.4
    drive.play(5)
    heard = [peer.subscription.statistics(peer.receiver.now_ms) for peer in drive.peers]
    assert [each.loss for each in (*statistics(drive), *heard)] == pytest.approx([0.4] * 4, abs=0.12)


def test_a_radio_that_rations_packets_is_sent_few_and_long_ones():
    _, figures = driven(Case(240, ration_ms=30, receivers=2))
    assert figures.on_time >= 0.95 and figures.size_bytes > 900


@pytest.mark.parametrize("seed", [0, 11], ids=["copies by unicast", "packets of one size"])
def test_a_ration_is_found_behind_the_queue_that_a_groups_handshakes_leave(seed):
    drive = Drive(Case(180, ration_ms=25), seed).play(8)
    assert drive.figures(SETTLED_S).on_time >= 0.95
    assert {each.transport for each in statistics(drive)} == {"multicast"}


@pytest.mark.parametrize(("period_ms", "transport"), [(51.2, "multicast"), (307.2, "unicast")])
def test_receivers_are_served_alone_where_multicast_waits_long_for_a_beacon(period_ms, transport):
    drive, figures = driven(Case(3000, beacon_ms=period_ms, receivers=2), 9)
    assert figures.on_time >= 0.97
    assert {each.transport for each in statistics(drive)} == {transport}


@pytest.mark.parametrize(
    "trouble", [{"odd_loss": 0.55}, {"odd_delay_ms": 110}, {"joins": True}, {"vanishings": True}], ids=str
)
def test_one_receivers_trouble_costs_the_others_little(trouble):
    _, figures = driven(Case(400, **trouble))
    assert figures.on_time >= 0.97
    assert figures.size_bytes > 0.88 * smooth_bytes(400)


def test_a_newcomer_to_a_full_link_has_a_picture_within_about_a_second():
    drive = Drive(Case(400, joins=True)).play(2.1)
    assert list(drive.sender.peers.values())[-1].receiver.pictures


def test_a_scene_that_turns_quiet_is_sent_with_all_its_layers():
    drive = Drive(Case(300, loss=0, receivers=1))
    drive.peers[0].receiver.slowness = lambda: 3.0
    drive.play(SETTLED_S).sender.detail = 0.08
    figures = drive.play(2).figures(SETTLED_S)
    assert drive.receipts[-1].sent_depth > 20
    assert figures.on_time == 1 and figures.size_bytes > 0.8 * drive.figures(2, SETTLED_S).size_bytes


def test_a_recorded_uplink_is_followed(shared):
    drive, figures = driven(recorded(shared / "data/traces/uplink-verizon-lte-short.txt"), 30)
    assert 0.95 <= figures.on_time <= drive.possible(SETTLED_S) < figures.on_time + 0.03
    assert figures.promised == pytest.approx(figures.on_time, abs=0.03)


def test_the_loss_that_is_reported_follows_a_change_and_is_otherwise_steady():
    losses, rng = LossEstimator(), random.Random(0)

    def measured(loss, packets):
        run = 0
        for _ in range(packets):
            if rng.random() < loss:
                run += 1
            else:
                losses.add(run)
                run = 0
        return losses.measured_loss

    measured(0.05, 1000)
    assert all(0.02 < measured(0.05, 20) < 0.09 for _ in range(1000))
    assert measured(0.4, 300) == pytest.approx(0.4, abs=0.07)
