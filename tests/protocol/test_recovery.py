"""A subscription comes back from outages of any length, and never uses a nonce twice on the way."""

import random
from statistics import fmean

import pytest

from roadcast.bench.link.radios import Path
from roadcast.bench.simulated.nodes import GROUP, ReceiverNode, SenderNode
from roadcast.bench.simulated.world import World
from roadcast.protocol.datagram import uplink
from roadcast.protocol.datagram.journal import JournalReader
from roadcast.protocol.receiver import subscription
from roadcast.protocol.sender.settings import Settings
from roadcast.radio import Link
from roadcast.v1 import link_pb2
from tests.protocol.harness import on_time
from tests.protocol.test_properties import KINDS, assert_forwards

pytestmark = pytest.mark.usefixtures("unique_nonces")

BOTH = frozenset({"down", "up"})


def joined(kind="unicast", seed=0):
    """A sender that has been playing to one receiver, and what lies between them."""
    world = World(seed)
    udp = {"datagrams": kind.endswith("cast"), "group": GROUP if kind == "multicast" else None}
    link, settings = Link(direct=kind != "emulated"), Settings(deadline_ms=200)
    sender = SenderNode(world, link, settings, encrypted=True, **udp)
    sender.udp = Path(10)
    peer = ReceiverNode(world, sinr=25.0).join(sender, Path(10), Path(10))
    sender.play(20)
    return sender, peer


def assert_well(sender, peer, kind="unicast"):
    receipts = sender.play(20)
    sender.world.run(200)
    assert on_time(peer.receiver.pictures, receipts) == 1
    transport = peer.subscription.statistics(peer.receiver.now_ms).transport
    assert transport == ("stream" if kind == "emulated" else kind)
    assert_forwards(peer.receiver.pictures)


@pytest.mark.parametrize("kind", ["unicast", "multicast"])
@pytest.mark.parametrize("call_down_ms", [1300, 1550, 1700, 1900, 2500])
def test_a_call_that_returns_after_the_receiver_gave_up_its_keys(kind, call_down_ms):
    """The sender still hears the receiver, and so is the later to notice."""
    sender, peer = joined(kind)
    peer.up_path.delay_ms, peer.udp_faded = call_down_ms - 250, {"down"}
    peer.call.end()
    sender.world.run(300)
    peer.up_path.delay_ms = 10
    sender.world.run(call_down_ms - 300)
    peer.udp_faded = frozenset()
    sender.play(30)
    assert_well(sender, peer, kind)


@pytest.mark.parametrize("kind", ["unicast", "multicast"])
@pytest.mark.parametrize("frames", [7, 13])
def test_pictures_are_soon_back_after_a_fade_that_is_too_short_to_fall_back(kind, frames):
    """The sender has gone on predicting, from more frames than can be repaired in time."""
    sender, peer = joined(kind)
    sender.udp.kbps = 1000
    sender.play(20)
    peer.udp_faded = BOTH
    sender.play(frames)
    peer.udp_faded = frozenset()
    receipts = sender.play(30)[8:-2]
    assert on_time(peer.receiver.pictures, receipts) == 1


def test_a_sender_that_is_dropped_and_added_while_the_goodbye_is_lost():
    sender, peer = joined()
    peer.udp_faded = BOTH
    peer.receiver.leave(peer)
    sender.world.run(100)
    peer = peer.receiver.join(sender, Path(10), Path(10))
    sender.play(15)
    assert_well(sender, peer)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("kind", ["unicast", "multicast"])
def test_any_run_of_outages(kind, seed):
    rng = random.Random(seed)
    sender, peer = joined(kind, seed)
    for _ in range(12):
        peer.udp_faded = {each for each in ("down", "up") if rng.random() < 0.5}
        peer.down_path.drop, peer.up_path.drop = (float(rng.random() < 0.3) for _ in range(2))
        if rng.random() < 0.2:
            peer.receiver.leave(peer)
            peer = peer.receiver.join(sender, peer.down_path, peer.up_path)
        elif peer.call and rng.random() < 0.6:
            peer.call.end()
        sender.play(rng.choice([1, 5, 14, 16, 18, 35]), fps=rng.choice([10, 10, 2]))
    peer.udp_faded, peer.down_path.drop, peer.up_path.drop = frozenset(), 0, 0
    if peer.call:
        peer.call.end()  # TCP loses nothing of a call that goes on
    sender.play(80)
    assert_well(sender, peer, kind)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("wrap", [2**16, 2**32])
