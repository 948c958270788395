"""Receivers that come, go, freeze and misbehave."""

import asyncio
import socket
import threading

import grpc
import pytest

from roadcast.client import connection
from roadcast.protocol.sender import subscribers
from roadcast.service import host
from roadcast.service.clocks import monotonic_ms
from roadcast.v1 import link_pb2
from tests.services.rig import picture, relay, rig, status_of, subscriber, take, until


async def announced(call):
    while not (frames := (await call.read()).frames):
        pass
    return [each.frame for each in frames]


async def ending(call):
    while await call.read() is not grpc.aio.EOF:
        pass


async def test_receivers_start_first_and_outlive_a_restart_of_the_sender():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    async with rig() as live:
        watch = (await live.receiver(address, wait=False)).client.watch()
        seen = []
        for _ in range(2):
            async with rig() as other:
                sender = await other.sender(listen=address)
                await until(lambda: sender.has("car"))  # noqa: B023
                receipt = await sender.client.publish(picture(), depth=1)
                shown = await take(watch)
                assert (shown.session, shown.frame) == (receipt.session, 1)
                seen.append(shown.session)
        assert seen[0] != seen[1]


@pytest.mark.slow
async def test_a_frozen_receiver_is_dropped_and_the_link_recovers():
    async with rig() as live:
        sender = await live.sender()
        await live.receiver(sender, "good")
        async with subscriber(sender.address, "frozen", sinr_db=-1, heartbeat=False) as (call, _):
            assert (await sender.client.publish(picture(), depth=1)).group_sinr_db == -1
            await until(lambda: sender.has("good"))
            assert (await status_of(ending(call)))[0] is grpc.StatusCode.UNAVAILABLE
        assert (await sender.client.publish(picture(), depth=1)).group_sinr_db == 25
        assert sender.metrics()["roadcast_sender_drops_total", "left"] == 1


@pytest.mark.slow
async def test_a_subscriber_that_does_not_read_is_sent_no_backlog_and_every_frame_is_counted():
    skew_ms = [0]
    async with rig() as live:
        sender = await live.sender(clock=lambda: monotonic_ms() + skew_ms[0])
        async with subscriber(sender.address, "sleepy") as (call, say):
            for _ in range(4):
                await sender.client.publish(picture(), depth=1)
                skew_ms[0] += 600
            await until(lambda: sender.metrics()["roadcast_sender_drops_total", "lagging"] == 3)
            assert await announced(call) == [1]
            say(link_pb2.Uplink(frames_read=1, acks=[link_pb2.Ack(frame=1, depth=1, latency_ms=40_000)] * 2))
            await until(lambda: sender.metrics()["roadcast_sender_deliveries_total", "true", "late"])
            await sender.client.publish(picture(), depth=1, deadline_ms=500)
            assert await announced(call) == [5]
            await until(lambda: sender.metrics()["roadcast_sender_drops_total", "unanswered"])
            tally = (await sender.client.sender_status()).all
            assert (tally.on_time, tally.late, tally.dropped, tally.pending) == (0, 1, 4, 0)


async def test_a_decoder_that_can_never_be_in_time_does_not_cost_the_others_depth():
    async with rig() as live:
        sender = await live.sender()
        async with (
            subscriber(sender.address, "quick") as (_, quick),
            subscriber(sender.address, "slow") as (_, slow),
        ):
            quick(link_pb2.Uplink(report=link_pb2.Report(sinr_db=25, decode_factor=1)))
            before = await sender.client.publish(picture())
            slow(link_pb2.Uplink(report=link_pb2.Report(sinr_db=25, decode_factor=500_000)))
            await asyncio.sleep(0.3)
            assert (await sender.client.publish(picture())).depth == before.depth > 1


async def test_a_name_in_use_is_kept_for_its_own_instance():
    async with rig() as live:
        sender = await live.sender()
        async with subscriber(sender.address, "car", instance=1) as (first, _):
            code, _ = await status_of(subscriber(sender.address, "car", instance=2).__aenter__())
            assert code is grpc.StatusCode.ALREADY_EXISTS
            async with subscriber(sender.address, "car", instance=1):
                await ending(first)
                assert await sender.has("car")


