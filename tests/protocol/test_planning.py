"""Depth, chances and reasons, from what the sender can measure."""

import math
import random
from itertools import pairwise
from statistics import fmean

import pytest

from roadcast.bench.link.radios import Path
from roadcast.bench.simulated.nodes import GROUP, PROFILE, ReceiverNode, SenderNode
from roadcast.bench.simulated.world import World
from roadcast.protocol.costs import CodingCosts
from roadcast.protocol.receiver.events import Decode
from roadcast.protocol.sender.settings import Settings
from roadcast.radio import SCENARIOS, Link
from roadcast.v1 import pictures_pb2
from tests.protocol.harness import on_time, pair

TRANSPORTS = pytest.mark.parametrize("datagrams", [False, True], ids=["stream", "datagrams"])


def thin(kbps, datagrams, settings=None, **options):
    """Both directions, and both transports, share one queue."""
    world, path = World(), Path(10, kbps)
    sender = SenderNode(world, settings=settings or Settings(deadline_ms=150), datagrams=datagrams)
    sender.udp, receiver = path, ReceiverNode(world, **options)
    receiver.join(sender, path, path)
    world.run(1000)
    return sender, receiver, path


def mean_bytes(receipts):
    return fmean(each.size_bytes for each in receipts)


def statistics(sender):
    (subscriber,) = sender.protocol.registry.by_name.values()
    return sender.protocol.statistics(subscriber, sender.now_ms)


@TRANSPORTS
@pytest.mark.parametrize("kbps", [120, 300, 450])
def test_a_thin_path_is_measured_and_filled_with_no_option_set(datagrams, kbps):
    sender, receiver, _ = thin(kbps, datagrams)
    sender.play(20)
    receipts = sender.play(100)
    sender.world.run(500)
    assert on_time(receiver.pictures, receipts) >= 0.99
    assert 0.4 < fmean(each.size_bytes for each in receipts) / (kbps * 100 / 8) < 1
    assert statistics(sender).rate_kbps == pytest.approx(kbps, rel=0.2)
    assert statistics(sender).transport == ("unicast" if datagrams else "stream")
    assert {each.reason_code for each in receipts} <= {"link", "cut"}
    assert not any(each.HasField("group_sinr_db") for each in receipts)
    assert not any(each.HasField("sinr_db") for each in receiver.pictures)


def test_the_stream_follows_a_rate_that_steps_down_and_up():
    sender, receiver, path = thin(1200, False)
    before = fmean(each.size_bytes for each in sender.play(50)[20:])
    path.kbps = 200
    sender.play(12)
    slow = sender.play(40)
    path.kbps = 1200
    sender.play(45)
    assert on_time(receiver.pictures, slow) >= 0.97
    assert fmean(each.size_bytes for each in sender.play(10)) > 0.85 * before


@TRANSPORTS
def test_max_kbps_holds_on_the_wire(datagrams):
    sender, receiver, path = thin(50_000, datagrams, Settings(max_kbps=200))
    receiver.peers["sender"].up_path = Path()
    sender.play(10)
    path.size_bytes = 0
    receipts = sender.play(100)
    feedback_kbps = 10 * datagrams  # it shares the path's count
    assert 150 < path.size_bytes * 8 / 10_000 < 200 + feedback_kbps
    assert on_time(receiver.pictures, receipts) == 1
    assert {each.reason_code for each in receipts} == {"max_kbps"}


@pytest.mark.parametrize("link", [Link(), Link(direct=True)], ids=["emulated", "direct"])
@pytest.mark.parametrize("depth", [None, 12])
def test_max_bytes_is_never_passed_and_is_named(link, depth):
    sender, receiver = pair(link, sinr=25.0)
    receipts = sender.play(5, max_bytes=1500, depth=depth)
    assert all(1300 < each.size_bytes <= 1500 and each.reason_code == "max_bytes" for each in receipts)
    assert len(receiver.pictures) == 5


def test_a_modems_sinr_is_one_more_limit():
    sender, _ = pair(settings=Settings(flows=10))
    free, limited = (sender.play(5, predict=False, sinr_db=sinr_db)[-1] for sinr_db in (None, 3.0))
    assert (free.depth, free.reason_code) == (16, "deepest")
    assert limited.depth < 5 and (limited.reason_code, limited.group_sinr_db) == ("link", 3)


