"""Run in an empty network namespace: a receiver here, a sender in another, and a changing radio."""

import asyncio
import json
import socket
import subprocess
import sys
from contextlib import asynccontextmanager
from types import SimpleNamespace
from unittest import mock

from roadcast.bench.namespaces import new_namespace, shell
from roadcast.client import AsyncClient, Credentials
from roadcast.service.access import Access
from roadcast.transport.sender_socket import SenderSocket
from roadcast.transport.udp import family_of
from tests.services.rig import COMMAND, PATIENCE_S, picture, rig, until

PLAIN = Credentials(insecure=True)


@asynccontextmanager
async def lead_vehicle(*options):
    """A camera plays to it over a cable of its own, which stays as it is."""
    with new_namespace() as (pid, there):

        def wire(name, own, far):
            shell((), f"ip link add {name} type veth peer name {name} netns {pid}")
            for prefix, addresses in (((), own), (there, far)):
                adding = [f"ip addr add {each} dev {name}" + " nodad" * (":" in each) for each in addresses]
                shell(prefix, " && ".join([*adding, "ip link set lo up", f"ip link set {name} up"]))

        wire("cable", ["10.8.0.2/24"], ["10.8.0.1/24"])
        command = (
            "sender",
            "--listen=[::]:50051",
            "--insecure",
            "--http=none",
            "--deadline-ms=5000",
            "--log-json",
        )
        process = await asyncio.create_subprocess_exec(
            *there, *COMMAND, *command, *options, stderr=subprocess.PIPE
        )
        events = []

        async def read():
            async for line in process.stderr:
                logged = json.loads(line) if line.startswith(b"{") else {"event": line.decode()}
                events.append(
                    f"{logged['event']}: {logged['cause']}" if "cause" in logged else logged["event"]
                )

        async def film():
            while True:
                await client.publish(picture(), depth=1)
                await asyncio.sleep(0.1)

        tasks = [asyncio.create_task(read())]
        try:
            await until(lambda: "ready" in events)
            async with AsyncClient("10.8.0.1:50051", PLAIN) as client, rig() as live:
                tasks.append(asyncio.create_task(film()))
                yield SimpleNamespace(wire=wire, there=there, events=events, live=live)
        finally:
            for task in tasks:
                task.cancel()
            process.kill()
            await process.wait()


async def shows_by(receiver, transport):
    """Waits for five new pictures in a row by that transport."""
    since = None

    async def shown():
        nonlocal since
        status = await receiver.client.receiver_status()
        if since is None or status.senders[0].link.transport != transport:
            since = status.frames_decoded
        return status.frames_decoded >= since + 5

    await until(shown)


async def change_the_network():
    """Returns the events that the sender logged, with their causes."""
    async with lead_vehicle("--multicast=239.255.82.67:50060") as lead:
        lead.wire("radio", ["10.9.0.2/24"], ["10.9.0.1/24"])
        receiver = await lead.live.receiver("10.9.0.1:50051", credentials=PLAIN)
        await shows_by(receiver, "multicast")
        shell((), "ip addr flush dev radio && ip addr add 10.9.0.3/24 dev radio")
        await shows_by(receiver, "multicast")
        shell((), "ip link del radio")
        lead.wire("radio", ["10.9.0.3/24"], ["10.9.0.1/24"])
        await shows_by(receiver, "multicast")
        await receiver.stop()

        receiver = await lead.live.receiver(
            "10.9.0.1:50051", "on-the-stream", credentials=PLAIN, datagrams=False
        )
        await shows_by(receiver, "stream")
        shell((), "ip addr flush dev radio && ip addr add 10.9.0.4/24 dev radio")
        await shows_by(receiver, "stream")
        return lead.events


async def call_a_link_local_address():
    async with lead_vehicle() as lead:
        lead.wire("ad0", ["fe80::2/64"], ["fe80::1/64"])  # "%ad" also reads as an escape in a URI
        await shows_by(await lead.live.receiver("[fe80::1%ad0]:50051", credentials=PLAIN), "unicast")
        listening = await lead.live.sender(
            listen="[fe80::2%ad0]:0", access=Access(insecure=True), calling=PLAIN
        )
        await lead.live.receiver(listening, credentials=PLAIN)
        await until(lambda: listening.serves_by("unicast"))
        return lead.events


async def answers(has_ipv6, calls):
    """For each address that is called: the one that answers, and the answer's traffic class."""
    shell((), "ip link set lo up && ip addr add fd00::5/128 dev lo nodad")
    found, loop = [], asyncio.get_running_loop()
    with mock.patch("socket.has_dualstack_ipv6", return_value=has_ipv6):
        sender = SenderSocket("0.0.0.0", 0, lambda datagram, source, _: sender.send(datagram, source))
    for own, called in calls:
        with socket.socket(family_of((own,)), socket.SOCK_DGRAM) as caller:
            wish = (
                (socket.IPPROTO_IPV6, socket.IPV6_RECVTCLASS)
                if ":" in own
                else (socket.IPPROTO_IP, socket.IP_RECVTOS)
            )
            caller.setsockopt(*wish, 1)
            caller.settimeout(PATIENCE_S)
            caller.bind((own, 0))
            caller.sendto(b"hello", (called, sender.port))
            _, told, _, source = await loop.run_in_executor(None, caller.recvmsg, 16, 64)
            found.append((source[0], int.from_bytes(told[0][2], sys.byteorder) >> 2))
    sender.close()
    return found


def play(call):
    name, *arguments = call
    return asyncio.run(globals()[name](*arguments))
