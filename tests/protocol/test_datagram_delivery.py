"""The datagram transport on a simulated channel: what arrives, how soon, and at what cost."""

import itertools

import pytest

from roadcast.protocol.channel import Channel, ChannelSettings
from roadcast.protocol.path.black_hole import SHORT_PACKET_BYTES
from tests.protocol.datagram_rig import GROUP, Sender, TokenBucket, World

SETTLED_MS = 3000


def played(settings, seconds=12, seed=0, channel=Channel, jitter_ms=0.0, **options):
    world = World(settings, seed, channel, jitter_ms)
    sender = Sender(world, **{"deadline_ms": 135} | options)
    world.run(seconds)
    return world, sender


@pytest.mark.parametrize(
    ("settings", "least_on_time", "least_share"),
    [
        (ChannelSettings(kbps=140), 0.98, 0.3),
        (ChannelSettings(kbps=400, loss=0.1, delay_ms=25), 0.97, 0.25),
        (ChannelSettings(kbps=350, burst=3), 0.96, 0.25),
        (ChannelSettings(kbps=350, loss=0.25), 0.96, 0.2),
    ],
)
def test_frames_are_in_time_and_the_path_is_known(settings, least_on_time, least_share):
    world, sender = played(settings)
    assert sender.on_time(SETTLED_MS) >= least_on_time
    assert 80 * sender.shown_bytes(SETTLED_MS) / 1000 >= least_share * settings.kbps
    assert world.kbps(SETTLED_MS, uplink=True) < 0.15 * settings.kbps
    promised = [frame.chance for frame in sender.between(SETTLED_MS)]
    assert sum(promised) / len(promised) == pytest.approx(sender.on_time(SETTLED_MS), abs=0.03)
    assert all(frame.acks == dict.fromkeys(sender.receivers, 1) for frame in sender.between(SETTLED_MS, 9000))
    known = sender.route.statistics("car-0", world.now_ms)
    assert (known.transport, known.rate_kbps) == ("multicast", pytest.approx(settings.kbps, rel=0.05))
    assert known.loss == pytest.approx(settings.loss, rel=0.5 * settings.burst**0.5)
    assert settings.delay_ms - 1 < known.delay_ms < settings.delay_ms + 60


def test_reordering_and_repeats_cost_nothing_wrong():
    world = World(ChannelSettings(kbps=1000), jitter_ms=3)
    world.tap = lambda datagram, source, _: [(datagram, source)] * world.random.choice((1, 1, 2))
    sender = Sender(world, 2)
    world.run(8)
    assert sender.on_time(SETTLED_MS) > 0.95
    assert all(set(frame.acks.values()) == {1} for frame in sender.between(SETTLED_MS, 6000))


@pytest.mark.parametrize("lost", range(12))
def test_no_single_lost_packet_costs_a_frame(lost):
    world, sender = played(ChannelSettings(loss=0), 2.5, receivers=1, multicast=False)
    count = itertools.count()
    world.tap = lambda datagram, source, _: [(datagram, source)] * (next(count) != lost)
    world.run(0.7)
    assert sender.on_time(2300) == 1


def test_a_frame_that_is_wholly_lost_is_repaired_for_the_next_ones_sake():
    world, sender = played(ChannelSettings(kbps=2000, loss=0), 3.02, receivers=2)
    victim = sender.receivers["car-0"]
    victim.hears_group = False
    world.run(0.1)
    victim.hears_group = True
    world.run(1)
    [missed] = sender.between(3000, 3001)
    assert victim.held[missed.number] == missed.ends[-1]
    assert all(frame.reference == frame.number - 1 for frame in sender.between(3000))
    assert sender.on_time(3300) == 1
    assert victim.endpoint.counts.mended["repair"] >= 1


def test_the_next_frames_parity_mends_a_frame_without_a_request():
    def mended(lost):
        """Requests never arrive. The receiver loses a frame's last packets, parity and all."""
        world, sender = played(ChannelSettings(loss=0), 3.02, receivers=1)
        sender.route._frames.repair = lambda *_: None
        receiver, number = sender.receivers["car-0"], len(sender.frames) + 1
        add = receiver.endpoint._frames.add

        def lossy(shard, *arguments, **options):
            if shard.frame != number or shard.position < shard.layout.needed - lost:
                add(shard, *arguments, **options)

        receiver.endpoint._frames.add = lossy
        world.run(0.35)
        return receiver.held.get(number) == sender.frames[number - 1].ends[-1]

    assert mended(1) and not mended(2)


def test_repair_saves_frames_where_the_deadline_allows():
    _, sender = played(ChannelSettings(loss=0.15, burst=4), deadline_ms=700, receivers=1)
    assert sender.on_time(SETTLED_MS) > 0.95
    assert sender.route.counts.datagrams["repair"] > 10


@pytest.mark.parametrize("seed", range(2))
def test_a_fall_in_rate_is_followed_within_a_second_and_a_rise_within_five(seed):
    world, sender = played(ChannelSettings(kbps=900), 4 + 0.031 * seed, seed)
    before, down_ms = sender.shown_bytes(SETTLED_MS), world.now_ms
    world.channel.settings = ChannelSettings(kbps=160)
    world.run(4)
    assert sender.on_time(down_ms + 1000) > 0.95
    world.channel.settings = ChannelSettings(kbps=900)
    world.run(4.5)
    assert sender.shown_bytes(world.now_ms - 1300) > 0.85 * before


@pytest.mark.parametrize("phase_ms", [0, 50])
def test_two_senders_share_a_channel(phase_ms):
    world = World(ChannelSettings(kbps=560))
    senders = [Sender(world, 1, phase_ms=each, deadline_ms=135) for each in (0, phase_ms)]
    world.run(16)
    for sender in senders:
        assert sender.on_time(4000) >= 0.95
        assert world.kbps(4000, owner=sender) > world.kbps(4000) / 3


