"""Two vehicles, each behind a carrier's NAT, with the WireGuard files of docs/reference/cellular.md."""

import asyncio
import os
import re
import subprocess
from contextlib import ExitStack, contextmanager

import pytest

from roadcast.bench.namespaces import new_namespace, run_isolated, shell, unavailable_reason
from roadcast.media.pictures import write_picture
from roadcast.service.certs import add_members
from tests.services.networks import shows_by
from tests.services.rig import COMMAND, picture, rig
from tests.services.test_fleet import calling
from tests.test_docs import ROOT, blocks

HUB = "203.0.113.1"
TRUCKS = ("truck-1", "truck-2")


def write_wireguard_files(folder):
    keys = {}
    for name in ("hub", *TRUCKS):
        private = shell((), "wg genkey").strip()
        keys[f"<{name}.private>"], keys[f"<{name}.public>"] = private, shell((), "wg pubkey", private).strip()
    hub, first = blocks("docs/reference/cellular.md", "ini")
    second = first.replace("truck-1", "truck-2").replace("10.77.0.1/", "10.77.0.2/")
    for name, text in zip(("hub", *TRUCKS), (hub, first, second), strict=True):
        (folder / name).mkdir()
        filled = re.sub("<.*>", lambda found: keys[found[0]], text)
        (folder / name / "wg0.conf").write_text(filled.replace("hub.example", HUB))


@contextmanager
def tunnel(host, config):
    """wireguard-go detaches, so it gets a PID namespace that ends with us, and a /run for its socket."""
    script = f"mount -t tmpfs none /run && wg-quick up {config} >&2 && echo && exec cat"
    command = [*host, "unshare", "--mount", "--pid", "--fork", "sh", "-c", script]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as keeper:
        assert keeper.stdout.readline(), "wg-quick failed"
        yield


def connect(truck, carrier, carrier_pid, hub, hub_pid, number):
    """The carrier gives the truck a private address, and lets in only the answers to what it sent."""
    shell(truck, f"ip link add modem type veth peer name cell netns {carrier_pid}")
    shell(carrier, f"ip link add world type veth peer name carrier{number} netns {hub_pid}")
    shell(hub, f"ip link set carrier{number} master internet up")
    rules = """table ip carrier {
        chain out { type nat hook postrouting priority srcnat; oifname world masquerade random; }
        chain in { type filter hook forward priority filter; iifname world ct state new drop; }
    }"""
    shell(carrier, "nft -f - && echo 1 > /proc/sys/net/ipv4/ip_forward", rules)
    shell(carrier, "ip addr add 100.64.0.1/24 dev cell && ip link set cell up")
    shell(carrier, f"ip addr add 203.0.113.1{number}/24 dev world && ip link set world up")
    shell(truck, "ip link set lo up && ip addr add 100.64.0.2/24 dev modem && ip link set modem up")
    shell(truck, "ip route add default via 100.64.0.1")


async def follow(folder, carriers):
    async with rig() as live:
        receiver = await live.receiver("10.77.0.1:50051", "", credentials=calling(folder, "truck-2"))
        await shows_by(receiver, "unicast")
        for number, carrier in enumerate(carriers):
            shell(carrier, f"ip addr flush dev world && ip addr add 203.0.113.2{number}/24 dev world")
            await shows_by(receiver, "unicast")
        return (await receiver.client.receiver_status()).senders[0].name


def drive(folder):
    """Runs in the namespace of truck-2. Returns the name of the sender whose pictures it gets."""
    with ExitStack() as stack:
        (hub_pid, hub), (_, lead), *carriers = (stack.enter_context(new_namespace()) for _ in range(4))
        shell(hub, f"ip link add internet up type bridge && ip addr add {HUB}/24 dev internet")
        for number, (truck, (pid, carrier)) in enumerate(zip((lead, ()), carriers, strict=True)):
            connect(truck, carrier, pid, hub, hub_pid, number)
        for name, host in zip(("hub", *TRUCKS), (hub, lead, ()), strict=True):
            stack.enter_context(tunnel(host, folder / name / "wg0.conf"))
        for command in (["sender", "--deadline-ms=5000"], ["publish", "road.png", "--loop", "--quiet"]):
            started = subprocess.Popen([*lead, *COMMAND, *command, "--config=vehicle.toml"], cwd=folder)
            stack.callback(stack.enter_context(started).kill)
        return asyncio.run(follow(folder, [carrier for _, carrier in carriers]))


@pytest.mark.slow
def test_pictures_pass_two_nats_as_datagrams_and_outlast_new_public_addresses(tmp_path, monkeypatch):
    either = "ip link add wg0 type wireguard || { command -v wireguard-go && ip tuntap add mode tun; }"
    if reason := unavailable_reason(either, nft="nftables", sysctl="procps", wg="wireguard-tools"):
        pytest.skip(reason)
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    write_wireguard_files(tmp_path)
    add_members(tmp_path, TRUCKS, [], days=90)
    write_picture(tmp_path / "road.png", picture())
    (tmp_path / "vehicle.toml").write_text(blocks("docs/reference/cellular.md", "toml")[0])
    assert run_isolated(drive, tmp_path) == "truck-1"
