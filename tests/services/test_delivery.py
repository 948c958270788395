"""A frame's way from the SDK to a receiver's picture."""

import asyncio
import json
import threading
from dataclasses import replace

import numpy as np
import pytest

from roadcast.client import DetectorFailed
from roadcast.codec.stream import read_stream, write_stream
from roadcast.files.outputs import picture_json
from roadcast.media.pictures import picture_bytes, read_picture
from roadcast.radio import SCENARIOS, Link, Policy, Trace
from roadcast.service.clocks import monotonic_ms
from roadcast.service.sender import Settings
from roadcast.v1 import sender_pb2, sender_pb2_grpc
from tests.services.rig import Credentials, Dazzled, picture, rig, run, shared_codec, take, until


class Gated:
    """A real codec or detector whose one method waits for the test."""

    def __init__(self, inner, method):
        self._inner, self._method = inner, method
        self.entered, self.gate = threading.Event(), threading.Event()

    def __getattr__(self, name):
        real = getattr(self._inner, name)

        def gated(*arguments, **options):
            self.entered.set()
            self.gate.wait(200)
            return real(*arguments, **options)

        return gated if name == self._method else real


async def test_every_receiver_shows_exactly_what_the_codec_gives(codec):
    async with rig() as live:
        sender = await live.sender()
        watches = [(await live.receiver(sender, name)).client.watch() for name in "ab"]
        outcomes = sender.client.outcomes()
        await sender.client.sender_status()
        rgb = picture(1, 161, 97)
        receipt = await sender.client.publish(rgb, depth=3)
        data = codec.encode(rgb, 3)
        assert (receipt.depth, receipt.size_bytes, receipt.receivers) == (3, len(data), 2)
        assert (receipt.reason_code, receipt.group_sinr_db) == ("requested", 25)
        for watch in watches:
            shown = await take(watch)
            np.testing.assert_array_equal(shown.rgb, codec.decode(data))
            assert (shown.session, shown.frame, shown.depth) == (receipt.session, receipt.frame, 3)
            assert shown.on_time and shown.detect_ms is None
        deliveries = (await take(outcomes)).deliveries
        assert sorted((each.receiver, each.result, each.depth) for each in deliveries) == [
            ("a", sender_pb2.RESULT_ON_TIME, 3),
            ("b", sender_pb2.RESULT_ON_TIME, 3),
        ]


async def test_files_and_each_kind_of_focus_reach_the_codec(codec):
    rgb = picture(2)
    mask = np.zeros(rgb.shape[:2], bool)
    mask[:48, :64] = True
    boxes = np.array([[96.0, 32, 160, 96]])
    jpeg = picture_bytes(rgb, "jpeg")
    cases = [(picture_bytes(rgb, "png"), rgb, True), (jpeg, read_picture(jpeg), True)]
    cases += [(rgb, rgb, focus) for focus in (False, mask, boxes)] + [
        (rgb[:, ::-1], rgb[:, ::-1].copy(), True)
    ]
    async with rig() as live:
        sender = await live.sender()
        watch = (await live.receiver(sender)).client.watch()
        for image, pixels, focus in cases:
            await sender.client.publish(image, depth=2, focus=focus)
            np.testing.assert_array_equal(
                (await take(watch)).rgb, codec.decode(codec.encode(pixels, 2, focus=focus))
            )


@pytest.mark.slow
async def test_a_raw_4k_frame_is_accepted_and_served():
    async with rig() as live:
        sender = await live.sender()
        watch = (await live.receiver(sender)).client.watch()
        await sender.client.publish(np.full((2160, 3840, 3), 90, np.uint8), depth=1)
        assert (await take(watch)).rgb.shape == (2160, 3840, 3)


async def test_detections_come_with_their_picture(detector):
    rgb = np.full((384, 640, 3), 30, np.uint8)
    rgb[128:192, 256:320] = (255, 0, 0)
    async with rig() as live:
        sender = await live.sender()
        receiver = await live.receiver(sender, detector=detector)
        watch = receiver.client.watch(encoding="png")
        await sender.client.publish(rgb, depth=8, focus=False)
        shown = await take(watch)
    assert read_picture(bytes(shown.data)).shape == rgb.shape
    assert {each.label for each in shown.detections} == {"car"}
    assert sorted(each.box[:2] for each in shown.detections) == [
        (256, 128),
        (256, 160),
        (288, 128),
        (288, 160),
    ]


