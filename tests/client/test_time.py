"""What a picture says of its age, and what it carries for its publisher."""

import asyncio
import signal
import socket
import struct
import sys
import time

import pytest

from roadcast.client import AsyncClient, Calibration, Pose, Unavailable, clock, connection
from roadcast.service import rpc
from roadcast.v1 import session_pb2
from tests.services.rig import PATIENCE_S, Child, picture, rig, take

HOUR_MS = 3_600_000.0
CAMERA = Calibration(160, 96, 120.5, 121.0, 80.0, 48.0, "plumb_bob", [0.1, -0.2, 0, 0, 0], frame_id="front")
AHEAD = Pose(683_104.125, 5_333_020.5, 1.5, -0.5, 0.5, -0.5, 0.5, "utm32n")


async def test_what_was_published_comes_back_unchanged():
    async with rig() as live:
        sender = await live.sender(name="lead")
        pictures = (await live.receiver(sender)).client.watch(sender="lead")
        for stamp_ns in (0, 1_500_000_000_123_456_789):
            carried = {
                "captured_at_ns": stamp_ns,
                "metadata": b"\0\xff",
                "pose": AHEAD,
                "calibration": CAMERA,
            }
            await sender.client.publish(picture(), age_ms=1, depth=1, **carried)
            got = await take(pictures)
            assert {name: getattr(got, name) for name in carried} == carried
            assert got.on_time and got.sender == "lead"

        before_ns = time.time_ns()
        await sender.client.publish(picture(), depth=1)
        got = await take(pictures)
        assert before_ns <= got.captured_at_ns <= time.time_ns()
        assert (got.metadata, got.pose, got.calibration) == (b"", None, None)


@pytest.mark.parametrize("skew_ms", [0, HOUR_MS, -HOUR_MS])
async def test_age_runs_from_capture_to_the_hand_over_whatever_the_clocks_read(skew_ms, monkeypatch):
    monkeypatch.setattr(rpc, "monotonic_ms", lambda: clock.monotonic_ms() + skew_ms)
    async with rig() as live:
        sender = await live.sender()
        receiver = await live.receiver(sender, clock=lambda: clock.monotonic_ms() - skew_ms)
        pictures, outcomes = receiver.client.watch(), sender.client.outcomes()
        captured_ns = time.time_ns() - 8 * 10**9
        await sender.client.publish(picture(), captured_at_ns=captured_ns, deadline_ms=8400, depth=1)
        await take(outcomes)
        await asyncio.sleep(0.5)  # the picture waits for a slow reader
        got = await take(pictures)
        assert got.age_ms == pytest.approx((time.time_ns() - captured_ns) / 1e6, abs=200)
        assert not got.on_time


async def test_a_picture_that_waits_in_the_callers_buffers_ages_too():
    async with rig() as live:
        sender = await live.sender()
        pictures = (await live.receiver(sender)).client.watch()
        await sender.client.publish(picture(), depth=1)
        await take(pictures)
        serialise, waiting = rpc.Call.serialise, asyncio.ensure_future(take(pictures))

        def stall_after_writing(call, answer):
            wire = serialise(call, answer)
            time.sleep(0.5 * isinstance(answer, rpc.ZeroCopyMessage))
            return wire

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(rpc.Call, "serialise", stall_after_writing)
            await sender.client.publish(picture(), depth=1, deadline_ms=450)
            got = await waiting
        assert got.age_ms > 450 and not got.on_time


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGSTOP")
async def test_a_frame_that_waits_in_front_of_a_stalled_sender_is_late():
    with Child("sender", "--listen=127.0.0.1:0", "--deadline-ms=900") as sender:
        address = sender.wait_for("ready")["listen"]
        async with rig() as live:
            pictures = (await live.receiver(address)).client.watch()
            async with AsyncClient(address, timeout_s=PATIENCE_S) as camera:
                for _ in ("before the sender's clock was read", "after"):
                    sender.process.send_signal(signal.SIGSTOP)
                    asyncio.get_running_loop().call_later(1, sender.process.send_signal, signal.SIGCONT)
                    receipt = await camera.publish(picture(), depth=1)
                    got = await take(pictures)
                    assert receipt.age_ms > 950 and got.age_ms > 950 and not got.on_time


def test_the_quickest_reading_of_a_clock_is_kept_until_it_is_contradicted(monkeypatch):
    service, now_ms = clock.ServiceClock(), 0.0
    monkeypatch.setattr(clock, "monotonic_ms", lambda: now_ms)

    def offset_after(round_trip_ms, offset_ms, waited_ms=0.0):
        nonlocal now_ms
        asked_ms, now_ms = now_ms, now_ms + round_trip_ms + waited_ms
        service.add(asked_ms, session_pb2.Instant(clock=1, ms=now_ms - round_trip_ms / 2 + offset_ms))
        return service.instant(0).ms

    assert offset_after(2, 500) == 500
    assert offset_after(2, 500, waited_ms=2000) == 500
    assert offset_after(20, HOUR_MS) == HOUR_MS


def test_times_do_not_come_from_a_clock_that_may_be_coarse(monkeypatch):
    monkeypatch.setattr(time, "monotonic", lambda: 1.0)
    before_ms = clock.monotonic_ms()
    time.sleep(0.001)
    assert clock.monotonic_ms() > before_ms


class NameServer(asyncio.DatagramProtocol):
    """Answers each question for an IPv4 address with `address`, and any other with nothing."""

    address = "127.0.0.1"

    def connection_made(self, transport):
        self.transport = transport

    def datagram_received(self, query, asker):
        question = query[12 : query.index(0, 12) + 5]
        answer = struct.pack(">HHHIH", 0xC00C, 1, 1, 0, 4) + socket.inet_aton(self.address)
        answers = int(question.endswith(b"\0\1\0\1"))
        header = query[:2] + struct.pack(">5H", 0x8180, 1, answers, 0, 0)
        self.transport.sendto(header + question + answer * answers, asker)


@pytest.mark.skipif(sys.platform != "linux", reason="needs 127.0.0.2")
async def test_the_sdk_follows_a_name_to_a_new_address(monkeypatch):
    loop = asyncio.get_running_loop()
    transport, names = await loop.create_datagram_endpoint(NameServer, ("127.0.0.1", 0))
    server = f"127.0.0.1:{transport.get_extra_info('sockname')[1]}"
    async with rig() as live:
        old = await live.sender()
        port = old.address.rpartition(":")[2]
        new = await live.sender(listen=f"127.0.0.2:{port}")
        monkeypatch.setattr(connection, "_target", lambda address: f"dns://{server}/{address}")
        async with AsyncClient(f"lead.test:{port}", connection.Credentials(insecure=True)) as client:
            await client.sender_status()
            names.address = "127.0.0.2"
            await old.stop()
            for _ in range(200):  # 20 s, where gRPC by itself waits 30
                try:
                    assert (await client.sender_status()).session == (
                        await new.client.sender_status()
                    ).session
                    break
                except Unavailable:
                    await asyncio.sleep(0.1)
            else:
                pytest.fail("it still calls the old address")
    transport.close()