@pytest.mark.parametrize("outage", [False, True])
def test_frame_numbers_wrap(kind, wrap, outage):
    world = World()
    udp = {"datagrams": kind.endswith("cast"), "group": GROUP if kind == "multicast" else None}
    sender = SenderNode(world, Link(direct=kind != "emulated"), Settings(deadline_ms=200), **udp)
    sender.protocol.published = wrap - 30
    peer = ReceiverNode(world, sinr=25.0).join(sender)
    world.run(1000)
    before = sender.play(20)
    if outage:
        peer.udp_faded = BOTH
        sender.play(25)
        peer.udp_faded = frozenset()
        sender.play(15)
    receipts = before + sender.play(20)
    world.run(200)
    assert on_time(peer.receiver.pictures, receipts) == 1
    assert sum(each.predicted for each in receipts) >= 38
    assert sender.protocol.tracker.all["on_time"] >= 40


@pytest.mark.parametrize("kind", ["unicast", "multicast"])
def test_datagrams_return_when_frame_numbers_have_come_round(kind):
    sender, peer = joined(kind)
    peer.udp_faded = BOTH
    sender.play(100, fps=2.5)
    sender.protocol.published = 2**16
    peer.udp_faded = frozenset()
    sender.play(15)
    assert_well(sender, peer, kind)


@pytest.mark.parametrize("kind", ["unicast", "multicast"])
@pytest.mark.parametrize("faded", ["down", "up"])
def test_datagrams_return_after_more_lost_packets_than_their_numbers_tell_apart(kind, faded):
    sender, peer = joined(kind)
    peer.udp_faded, endpoint = {faded}, peer.subscription._endpoint
    flow = sender.protocol._datagrams._peers["car"].flow
    for _ in range(33_000 if faded == "up" else 0):
        endpoint._seal(uplink.RepairRequest([]))
    for _ in range(33_000 if faded == "down" else 0):
        flow.log.add(50, sender.now_ms)
    peer.udp_faded = frozenset()
    sender.play(int(subscription._RENEW_MS / 100) + 40)
    assert_well(sender, peer, kind)


@pytest.mark.slow
def test_datagrams_return_after_hours():
    sender, peer = joined()
    peer.udp_faded = BOTH
    for _ in range(30):
        sender.world.run(300_000)
    peer.udp_faded = frozenset()
    sender.play(20)
    assert_well(sender, peer)
    assert [each.on_datagrams for each in sender.log] == [True, False, True]


def test_an_acknowledgement_may_be_for_a_later_frame_than_the_last_one_sent():
    """Two encoders finish their frames in either order."""
    read = JournalReader().read(0, [link_pb2.Ack(frame=0, depth=1)], newest_frame=2**17 - 1)
    assert read.acks[0].frame == 2**17


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("step_ms", [300, 1000, 20_000, 3_600_000])
@pytest.mark.parametrize("end", ["sender", "receiver"])
def test_ages_and_sizes_are_right_again_soon_after_a_clock_steps(kind, step_ms, end):
    sender, peer = joined(kind)
    before = sender.play(30)[-10:]
    node = sender if end == "sender" else peer.receiver
    node.skew_ms += step_ms
    node.step()
    sender.play(15)
    after = sender.play(10)
    sender.world.run(200)
    shown = {each.frame: each for each in peer.receiver.pictures}
    assert on_time(peer.receiver.pictures, after) == 1
    for field in ("age_ms", "size_bytes"):
        earlier, later = (
            fmean(getattr(shown[each.frame], field) for each in some) for some in (before, after)
        )
        assert later == pytest.approx(earlier, rel=0.3), field


def test_the_senders_clock_is_right_after_the_receiver_was_suspended():
    """Its own clock stood still meanwhile, and the sender has dropped it."""
    sender, peer = joined()
    peer.udp_faded, peer.down_path.drop, peer.up_path.drop = BOTH, 1, 1
    sender.world.run(5000)
    sender.skew_ms += 600_000
    peer.udp_faded, peer.down_path.drop, peer.up_path.drop = frozenset(), 0, 0
    sender.play(30)
    assert_well(sender, peer)
    assert peer.receiver.pictures[-1].age_ms == pytest.approx(peer.receiver.pictures[10].age_ms, rel=0.3)