@pytest.mark.parametrize("encoding", ["raw", "coded"])
async def test_a_detector_that_raises_does_not_pass_for_a_clear_road(encoding):
    async with rig() as live:
        sender = await live.sender()
        receiver = await live.receiver(sender, detector=Dazzled())
        watch = await receiver.client.watch(encoding=encoding)
        shown = []
        for level in (250, 30):
            await sender.client.publish(np.full((96, 160, 3), level, np.uint8), depth=1)
            shown.append(await take(watch))
    failed, clear = shown
    with pytest.raises(DetectorFailed, match="frame 1: OverflowError: too bright"):
        _ = failed.detections
    assert failed.detect_ms is None and json.loads(picture_json(failed))["detections"] is None
    assert (clear.detections, clear.detector_error) == ((), "")
    assert json.loads(picture_json(clear))["detections"] == []


async def test_watch_tells_of_a_failed_detector_in_its_line_and_its_exit_status():
    async with rig() as live:
        sender = await live.sender()
        receiver = await live.receiver(sender, detector=Dazzled())
        watching = asyncio.create_task(
            asyncio.to_thread(run, "watch", "--receiver", receiver.address, "--frames=1")
        )
        await until(lambda: receiver.metrics()["roadcast_receiver_watchers",])
        await sender.client.publish(np.full((96, 160, 3), 250, np.uint8), depth=1)
        watched = await watching
    assert watched.returncode == 1 and "DETECTOR FAILED: OverflowError: too bright" in watched.stdout


async def test_a_stuck_detector_delays_no_picture_and_then_takes_the_newest(detector):
    stuck = Gated(detector, "detect")
    async with rig() as live:
        sender = await live.sender()
        receiver = await live.receiver(sender, detector=stuck)
        decoded, searched = receiver.client.watch(detections=False), receiver.client.watch()
        for frame in range(1, 5):
            await sender.client.publish(picture(frame), depth=1)
            assert (await take(decoded)).frame == frame
        stuck.gate.set()
        while (await take(searched)).frame != 4:
            pass
        assert (await receiver.client.receiver_status()).frames_searched == 2


async def test_a_stuck_receiver_holds_up_nobody_and_then_shows_the_newest():
    stuck = Gated(shared_codec(), "decode")
    async with rig() as live:
        sender = await live.sender()
        slow, quick = await live.receiver(sender, "slow", codec=stuck), await live.receiver(sender, "quick")
        watch = quick.client.watch()
        for frame in range(1, 6):
            await sender.client.publish(picture(frame), depth=1)
            assert (await take(watch)).frame == frame
        await until(lambda: slow.metrics()["roadcast_receiver_drops_total", "overtaken"] == 3)
        late = slow.client.watch()
        await slow.client.receiver_status()
        stuck.gate.set()
        while (await take(late)).frame != 5:
            pass
        assert (await slow.client.receiver_status()).frames_decoded == 2


async def test_a_slow_watcher_gets_the_newest_picture_however_small():
    async with rig() as live:
        sender = await live.sender()
        receiver = await live.receiver(sender)
        slow, quick = receiver.client.watch(encoding="none"), receiver.client.watch(encoding="none")
        for frame in range(1, 7):
            await sender.client.publish(picture(), depth=1)
            assert (await take(quick)).frame == frame
            if frame in (1, 6):
                assert (await take(slow)).frame == frame