@pytest.mark.parametrize(
    ("uplink", "field"),
    [
        (link_pb2.Uplink(report=link_pb2.Report(sinr_db=float("nan"))), "sinr_db"),
        (link_pb2.Uplink(report=link_pb2.Report(decode_factor=float("inf"))), "factor"),
        (link_pb2.Uplink(acks=[link_pb2.Ack(frame=1, depth=9)]), "depth"),
        (link_pb2.Uplink(acks=[link_pb2.Ack(frame=1, depth=1, latency_ms=float("nan"))]), "latency_ms"),
    ],
)
async def test_a_bad_uplink_ends_only_its_own_subscription(uplink, field):
    async with rig() as live:
        sender = await live.sender()
        async with subscriber(sender.address, "bad") as (call, say):
            await sender.client.publish(picture(), depth=1)
            say(uplink)
            code, details = await status_of(ending(call))
        assert code is grpc.StatusCode.INVALID_ARGUMENT and field in details
        assert (await sender.client.publish(picture(), depth=1)).receivers == 0


async def test_names_and_numbers_of_receivers_are_limited(monkeypatch):
    monkeypatch.setattr(subscribers, "MAX_RECEIVERS", 1)
    async with rig() as live:
        sender = await live.sender()
        for name in ("x" * 65, "two\nlines"):
            code, details = await status_of(subscriber(sender.address, name).__aenter__())
            assert code is grpc.StatusCode.INVALID_ARGUMENT and "name" in details
        async with subscriber(sender.address, '<b>"é"</b>'):
            assert sender.metrics()["roadcast_sender_receiver_sinr_db", '<b>"é"</b>'] == 25
            code, _ = await status_of(subscriber(sender.address, "second").__aenter__())
            assert code is grpc.StatusCode.RESOURCE_EXHAUSTED


@pytest.mark.slow
async def test_a_thousand_names_leave_no_series_tasks_or_threads():
    async def visit(name):
        async with subscriber(sender.address, name):
            pass

    async with rig() as live:
        sender = await live.sender()
        await visit("first")
        await until(sender.has)
        series, tasks, threads = len(sender.metrics()), len(asyncio.all_tasks()), threading.active_count()
        for batch in range(20):
            await asyncio.gather(*(visit(f"car-{batch}-{number}") for number in range(50)))
        await until(sender.has)
        await until(lambda: len(asyncio.all_tasks()) <= tasks)
        assert (len(sender.metrics()), threading.active_count()) == (series, threads)


async def test_stopping_delivers_what_was_accepted():
    async with rig() as live:
        async with rig() as other:
            sender = await other.sender()
            watch = (await live.receiver(sender)).client.watch()
            await sender.client.configure(flows=20)
            await sender.client.publish(picture(0, 640, 360), depth=6, sinr_db=8)
        assert (await take(watch)).depth == 6


@pytest.mark.slow
async def test_two_minutes_of_silence_end_nothing(monkeypatch):
    """Keepalive runs 20 times as fast here. A server that disagreed would hang up after three pings."""
    paced = ("grpc.keepalive_time_ms", "grpc.http2.min_ping_interval_without_data_ms")
    for module, name in ((connection, "_CHANNEL_OPTIONS"), (host, "SERVER_OPTIONS")):
        quick = [(key, value // 20 if key in paced else value) for key, value in getattr(module, name)]
        monkeypatch.setattr(module, name, quick)
    async with rig() as live:
        sender = await live.sender()
        watch = (await live.receiver(sender)).client.watch()
        await asyncio.sleep(120 / 20)
        await sender.client.publish(picture(), depth=1)
        assert (await take(watch)).frame == 1


@pytest.mark.slow
async def test_after_a_partition_delivery_resumes_with_fresh_frames():
    async with rig() as live:
        sender = await live.sender()
        async with relay(sender.address, udp=False) as network:
            watch = (await live.receiver(network.address)).client.watch()
            network.stalled = True
            await sender.client.publish(picture(1), depth=1)
            await until(sender.has)
            network.stalled = False
            await until(lambda: sender.has("car"))
            receipt = await sender.client.publish(picture(2), depth=1)
            assert (await take(watch)).frame == receipt.frame == 2
