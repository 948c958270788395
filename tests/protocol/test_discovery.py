"""Vehicles that have never met find each other, on the simulated clock."""

import random

import pytest

from roadcast.protocol.datagram.open_packets import BEACON_CONTEXT, Kind, OpenPacket, signed
from roadcast.service.certs import add_members, revoke_members
from roadcast.transport.authorities import Authorities
from roadcast.v1 import beacon_pb2, pictures_pb2
from tests.protocol.road import RANGE_M, Road


@pytest.fixture
def strangers(tmp_path, fleet):
    """Another authority's vehicles, which also trust the fleet's."""
    add_members(tmp_path / "other", ["stranger"], [], days=90)
    with (tmp_path / "other/ca.pem").open("ab") as both:
        both.write((fleet / "ca.pem").read_bytes())
    return tmp_path / "other"


def revoke(road, fleet, name):
    """It keeps its files, and the list of authorities that it had."""
    kept = {each: each.read_bytes() for each in fleet.glob(f"{name}.*")}
    revoke_members(fleet, [name])
    for file, content in kept.items():
        file.write_bytes(content)
    for each in road.vehicles:
        if each.folder == fleet and each.name != name:
            each.authorities = Authorities.read(fleet / "ca.pem")


@pytest.mark.parametrize("seed", range(3))
def test_vehicles_pass_a_roadside_sender_and_each_other(fleet, strangers, seed):
    road = Road(kbps=2000, seed=seed)
    road.vehicle("roadside", fleet).sends()
    parked = road.vehicle("parked", fleet, x=-100).receives(most_senders=1)
    car = road.vehicle("car", fleet, x=-450, speed=30).sends().receives()
    van = road.vehicle("van", fleet, x=540, speed=-30).sends().receives()
    outsiders = [road.vehicle("thief", fleet, x=10), road.vehicle("stranger", strangers, x=20)]
    for each in outsiders:
        each.sends(claims="roadside").receives()
    revoke(road, fleet, "thief")
    road.run(16)

    meetings = [(car, "roadside", 5), (van, "roadside", 8), (car, "van", 11.5), (van, "car", 11.5)]
    for vehicle, sender, in_range_s in meetings:
        shown_ms = vehicle.shown_ms(sender)
        assert 0 < shown_ms[0] - 1000 * in_range_s < 1000
        assert len(shown_ms) > 0.85 * (16_000 - shown_ms[0]) / 100
    watched = [each for ms, each in parked.receiver.seen if ms > 3000]
    assert {each.sender for each in watched} == {"roadside"} and len(watched) > 0.95 * 130
    assert all(each.predicted for each in watched), "a newcomer must not cost it a still"
    assert sorted(car.nearby()) == ["roadside", "van"]
    assert {cause.partition(", ")[2] for cause in car.receiver.distrusted} == {
        "of 'vehicle:thief', has been revoked",
        "of 'vehicle:stranger', is from no authority in ca.pem",
    }
    assert not any(each.shown_ms(name) for each in outsiders for name in ("roadside", "car", "van"))


@pytest.mark.parametrize("broadcast_kbps", [None, 300])
def test_a_sender_goes_when_it_stops_leaves_the_range_or_is_revoked(fleet, broadcast_kbps):
    road = Road(kbps=3000)
    senders = [road.vehicle(name, fleet, speed=50 * (name == "van")) for name in ("roadside", "van", "thief")]
    for each in senders:
        each.sends(broadcast_kbps=broadcast_kbps)
    car = road.vehicle("car", fleet).receives()
    road.run(3)
    assert sorted(car.nearby()) == ["roadside", "thief", "van"]

    senders[0].sender.protocol.close()
    senders[0].sender.step()
    revoke(road, fleet, "thief")
    road.run(0.2)
    assert car.nearby() == ["van"]
    road.run(RANGE_M / 50 - 3.2 + 1.8)
    assert not (car.nearby() or car.receiver.protocol.subscriptions or car.receiver.discovery.listeners)
    assert max(car.shown_ms("thief")) < 3200
    senders[2].sender.protocol.close()
    senders[0].filming = senders[2].filming = False
    road.run(12)
    assert car.receiver.discovery.wake_ms() == float("inf"), "all of them have been forgotten"


def test_the_nearest_are_taken_and_the_rest_are_only_listed(fleet):
    road = Road(kbps=5000)
    for name, x in (("roadside", 250), ("parked", -90), ("van", 90)):
        road.vehicle(name, fleet, x=x).sends()
    car = road.vehicle("car", fleet, speed=20).sends().receives(most_senders=2)
    road.run(2)
    told = [
        (each.name, each.taken, list(each.streams), each.certified) for each in car.receiver.discovery.nearby
    ]
    assert told == [
        ("van", True, ["main"], True),
        ("parked", True, ["main"], True),
        ("roadside", False, ["main"], True),
    ]
    assert car.receiver.discovery.nearby[0].distance_m == pytest.approx(60, abs=25)
    road.run(6)
    assert {each.sender for ms, each in car.receiver.seen if ms > 7500} == {"van", "roadside"}


def test_a_receiver_without_a_camera_is_told_where_it_is_and_may_take_no_video():
    road = Road()
    for name, x in (("far", 200), ("near", 50)):
        road.vehicle(name, x=x).sends()
    car = road.vehicle("car").receives(most_senders=0)
    road.run(2)
    assert not any(each.HasField("distance_m") for each in car.receiver.discovery.nearby)
    car.receiver.discovery.set_pose(pictures_pb2.Pose(x=10, frame_id="map"), car.receiver.now_ms)
    road.run(0.5)
    assert [(each.name, each.distance_m) for each in car.receiver.discovery.nearby] == [
        ("near", 40),
        ("far", 190),
    ]
    assert not car.receiver.seen