async def test_of_waiting_frames_the_newest_wins_and_the_rest_count_as_misses():
    stuck = Gated(shared_codec(), "encode")
    frame = sender_pb2.Frame(data=picture().tobytes(), width=160, height=96, depth=1, predict=False)
    async with rig() as live:
        sender = await live.sender(codec=stuck)
        await live.receiver(sender)
        async with Credentials().aio_channel(sender.address) as channel:
            call = sender_pb2_grpc.SenderStub(channel).PublishStream()
            await call.write(frame)
            await until(stuck.entered.is_set)
            for _ in range(3):
                await call.write(frame)
            await call.done_writing()
            await until(lambda: sender.metrics()["roadcast_sender_frames_total",] == 4)
            stuck.gate.set()
            receipts = [(each.frame, each.depth, each.reason_code) async for each in call]
        assert receipts == [
            (1, 1, "requested"),
            (2, 0, "superseded"),
            (3, 0, "superseded"),
            (4, 1, "requested"),
        ]
        await until(lambda: sender.metrics()["roadcast_sender_receiver_frames_total", "car", "on_time"])
        assert sender.metrics()["roadcast_sender_drops_total", "superseded"] == 2


@pytest.mark.parametrize("hours", [1, -1])
async def test_latency_is_right_when_clocks_differ_by_an_hour(hours):
    stuck = Gated(shared_codec(), "encode")
    async with rig() as live:
        sender = await live.sender(codec=stuck)
        receiver = await live.receiver(sender, clock=lambda: monotonic_ms() + hours * 3_600_000)
        watch = receiver.client.watch()
        before_ms = monotonic_ms()
        publishing = asyncio.create_task(sender.client.publish(picture(), depth=1, deadline_ms=400))
        await until(stuck.entered.is_set)
        await asyncio.sleep(0.5)
        stuck.gate.set()
        await publishing
        shown = await take(watch)
        assert 450 < shown.latency_ms < monotonic_ms() - before_ms + 50
        assert not shown.on_time
        await until(lambda: sender.metrics()["roadcast_sender_deliveries_total", "true", "late"] == 1)


async def test_the_emulated_link_loses_blocks_and_repairs_them(codec):
    rgb = picture(3, 640, 360)
    link = Link(resource_blocks=10, target_bler=0.5, max_retransmissions=12)
    async with rig() as live:
        sender = await live.sender(link)
        receiver = await live.receiver(sender, sinr=3.0, seed=1)
        watch = receiver.client.watch()
        await sender.client.publish(rgb, depth=12)
        np.testing.assert_array_equal((await take(watch)).rgb, codec.decode(codec.encode(rgb, 12)))
        lost = receiver.metrics()["roadcast_receiver_blocks_total", "lost"]
        assert sender.metrics()["roadcast_sender_blocks_total", "repeat"] == lost > 0


@pytest.mark.slow
async def test_a_receiver_out_of_range_gets_no_picture_and_is_counted():
    async with rig() as live:
        sender = await live.sender(Link())
        receiver = await live.receiver(sender, sinr=-30.0)
        outcomes = sender.client.outcomes()
        await sender.client.sender_status()
        await sender.client.publish(picture(), depth=1, deadline_ms=200)
        (delivery,) = (await take(outcomes)).deliveries
        assert (delivery.result, delivery.depth) == (sender_pb2.RESULT_DROPPED, 0)
        assert (await receiver.client.receiver_status()).frames_decoded == 0


@pytest.mark.parametrize("policy", ["reliable", "paper"])
async def test_depth_follows_sinr_deadline_and_load(policy):
    rgb = np.random.default_rng(0).integers(0, 256, (45, 80, 3), np.uint8).repeat(8, 0).repeat(8, 1)
    async with rig() as live:
        sender = await live.sender(Link(), Settings(Policy(policy), 10_000, flows=1))

        async def depth(sinr_db):
            return (await sender.client.publish(rgb, sinr_db=sinr_db)).depth

        roomy = await depth(25)
        assert (await sender.client.configure(flows=500)).flows == 500
        crowded = await depth(-1)
        await sender.client.configure(flows=1, deadline_ms=0.5)
        assert roomy > crowded and roomy > await depth(25)


async def test_each_source_of_sinr_reaches_the_sender():
    async def reported():
        (only,) = (await sender.client.sender_status()).receivers
        return only.sinr_db if only.HasField("sinr_db") else None

    async def becomes(value):
        async def check():
            return await reported() == value

        await until(check)

    skew_ms = [0]
    async with rig() as live:
        sender = await live.sender()
        trace = Trace(np.array([0.0, 1000.0]), np.array([7.0, 9.0]), 2000.0)
        receiver = await live.receiver(sender, sinr=trace, clock=lambda: monotonic_ms() + skew_ms[0])
        await becomes(7)
        skew_ms[0] += 1_000_000
        await becomes(9)
        await receiver.client.set_sinr(12.5)
        await becomes(12.5)
        await receiver.client.report_sinr(-3)
        await becomes(-3)
        skew_ms[0] += 4000
        await becomes(None)
        assert (await sender.client.publish(picture())).group_sinr_db is None