@pytest.mark.slow
def test_a_token_bucket_is_not_taken_for_a_fast_link():
    _, sender = played(ChannelSettings(kbps=400), 20, channel=TokenBucket, receivers=1)
    assert sender.on_time(8000) > 0.95
    assert sender.shown_bytes(8000) > 1500


@pytest.mark.slow
def test_a_policer_is_not_flooded():
    world, sender = played(ChannelSettings(kbps=400, queue_ms=1), 15, channel=TokenBucket, receivers=1)
    before = sender.sent_to.total()
    world.run(10)
    assert (sender.sent_to.total() - before) * 8 / 10_000 < 1.3 * 400
    assert sender.on_time(15_000) > 0.8


@pytest.mark.parametrize("multicast", [True, False])
def test_the_operators_limit_holds_for_all_that_is_sent(multicast):
    world, sender = played(ChannelSettings(kbps=20_000), 8, max_kbps=400, multicast=multicast, receivers=2)
    assert 320 < world.kbps(SETTLED_MS, uplink=False) < 408
    assert sender.on_time(SETTLED_MS) > 0.98


def test_the_group_is_sent_each_packet_once_and_one_who_does_not_hear_it_is_served_alone():
    world, sender = played(ChannelSettings(kbps=1000), 3)
    deaf = sender.receivers["car-3"]
    assert sender.sent_to[GROUP] > 0.97 * sender.sent_to.total()
    deaf.hears_group = False
    world.run(4)
    assert [sender.route.statistics(name, world.now_ms).transport for name in ("car-0", deaf.name)] == [
        "multicast",
        "unicast",
    ]
    assert sender.on_time(5000) > 0.95
    deaf.hears_group = True
    world.run(2)
    assert sender.route.statistics(deaf.name, world.now_ms).transport == "multicast"


@pytest.mark.slow
def test_one_weak_receiver_does_not_drag_down_the_rest():
    others, figures = ["car-0", "car-1", "car-2"], []
    for loss in (0, 0.4):
        world = World(ChannelSettings(kbps=400))
        world.tap = lambda datagram, source, target, world=world, loss=loss: (
            [(datagram, source)] * (getattr(target, "name", "") != "car-3" or world.random.random() > loss)
        )
        sender = Sender(world, deadline_ms=135)
        world.run(12)
        assert sender.on_time(4000, names=others) > 0.98
        figures.append(sender.shown_bytes(4000, names=others))
    assert sender.route.uncovered(list(sender.receivers), 0.9) == {"car-3"}
    assert figures[1] > 0.85 * figures[0]


@pytest.mark.parametrize("towards_sender", [True, False])
def test_both_ends_notice_within_two_seconds_that_one_direction_is_closed(towards_sender):
    world, sender = played(ChannelSettings(), 3, receivers=1, multicast=False)
    receiver, passing = sender.receivers["car-0"], world.tap
    world.tap = lambda datagram, source, target: [(datagram, source)] * ((target is sender) != towards_sender)
    world.run(2)
    assert not sender.route.reaches(receiver.name, world.now_ms)
    world.run(1.5 * towards_sender)
    assert not receiver.endpoint.is_live(receiver.now_ms)
    world.tap = passing
    world.run(1.5)
    assert sender.route.reaches(receiver.name, world.now_ms)
    assert receiver.endpoint.is_live(receiver.now_ms)


def test_an_idle_receiver_costs_little_stays_live_and_knows_the_senders_clock():
    world = World(ChannelSettings(loss=0.1))
    sender = Sender(world, 1, multicast=False)
    sender.playing = False
    world.run(2)
    for _ in range(200):
        world.run(0.5)
        assert sender.route.reaches("car-0", world.now_ms)
    receiver = sender.receivers["car-0"]
    assert world.kbps(2000) < 3
    assert receiver.clock.offset_ms == pytest.approx(-receiver.skew_ms, abs=1)


@pytest.mark.slow
def test_feedback_stays_bounded_with_forty_receivers():
    world, sender = played(ChannelSettings(), 18, receivers=40)
    assert world.kbps(5000, uplink=True) < 0.15 * 300
    assert sender.on_time(5000) > 0.98
    assert all(len(frame.acks) == 40 for frame in sender.between(6000, 9000))


@pytest.mark.parametrize(("multicast", "loss"), [(False, 0), (True, 0.05)])
def test_packets_shrink_while_a_path_drops_long_ones_in_silence(multicast, loss):
    world, sender = played(ChannelSettings(kbps=2000, loss=loss), 3, receivers=2, multicast=multicast)
    narrow, lengths = sender.receivers["car-0"], []
    world.tap = lambda data, source, target: [(data, source)] * (target is not narrow or len(data) < 600)
    world.run(9)
    assert sender.on_time(6000) > 0.98
    assert sender.shown_bytes(8000) > 0.8 * sender.shown_bytes(2000, 2800)
    world.tap = lambda data, source, _: lengths.append(len(data)) or [(data, source)]
    world.run(16 if loss else 6)  # a probe may be lost, and the next is 10 s later
    assert max(lengths[-100:]) > SHORT_PACKET_BYTES


def test_an_outage_or_heavy_loss_is_not_taken_for_a_limit_on_length():
    world, sender = played(ChannelSettings(kbps=1500, loss=0.2, burst=4), 3, receivers=1, multicast=False)
    passing = world.tap
    for tap in (lambda *_: [], passing) * 3:
        world.tap = tap
        world.run(1)
        assert not sender.route._peers["car-0"].flow.short_packets
