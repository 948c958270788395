"""The planner's laws, on random demands: for a link that is exactly as it says, and for the sidelink."""

import random
from dataclasses import replace

import pytest

from roadcast.bench.simulated.nodes import PROFILE
from roadcast.codec.profile import read_profile
from roadcast.protocol.costs import CodingCosts
from roadcast.protocol.processing import ProcessingTime
from roadcast.protocol.route import ByteBudget
from roadcast.protocol.sender.planner import plan
from roadcast.protocol.sender.planning import FrameDemand
from roadcast.protocol.sender.sidelink import SidelinkScheduler
from roadcast.protocol.sender.streams import StreamState
from roadcast.radio import Group, Link, Menu, Policy
from roadcast.v1 import link_pb2

COSTS = CodingCosts(read_profile())


def drawn(seed):
    rng = random.Random(seed)
    predicted = rng.random() < 0.7
    demand = FrameDemand(
        1, Policy(), 0.0, rng.uniform(20, 300), Group.of({}), 1,
        ProcessingTime(2 ** rng.uniform(-1, 2.5)), ProcessingTime(2 ** rng.uniform(-1, 2.5)),
        detect_ms=ProcessingTime(rng.uniform(10, 60), 3) if rng.random() < 0.2 else None,
        streams=rng.choice((1, 1, 3)), interval_ms=100, backlogged=rng.random() < 0.2,
        announcement=link_pb2.Announcement(reference_depth=int(predicted)),
    )  # fmt: skip
    menu = COSTS.menu(720, 1280, predicted).scaled(2 ** rng.uniform(-2, 1))
    return demand, menu, 10 ** rng.uniform(1.5, 4.5), 1 + rng.random() ** 3


def planned(demand, menu, kbps, now_ms=0.0):
    def room(slot):
        return ByteBudget(int(max(slot.due_ms - slot.start_ms - 10, 0) * kbps / 8))

    return plan(demand, menu, room, now_ms)


def expected_bytes(demand, menu, kbps, now_ms=0.0):
    order = planned(demand, menu, kbps, now_ms)
    return min(order.max_bytes, menu.size_bytes[menu.option(order.depth)])


@pytest.mark.parametrize("better", ["link", "deadline", "age", "encoder", "decoder"])
def test_more_of_anything_never_gives_less(better):
    gains = 0
    for seed in range(1500):
        demand, menu, kbps, gain = drawn(seed)
        before, now_ms = expected_bytes(demand, menu, kbps, 15.0), 15.0
        match better:
            case "link":
                kbps *= gain
            case "deadline":
                demand.deadline_ms *= gain
            case "age":
                now_ms /= gain
            case "encoder":
                demand.encode = ProcessingTime(demand.encode.factor / gain)
            case "decoder":
                demand.decode = ProcessingTime(demand.decode.factor / gain)
        after = expected_bytes(demand, menu, kbps, now_ms)
        assert after >= before, seed
        gains += after > before
    assert gains > 150


def test_the_limit_that_is_named_is_the_one_that_binds():
    for seed in range(1500):
        demand, menu, kbps, _ = drawn(seed)
        order, size_bytes = planned(demand, menu, kbps), expected_bytes(demand, menu, kbps)
        if order.bound == "processing" or (
            order.depth == order.afforded_depth and size_bytes < order.max_bytes
        ):
            assert expected_bytes(demand, menu, 100 * kbps) == size_bytes, seed
        limited = planned(replace(demand, max_bytes=100), menu, kbps)
        assert (limited.max_bytes, limited.bound) == (100, "max_bytes")


def on_sidelink(demand, menu, *sinr_db, flows=10):
    demand = replace(demand, group=Group.of({str(each): each for each in sinr_db}), flows=flows)
    return plan(demand, menu, SidelinkScheduler(Link()).room(demand, menu, 0.0), 0.0)


def test_the_sidelink_keeps_the_same_laws():
    def size_bytes(demand, menu, sinr_db, flows):
        order = on_sidelink(demand, menu, sinr_db, flows=flows)
        return min(order.max_bytes, menu.size_bytes[menu.option(order.depth)])

    gains = 0
    for seed in range(300):
        demand, menu, _, gain = drawn(seed)
        demand.deadline_ms += 100  # with less, no first layer is safe, and a cut may save more receivers
        before = size_bytes(demand, menu, 10, 12)
        longer = replace(demand, deadline_ms=demand.deadline_ms * gain)
        for after in (
            size_bytes(demand, menu, 16, 12),
            size_bytes(demand, menu, 10, 6),
            size_bytes(longer, menu, 10, 12),
        ):
            assert after >= before, seed
            gains += after > before
    assert gains > 200


def test_a_first_layer_is_cut_only_where_that_saves_receivers():
    def max_bytes(*sinr_db, policy="reliable"):
        demand = FrameDemand(1, Policy(policy), 0.0, 100, Group.of({}), 1, ProcessingTime(), ProcessingTime())
        return on_sidelink(demand, Menu.from_profile(PROFILE), *sinr_db).max_bytes

    assert max_bytes(-4, 5, 12) < 700
    assert min(max_bytes(3, 5, 12), max_bytes(-30, 5, 12)) > 3000
    assert max_bytes(-4, 5, 12, policy="paper") is None


@pytest.mark.parametrize("earlier_age_ms", [0, 99, 100, 8000])
def test_a_younger_frame_never_has_less_time_even_past_the_deadline(earlier_age_ms):
    def allowed_ms(age_ms):
        stream = StreamState(0.0)
        stream.allow_ms(link_pb2.Announcement(deadline_ms=100, age_ms=earlier_age_ms))
        return stream.allow_ms(link_pb2.Announcement(deadline_ms=100, age_ms=age_ms))

    times_ms = list(map(allowed_ms, (0, 50, 80, 99, 101, 8000)))
    assert times_ms == sorted(times_ms, reverse=True)
    assert (times_ms[-1] == 100) == (earlier_age_ms >= 100)
