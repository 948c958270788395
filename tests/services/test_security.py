"""Loopback by default, TLS, mutual TLS, tokens and roles."""

import asyncio
import logging
import re
import shlex
import socket
import ssl
import stat
from contextlib import ExitStack
from datetime import datetime, timedelta, timezone
from pathlib import Path
from types import SimpleNamespace

import aiohttp
import grpc
import pytest
from cryptography import x509
from PIL import Image

from roadcast.client import AsyncClient, Credentials, NotAllowed, Unavailable
from roadcast.client.certificates import validities
from roadcast.service import certs as issuing
from roadcast.service import expiry
from roadcast.service.access import Access
from roadcast.service.certs import write_credentials
from roadcast.v1 import session_pb2, session_pb2_grpc
from tests.services.rig import COMMAND, Child, picture, rig, run, status_of, subscriber, take, until


@pytest.fixture(scope="module")
def certs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("certs")
    write_credentials(folder, ["sender"], ["car-1", "car-2"], days=90)
    return folder


def serving(certs, kind):
    accepted = {"tokens": certs / "tokens.toml"} if kind == "token" else {"client_ca": certs / "ca.pem"}
    return Access(certs / "server.pem", certs / "server.key", **accepted)


def calling(certs, kind, who):
    if kind == "token":
        return Credentials(certs / "ca.pem", token=(certs / f"{who}.token").read_text())
    return Credentials(certs / "ca.pem", certs / f"{who}.pem", certs / f"{who}.key")


@pytest.mark.parametrize("kind", ["token", "certificate"])
async def test_each_role_may_do_its_own_work_and_no_more(certs, kind, caplog):
    caplog.set_level(logging.DEBUG, "roadcast")

    def client(running, who):
        return AsyncClient(running.address, calling(certs, kind, who))

    async with rig() as live:
        access = serving(certs, kind)
        sender = await live.sender(access=access, calling=calling(certs, kind, "publisher"))
        car_1 = calling(certs, kind, "receiver-car-1")
        receiver = await live.receiver(
            sender, "", credentials=car_1, access=access, calling=calling(certs, kind, "viewer")
        )
        assert await sender.has("car-1")
        watch = receiver.client.watch()
        await receiver.client.receiver_status()
        await sender.client.publish(picture(), depth=1)
        assert (await take(watch)).frame == 1

        async with (
            client(sender, "receiver-car-1") as as_receiver,
            client(receiver, "receiver-car-2") as as_other,
        ):
            for call in (
                as_receiver.publish(picture()),
                as_receiver.configure(flows=2),
                take(as_receiver.watch()),
                as_other.report_sinr(3),
                sender.client.configure(flows=2),
                take(sender.client.watch()),
                receiver.client.set_sinr(3),
            ):
                with pytest.raises(NotAllowed):
                    await call
        for name, who in (("car-2", "receiver-car-1"), ("dev", "publisher")):
            code, _ = await status_of(
                subscriber(sender.address, name, credentials=calling(certs, kind, who)).__aenter__()
            )
            assert code is grpc.StatusCode.PERMISSION_DENIED
        async with client(receiver, "receiver-car-1") as agent, client(sender, "operator") as operator:
            await agent.report_sinr(3)
            assert (await operator.configure(flows=2)).flows == 2
    logged = repr([vars(record) for record in caplog.records]) + repr(car_1)
    assert "refused" in logged
    assert not any(file.read_text() in logged for file in certs.glob("*.token"))


async def test_strangers_are_turned_away(certs, tmp_path):
    write_credentials(tmp_path, [], [], days=1)
    ca = certs / "ca.pem"
    async with rig() as live:
        by_token = await live.sender(access=serving(certs, "token"))
        by_certificate = await live.sender(access=serving(certs, "certificate"))
        plain = await live.sender()
        foreign = Credentials(ca, tmp_path / "operator.pem", tmp_path / "operator.key")
        for sender, credentials, error, cause in (
            (by_token, Credentials(ca), NotAllowed, "token is needed"),
            (by_token, Credentials(ca, token="x" * 43), NotAllowed, "not known"),
            (by_token, calling(certs, "certificate", "operator"), NotAllowed, "token is needed"),
            (by_token, Credentials(), Unavailable, "wants TLS"),
            (by_token, calling(tmp_path, "token", "operator"), Unavailable, "not from the authority"),
            (by_certificate, Credentials(ca), Unavailable, "wants a client certificate|connection was lost"),
            (by_certificate, foreign, Unavailable, "does not trust this client|connection was lost"),
            (plain, Credentials(ca), Unavailable, "does not serve TLS"),
        ):
            async with AsyncClient(sender.address, credentials) as client:
                with pytest.raises(error, match=cause):
                    await client.publish(picture())


