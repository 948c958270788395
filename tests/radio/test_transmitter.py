import numpy as np
import pytest

from roadcast.radio import (
    BLOCK_OVERHEAD_BYTES,
    Conditions,
    Group,
    Link,
    Policy,
    Reassembler,
    TransmissionPlan,
    Transmitter,
)
from roadcast.radio.blocks import Layer
from roadcast.radio.transmitter import LATE_MS, MAX_FRAMES

LINK = Link()
GROUP = Group.of({"strong": 20.0, "weak": 5.0, "uncovered": 0.0})
BLOCK_BYTES = LINK.payload_bytes[8]
DATA = np.random.default_rng(0).bytes(20_000)


def plan_of(*blocks_by_layer, promised=None, period_ms=10.0):
    """Layers of so many whole blocks. Those past `promised` are for the strong receiver alone."""
    promised = promised or len(blocks_by_layer)
    layers = tuple(
        Layer(depth, int(blocks) * BLOCK_BYTES, 8, 2 if depth <= promised else 1, 0.0)
        for depth, blocks in enumerate(np.cumsum(blocks_by_layer), 1)
    )
    return TransmissionPlan(promised, layers, 0, 1, "", GROUP, 5.0, 2, period_ms)


def started(plan, link=LINK, deadline_ms=1000):
    transmitter = Transmitter(link)
    transmitter.submit(0, DATA, plan, 0, deadline_ms)
    return transmitter


def run(transmitter, nacks=lambda sent: ()):
    log = []
    while (now_ms := transmitter.wake_ms()) is not None:
        for sent in transmitter.poll(now_ms):
            log.append(sent)
            for name in nacks(sent):
                transmitter.nack(name, sent.block.frame_id, sent.block.number, sent.attempt, now_ms)
    return log


def numbers(log):
    return [sent.block.number for sent in log]


def test_one_block_a_slot_even_for_a_caller_that_wakes_late():
    transmitter = started(plan_of(2, 2))
    assert transmitter.poll(9.9) == []
    assert [sent.slot_ms for sent in transmitter.poll(35)] == [10, 20, 30]
    assert transmitter.wake_ms() == 40


def test_retransmissions_are_bounded_and_one_serves_every_nack():
    log = run(started(plan_of(2)), lambda sent: ["strong", "weak"] * (sent.block.number == 0))
    assert [(sent.block.number, sent.attempt) for sent in log] == [(0, 1), (0, 2), (0, 3), (0, 4), (1, 1)]


def test_a_retransmission_waits_for_the_round_trip():
    log = run(started(plan_of(5, period_ms=1.0)), lambda sent: ["weak"] * (sent.slot_ms == 1))
    assert numbers(log) == [0, 1, 2, 0, 3, 4]


@pytest.mark.parametrize(
    ("name", "expected"),
    [("strong", [0, 0, 1, 1]), ("weak", [0, 0, 1]), ("newcomer", [0, 0, 1]), ("uncovered", [0, 1])],
)
def test_nacks_count_only_from_a_layers_audience(name, expected):
    assert (
        numbers(run(started(plan_of(1, 1, promised=1)), lambda sent: [name] * (sent.attempt == 1)))
        == expected
    )


def test_false_nacks_earn_nothing():
    transmitter = started(plan_of(2))
    transmitter.poll(10)
    for frame_id, number, attempt in (9, 0, 1), (0, 7, 1), (0, -2, 1), (0, 1, 0), (0, 1, 1), (0, 0, 2):
        assert not transmitter.nack("weak", frame_id, number, attempt, 10)


def test_a_layer_that_cannot_be_whole_in_time_is_not_started():
    transmitter = started(plan_of(2, 1, 3), deadline_ms=55)
    assert numbers(run(transmitter)) == [0, 1, 2]


def test_one_receivers_repeat_does_not_make_the_rest_late():
    log = run(started(plan_of(3), deadline_ms=30), lambda sent: ["weak"] * (sent.slot_ms == 10))
    assert numbers(log) == [0, 1, 2, 0]


def test_a_late_first_layer_takes_only_idle_slots_and_not_for_ever():
    transmitter = started(plan_of(3, 1), deadline_ms=15)
    transmitter.submit(1, DATA, plan_of(1, 1, promised=1), 0, 100)
    assert [sent.block.frame_id for sent in run(transmitter)] == [1, 1, 0, 0, 0]
    assert run(started(plan_of(3, period_ms=LATE_MS), deadline_ms=15)) == []


