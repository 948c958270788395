"""What holds between the two state machines, whatever becomes of their messages."""

import math
import random
from collections import Counter
from itertools import pairwise

import pytest

from roadcast.bench.link.radios import Path
from roadcast.bench.simulated.nodes import GROUP, ReceiverNode, SenderNode
from roadcast.bench.simulated.world import World
from roadcast.protocol.receiver.subscription import Subscription
from roadcast.protocol.sender.machine import SenderProtocol
from roadcast.protocol.sender.settings import Settings
from roadcast.radio import Link, Policy
from roadcast.v1 import sender_pb2
from tests.protocol.harness import on_time, pair

pytestmark = pytest.mark.usefixtures("unique_nonces")

KINDS = "emulated", "stream", "unicast", "multicast"


def rough_path(rng):
    return Path(rng.uniform(0, 30), jitter_ms=rng.choice([0, 20, 300]), drop=rng.choice([0, 0.1]), repeat=0.1)


def assert_forwards(pictures):
    for stream in {(each.sender, each.stream) for each in pictures}:
        frames = [each.frame for each in pictures if (each.sender, each.stream) == stream]
        assert all(earlier < later for earlier, later in pairwise(frames))


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("kind", KINDS)
def test_dropped_delayed_reordered_and_repeated_messages(kind, seed):
    rng, world = random.Random(seed), World(seed)
    settings = Settings(deadline_ms=rng.choice([100, 200]), flows=rng.choice([1, 10]))
    udp = {"datagrams": kind.endswith("cast"), "group": GROUP if kind == "multicast" else None}
    sender = SenderNode(world, Link(direct=kind != "emulated"), settings, encoders=1 + seed % 2, **udp)
    sender.slowness = lambda: rng.lognormvariate(0, 0.4)
    receivers = [
        ReceiverNode(world, name, rng.uniform(5, 25), skew_ms=rng.uniform(-4e6, 4e6)) for name in "abc"
    ]
    for receiver in receivers:
        receiver.slowness = sender.slowness
        receiver.join(sender, rough_path(rng), rough_path(rng))
    world.run(6000)
    sender.udp = rough_path(rng)
    published, fps = {}, rng.choice([10, 30])
    for number in range(60):
        stamp = {"captured_at_ns": number, "metadata": rng.randbytes(rng.choice([0, 30]))}
        published[sender.publish(rng.choice(["front", "rear"]), **stamp).frame] = stamp
        world.run(rng.expovariate(fps) * 1000)
    world.run(6000)

    assert sender.protocol.idle
    assert sorted(each.frame for each in sender.receipts) == list(published)
    assert sorted(each.receipt.frame for each in sender.outcomes) == list(published)
    tally = sender.protocol.tracker.all
    assert tally["pending"] == 0 and tally.total() == sum(each.receivers for each in sender.receipts)
    assert sum(len(each.pictures) for each in receivers) > 15
    for receiver in receivers:
        assert_forwards(receiver.pictures)
        shown = {each.frame: each for each in receiver.pictures}
        for frame, picture in shown.items():
            assert published[frame] == {
                "captured_at_ns": picture.captured_at_ns,
                "metadata": picture.metadata,
            }
            assert picture.on_time == (picture.age_ms <= picture.deadline_ms)
        for outcome in sender.outcomes:
            mine = [each for each in outcome.deliveries if each.receiver == receiver.name]
            assert len(mine) <= 1
            if mine and mine[0].result != sender_pb2.RESULT_DROPPED:
                assert shown[outcome.receipt.frame].depth == mine[0].depth


@pytest.mark.parametrize("seed", range(3))
def test_a_starved_frame_is_not_shown_after_newer_ones(seed):
    sender, receiver = pair(Link(), Settings(flows=200), 5.0, seed=seed)
    rng = random.Random(seed)
    for _ in range(200):
        sender.detail = rng.uniform(0.3, 2)
        sender.play(1, fps=30)
    sender.world.run(3000)
    assert len(receiver.pictures) > 10
    assert receiver.protocol.decoder.drops["overtaken"] > 0
    assert_forwards(receiver.pictures)


@pytest.mark.parametrize("link", [Link(), Link(direct=True)], ids=["emulated", "stream"])
@pytest.mark.parametrize(("fps", "late_ms"), [(30, 210), (60, 210), (20, 400), (30, 0)])
def test_prediction_goes_on_when_acknowledgements_are_many_frames_late(link, fps, late_ms):
    sender, receiver = pair(
        link, Settings(Policy("fixed", 2), 300), 25.0, up=Path(late_ms / 2), down=Path(late_ms / 2)
    )
    receipts = sender.play(120, fps)
    sender.world.run(1000)
    assert sum(each.predicted for each in receipts) >= 120 - 2 * fps * (late_ms + 100) / 1000
    assert not receiver.protocol.decoder.drops["no_reference"]
    assert len(receiver.pictures) == sum(each.depth > 0 for each in receipts) >= 100