async def test_localhost_always_gives_the_real_fault_and_is_the_name_that_is_verified(certs):
    async with rig() as live:
        plain, secure = await live.sender(), await live.sender(access=serving(certs, "token"))
        operator = calling(certs, "token", "operator")
        async with AsyncClient(secure.address.replace("127.0.0.1", "localhost"), operator) as client:
            assert (await client.configure(flows=2)).flows == 2
        async with AsyncClient(plain.address.replace("127.0.0.1", "localhost"), operator) as client:
            for _ in range(10):  # gRPC reconnects between them, and tells of its last failure alone
                with pytest.raises(Unavailable, match="does not serve TLS"):
                    await client.sender_status()
                await asyncio.sleep(0.2)


async def test_a_refused_watch_always_says_why(certs):
    """The refusal races with the watch's first request."""
    async with rig() as live:
        sender = await live.sender(access=serving(certs, "token"), calling=Credentials(certs / "ca.pem"))
        for _ in range(30):
            with pytest.raises(NotAllowed, match="token is needed"):
                await take(sender.client.watch())


async def test_metrics_are_guarded_as_grpc_is(certs):
    async def status(url, **options):
        async with aiohttp.ClientSession() as session, session.get(f"{url}/metrics", **options) as response:
            assert ("roadcast_sender_info" in await response.text()) == (response.status == 200)
            return response.status

    def bearer(who):
        return {"Authorization": f"Bearer {(certs / f'{who}.token').read_text()}"}

    trusting = ssl.create_default_context(cafile=certs / "ca.pem")
    async with rig() as live:
        url = f"http://{(await live.sender()).http}"
        assert await status(url) == 200
        assert await status(url, headers={"Host": "rebound.example"}) == 403
        url = f"https://{(await live.sender(access=serving(certs, 'token'))).http}"
        assert await status(url, ssl=trusting) == 401
        assert await status(url, ssl=trusting, headers=bearer("publisher")) == 403
        assert await status(url, ssl=trusting, headers=bearer("monitor")) == 200
        url = f"https://{(await live.sender(access=serving(certs, 'certificate'))).http}"
        with pytest.raises(aiohttp.ClientError):
            await status(url, ssl=trusting)
        trusting.load_cert_chain(certs / "monitor.pem", certs / "monitor.key")
        assert await status(url, ssl=trusting) == 200


@pytest.mark.parametrize("address", ["0.0.0.0:1", "[::]:1", "192.0.2.1:1", "localhost.example:1"])
def test_leaving_loopback_needs_tls_and_credentials_or_saying_so(certs, address):
    """Only the check runs: nothing listens or connects."""
    tls_alone = Access(certs / "server.pem", certs / "server.key")
    for access in (Access(), tls_alone, Access(tokens=certs / "tokens.toml")):
        access.check("127.0.0.1:1", "[::1]:1", "localhost:1")
        with pytest.raises(ValueError, match="--insecure"):
            access.check("127.0.0.1:1", address)
    for access in (Access(insecure=True), serving(certs, "token"), serving(certs, "certificate")):
        access.check(address)
    with pytest.raises(ValueError, match="insecure"):
        Credentials(token="secret").channel(address)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "hunter2hunter2hunter2",
        '"viewer:a" = "hunter2"',
        'hunter2hunter2hunter2 = "viewer:a"',
        '"viewer:a" = hunter2',
    ],
)
def test_a_bad_token_file_is_refused_without_showing_its_secrets(tmp_path, text):
    (tmp_path / "tokens.toml").write_text(text)
    with pytest.raises(ValueError, match=r"tokens\.toml") as error:
        Access(tokens=tmp_path / "tokens.toml").check()
    assert "hunter2" not in str(error.value)


