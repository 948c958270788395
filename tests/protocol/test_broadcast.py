"""Listeners that cannot transmit, on the simulated clock."""

from statistics import fmean

import pytest

from roadcast.protocol.datagram.open_packets import Kind
from roadcast.protocol.sender.settings import Settings
from roadcast.v1 import pictures_pb2
from tests.protocol.road import DEADLINE_MS, FPS, RANGE_M, Road


@pytest.mark.parametrize(("kbps", "certificates"), [(100, False), (150, True), (300, True), (2000, False)])
def test_a_listener_has_a_picture_within_a_second_and_then_nearly_all(fleet, kbps, certificates):
    road, folder = Road(kbps), fleet if certificates else None
    calibration = pictures_pb2.Calibration(fx=900, fy=900, cx=640, cy=360)
    roadside = road.vehicle("roadside", folder).sends(broadcast_kbps=kbps, calibration=calibration)
    arrivals_s = [2 + 0.13 * number for number in range(24)]
    cars = [
        road.vehicle("car", folder, x=-RANGE_M - 10 * at_s, speed=10).receives(
            transmits=False, clock_error_ms=0
        )
        for at_s in arrivals_s
    ]
    road.run(20)
    waits_s = [car.shown_ms("roadside")[0] / 1000 - at_s for car, at_s in zip(cars, arrivals_s, strict=True)]
    assert max(waits_s) < 1
    seen = [each for car in cars for ms, each in car.receiver.seen if ms > 6000]
    on_time = sum(each.on_time for each in seen) / (14 * FPS * len(cars))
    assert on_time > 0.95
    assert fmean(each.chance for each in roadside.sender.receipts) == pytest.approx(on_time, abs=0.03)
    assert all(each.calibration == calibration for car in cars for _, each in car.receiver.seen)
    assert 0.6 * kbps < 8 * road.radio.size_bytes / 20_000 <= kbps or kbps == 2000
    assert not any(car.receiver.spoken for car in cars)
    assert not roadside.sender.protocol.tracker.all, "listeners are in no tally"


def test_listeners_cost_the_sender_nothing():
    def aired(listeners):
        road = Road()
        road.vehicle("roadside").sends(broadcast_kbps=300)
        for _ in range(listeners):
            road.vehicle("car").receives()
        road.run(3)
        assert all(each.receiver.seen for each in road.vehicles[1:])
        return list(map(len, road.aired)), road.radio.size_bytes

    assert aired(0) == aired(1) == aired(50)


@pytest.mark.parametrize(
    ("clock_error_ms", "clock_off_ms", "known"),
    [(None, 0, False), (5, 3, True), (5, -3, True), (5, 900, False), (5, -900, False), (5, 1e8, False)],
)
def test_an_age_is_known_only_from_clocks_that_are_said_to_agree(clock_error_ms, clock_off_ms, known):
    road = Road(loss=0)
    roadside = road.vehicle("roadside", clock_off_ms=clock_off_ms).sends(broadcast_kbps=300, age_ms=7)
    car = road.vehicle("car").receives(clock_error_ms=clock_error_ms)
    published_ms = {}
    publish = roadside.sender.publish
    roadside.sender.publish = lambda **frame: published_ms.setdefault(
        publish(**frame).frame, road.world.now_ms
    )
    road.run(3)
    assert len(car.receiver.seen) > 20
    for shown_ms, picture in car.receiver.seen:
        true_ms = 7 + shown_ms - published_ms[picture.frame]
        assert true_ms < DEADLINE_MS and (picture.on_time, picture.age_unknown) == (known, not known)
        assert true_ms - 1 < picture.age_ms < true_ms + 9 if known else picture.age_ms < true_ms


def test_an_altered_frame_is_never_shown(fleet):
    road = Road(loss=0)
    road.vehicle("roadside", fleet).sends(broadcast_kbps=300)
    car = road.vehicle("car", fleet).receives()
    road.run(2)
    air = road.air

    def altered(source, datagram):
        place = (
            len(datagram) - 1 - road.world.rng.randrange(100) if datagram[0] == Kind.SHARD else len(datagram)
        )
        air(source, bytes(byte ^ (index == place) for index, byte in enumerate(datagram)))

    road.air = altered
    road.run(3)
    road.air = air
    road.run(1)
    assert not [ms for ms in car.shown_ms("roadside") if 2200 < ms < 5000]
    assert car.receiver.rejected["unauthentic"] > 25 and car.shown_ms("roadside")[-1] > 5800


@pytest.mark.parametrize("after_s", [0, 1.6, 3, 15])
def test_a_replayed_frame_is_never_shown(fleet, after_s):
    road = Road(loss=0)
    roadside = road.vehicle("roadside", fleet).sends(broadcast_kbps=300)
    car = road.vehicle("car", fleet).receives(transmits=False)
    road.run(2)
    recorded, road.air = road.aired[-150:], lambda *_: None
    road.run(0.3 + after_s)
    seen, newcomer = len(car.receiver.seen), road.vehicle("van", fleet).receives(transmits=False)
    for datagram in recorded:
        car.hears(roadside, datagram)
        newcomer.hears(roadside, datagram)
        road.run(0.002)
    road.run(0.5)
    assert len(car.receiver.seen) == seen > 10
    assert not any(each.on_time for _, each in newcomer.receiver.seen)
    assert after_s < 2 or not (newcomer.receiver.seen or newcomer.nearby())


def test_a_subscriber_shares_the_limit_with_the_listeners():
    road = Road(kbps=2000)
    roadside = road.vehicle("roadside").sends(broadcast_kbps=400)
    listener, subscriber = road.vehicle("car").receives(), road.vehicle("van").receives()
    subscriber.receiver.join(roadside.sender, road.radio, road.radio)
    road.run(10)
    for each in (listener, subscriber):
        frames = [picture.frame for _, picture in each.receiver.seen]
        assert len(frames) == len(set(frames)) > 90
    assert not subscriber.receiver.discovery.listeners
    assert 8 * road.radio.size_bytes / 10_000 < 1.05 * 400
    assert roadside.sender.receipts[-1].receivers == 1


def test_a_broadcast_cannot_lose_its_rate():
    roadside = Road().vehicle("roadside").sends(broadcast_kbps=300)
    with pytest.raises(ValueError, match="needs a max_kbps of 50 or more"):
        roadside.sender.protocol.configure(Settings())
