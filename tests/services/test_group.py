"""Receivers that find their senders, over loopback."""

import asyncio
import shutil
from subprocess import PIPE, STDOUT

import pytest

from roadcast.client import Client, InvalidRequest, Pose, RoadcastError, SenderGone
from roadcast.service.certs import add_members, revoke_members
from roadcast.service.receiver.group import GroupSettings
from roadcast.service.sender import Datagrams, Settings
from tests.services.openssl import LOOPBACK, OpenSslAuthority
from tests.services.rig import COMMAND, ROOMY_MS, drive, picture, rig, take, until
from tests.services.test_fleet import calling, needs_openssl, sender_of


async def listener_of(live, group, *, most=16, **more):
    return await live.receiver([], more.pop("name", ""), group=GroupSettings(group, most), wait=False, **more)


def broadcasting(group):
    return {
        "settings": Settings(deadline_ms=ROOMY_MS, max_kbps=2000),
        "datagrams": Datagrams(group=group, broadcast_loss=0.05),
    }


async def shown(sender, watch):
    """Publishes until a picture comes."""
    taking = asyncio.ensure_future(take(watch))
    for rgb in drive(90) * 10:
        await sender.client.publish(rgb, stream="front")
        if (await asyncio.wait([taking], timeout=0.1))[0]:
            break
    return await taking


async def test_a_sender_is_found_and_its_watcher_is_told_when_it_has_gone(loopback_group):
    async with rig() as live:
        car = await listener_of(live, loopback_group)
        assert await car.client.nearby() == []
        sender = await live.sender(name="lead", datagrams=Datagrams(group=loopback_group))
        watch = await car.client.watch(sender="lead")
        assert (await shown(sender, watch)).on_time
        with pytest.raises(InvalidRequest, match="lead was found on the group"):
            await car.client.drop_sender("lead")
        await sender.stop()
        with pytest.raises(SenderGone, match="the sender lead has gone"):
            while await take(watch):
                pass
        assert await car.client.nearby() == []
        await until(lambda: not any("sender_subscribed" in key[0] for key in car.metrics()))


async def test_the_commands_tell_of_each_sender_that_comes_and_goes(loopback_group):
    async with rig() as live:
        car = await listener_of(live, loopback_group)
        children = [
            await asyncio.create_subprocess_exec(
                *COMMAND, *command, "--receiver", car.address, stdout=PIPE, stderr=STDOUT
            )
            for command in (["watch"], ["nearby", "--follow"])
        ]
        sender = await live.sender(name="lead", datagrams=Datagrams(group=loopback_group))
        for child in children:
            assert await take(child.stdout) == f"lead at {sender.address}; no camera yet\n".encode()
        await sender.stop()
        for child in children:
            assert await take(child.stdout) == b"lead has gone\n"
        await car.stop()
        assert [(await child.stdout.read(), await child.wait()) for child in children] == [(b"", 0)] * 2


async def test_the_sdk_lists_who_is_near_and_takes_no_video(loopback_group):
    async with rig() as live:
        car = await listener_of(live, loopback_group, most=0)
        sender = await live.sender(name="lead", datagrams=Datagrams(group=loopback_group))
        await live.sender(name="shy", datagrams=Datagrams(group=loopback_group, announce=False))

        def nearby():
            with Client(car.address) as client:
                client.report_pose(Pose(0, 4, frame_id="map"))
                return [each for each in client.nearby() if each.distance_m]

        async def placed():
            await sender.client.publish(picture(), stream="front", pose=Pose(3, 0, frame_id="map"))
            return await asyncio.to_thread(nearby)

        (lead,) = await until(placed)
        assert (lead.name, lead.address, lead.streams, lead.distance_m) == (
            "lead",
            sender.address,
            ("front",),
            5,
        )
        assert not (lead.taken or lead.certified or await sender.names())
        assert car.metrics()["roadcast_receiver_nearby_senders",] == 1
        with pytest.raises(RoadcastError, match="started without --group"):
            await (await live.receiver(sender)).client.nearby()


async def test_a_sender_that_is_both_given_and_found_is_subscribed_to_once(loopback_group):
    async with rig() as live:
        sender = await live.sender(name="lead", datagrams=Datagrams(group=loopback_group))
        given = sender.address.replace("127.0.0.1", "localhost")
        car = await live.receiver(given, group=GroupSettings(loopback_group))

        async def settled():
            status = await car.client.receiver_status()
            return status.nearby and [each.address for each in status.senders] == [given]

        await until(settled)


async def test_a_revoked_broadcaster_is_dropped_without_a_restart(loopback_group, tmp_path):
    add_members(tmp_path / "fleet", ["lead", "car"], [], days=90)
    shutil.copytree(tmp_path / "fleet", tmp_path / "lead")
    async with rig() as live:
        sender = await sender_of(live, tmp_path / "lead", name="another", **broadcasting(loopback_group))
        car = await listener_of(live, loopback_group, credentials=calling(tmp_path / "fleet", "car"))
        watch = await car.client.watch(sender="lead")
        first = await shown(sender, watch)
        assert first.age_unknown and not first.on_time and not await sender.names()
        assert car.metrics()["roadcast_receiver_frames_total", "untimed"] > 0
        revoke_members(tmp_path / "fleet", ["lead"])
        with pytest.raises(SenderGone):
            while await take(watch):
                pass
        await until(lambda: car.metrics()["roadcast_receiver_rejected_datagrams_total", "untrusted"])


@needs_openssl
@pytest.mark.parametrize("broadcast", [False, True])
async def test_an_ordinary_authoritys_rsa_certificates_serve(loopback_group, tmp_path, broadcast):
    root = OpenSslAuthority(tmp_path / "root")
    depot = OpenSslAuthority(tmp_path / "depot", root)
    for name in ("lead", "car"):
        depot.issue(tmp_path / name, f"vehicle:{name}", LOOPBACK)
    (tmp_path / "ca.pem").write_bytes(root.bundle() + depot.bundle())
    async with rig() as live:
        options = (
            broadcasting(loopback_group) if broadcast else {"datagrams": Datagrams(group=loopback_group)}
        )
        sender = await sender_of(live, tmp_path, **options)
        car = await listener_of(live, loopback_group, credentials=calling(tmp_path, "car"))
        assert (await shown(sender, await car.client.watch())).sender == "lead"
        assert (await car.client.nearby())[0].certified
