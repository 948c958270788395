"""A fleet's vehicles, revocation, and credentials that change under a running service."""

import asyncio
import re
import shlex
import shutil
import signal
import ssl
from contextlib import ExitStack
from pathlib import Path

import aiohttp
import pytest
from PIL import Image

from roadcast.client import AsyncClient, Credentials, NotAllowed, Unavailable
from roadcast.service import reloading
from roadcast.service.access import Access
from roadcast.service.certs import add_members, revoke_members, write_credentials
from roadcast.service.sender import Datagrams
from roadcast.transport import grpc_stream
from roadcast.transport.authorities import read_certificate
from tests.services.openssl import LOOPBACK, OpenSslAuthority
from tests.services.rig import COMMAND, Child, picture, relay, rig, run, take, until
from tests.services.test_security import free_port

needs_openssl = pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl on PATH")


@pytest.fixture(autouse=True)
def quick_looks(monkeypatch):
    monkeypatch.setattr(reloading, "_LOOK_S", 0.02)
    monkeypatch.setattr(grpc_stream, "_REFUSED_RETRY_S", 0.25)


@pytest.fixture
def fleet(tmp_path):
    add_members(tmp_path, ["lead", "car", "van", "viewer:depot"], [], days=90)
    return tmp_path


def serving(folder, name, ca="ca.pem"):
    return Access(folder / f"{name}.pem", folder / f"{name}.key", folder / ca)


def calling(folder, name, ca="ca.pem"):
    return Credentials(folder / ca, folder / f"{name}.pem", folder / f"{name}.key")


async def sender_of(live, folder, vehicle="lead", ca="ca.pem", **more):
    return await live.sender(
        access=serving(folder, vehicle, ca), calling=calling(folder, vehicle, ca), **more
    )


async def follower(live, sender, folder, name, **more):
    return await live.receiver(sender, "", credentials=calling(folder, name), **more)


async def problem(receiver, words):
    async def found():
        return words in (await receiver.client.receiver_status()).senders[0].problem

    await until(found)


async def status(running, credentials):
    async with AsyncClient(running.address, credentials) as client:
        return await client.sender_status()


async def metrics_status(running, credentials):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(credentials.ca)
    context.load_cert_chain(credentials.cert, credentials.key)
    async with aiohttp.ClientSession() as session:
        return (await session.get(f"https://{running.http}/metrics", ssl=context)).status


async def test_a_vehicles_name_comes_from_its_certificate_at_any_address(fleet):
    async with rig() as live:
        liar = await live.sender(name="van", listen="127.0.0.7:0", access=serving(fleet, "lead"))
        receiver = await follower(live, liar, fleet, "car")
        told = await receiver.client.receiver_status()
    assert (told.name, told.senders[0].name) == ("car", "lead")


async def test_any_other_service_must_be_at_its_own_address_and_has_no_name_in_a_fleet(tmp_path, fleet):
    write_credentials(tmp_path / "dev", [], [], days=90)
    with (fleet / "ca.pem").open("ab") as both:
        both.write((tmp_path / "dev/ca.pem").read_bytes())
    async with rig() as live:
        home, away = [
            await live.sender(name="lead", listen=f"127.0.0.{host}:0", access=serving(fleet, "dev/server"))
            for host in (1, 7)
        ]
        await problem(await follower(live, away, fleet, "car", wait=False), "for another name")
        for who, name in (("car", home.address), ("dev/receiver", "lead")):
            receiver = await follower(live, home, fleet, who)
            assert (await receiver.client.receiver_status()).senders[0].name == name


async def test_a_vehicle_may_do_anything_at_home_and_only_subscribe_elsewhere(fleet):
    async with rig() as live:
        sender = await sender_of(live, fleet)
        await sender.client.configure(flows=2)
        async with AsyncClient(sender.address, calling(fleet, "car")) as other:
            for call in (other.publish(picture()), other.configure(flows=3), take(other.watch())):
                with pytest.raises(NotAllowed):
                    await call
        await problem(
            await live.receiver(sender, "van", credentials=calling(fleet, "car"), wait=False), "speak for"
        )