def test_only_a_vehicles_own_certificate_gives_it_a_name(fleet):
    road = Road(loss=0)
    van = road.vehicle("van", fleet).sends()
    thief = road.vehicle("thief", fleet).sends(claims="van")
    road.vehicle("viewer-depot", fleet).sends(broadcast_kbps=100)
    road.vehicle("nobody").sends(broadcast_kbps=100, claims="roadside")
    car = road.vehicle("car", fleet).receives(most_senders=0)
    road.run(2)
    assert sorted(car.nearby()) == ["thief", "van"]
    assert sorted(each.rpartition(", ")[2] for each in car.receiver.distrusted) == [
        "is not for a service",
        "it has no certificate",
    ]

    # Anyone can copy a credential, but cannot sign with its key.
    beacons = (OpenPacket.read(each) for each in road.aired if each[0] == Kind.SIGNED_BEACON)
    theirs = [
        beacon_pb2.Beacon.FromString(each.body[:-64])
        for each in beacons
        if each.tag == van.sender.announcer.tag
    ]
    credential, key = (
        next(each.credential for each in theirs if each.HasField("credential")),
        thief.sender.announcer.key,
    )
    for session in (thief.sender.protocol.session, 77):
        beacon = beacon_pb2.Beacon(session=session, number=10**6, port=1, credential=credential)
        car.hears(
            thief,
            OpenPacket(
                Kind.SIGNED_BEACON, session, signed(key, BEACON_CONTEXT, beacon.SerializeToString())
            ).write(),
        )
    assert car.receiver.rejected["unauthentic"] == 2
    road.run(0.2)
    assert {each.name: each.address for each in car.receiver.discovery.nearby} == {
        "van": van.sender.address,
        "thief": thief.sender.address,
    }


def test_a_sender_whose_clock_is_wrong_is_subscribed_to_and_not_listened_to(fleet):
    road = Road()
    road.vehicle("roadside", fleet, clock_off_ms=60_000).sends(broadcast_kbps=400)
    car, listener = (
        road.vehicle("car", fleet).receives(),
        road.vehicle("van", fleet).receives(transmits=False),
    )
    road.run(4)
    assert car.nearby() == ["roadside"] and car.receiver.seen
    assert not any(each.age_unknown for _, each in car.receiver.seen)
    assert not (listener.nearby() or listener.receiver.seen)


def test_beacons_take_little_air(fleet):
    road = Road()
    road.vehicle("roadside", fleet).sends()
    road.vehicle("car", fleet).receives(most_senders=0)
    road.run(2)
    road.aired.clear()
    road.run(20)
    assert 18 <= sum(each[0] == Kind.SIGNED_BEACON for each in road.aired) <= 23
    assert 8 * sum(len(each) + 28 for each in road.aired) / 20_000 < 3


@pytest.mark.parametrize("certificates", [False, True])
def test_damaged_packets_stop_nothing(fleet, certificates):
    road, rng, folder = Road(), random.Random(0), fleet if certificates else None
    roadside = road.vehicle("roadside", folder).sends(broadcast_kbps=300)
    noisy, car = road.vehicle("van", folder), road.vehicle("car", folder).receives(transmits=False)
    road.run(2)
    for _ in range(3000):
        datagram = bytearray(rng.choice(road.aired))
        for place in rng.sample(range(len(datagram)), 2):
            datagram[place] = rng.randrange(256)
        if not datagram[1]:
            car.hears(rng.choice([roadside, noisy]), bytes(datagram[: rng.randint(6, 2 * len(datagram))]))
    assert car.receiver.rejected["malformed"]
    road.run(20)
    assert sum(ms > 17_000 for ms in car.shown_ms("roadside")) > 40


@pytest.mark.parametrize("seed", range(6))
def test_pictures_return_however_long_a_vehicle_was_out_of_range(fleet, seed):
    road, rng = Road(seed=seed), random.Random(seed)
    road.vehicle("roadside", fleet).sends(broadcast_kbps=300 if seed % 3 == 2 else None)
    road.vehicle("parked", fleet).receives()
    car = road.vehicle("car", fleet, x=2 * RANGE_M).receives()
    waits_ms = []
    for away_s in rng.sample([0.3, 0.8, 1.4, 1.7, 2.5, 3.2, 5, 11], 8):
        road.run(away_s)
        car.start_x, back_ms = 0, road.world.now_ms
        road.run(2)
        waits_ms.append(min(ms - back_ms for ms in car.shown_ms("roadside") if ms > back_ms))
        # Each packet of the handshake that is lost costs 0.1 to 0.2 s.
        assert waits_ms[-1] < 1300 and sum(each > 1000 for each in waits_ms) <= 1, (away_s, waits_ms)
        car.start_x = 2 * RANGE_M


def test_a_sender_makes_room_on_a_full_link_for_a_newcomers_handshake(fleet):
    waits_ms, late = [], 0
    for seed in range(4):
        road = Road(kbps=300, seed=seed)
        road.vehicle("roadside", fleet).sends()
        parked, car = (
            road.vehicle("parked", fleet).receives(),
            road.vehicle("car", fleet, x=2 * RANGE_M).receives(),
        )
        road.run(3)
        car.start_x = 0
        road.run(2)
        waits_ms.append(car.shown_ms("roadside")[0] - 3000)
        late += 20 - sum(each.on_time for ms, each in parked.receiver.seen if ms > 3000)
    assert sum(waits_ms) / 4 < 1050 and late <= 5
