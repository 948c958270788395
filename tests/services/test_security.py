"""Loopback by default, TLS, mutual TLS, tokens and roles."""

import logging
import ssl
import stat

import aiohttp
import grpc
import pytest

from roadcast.client import AsyncClient, Credentials, NotAllowed, Unavailable
from roadcast.service.access import Access
from roadcast.service.certs import write_credentials
from tests.services.rig import picture, rig, status_of, subscriber, take


@pytest.fixture(scope="module")
def certs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("certs")
    write_credentials(folder, ["sender"], ["car-1", "car-2"], days=1)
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
        for sender, credentials, error in (
            (by_token, Credentials(ca), NotAllowed),
            (by_token, Credentials(ca, token="x" * 43), NotAllowed),
            (by_token, calling(certs, "certificate", "operator"), NotAllowed),
            (by_token, Credentials(), Unavailable),
            (by_token, calling(tmp_path, "token", "operator"), Unavailable),
            (by_certificate, Credentials(ca), Unavailable),
            (
                by_certificate,
                Credentials(ca, tmp_path / "operator.pem", tmp_path / "operator.key"),
                Unavailable,
            ),
        ):
            async with AsyncClient(sender.address, credentials) as client:
                with pytest.raises(error):
                    await client.publish(picture())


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
