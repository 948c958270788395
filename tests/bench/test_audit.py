"""The audit must be able to fail: each kind of fault is handed to it, and must be counted."""

from types import SimpleNamespace

import numpy as np
import pytest

from roadcast.bench.audit import Audit
from roadcast.bench.inputs import Size
from roadcast.bench.panorama import VIEWS, Panorama
from roadcast.bench.partition import Outage, recovery
from roadcast.bench.soak import memory_growth
from roadcast.v1.sender_pb2 import RESULT_DROPPED, RESULT_ON_TIME, Delivery, Outcome, Receipt

PANORAMA = Panorama(Size(256, 144))


def show(audit, number, receiver="a", rgb=None, at_s=0.0):
    rgb = np.ascontiguousarray(PANORAMA.frame(number) if rgb is None else rgb)
    audit.see(
        receiver,
        SimpleNamespace(session=7, frame=number, depth=4, predicted=False, rgb=rgb, data=rgb.data),
        at_s,
    )


def publish(audit, number, at_s=0.0):
    receipt = Receipt(session=7, frame=number, receivers=2)
    audit.publish(receipt, number, at_s)
    return Outcome(
        receipt=receipt, deliveries=[Delivery(receiver=name, result=RESULT_ON_TIME, depth=4) for name in "ab"]
    )


def failed(audit):
    checks = audit.picture_checks() + audit.account_checks()
    return {check.what.partition(" at ")[0]: check.measured for check in checks if check.met is False}


@pytest.fixture
def audit():
    audit = Audit(PANORAMA)
    for number in (1, 2):
        audit.settle(publish(audit, number))
        show(audit, number)
    assert not failed(audit)
    return audit


def test_every_view_is_known_through_noise():
    rng = np.random.default_rng(0)
    for number in range(VIEWS + 2):
        noisy = (PANORAMA.frame(number) + rng.integers(-25, 26, (144, 256, 3))).clip(0, 255)
        assert PANORAMA.match(noisy.astype(np.uint8)).view == number % VIEWS


@pytest.mark.parametrize(
    "rgb",
    [
        PANORAMA.frame(2),
        PANORAMA.frame(4),
        PANORAMA.frame(3)[::-1],
        PANORAMA.frame(3)[::2, ::2],
        np.vstack([PANORAMA.frame(3)[:100], PANORAMA.frame(90)[100:]]),
        np.full((144, 256, 3), 128, np.uint8),
    ],
    ids=["the one before", "the next", "upside down", "half size", "torn", "grey"],
)
def test_a_picture_that_is_not_its_frame_is_wrong(audit, rgb):
    audit.settle(publish(audit, 3))
    show(audit, 3, rgb=rgb)
    assert failed(audit) == {"Wrong pictures": 1}


def test_one_changed_pixel_between_receivers_shows(audit):
    rgb = PANORAMA.frame(2).copy()
    rgb[0, 0, 0] ^= 1
    show(audit, 1, "b")
    show(audit, 2, "b", rgb)
    assert failed(audit) == {"Stills that two receivers decoded differently": 1}


def test_going_back_shows(audit):
    show(audit, 1)
    assert failed(audit) == {"Pictures shown twice or out of order": 1}


def test_frames_without_one_whole_outcome_show(audit):
    publish(audit, 3)
    audit.settle(publish(audit, 2))
    short = publish(audit, 4)
    del short.deliveries[1]
    audit.settle(short)
    assert failed(audit) == {"Frames not accounted for exactly once": 3}


def test_a_kill_excuses_only_frames_that_could_be_open(audit):
    publish(audit, 3, at_s=1)
    publish(audit, 4, at_s=9)
    audit.sender_killed(open_since_s=5)
    assert failed(audit) == {"Frames not accounted for exactly once": 1}


@pytest.mark.parametrize(("cause", "contradicted"), [("overtaken", True), ("unanswered", False)])
def test_a_picture_of_a_dropped_frame(audit, cause, contradicted):
    outcome = publish(audit, 3)
    outcome.deliveries[0].CopyFrom(Delivery(receiver="a", result=RESULT_DROPPED, cause=cause))
    audit.settle(outcome)
    show(audit, 3)
    assert failed(audit) == ({"Pictures that the sender's account contradicts": 1} if contradicted else {})


def test_a_backlog_is_not_a_recovery(audit):
    for number, sent_s, seen_s in ((3, 11, 20.5), (4, 12, 20.6), (5, 21.9, 22)):
        publish(audit, number, sent_s)
        show(audit, number, at_s=seen_s)
    row = recovery(audit, Outage(10, 20, 30))
    assert (row["resumed_after_s"], row["stale"], row["first_age_ms"]) == (2, 2, 9500)


def test_growth_counts_only_after_warm_up():
    assert memory_growth("sender", [100] * 15 + [200] * 85).measured == 0
    assert memory_growth("sender", list(range(200, 300))).met is False