def test_streams_share_the_link_first_layers_first():
    transmitter = started(plan_of(1, 1, 1, promised=2), deadline_ms=200)
    transmitter.submit(1, DATA, plan_of(1, 1, 1, promised=2), 0, 100)
    assert transmitter.backlog(0)[:2] == pytest.approx((22.22, 44.44))
    order = [(sent.block.frame_id, sent.block.number) for sent in run(transmitter)]
    assert order == [(1, 0), (0, 0), (1, 1), (0, 1), (1, 2), (0, 2)]


def test_a_flood_of_frames_is_bounded():
    transmitter = Transmitter(LINK)
    for frame_id in range(3 * MAX_FRAMES):
        transmitter.submit(frame_id, DATA, plan_of(1), 0, 1e5)
    assert {sent.block.frame_id for sent in run(transmitter)} == set(range(2 * MAX_FRAMES, 3 * MAX_FRAMES))


def test_direct_link_adds_no_wait_and_never_overruns_the_rate(menu):
    link, sinr_db = Link(direct=True), 12.0
    transmitter, log = Transmitter(link), []
    for frame_id, now_ms in enumerate([0, 1, 30, 31, 400, 401]):
        log += transmitter.poll(now_ms)
        conditions = Conditions(Group.of({"a": sinr_db}), 4, 100, 0, transmitter.backlog(now_ms))
        plan = Policy().plan(link, menu.encoded(16, menu.size_bytes), conditions)
        transmitter.submit(frame_id, DATA, plan, now_ms, now_ms + 100)
    log += run(transmitter, lambda sent: ["a"])
    slots_ms = [sent.slot_ms for sent in log]
    assert {0, 400} <= set(slots_ms)
    assert np.diff(slots_ms).min() >= 4
    assert {sent.attempt for sent in log} == {1}
    largest_bytes = max(len(sent.block.payload) for sent in log) + BLOCK_OVERHEAD_BYTES
    assert largest_bytes == link.block_bits(link.mcs_for(sinr_db)) // 8


@pytest.mark.parametrize("combining", [False, True])
def test_harq_meets_its_closed_form(combining):
    link, rng, sinr_db, frames = Link(chase_combining=combining), np.random.default_rng(0), 2.0, 150
    # Failing k times running has the chance of the k error rates multiplied.
    failing = np.cumprod([link.block_error_rate(sinr_db, 8, attempt) for attempt in (1, 2, 3, 4)])
    attempts = lost = 0
    for _ in range(frames):
        failed = []

        def nacks(sent, failed=failed):
            if not link.loses(sinr_db, sent.mcs, sent.attempt, rng):
                return []
            failed.append(sent.attempt)
            return ["weak"]

        attempts += len(run(started(plan_of(20), link), nacks))
        lost += failed.count(4)
    assert attempts / (20 * frames) == pytest.approx(1 + failing[:3].sum(), rel=0.03)
    assert lost / (20 * frames) == pytest.approx(failing[3], abs=0.03 * failing[3] ** 0.5 * 2 + 0.002)


def test_every_receiver_ends_with_a_true_prefix(menu):
    rng, depths = np.random.default_rng(0), set()
    for _ in range(40):
        sinr_db = dict(zip(map(str, range(12)), rng.normal(10, 5, 12), strict=True))
        ends = rng.integers(1, 1200, 16).cumsum()
        plan = Policy().plan(LINK, menu.encoded(16, ends), Conditions(Group.of(sinr_db), 8, 80))
        boxes = {name: Reassembler() for name in sinr_db}

        def nacks(sent, boxes=boxes, sinr_db=sinr_db):
            for name, box in boxes.items():
                if box.wants(sent.block) and LINK.loses(sinr_db[name], sent.mcs, sent.attempt, rng):
                    yield name
                else:
                    box.add(sent.block)

        run(started(plan, deadline_ms=80), nacks)
        for box in boxes.values():
            depths.add(depth := box.held(0).depth)
            assert box.close(0) == DATA[: [0, *ends][depth]]
    assert len(depths) > 8
