"""Vehicles that have never met, as real services between network namespaces."""

import os
import re
from pathlib import Path

import pytest

from roadcast.bench.namespaces import run_isolated, unavailable_reason
from tests.services import road
from tests.services.rig import run


@pytest.fixture
def drive(monkeypatch, tmp_path):
    script = "ip link add air type bridge && tc qdisc add dev air root pfifo limit 0"
    if reason := unavailable_reason(script):
        pytest.skip(reason)
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]), prepend=os.pathsep)
    return lambda name: run_isolated(road.play, (name, str(tmp_path)))


@pytest.mark.slow
def test_vehicles_find_each_other_with_only_the_group_and_their_certificates(drive):
    """Run with -s to see the figures, which depend on the machine."""
    told = drive("pass_a_roadside_sender")
    print(f"first pictures after {told['waits_s']} s, and {told['loss_db']:.2f} dB lost")
    (neighbour,) = told["nearby"]
    assert (neighbour.name, neighbour.address, neighbour.streams) == (
        "roadside",
        "10.9.0.1:50051",
        ("front",),
    )
    assert neighbour.certified and neighbour.taken and neighbour.distance_m == 40
    assert told["gone"] == "the sender roadside has gone"
    assert told["senders"] == {
        "parked": {"roadside", "car"},
        "car": {"roadside"},
        "thief": set(),
        "stranger": set(),
    }
    assert told["distrusted"] == [
        "its certificate, of 'vehicle:stranger', is from no authority in ca.pem",
        "its certificate, of 'vehicle:thief', has been revoked",
    ]
    assert all(told["refused"]), "both outsiders called, and were turned away"
    assert told["predicted"], "a newcomer must not cost the others a still"


@pytest.mark.slow
def test_a_receiver_that_cannot_transmit_shows_and_records_a_broadcast(drive, tmp_path):
    told = drive("listen_without_an_uplink")
    print(f"a first picture after {told['wait_s']:.2f} s")
    assert told["transports"] == ["broadcast"] and told["before"][0].broadcast
    assert min(told["psnr"]) > 22 and told["timing"] == {(False, True)}
    listed, watched = told["printed"]
    assert listed == "roadside at 10.9.0.1:50051; front; broadcast\n"
    assert len(re.findall(r"roadside/front frame .* at least \d+ ms, age unknown", watched)) == 9
    assert run("decode", tmp_path / "seen.rcs", "-o", tmp_path / "decoded").returncode == 0


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["sender", "--broadcast", "--max-kbps=300"], "--broadcast needs --multicast"),
        (["sender", "--broadcast", f"--multicast={road.GROUP}"], "and --max-kbps"),
        (["receiver", "--group=10.0.0.1:5"], "a multicast group is an IPv4 group"),
        (["receiver", f"--group={road.GROUP}", "--max-senders=17"], "max_senders must be"),
    ],
)
def test_a_wrong_option_is_named(arguments, cause):
    done = run(*arguments)
    assert done.returncode == 1 and cause in done.stderr
