"""The planner's laws, on random demands and a link that is exactly as it says."""

import random
from dataclasses import replace

import pytest

from roadcast.codec.profile import read_profile
from roadcast.protocol.costs import CodingCosts
from roadcast.protocol.route import ByteBudget
from roadcast.protocol.sender.planner import plan
from roadcast.protocol.sender.planning import FrameDemand
from roadcast.radio import Group, Policy, ProcessingTime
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