async def test_a_vehicle_of_another_fleet_gets_nothing_and_is_not_believed(fleet):
    add_members(fleet / "other", ["lead", "car"], [], days=90)
    async with rig() as live:
        impostor = await live.sender(access=serving(fleet, "other/lead"))
        await problem(await follower(live, impostor, fleet, "car", wait=False), "not from the authority")
        sender = await sender_of(live, fleet)
        with pytest.raises(Unavailable):
            await status(sender, calling(fleet, "other/car"))


@pytest.mark.parametrize("transport", ["stream", "unicast", "multicast"])
async def test_a_revoked_receiver_is_dropped_and_the_others_lose_no_frame(fleet, transport):
    udp = Datagrams(
        transport != "stream", ("239.255.82.67", free_port()) if transport == "multicast" else None
    )
    for suffix in (".pem", ".key"):
        shutil.copy(fleet / f"van{suffix}", fleet / f"stolen{suffix}")
    async with rig() as live:
        sender = await sender_of(live, fleet, datagrams=udp)
        car, thief = [await follower(live, sender, fleet, name) for name in ("car", "stolen")]
        await until(lambda: sender.serves_by(transport, transport))
        watch = await car.client.watch()
        revoke_members(fleet, ["van"])

        async def dropped():
            receipt = await sender.client.publish(picture(), depth=1)
            assert (await take(watch)).frame == receipt.frame
            return receipt.receivers == 1

        await until(dropped)
        await problem(thief, "vehicle:van has been revoked")
        assert await dropped()
        add_members(fleet, ["van"], [], days=90)
        await follower(live, sender, fleet, "van")


@pytest.mark.parametrize("revoked", ["lead", "car"])
async def test_datagrams_end_with_a_certificate_although_there_is_no_call(fleet, revoked):
    """The revoked end has not heard of it."""
    for name in ("ca.pem", "lead.pem", "lead.key", "car.pem", "car.key"):
        shutil.copy(fleet / name, fleet / f"own-{name}")
    cas = {each: "own-ca.pem" if each == revoked else "ca.pem" for each in ("lead", "car")}
    async with rig() as live:
        sender = await sender_of(live, fleet, "own-lead", cas["lead"])
        async with relay(sender.address, udp=True) as network:
            car = await live.receiver(network.address, credentials=calling(fleet, "own-car", cas["car"]))
            await until(lambda: sender.serves_by("unicast"))
            network.stalled = True
            network.hang_up()
            await until(lambda: not sender.service._link._queues)
            assert await sender.has("car")
            revoke_members(fleet, [revoked])
            await until(sender.has)
            await until(lambda: not car.metrics()["roadcast_receiver_subscribed",])


async def test_a_revoked_sender_is_left_and_is_back_with_a_new_certificate(fleet):
    own = fleet / "on-board"
    shutil.copytree(fleet, own)
    async with rig() as live:
        sender = await sender_of(live, own)
        car = await follower(live, sender, fleet, "car")
        revoke_members(fleet, ["lead"])
        await problem(car, "of vehicle:lead, has been revoked")
        await until(sender.has)
        for file in add_members(fleet, ["lead"], [], days=40):
            shutil.copy(file, own)
        await until(lambda: sender.has("car"))
        gauge = "roadcast_certificate_expiry_timestamp_seconds", str(own / "lead.pem")
        await until(
            lambda: sender.metrics()[gauge] == read_certificate(gauge[1]).not_valid_after_utc.timestamp()
        )


async def test_a_revoked_viewers_watch_ends_and_both_ports_refuse_it(fleet):
    for suffix in (".pem", ".key"):
        shutil.copy(fleet / f"viewer-depot{suffix}", fleet / f"stolen{suffix}")
    async with rig() as live:
        sender, viewer = await sender_of(live, fleet), calling(fleet, "stolen")
        assert await metrics_status(sender, viewer) == 200
        async with AsyncClient(sender.address, viewer) as client:
            watch = await client.watch()
            revoke_members(fleet, ["viewer:depot"])
            for call in (take(watch), client.sender_status()):
                with pytest.raises(NotAllowed, match="revoked"):
                    await call
        assert await metrics_status(sender, viewer) == 401