@TRANSPORTS
def test_slow_processors_bound_the_depth_and_keep_a_margin(datagrams):
    sender, receiver, _ = thin(100_000, datagrams, Settings(deadline_ms=100))
    rng = random.Random(0)
    sender.slowness = receiver.slowness = lambda: rng.uniform(2, 3.2)
    sender.play(20, predict=False)
    receipts = sender.play(200, predict=False)
    assert on_time(receiver.pictures, receipts) >= 0.99
    assert {each.reason_code for each in receipts} == {"processing"}
    assert "processors" in receipts[-1].reason


@pytest.mark.parametrize("link", [Link(), Link(direct=True)], ids=["emulated", "direct"])
@pytest.mark.parametrize("stalls", [0, 0.3])
def test_the_stated_chance_is_held_to_the_outcomes(link, stalls):
    """Some frames wait, unseen, between the two processes."""
    world, rng = World(), random.Random(1)
    sender = SenderNode(world, link, Settings(flows=SCENARIOS["collision"]))
    receivers = [ReceiverNode(world, name, 15.0) for name in "abc"]
    paths = [receiver.join(sender).down_path for receiver in receivers]
    world.run(1000)
    receipts = []
    for _ in range(300):
        stall_ms = 110 * (rng.random() < stalls)
        for path in paths:
            path.free_ms = max(path.free_ms, world.now_ms + stall_ms)
        receipts += sender.play(1, fps=5)
    met = fmean(on_time(each.pictures, receipts[50:]) for each in receivers)
    assert met == pytest.approx(1 - stalls, abs=0.1)
    assert fmean(each.chance for each in receipts[50:]) == pytest.approx(met, abs=0.03)
    assert f"a {int(100 * receipts[-1].chance)}% chance" in receipts[-1].reason


@pytest.mark.parametrize("kind", ["emulated", "stream", "datagrams"])
def test_time_is_kept_for_a_detector_unless_it_is_hopeless(kind):
    def play(detect_ms):
        if kind == "emulated":
            sender, receiver = pair(Link(), Settings(deadline_ms=150, flows=20), 10.0, detect_ms=detect_ms)
        else:
            sender, receiver, _ = thin(400, kind == "datagrams", detect_ms=detect_ms)
        receipts = sender.play(60)[20:]
        return receipts, [each.age_ms for each in receiver.pictures[20:]]

    (plain, _), (boxed, ages_ms), (hopeless, _) = map(play, (None, 50, 140))
    assert all(each.boxes_planned for each in boxed) and sum(each + 50 > 150 for each in ages_ms) <= 1
    assert mean_bytes(boxed) < 0.8 * mean_bytes(plain)
    assert mean_bytes(hopeless) == pytest.approx(mean_bytes(plain), rel=0.03)
    assert not hopeless[-1].boxes_planned and "planned for the picture" in hopeless[-1].reason


@pytest.mark.parametrize("kind", ["emulated", "stream", "datagrams"])
def test_metadata_counts_against_the_link(kind):
    def coded_bytes(metadata):
        sender, receiver = (
            pair(Link(), Settings(flows=10), 5.0)
            if kind == "emulated"
            else thin(300, kind == "datagrams")[:2]
        )
        receipts = sender.play(50, metadata=metadata)[10:]
        assert on_time(receiver.pictures, receipts) >= 0.95
        return fmean(each.size_bytes for each in receipts)

    assert 500 < coded_bytes(b"") - coded_bytes(bytes(1000)) < 1600


@TRANSPORTS
def test_calibration_comes_with_every_picture_and_crosses_the_link_once(datagrams):
    sender, receiver, path = thin(50_000, datagrams)
    receiver.peers["sender"].down_path = path if not datagrams else Path(250)  # datagrams overtake the stream
    first, second = (
        pictures_pb2.Calibration(fx=fx, distortion=[0.1] * 14, frame_id="front") for fx in (900, 950)
    )
    sizes = []
    for calibration in (None, first, first, second):
        path.size_bytes, receiver.pictures = 0, []
        sender.play(10, depth=1, predict=False, calibration=calibration)
        sizes.append(path.size_bytes)
        assert [each.calibration for each in receiver.pictures] == [
            calibration or pictures_pb2.Calibration()
        ] * 10
    assert sizes[2] - sizes[0] < 3 * first.ByteSize()
    newcomer = ReceiverNode(sender.world, "new")
    newcomer.join(sender)
    sender.play(5, calibration=second)
    assert newcomer.pictures[0].calibration == second


