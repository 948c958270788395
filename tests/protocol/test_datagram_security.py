"""What outsiders, and members of the group, can do to the datagram transport."""

import random

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from roadcast.protocol.channel import ChannelSettings
from roadcast.protocol.datagram import downlink, sealing, uplink
from roadcast.v1.link_pb2 import Ack
from tests.protocol.datagram_rig import GROUP, Sender, World
from tests.protocol.test_packets import SHARD, UPLINK, mutations

CLEAN = ChannelSettings(kbps=400, loss=0)


def running(receivers=2, **options):
    world = World(CLEAN)
    sender, overheard = Sender(world, receivers, encrypted=True, **options), []
    world.tap = lambda datagram, source, target: overheard.append((datagram, target)) or [(datagram, source)]
    world.run(2)
    return world, sender, overheard


def group_keys(receiver, overheard):
    """As that member can read them from its own packets."""
    seal, window = sealing.pair_seals(receiver.offer.secret, encrypted=True)[0], sealing.ReplayWindow()
    own = [
        data
        for data, target in overheard
        if target is receiver and sealing.flow_of(data) == receiver.offer.flow
    ]
    messages = [downlink.read(window.open(seal, data)[1])[0] for data in own]
    return [each for each in messages if isinstance(each, downlink.GroupKeys)][-1]


@pytest.mark.parametrize("multicast", [True, False])
def test_replayed_and_altered_packets_are_counted_and_change_nothing(multicast):
    world, sender, overheard = running(multicast=multicast)
    assert not any(frame.data[20:32] in data for frame in sender.frames[:-1] for data, _ in overheard)
    world.tap = lambda data, source, _: [
        (data[:-1] + bytes([data[-1] ^ 1]), source),
        (data, source),
        (data, source),
    ]
    world.run(1.5)
    assert sender.on_time(2000) == 1
    assert all(set(frame.acks.values()) == {1} for frame in sender.between(2000))
    for counts in (sender.route.counts, *(each.endpoint.counts for each in sender.receivers.values())):
        assert counts.rejected["unauthentic"] == counts.rejected["replayed"] > 10


def test_a_member_cannot_forge_the_groups_packets():
    world, sender, overheard = running()
    forger, victim = sender.receivers.values()
    keys = group_keys(forger, overheard)
    [(flow, key)] = keys.keys
    seal = sealing.group_seal(key, Ed25519PrivateKey.generate())
    for ahead in (200, 20_000):
        forged = sealing.seal(
            seal, flow, keys.next_number + ahead, downlink.write(SHARD._replace(frame=12), 20)
        )
        assert victim.endpoint.receive(forged, victim.now_ms, multicast=True) == []
    world.run(1)
    assert victim.endpoint.counts.rejected == {"unauthentic": 2}
    assert sender.on_time(2000) == 1


def test_a_member_cannot_speak_for_another():
    world, sender, _ = running()
    forger, victim = sender.receivers.values()
    seal = sealing.pair_seals(forger.offer.secret, encrypted=True)[1]
    for message in (uplink.Goodbye(), UPLINK[1]._replace(entries=[Ack(frame=1, depth=1)])):
        forged = sealing.seal(seal, victim.offer.flow, 500, uplink.write(message))
        assert sender.route.receive(forged, victim.address, world.now_ms) is None
    assert sender.route.counts.rejected == {"unauthentic": 2}


def test_one_who_has_left_loses_the_group_and_the_others_lose_nothing():
    world, sender, _ = running()
    leaver = sender.receivers["car-1"]
    sender.route.remove(leaver.name)
    world.run(3)
    assert sender.on_time(2200, names=["car-0"]) == 1
    assert sender.route.statistics("car-0", world.now_ms).transport == "multicast"
    assert sender.on_time(3500, names=[leaver.name]) == 0


def test_an_address_that_does_not_answer_gets_only_challenges_no_longer_than_it_sent():
    world, elsewhere, claimed_bytes = World(CLEAN), ("elsewhere", 1), []
    sender = Sender(world, 1)
    world.tap = lambda data, _, target: claimed_bytes.append(len(data)) or [(data, elsewhere)]
    world.run(4)
    assert set(sender.sent_to) == {elsewhere}
    assert 0 < sender.sent_to[elsewhere] <= sum(claimed_bytes)
    assert not sender.route.reaches("car-0", world.now_ms)


def test_a_receiver_whose_nat_gives_it_a_new_port_is_followed():
    world, sender, _ = running(1, multicast=False)
    sender.receivers["car-0"].address = ("car-0", 2)
    world.run(3)
    assert sender.on_time(3200) == 1


def test_nothing_is_sent_once_nobody_listens():
    world, sender, _ = running()
    world.tap = lambda *_: []
    world.run(2)
    before = sender.sent_to.copy()
    world.run(2)
    assert sender.sent_to == before
    assert before[GROUP] > 10_000


@pytest.mark.parametrize("seed", range(3))
def test_a_members_fuzzed_feedback_raises_nothing(seed):
    world = World(CLEAN, seed)
    sender = Sender(world, 3)
    world.run(2)
    rogue, rng = sender.receivers.pop("car-2"), random.Random(seed)
    seal, numbers = sealing.pair_seals(rogue.offer.secret, encrypted=False)[1], iter(range(1000, 10_000))
    sender.receivers[rogue.name] = rogue
    for _ in range(20):
        count, frame = sender.route._group.flow.log.count, len(sender.frames)
        timings = uplink.Timings(count - 1, [rng.choice((None, 0, rng.randrange(2**30))) for _ in range(20)])
        messages = [UPLINK[0]._replace(group=timings), uplink.RepairRequest([uplink.Want(frame - 1, 0, 0)])]
        for body in mutations(rng, list(map(uplink.write, messages)), 100):
            sender.route.receive(
                sealing.seal(seal, rogue.offer.flow, next(numbers), body), rogue.address, world.now_ms
            )
        world.run(0.1)
    world.run(3)
    assert sender.on_time(5500, names=["car-0", "car-1"]) > 0.9


def test_a_senders_fuzzed_packets_raise_nothing():
    world = World(CLEAN)
    sender = Sender(world, 1, multicast=False)
    world.run(2)
    receiver, rng = sender.receivers["car-0"], random.Random(0)
    seal = sealing.pair_seals(receiver.offer.secret, encrypted=False)[0]
    shards = [SHARD._replace(position=position, payload=rng.randbytes(6)) for position in range(5)]
    bodies = [downlink.write(each, 20) for each in (*shards, downlink.Pong(1, 2, 3), downlink.Resend(1))]
    for number, body in enumerate(mutations(rng, bodies, 4000), 1000):
        now_ms = receiver.now_ms + number
        receiver.endpoint.receive(
            sealing.seal(seal, receiver.offer.flow, number, body), now_ms, multicast=False
        )
        receiver.endpoint.receive(rng.randbytes(rng.randrange(30)), now_ms, multicast=number % 2)
        receiver.endpoint.poll(now_ms)
    assert receiver.endpoint.counts.rejected["malformed"] > 1000