async def test_authorities_are_added_and_taken_away_while_a_service_runs(fleet, caplog):
    add_members(fleet / "other", ["viewer:a"], [], days=90)
    (accepted := fleet / "accepted.pem").write_bytes((fleet / "ca.pem").read_bytes())
    async with rig() as live:
        sender = await live.sender(access=serving(fleet, "lead", accepted), calling=calling(fleet, "lead"))
        watch = await sender.client.watch()
        accepted.write_bytes((fleet / "other/ca.pem").read_bytes())
        with pytest.raises(NotAllowed, match=r"not in accepted\.pem"):
            await take(watch)
        await status(sender, calling(fleet, "other/viewer-a"))
        assert await metrics_status(sender, calling(fleet, "other/viewer-a")) == 200


async def test_tokens_are_read_again_at_both_ends_and_a_bad_file_changes_nothing(tmp_path, caplog):
    tokens, token, operator = (
        tmp_path / "tokens.toml",
        tmp_path / "car.token",
        f'"operator:a" = "{"o" * 16}"\n',
    )
    tokens.write_text(f'{operator}"receiver:car" = "{"1" * 16}"')
    token.write_text("1" * 16)
    async with rig() as live:
        sender = await live.sender(access=Access(tokens=tokens), calling=Credentials(token="o" * 16))
        car = await live.receiver(sender, credentials=Credentials(token_file=token))
        tokens.write_text("half a line")
        await until(lambda: "keeping the earlier credentials" in caplog.messages)
        assert await sender.has("car")
        tokens.write_text(f'{operator}"receiver:car" = "{"2" * 16}"')
        await problem(car, "the token is not known")
        assert await sender.has()
        token.write_text("2" * 16 + "\n")
        await until(lambda: sender.has("car"))


@needs_openssl
@pytest.mark.parametrize("revoked", ["the vehicle", "its authority"])
async def test_an_ordinary_authority_with_an_intermediate_and_revocation_lists(tmp_path, revoked):
    root = OpenSslAuthority(tmp_path / "root")
    depot = OpenSslAuthority(tmp_path / "depot", root)
    root.issue(tmp_path / "lead", "vehicle:lead")
    depot.issue(tmp_path / "car", "vehicle:car")
    (tmp_path / "ca.pem").write_bytes(root.bundle() + depot.bundle())
    async with rig() as live:
        sender = await live.sender(access=serving(tmp_path, "lead"))
        car = await follower(live, sender, tmp_path, "car")
        assert (await car.client.receiver_status()).senders[0].name == "lead"
        if revoked == "the vehicle":
            depot.revoke(tmp_path / "car.pem")
        else:
            root.revoke(depot.certificate)
        (tmp_path / "ca.pem").write_bytes(root.bundle() + depot.bundle())
        await problem(car, "has been revoked")


@needs_openssl
async def test_a_list_applies_from_the_start_also_out_of_date_and_beside_a_token(tmp_path, caplog):
    root = OpenSslAuthority(tmp_path / "root")
    root.issue(tmp_path / "server", "roadcast", LOOPBACK)
    for name in ("good", "bad"):
        root.issue(tmp_path / name, f"viewer:{name}")
    root.revoke(tmp_path / "bad.pem")
    (ca := tmp_path / "ca.pem").write_bytes(
        root.bundle("-crl_lastupdate", "20200101000000Z", "-crl_nextupdate", "20200201000000Z")
    )
    (tokens := tmp_path / "tokens.toml").write_text(f'"viewer:a" = "{"v" * 16}"')
    async with rig() as live:
        sender = await live.sender(
            access=Access(tmp_path / "server.pem", tmp_path / "server.key", ca, tokens)
        )
        await status(sender, calling(tmp_path, "good"))
        with pytest.raises(NotAllowed, match="viewer:bad has been revoked"):
            await status(sender, Credentials(ca, tmp_path / "bad.pem", tmp_path / "bad.key", "v" * 16))
    assert "revocation list out of date" in caplog.messages


@pytest.mark.parametrize("fault", ["cut short", "signed", "PEM form"])
def test_a_list_that_cannot_be_applied_is_an_error(fleet, fault):
    add_members(fleet / "other", ["car"], [], days=90)
    own = (fleet / "ca.pem").read_text()
    foreign = (
        "-----BEGIN X509" + revoke_members(fleet / "other", ["car"]).read_text().split("-----BEGIN X509")[1]
    )
    appended = {"cut short": foreign[:-40], "signed": foreign, "PEM form": "0\x01\0"}[fault]
    (fleet / "ca.pem").write_text(own + appended)
    with pytest.raises(ValueError, match=rf"ca\.pem as an authority: .*{fault}"):
        serving(fleet, "lead").check()


