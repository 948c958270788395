"""The services on UDP, over loopback."""

import asyncio
import socket

import grpc
import numpy as np
import pytest

from roadcast.client import Credentials
from roadcast.client.connection import split_address
from roadcast.protocol.receiver.subscription import Subscription
from roadcast.protocol.sender.machine import SenderProtocol
from roadcast.service.access import Access
from roadcast.service.certs import write_credentials
from roadcast.service.sender import Datagrams
from tests.services.rig import PATIENCE_S, picture, relay, rig, take, until


async def test_frames_go_by_udp_by_default_and_a_stray_datagram_is_counted(codec):
    async with rig() as live:
        sender = await live.sender()
        receiver = await live.receiver(sender, sinr=None)
        await until(lambda: sender.serves_by("unicast"))
        with socket.socket(type=socket.SOCK_DGRAM) as stray:
            stray.sendto(b"not a packet of this sender's", split_address(sender.address))
        watch = receiver.client.watch()
        receipt = await sender.client.publish(picture(), depth=3)
        shown = await take(watch)
        np.testing.assert_array_equal(shown.rgb, codec.decode(codec.encode(picture(), 3)))
        assert receipt.group_sinr_db is shown.sinr_db is None
        metrics = sender.metrics()
        assert (
            metrics["roadcast_sender_blocks_total", "first"]
            == 0
            < metrics["roadcast_sender_datagrams_total", "data"]
        )
        assert sum(value for key, value in metrics.items() if "rejected_datagrams" in key[0]) == 1
        await until(lambda: ("roadcast_sender_receiver_rate_bits_per_second", "car") in sender.metrics())
        await receiver.stop()
        await until(sender.has)


async def test_a_group_is_sent_each_packet_once():
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.bind(("127.0.0.1", 0))
        group = "239.255.82.67", probe.getsockname()[1]
    async with rig() as live:
        sender = await live.sender(datagrams=Datagrams(group=group))
        watches = [(await live.receiver(sender, name)).client.watch() for name in "abc"]
        await until(lambda: sender.serves_by(*["multicast"] * 3))
        receipt = await sender.client.publish(picture(0, 640, 360), depth=8)
        assert [(await take(watch)).depth for watch in watches] == [8] * 3
        assert 1 < sender.metrics()["roadcast_sender_datagram_bytes_total", "data"] / receipt.size_bytes < 2


@pytest.mark.parametrize("tls", [False, True])
async def test_datagrams_are_encrypted_where_tls_is_on(tls, tmp_path):
    access, calling = Access(), Credentials()
    if tls:
        write_credentials(tmp_path, (), (), 1)
        access, calling = (
            Access(tmp_path / "server.pem", tmp_path / "server.key"),
            Credentials(tmp_path / "ca.pem"),
        )
    async with rig() as live:
        sender = await live.sender(access=access, calling=calling)
        async with relay(sender.address, udp=True) as network:
            watch = (await live.receiver(network.address, credentials=calling)).client.watch()
            await until(lambda: sender.serves_by("unicast"))
            await sender.client.publish(picture(), depth=1, metadata=b"secret" * 20)
            assert (await take(watch)).metadata == b"secret" * 20
            assert any(b"secret" in each for each in network.datagrams) != tls


@pytest.mark.parametrize(
    ("kind", "entry"), [(SenderProtocol, "receive"), (Subscription, "receive"), (Subscription, "hear")]
)
async def test_a_fault_in_a_state_machine_stops_its_service(kind, entry, monkeypatch):
    """It must not go on half alive, and call itself healthy."""
    monkeypatch.setattr(kind, entry, lambda *_, **__: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        async with rig() as live:
            await live.receiver(await live.sender(), wait=False)
            await asyncio.sleep(PATIENCE_S)


async def test_a_sender_that_writes_nonsense_is_only_a_problem_in_the_status():
    async def subscribe(*_):
        yield b"\xff\xff"

    server, methods = grpc.aio.server(), {"Subscribe": grpc.stream_stream_rpc_method_handler(subscribe)}
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("roadcast.v1.Link", methods)])
    port = server.add_insecure_port("127.0.0.1:0")
    await server.start()
    async with rig() as live:
        receiver = await live.receiver(f"127.0.0.1:{port}", wait=False)

        async def told():
            return "no Downlink" in (await receiver.client.receiver_status()).senders[0].problem

        await until(told)
    await server.stop(0)


@pytest.mark.slow
async def test_where_udp_does_not_pass_the_stream_serves_and_both_ends_say_so(caplog):
    async with rig() as live:
        sender = await live.sender()
        async with relay(sender.address, udp=False) as network:
            watch = (await live.receiver(network.address)).client.watch()
            await sender.client.publish(picture(), depth=2)
            assert (await take(watch)).depth == 2
            await until(lambda: caplog.messages.count("falling back to the gRPC stream") == 2)
            assert await sender.serves_by("stream")


@pytest.mark.slow
async def test_a_stalled_control_connection_does_not_stop_the_pictures():
    async with rig() as live:
        sender = await live.sender()
        async with relay(sender.address, udp=True) as network:
            watch = (await live.receiver(network.address)).client.watch()
            await until(lambda: sender.serves_by("unicast"))
            network.stalled = True
            for _ in range(10):
                await asyncio.sleep(0.5)
                receipt = await sender.client.publish(picture(), stream="main", depth=1)
                assert (await take(watch)).frame == receipt.frame
            assert receipt.predicted
