"""The link benchmark's measure must be able to fail: made-up traces are handed to it."""

import math

import numpy as np
import pytest

from roadcast.bench.link import figures
from roadcast.bench.link.agents import PublishedFrame, Seen
from roadcast.bench.link.cases import CASES, WARM_UP_FRAMES, Case, parse_case
from roadcast.bench.link.peer import X265Peer
from roadcast.bench.link.rtp import Packing, RtpSession
from roadcast.bench.link.services import RunRecord
from roadcast.evaluation.cache import Cache

ONE = Case(receivers=1)


def pairs_of(latencies_ms, depths=None):
    """A latency for each frame after the warm-up; None if its picture never comes."""
    numbers = range(WARM_UP_FRAMES + len(latencies_ms))
    seen = [
        Seen(number / 10 + ms / 1000, number, depth, 100, None)
        for number, ms, depth in zip(
            numbers[WARM_UP_FRAMES:], latencies_ms, depths or [4] * len(latencies_ms), strict=True
        )
        if ms is not None
    ]
    return figures.pairs_of(
        ONE,
        RunRecord([[PublishedFrame(number / 10, number) for number in numbers]], [seen], [], [], 0, 0, []),
    )


def test_a_frame_is_scored_on_the_newest_picture_at_its_deadline():
    pairs = pairs_of([None, 149, 151, None, 90, 20])
    assert [each.on_time for each in pairs] == [False, True, False, False, True, True]
    assert [each.held and each.held.frame - WARM_UP_FRAMES for each in pairs] == [None, 1, 1, 2, 4, 5]


def test_recovery_from_a_step_is_timed():
    pairs = pairs_of([100] * 20 + [400] * 7 + [100] * 33, [10] * 20 + [2] * 25 + [10] * 15)
    assert figures.on_time_again_s(pairs, 5.0, 7.0) == pytest.approx(0.7)
    assert figures.depth_back_s(pairs, 7.0) == pytest.approx(1.4)
    assert figures.on_time_again_s(pairs_of([100, 400] * 20), 3.0, 5.0) == math.inf


def test_a_case_is_a_name_with_changes():
    assert parse_case("lossy") == CASES["lossy"]
    assert parse_case("TLS, kbps=450.5,multicast=0") == Case(kbps=450.5, tls=True, multicast=False)


class Brightness:
    """Stands in for the detector: it tells which frame a picture shows."""

    key = "brightness"

    def detect(self, picture):
        return bytes([round(picture.mean() / 12)])

    def agreement(self, held):
        return np.average([found == bytes([index]) for index, found in held], weights=list(held.values()))


def test_the_peer_freezes_after_a_loss_and_is_given_more_key_frames():
    frames = [np.full((64, 64, 3), 12 * index, np.uint8) for index in range(20)]
    peer = X265Peer(frames, [index % 20 for index in range(60)], Brightness(), Cache(None))
    clean, lossy = (peer.best(Case(loss=loss), repair=False) for loss in (0, 0.3))
    assert clean.agreement == clean.on_time == 1
    assert 0.3 < lossy.agreement == pytest.approx(lossy.on_time, abs=0.05)
    assert lossy.on_time < 0.95
    assert lossy.coding.key_interval < 10


def test_the_peer_with_repair_gets_every_frame_in_the_end_and_pays_a_round_trip_for_a_loss():
    def whole_ms(loss, repair):
        session = RtpSession(Case(loss=loss), Packing(500, 0, repair), seed=0)
        return np.array(session.whole_ms([1000] * 200)) - 100 * np.arange(200)

    clean, frozen, repaired = whole_ms(0, True), whole_ms(0.05, False), whole_ms(0.05, True)
    assert np.ptp(clean) < 1e-6 and 0.05 < np.isinf(frozen).mean() < 0.15
    assert np.isfinite(repaired).all() and 0.05 < (repaired > clean + 20).mean() < 0.2