def test_the_sdk_says_that_it_does_not_apply_a_list_to_another_machine(fleet, caplog):
    """Only the check runs: nothing connects."""
    revoke_members(fleet, ["van"])
    calling(fleet, "car")._tls_for("127.0.0.1:1")
    assert not caplog.messages
    calling(fleet, "car")._tls_for("lead.example:1")
    assert "not checked against the revocation list" in caplog.text


def test_a_fleets_folder_loses_nothing_to_a_mistake(fleet):
    write_credentials(fleet / "dev", [], [], days=1)
    before = {file: file.read_bytes() for file in fleet.rglob("*.*")}
    for mistake, cause in (
        (lambda: add_members(fleet, ["bus", "car"], [], 1), "exists already"),
        (lambda: add_members(fleet, ["../bus"], [], 1), "cannot name a file"),
        (lambda: add_members(fleet / "new", ["ca"], [], 1), "is taken"),
        (lambda: add_members(fleet / "dev", ["bus"], [], 1), "no authority's key"),
        (lambda: revoke_members(fleet, ["car", "bus"]), r"bus\.pem is no certificate"),
        (lambda: revoke_members(fleet, ["ca"]), r"ca\.pem is no certificate"),
    ):
        with pytest.raises(ValueError, match=cause):
            mistake()
    assert before == {file: file.read_bytes() for file in fleet.rglob("*.*")}
    assert (fleet / "ca.key").stat().st_mode & 0o777 == 0o600


@pytest.mark.slow
async def test_the_documented_fleet(tmp_path, monkeypatch):
    text = (Path(__file__).parents[2] / "docs/guides/fleet.md").read_text()
    enrol, _, revoke = [
        shlex.split(each, True)[1:] for each in re.findall(r"^roadcast certs .*", text, re.M)
    ][:3]
    config, port = re.search(r"```toml\n(.*?)```", text, re.DOTALL)[1], free_port()
    monkeypatch.chdir(tmp_path)
    assert run(*enrol).returncode == 0
    for name, other in (("truck-1", "truck-2"), ("truck-2", "truck-1")):
        (tmp_path / name).mkdir()
        for file in ("ca.pem", f"{name}.pem", f"{name}.key"):
            shutil.copy(f"fleet/{file}", name)
        own = re.sub(r"sender = .*", f'sender = "127.0.0.1:{port}"', config.replace(other, name))
        (tmp_path / name / "vehicle.toml").write_text(own.replace("0.0.0.0:50051", f"127.0.0.1:{port}"))
    Image.fromarray(picture()).save("road.png")
    lead, car = "--config=truck-1/vehicle.toml", "--config=truck-2/vehicle.toml"

    with ExitStack() as stack:
        sender = stack.enter_context(Child("sender", lead, "--http=none"))
        sender.wait_for("ready")
        receiver = stack.enter_context(Child("receiver", car, "--listen=127.0.0.1:0", "--detector=none"))
        address = receiver.wait_for("ready")["listen"]
        for each in (sender, receiver):
            each.process.send_signal(signal.SIGHUP)
        refused = run("publish", "road.png", car, f"--sender=127.0.0.1:{port}")
        assert refused.returncode == 1 and "needs the role publisher" in refused.stderr
        camera = await asyncio.create_subprocess_exec(
            *COMMAND, "publish", "road.png", lead, "--loop", "--quiet"
        )
        try:
            watched = await asyncio.to_thread(
                run, "watch", car, "--from=truck-1", "--frames=1", ROADCAST_RECEIVER=address
            )
            assert watched.returncode == 0 and "frame" in watched.stdout
            assert run(*revoke).returncode == 0
            shutil.copy("fleet/ca.pem", "truck-1")
            assert "truck-2 has been revoked" in sender.wait_for("receiver left")["cause"]
        finally:
            camera.terminate()
            await camera.wait()
        assert all(line.startswith("{") for line in sender.log), "a library has logged"
