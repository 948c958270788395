"""Networks that change under running services, and machines with several addresses."""

import asyncio
import os
import socket
from pathlib import Path

import pytest

from roadcast.bench.namespaces import run_isolated, unavailable_reason
from roadcast.transport.receiver_sockets import ReceiverSockets
from roadcast.transport.sender_socket import SenderSocket
from tests.services import networks
from tests.services.rig import until

AF41 = 34


@pytest.fixture
def isolated(monkeypatch):
    if reason := unavailable_reason("ip link add one type veth && ip addr add fd00::1/64 dev one"):
        pytest.skip(reason)
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]), prepend=os.pathsep)
    return lambda *call: run_isolated(networks.play, call)


@pytest.mark.parametrize("has_ipv6", [True, False])
def test_the_answer_comes_from_the_address_that_was_called_and_is_marked_as_video(isolated, has_ipv6):
    calls = [("127.0.0.1", "127.0.0.5"), ("127.0.0.1", "127.0.0.6"), *[("::1", "fd00::5")] * has_ipv6]
    assert isolated("answers", has_ipv6, calls) == [(called, AF41) for _, called in calls]


@pytest.mark.slow
def test_a_receiver_keeps_its_place_through_a_new_address_and_a_replaced_interface(isolated):
    events = isolated("change_the_network")
    assert "receiver left: it said goodbye" in events
    assert not [each for each in events if "silent" in each], "it was back before the sender missed it"


@pytest.mark.slow
def test_link_local_addresses_are_called_and_listened_on(isolated):
    assert "receiver on datagrams" in isolated("call_a_link_local_address")


@pytest.mark.skipif(not socket.has_dualstack_ipv6(), reason="needs IPv6")
async def test_ipv6_is_tried_where_ipv4_does_not_answer():
    sender, heard = SenderSocket("::1", 0, lambda datagram, source, _: sender.send(datagram, source)), []
    with socket.socket(type=socket.SOCK_DGRAM) as deaf:
        deaf.bind(("127.0.0.1", 0))
        addresses = [deaf.getsockname(), ("::1", sender.port, 0, 0)]
        sockets = ReceiverSockets(addresses, None, lambda datagram, *_: heard.append(datagram))
        await until(lambda: sockets.send(b"knock") or heard)
        for number in range(6):  # over several turns
            await asyncio.sleep(0.1)
            sockets.send(bytes([number]))
        await until(lambda: heard[-6:] == [bytes([number]) for number in range(6)])
        assert deaf.recv(16) == b"knock"
    sockets.close()
    sender.close()