def test_a_key_of_another_certificate_is_refused(certs):
    with pytest.raises(ValueError, match=r"viewer\.key"):
        Access(certs / "server.pem", certs / "viewer.key").check()


def test_secrets_are_private_and_never_overwritten(certs):
    secrets = [file for file in certs.iterdir() if file.suffix != ".pem"]
    assert {stat.S_IMODE(file.stat().st_mode) for file in secrets} == {0o600}
    before = (certs / "ca.pem").read_bytes()
    with pytest.raises(ValueError, match="exists already"):
        write_credentials(certs, [], [], days=1)
    assert (certs / "ca.pem").read_bytes() == before


@pytest.mark.parametrize("kind", ["token", "certificate"])
def test_a_service_that_holds_a_credential_must_demand_one(certs, kind):
    held = calling(certs, kind, "receiver-car-1")
    for access in (Access(), Access(certs / "local.pem", certs / "local.key")):
        access.check(calling=Credentials(certs / "ca.pem"))
        with pytest.raises(ValueError, match="--tokens or --client-ca, or else --insecure"):
            access.check(calling=held)
    for access in (Access(insecure=True), Access(tokens=certs / "tokens.toml"), serving(certs, kind)):
        access.check(calling=held)


def test_the_receiver_command_applies_that_rule_to_a_token_in_the_environment():
    refused = run("receiver", "--listen=127.0.0.1:0", "--sender=127.0.0.1:1", ROADCAST_TOKEN="x" * 20)
    assert refused.returncode == 1 and "holds a credential" in refused.stderr


def issued(folder, **days):
    """A set of credentials, with these days left on the server's and the publisher's certificates."""
    authority = issuing._Authority.new("authority", 90)
    files = {"ca.pem": authority.pem}
    files |= authority.issue("server", "roadcast", days.get("server", 90), [issuing._SERVER], ["127.0.0.1"])
    files |= authority.issue("publisher", "publisher:x", days.get("publisher", 90), [issuing._CLIENT])
    for name, content in files.items():
        (folder / name).write_bytes(content)
    return serving(folder, "certificate"), calling(folder, "certificate", "publisher")


@pytest.mark.parametrize("days", [-0.5, 3, 20_000])
def test_the_sdk_reads_the_dates_that_cryptography_reads(tmp_path, days):
    """From 2050 on, a certificate spells its dates another way."""
    issued(tmp_path, server=days)
    certificate = x509.load_pem_x509_certificate((tmp_path / "server.pem").read_bytes())
    (read,) = validities(tmp_path / "server.pem", None)
    assert (read.starts, read.ends) == (certificate.not_valid_before_utc, certificate.not_valid_after_utc)


def test_a_service_does_not_start_with_an_expired_certificate(tmp_path):
    access, _ = issued(tmp_path, server=-0.5)
    with pytest.raises(ValueError, match=r"server\.pem expired on 20\d\d-"):
        access.check()
    access, credentials = issued(tmp_path, publisher=-0.5)
    with pytest.raises(ValueError, match=r"publisher\.pem expired on"):
        access.check(calling=credentials)


async def test_a_client_is_told_whose_certificate_has_expired(tmp_path):
    access, credentials = issued(tmp_path, publisher=-0.5)
    async with rig() as live:
        sender = await live.sender(access=access, calling=credentials)
        with pytest.raises(NotAllowed, match=r"publisher\.pem expired on"):
            await sender.client.publish(picture())

    access, credentials = issued(tmp_path, server=-0.5)
    server = grpc.aio.server()  # ours would not start, but may outlive its certificate
    port = server.add_secure_port("127.0.0.1:0", access.grpc_credentials())
    await server.start()
    async with AsyncClient(f"127.0.0.1:{port}", credentials) as client:
        with pytest.raises(Unavailable, match="its certificate has expired"):
            await client.sender_status()
    await server.stop(0)


