"""One receiver of several senders, and one sender of several cameras or at several addresses."""

import pytest

from roadcast.bench.simulated.nodes import ReceiverNode, SenderNode
from roadcast.bench.simulated.world import World
from roadcast.protocol.limits import CAMERAS_KEPT, MAX_SENDERS
from roadcast.protocol.sender.settings import Settings
from roadcast.radio import Policy
from roadcast.v1 import pictures_pb2
from tests.protocol.harness import on_time, pair

either_transport = pytest.mark.parametrize("datagrams", [False, True])
SHALLOW = Settings(Policy("fixed", 1), 200)


def cut(peer):
    peer.udp_faded, peer.down_path.drop, peer.up_path.drop = {"down", "up"}, 1, 1


@either_transport
@pytest.mark.parametrize(("count", "streams"), [(MAX_SENDERS, "a"), (3, "abcd")])
def test_every_sender_is_predicted_and_shown(datagrams, count, streams):
    world = World()
    receiver = ReceiverNode(world)
    receiver.slowness = lambda: 0.1
    senders = [SenderNode(world, None, SHALLOW, address=str(n), datagrams=datagrams) for n in range(count)]
    for sender in senders:
        receiver.join(sender)
    world.run(1000)
    for _ in range(8):
        for sender in senders:
            for stream in streams:
                sender.publish(stream)
        world.run(200)
    for sender in senders:
        pictures = [each for each in receiver.pictures if each.sender == sender.address]
        assert on_time(pictures, sender.receipts) == 1
        assert sum(each.predicted for each in pictures) == 7 * len(streams)


@either_transport
def test_a_slow_camera_keeps_its_history_beside_a_quick_one(datagrams):
    sender, receiver = pair(settings=SHALLOW, datagrams=datagrams)
    slow = []
    for _ in range(3):
        slow += sender.play(1, stream="slow")
        sender.play(14, fps=2)
    assert on_time(receiver.pictures, slow) == 1
    assert [each.predicted for each in slow] == [False, True, True]


@either_transport
def test_a_sender_is_told_of_a_history_that_the_receiver_no_longer_holds(datagrams):
    sender, receiver = pair(settings=SHALLOW, datagrams=datagrams)
    sender.play(10)
    receiver.decoded[-1].frame.origin.histories.drop("main")
    receipts = sender.play(10)
    assert sender.protocol.tracker.drops["no_reference"] == 1
    assert on_time(receiver.pictures, receipts[1:]) == 1


@either_transport
@pytest.mark.parametrize("every", [1, CAMERAS_KEPT + 10])
def test_a_camera_keeps_its_calibration_however_often_anothers_changes(datagrams, every):
    sender, receiver = pair(settings=SHALLOW, datagrams=datagrams)
    published = {}
    for number in range(CAMERAS_KEPT + 11):
        for stream, fx in (("zoom", 2.0 + number), ("fixed", 1.0))[: 1 + (number % every == 0)]:
            (receipt,) = sender.play(1, 20, stream=stream, calibration=pictures_pb2.Calibration(fx=fx))
            published[receipt.frame] = fx
    assert {each.frame: each.calibration.fx for each in receiver.pictures} == published


@either_transport
@pytest.mark.parametrize("restarts", [False, True])
def test_a_sender_keeps_its_name_when_one_of_its_addresses_fails(datagrams, restarts):
    world = World()
    sender, receiver = SenderNode(world, name="lead", datagrams=datagrams), ReceiverNode(world)
    wifi, cellular = (receiver.join(sender, address=each) for each in ("wifi", "cellular"))
    sender.play(10)
    cut(wifi)
    if restarts:
        cut(cellular)
        world.run(5000)
        sender = cellular.sender = SenderNode(world, name="lead", datagrams=datagrams)
        sender.peers[cellular.source] = cellular
        cellular.udp_faded, cellular.down_path.drop, cellular.up_path.drop = (), 0, 0
    sender.play(60)
    assert [each.frame.origin.address for each in receiver.decoded[::-1][:10]] == ["cellular"] * 10
    assert {each.sender for each in receiver.pictures} == {"lead"}


def test_a_namesake_does_not_take_over_the_name_of_a_sender_that_is_away():
    world = World()
    first, second = (SenderNode(world, name="lead", address=each) for each in ("first", "second"))
    receiver = ReceiverNode(world)
    peer = receiver.join(first)
    receiver.join(second)
    second.play(5)
    cut(peer)
    second.play(50)
    assert {each.sender for each in receiver.pictures} == {"second"}
    receiver.leave(peer)
    second.play(2)
    assert receiver.pictures[-1].sender == "lead"