async def test_a_scenario_is_drawn_for_each_frame_and_reported_before_it():
    async with rig() as live:
        sender = await live.sender()
        receiver = await live.receiver(sender, sinr=SCENARIOS["cruise"], seed=5)
        watch, drawn = receiver.client.watch(), set()
        for _ in range(3):
            sinr_db = (await receiver.client.receiver_status()).sinr_db
            await until(lambda: sender.metrics()["roadcast_sender_receiver_sinr_db", "car"] == sinr_db)  # noqa: B023
            receipt = await sender.client.publish(picture(), depth=1)
            assert receipt.group_sinr_db == (await take(watch)).sinr_db == sinr_db
            drawn.add(sinr_db)
        assert len(drawn) == 3


async def test_named_streams_share_the_link_and_go_only_where_wanted():
    async with rig() as live:
        sender = await live.sender()
        both, rear = (
            await live.receiver(sender, "both"),
            await live.receiver(sender, "rear", streams=("rear",)),
        )
        everything, only_front, only_rear = (
            both.client.watch(),
            both.client.watch("front"),
            rear.client.watch(),
        )
        receipts = await asyncio.gather(
            *(sender.client.publish(picture(), stream=name, depth=2) for name in ("front", "rear"))
        )
        assert [each.receivers for each in receipts] == [1, 2]
        assert {(await take(everything)).stream for _ in range(2)} == {"front", "rear"}
        assert ((await take(only_front)).stream, (await take(only_rear)).stream) == ("front", "rear")


async def test_the_sender_shows_its_source():
    async with rig() as live:
        sender = await live.sender()
        watch = sender.client.watch()
        await sender.client.sender_status()
        receipt = await sender.client.publish(picture(4))
        assert receipt.receivers == 0 and receipt.depth >= 1
        np.testing.assert_array_equal((await take(watch)).rgb, picture(4))


async def test_a_model_without_layers_is_sent_whole_at_a_depth_that_it_offers(codec):
    class Whole:
        layered = predicts = False
        model, readable_ids = codec.model, codec.readable_ids
        profile = tuple(row for row in codec.profile if row.depth in (2, 5))
        encode, decode, warm_up = codec.encode, codec.decode, codec.warm_up
        warm_up_decoding = codec.warm_up_decoding

    async with rig() as live:
        sender = await live.sender(Link(), codec=Whole())
        watch = (await live.receiver(sender, sinr=40.0, codec=Whole())).client.watch()
        with pytest.raises(ValueError, match="2, 5"):
            await sender.client.publish(picture(), depth=3)
        for options, depth in (({}, 5), ({"depth": 2}, 2)):
            assert (await sender.client.publish(picture(), **options)).sent_depth == depth
            shown = await take(watch)
            assert shown.depth == depth
            np.testing.assert_array_equal(shown.rgb, codec.decode(codec.encode(picture(), depth)))


async def test_a_stream_of_another_model_shows_nothing_and_the_receiver_goes_on(codec):
    class Foreign:
        model_id, readable_ids = "000000", codec.readable_ids
        layered, predicts, profile, warm_up, model = True, False, codec.profile, codec.warm_up, codec.model

        def encode(self, *arguments, **options):
            stream = read_stream(codec.encode(*arguments, **options))
            header = replace(stream.header, model_id=self.model_id or stream.header.model_id)
            return write_stream(header, stream.payloads)

    foreign = Foreign()
    async with rig() as live:
        sender = await live.sender(codec=foreign)
        watch = (await live.receiver(sender)).client.watch()
        await sender.client.publish(picture(), depth=1)
        await until(lambda: sender.metrics()["roadcast_sender_drops_total", "undecodable"])
        foreign.model_id = None
        await sender.client.publish(picture(), depth=1)
        assert (await take(watch)).frame == 2