@pytest.mark.parametrize("link", [Link(), Link(direct=True)], ids=["emulated", "stream"])
def test_a_partial_frame_is_decoded_just_before_the_deadline(link):
    down = Path()
    sender, receiver = pair(link, Settings(Policy("fixed", 16), 150), 10.0, down=down)
    down.kbps = 600
    receipt = sender.publish()
    sender.world.run(1000)
    (picture,) = receiver.pictures
    assert receipt.sent_depth == 16 and 1 <= picture.depth < 9
    assert picture.on_time and picture.latency_ms > 110
    assert sender.outcomes[0].deliveries[0].depth == picture.depth


def test_a_whole_frame_is_decoded_at_once():
    sender, receiver = pair(settings=Settings(Policy("fixed", 4), 5000))
    sender.play(1)
    assert receiver.pictures[0].latency_ms == pytest.approx(14.4 + 12.4)


def test_the_newest_waiting_frame_of_each_stream_wins():
    sender, receiver = pair()
    receipts = [sender.publish(stream) for stream in ("a", "a", "b", "a")]
    sender.world.run(1000)
    assert [each.reason_code == "superseded" for each in receipts] == [False, True, False, False]
    assert [each.frame for each in receiver.pictures] == [1, 4, 3]
    assert (
        Counter(each.cause for outcome in sender.outcomes for each in outcome.deliveries)["superseded"] == 1
    )


def test_streams_are_encoded_side_by_side_but_never_two_frames_of_one():
    sender = SenderNode(World(), encoders=2)
    receipts = [sender.publish(stream, depth=4) for stream in "aabc"]
    sender.world.run(1000)
    assert [each.queue_ms for each in receipts] == pytest.approx([0, 14.4, 0, 14.4])


@pytest.mark.parametrize("datagrams", [False, True])
@pytest.mark.parametrize("skew_ms", [-3.6e6, 3.6e6])
def test_age_runs_from_capture_whatever_the_clocks_say(datagrams, skew_ms):
    sender, receiver = pair(down=Path(10), up=Path(10), skew_ms=skew_ms, datagrams=datagrams)
    fresh, aged, expired = (sender.play(5, fps=5, age_ms=age_ms)[-1] for age_ms in (0, 55, 8000))
    shown = {each.frame: each for each in receiver.pictures}
    assert [shown[each.frame].on_time for each in (fresh, aged, expired)] == [True, True, False]
    assert 8020 < shown[expired.frame].age_ms < 8100 and shown[aged.frame].age_ms > 75
    assert aged.depth < fresh.depth == expired.depth
    assert (expired.reason_code, expired.chance) == ("expired", 0)
    assert sender.protocol.tracker.all["late"] >= 5


def test_a_silent_receiver_is_dropped_and_comes_back():
    down, up = Path(), Path()
    sender, receiver = pair(down=down, up=up)
    down.drop = up.drop = 1
    sender.play(40)
    assert not sender.protocol.registry.by_name and not receiver.protocol.subscriptions["sender"].subscribed
    down.drop = up.drop = 0
    sender.play(30)
    assert on_time(receiver.pictures, sender.play(10)) == 1


def spoil(message, rng):
    """Sets one number, at any depth of the message, to an extreme."""
    field, value = rng.choice(message.ListFields())
    if field.message_type:
        inner = value if hasattr(value, "ListFields") else rng.choice(value)
        if inner.ListFields():
            spoil(inner, rng)
    elif isinstance(value, float):
        setattr(message, field.name, rng.choice([math.nan, math.inf, -math.inf, -1, 0, 1e-30, 1e8, 1e14]))
    elif type(value) is int:
        setattr(message, field.name, rng.choice([0, 1, 25, 9000, 2**31 - 1]))


@pytest.mark.parametrize("kind", KINDS[:3])
@pytest.mark.parametrize("end", ["sender", "receiver"])
def test_nonsense_from_one_end_is_no_fault_in_the_other(kind, end, monkeypatch):
    """A fault stops the service, so no peer may be able to cause one."""
    rng = random.Random(0)

    def spoilt(message):
        (copy := type(message)()).CopyFrom(message)
        if copy.ListFields() and rng.random() < 0.2:
            spoil(copy, rng)
        return copy

    def hear(self, downlink, now_ms, hear=Subscription.hear):
        try:
            hear(self, spoilt(downlink), now_ms)
        except ValueError:
            world.at(0, peer.call.end)

    def announce(self, announcement, *more, announce=Subscription._announce, **options):
        announce(self, spoilt(announcement), *more, **options)

    def feedback(self, subscriber, uplink, now_ms, take=SenderProtocol._take_feedback):
        take(self, subscriber, spoilt(uplink), now_ms)

    sender, receiver = pair(Link(direct=kind != "emulated"), sinr=20.0, datagrams=kind == "unicast")
    world, peer = sender.world, receiver.peers["sender"]
    with monkeypatch.context() as patch:
        if end == "sender":
            patch.setattr(Subscription, "hear", hear)
            patch.setattr(Subscription, "_announce", announce)
        else:
            patch.setattr(SenderProtocol, "_take_feedback", feedback)
        sender.play(400)
    assert len(receiver.pictures) > 5