async def test_both_ends_warn_ahead_of_expiry(tmp_path, caplog):
    access, credentials = issued(tmp_path, server=10, publisher=20)
    async with rig() as live:
        sender = await live.sender(access=access, calling=credentials)
        await sender.client.publish(picture(), depth=1)
        ends_s = sender.metrics()["roadcast_certificate_expiry_timestamp_seconds", str(access.cert)]
    left = datetime.fromtimestamp(ends_s, timezone.utc) - datetime.now(timezone.utc)
    assert timedelta(days=9) < left < timedelta(days=10)
    logged = repr([vars(record) for record in caplog.records])
    assert re.findall(r"(\w+)\.pem expires on", logged)[0] == "server"
    assert set(re.findall(r"(\w+)\.pem expires on", logged)) == {"server", "publisher"}


async def test_a_running_service_logs_the_moment_of_expiry(tmp_path, caplog):
    access, _ = issued(tmp_path, server=1 / 86400)
    reporting = asyncio.create_task(expiry.report_expiry(access.certificates))
    await until(lambda: "certificate expired" in caplog.messages)
    reporting.cancel()


async def test_a_call_ends_when_its_certificate_expires(tmp_path, monkeypatch):
    access, credentials = issued(tmp_path)
    async with rig() as live:
        sender = await live.sender(access=access)
        async with credentials.aio_channel(sender.address) as channel:
            held = session_pb2_grpc.SessionStub(channel).HoldStreams(session_pb2.HoldStreamsRequest())
            await until(lambda: access._admitted)
            later = datetime.now(timezone.utc) + timedelta(days=91)
            monkeypatch.setattr("roadcast.service.access.time", SimpleNamespace(time=later.timestamp))
            monkeypatch.setattr(
                "roadcast.transport.authorities.datetime", SimpleNamespace(now=lambda _: later)
            )
            assert "publisher:x has expired" in (await status_of(held))[1]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@pytest.mark.slow
async def test_the_documented_commands_give_pictures_to_a_viewer_and_to_nobody_else(tmp_path, monkeypatch):
    text = (Path(__file__).parents[2] / "docs/reference/security.md").read_text()
    script = re.search(r"```sh\n(.*?)```", text, re.DOTALL)[1].replace("\\\n", "")
    script = script.replace("50051", str(free_port())).replace("0.0.0.0", "127.0.0.1")
    script = script.replace("lead.example", "127.0.0.1").replace("publish 0", "publish road.png --loop")
    commands = {words[1]: words[1:] for line in script.splitlines() if (words := shlex.split(line, True))}
    assert list(commands) == ["certs", "sender", "publish", "receiver", "watch", "page"]
    monkeypatch.chdir(tmp_path)
    Image.fromarray(picture()).save("road.png")
    assert run(*commands["certs"]).returncode == 0

    with ExitStack() as stack:
        stack.enter_context(Child(*commands["sender"], "--http=none")).wait_for("ready")
        receiver = Child(*commands["receiver"], "--listen=127.0.0.1:0", "--detector=none")
        address = stack.enter_context(receiver).wait_for("ready")["listen"]
        page = Child(*commands["page"], "--http=127.0.0.1:0", ROADCAST_RECEIVER=address)
        url = stack.enter_context(page).wait_for("ready")["url"]
        camera = await asyncio.create_subprocess_exec(*COMMAND, *commands["publish"], "--quiet")
        try:
            watched = await asyncio.to_thread(
                run, *commands["watch"], "--frames=1", ROADCAST_RECEIVER=address
            )
            assert watched.returncode == 0 and "frame" in watched.stdout

            async with aiohttp.ClientSession(url) as http:

                async def shown():
                    bearer = {"Authorization": f"Bearer {(tmp_path / 'certs/viewer.token').read_text()}"}
                    news = await (await http.get("/news", headers=bearer)).json()
                    return any(tile["name"] == "car-1" and "picture" in tile for tile in news["receivers"])

                await until(shown)
                assert (await http.get("/news")).status == 401
        finally:
            camera.terminate()
            await camera.wait()
        for credentials, error in ((Credentials(), Unavailable), (Credentials("certs/ca.pem"), NotAllowed)):
            async with AsyncClient(address, credentials) as stranger:
                for call in (take(stranger.watch()), stranger.set_sinr(3)):
                    with pytest.raises(error):
                        await call