@pytest.mark.parametrize("group", [None, GROUP], ids=["unicast", "multicast"])
def test_frames_fall_back_to_the_stream_while_udp_does_not_pass(group):
    world = World()
    sender, receiver = SenderNode(world, datagrams=True, group=group), ReceiverNode(world)
    peer = receiver.join(sender)
    for loss, transport in ((1, "stream"), (0, "multicast" if group else "unicast"), (1, "stream")):
        peer.udp_loss = loss
        sender.play(20)
        assert on_time(receiver.pictures, sender.play(10)) == 1
        assert statistics(sender).transport == transport
    assert [each.on_datagrams for each in sender.log] == [False, True, False]


@pytest.mark.parametrize("breaks", [False, True])
def test_a_stalled_control_connection_does_not_stop_the_pictures(breaks):
    down, up = Path(), Path()
    sender, receiver = pair(down=down, up=up, datagrams=True)
    sender.play(5)
    down.drop = up.drop = 1
    if breaks:
        receiver.peers["sender"].call.end()
    receipts = sender.play(80)
    down.drop = up.drop = 0
    receipts += sender.play(30)
    assert on_time(receiver.pictures, receipts) == 1
    assert sum(not each.predicted for each in receipts) <= 1
    assert len(sender.log) == 1 and sender.protocol.registry.by_name["car"].window


@TRANSPORTS
def test_one_weak_receiver_does_not_drag_down_the_rest(datagrams):
    world = World()
    sender, receivers = SenderNode(world, settings=Settings(deadline_ms=150), datagrams=datagrams), []
    for name, kbps in (("a", math.inf), ("b", math.inf), ("weak", 150)):
        receivers.append(ReceiverNode(world, name))
        receivers[-1].join(sender, Path(5, kbps), Path(5)).udp_loss = name == "weak"
    sender.play(30)
    receipts = sender.play(50)
    world.run(500)
    assert [on_time(each.pictures, receipts) for each in receivers] == pytest.approx([1, 1, 1], abs=0.04)
    assert receivers[0].pictures[-1].depth == 16 > 2 * receivers[2].pictures[-1].depth


def test_a_receiver_that_lacks_the_model_is_told_and_is_left_out():
    sender, able = pair()
    unable = ReceiverNode(sender.world, "old", costs=CodingCosts(PROFILE, models=["123456"]))
    peer = unable.join(sender)
    sender.world.run(1)
    assert (
        peer.subscription.missing_models == ["abcdef"] and sender.protocol.registry.by_name["old"].lacks_model
    )
    receipts = sender.play(20)
    assert sum(each.predicted for each in receipts) == 19 and len(able.pictures) == 20
    assert sender.protocol.tracker.drops == {"no_model": 20} and not unable.pictures


@TRANSPORTS
def test_a_receiver_takes_several_senders_and_drops_one(datagrams):
    world = World()
    senders = [
        SenderNode(world, address=address, name=name, datagrams=datagrams)
        for address, name in (("a:1", "lead"), ("b:1", ""), ("c:1", "lead"))
    ]
    receiver = ReceiverNode(world)
    peers = [receiver.join(sender) for sender in senders]

    def play():
        receiver.pictures = []
        for _ in range(10):
            for sender in senders:
                sender.play(1, fps=30)
        world.run(100)
        return [
            sum(each.sender == name and each.on_time for each in receiver.pictures)
            for name in ("lead", "b:1", "c:1")
        ]

    world.run(500)
    assert play() == [10, 10, 10]
    receiver.protocol.drop(peers[1].subscription, receiver.now_ms)
    assert play() == [10, 0, 10]
    assert all(each.predicted for each in receiver.pictures)


def test_a_weak_signal_is_named_although_a_detector_takes_half_the_deadline():
    sender, _ = pair(Link(), Settings(deadline_ms=150, flows=20), 10.0, detect_ms=60)
    receipts = sender.play(30, predict=False)[10:]
    assert all(each.boxes_planned and each.depth < 8 for each in receipts)
    assert "processing" not in {each.reason_code for each in receipts}


def test_a_busy_receiver_goes_without_the_post_filter_until_the_load_has_passed():
    sender, receiver = pair(Link(direct=True), Settings(deadline_ms=150))
    filtered, handle = [], receiver.handle

    def note(event):
        if isinstance(event, Decode) and event.frame:
            filtered.append(event.post_filter)
        handle(event)

    receiver.handle = note
    for load, changes in [(1, []), (8, [False]), (1, [True])]:
        start = max(len(filtered) - 1, 0)
        receiver.slowness = lambda load=load: load * (1 if filtered[-1] else 0.5)
        sender.play(200, depth=4)
        assert [after for before, after in pairwise(filtered[start:]) if before != after] == changes
