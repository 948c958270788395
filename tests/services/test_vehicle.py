"""What a vehicle's software relies on: time, pose, several senders, boxes and recordings."""

import asyncio
import math

import numpy as np
import pytest

from roadcast.client import Calibration, InvalidRequest, OverLimit, Pose
from roadcast.protocol.limits import MAX_METADATA_BYTES
from roadcast.service.sender import Datagrams
from roadcast.v1 import link_pb2, link_pb2_grpc, pictures_pb2, sender_pb2, sender_pb2_grpc
from tests.services.rig import Credentials, drive, picture, rig, status_of, take, until

POSE = Pose(691_000.25, 5_335_000.5, 520.0, 0.0, 0.6, 0.0, 0.8, "utm32n")
CALIBRATION = Calibration(width=160, height=96, fx=100.5, fy=101.0, cx=80.0, cy=48.0, frame_id="front")


@pytest.mark.parametrize("transport", ["unicast", "stream"])
async def test_a_picture_gives_back_the_frames_time_metadata_pose_and_calibration(transport):
    told = {"captured_at_ns": 1_234_567_890_123_456_789, "metadata": bytes(range(256)) * 4}
    told |= {"pose": POSE, "calibration": CALIBRATION}
    async with rig() as live:
        sender = await live.sender(name="lead", datagrams=Datagrams(enabled=transport == "unicast"))
        watches = [(await live.receiver(sender)).client.watch(), sender.client.watch()]
        await until(lambda: sender.serves_by(transport))
        for expected in (
            told,
            told,
            {"captured_at_ns": 0, "metadata": b"", "pose": None, "calibration": None},
        ):
            await sender.client.publish(picture(), stream="front", age_ms=0, **expected)
            for watch in watches:
                shown = await take(watch)
                assert {name: getattr(shown, name) for name in told} == expected and shown.sender == "lead"
        with pytest.raises(OverLimit, match="metadata"):
            await sender.client.publish(picture(), metadata=bytes(MAX_METADATA_BYTES + 1))


@pytest.mark.parametrize(
    ("fields", "word"),
    [
        ({"pose": pictures_pb2.Pose(x=math.nan)}, "pose"),
        ({"calibration": pictures_pb2.Calibration(projection=[1.0])}, "calibration"),
        ({"age_ms": -1}, "age_ms"),
        ({"max_bytes": 3}, "max_bytes"),
    ],
)
async def test_a_bad_field_is_named(fields, word):
    frame = sender_pb2.Frame(data=b"abc", width=1, height=1, **fields)
    async with rig() as live, Credentials().aio_channel((await live.sender()).address) as channel:
        code, details = await status_of(sender_pb2_grpc.SenderStub(channel).Publish(frame))
    assert code.name == "INVALID_ARGUMENT" and word in details


async def test_on_time_is_true_of_what_the_caller_is_handed():
    async with rig() as live:
        sender = await live.sender()
        receiver = await live.receiver(sender)
        watch = receiver.client.watch()
        receipt = await sender.client.publish(picture(), age_ms=8000, deadline_ms=5000)
        old = await take(watch)
        assert (
            old.age_ms > 8000 and not old.on_time and (receipt.reason_code, receipt.chance) == ("expired", 0)
        )

        await sender.client.publish(picture(), depth=1, deadline_ms=300)
        await until(lambda: receiver.metrics()["roadcast_receiver_depth_count",] == 2)
        await asyncio.sleep(0.3)
        unread = await take(watch)
        assert unread.age_ms > 300 + unread.latency_ms - 5 and not unread.on_time


async def test_one_receiver_takes_several_senders_and_adds_and_drops_them_while_it_runs(detector):
    async with rig() as live:
        lead, second, third = (
            await live.sender(name="lead"),
            await live.sender(),
            await live.sender(name="van"),
        )
        receiver = await live.receiver([lead.address, second.address], detector=detector)
        everything, only_lead = receiver.client.watch(), receiver.client.watch(sender="lead")
        await receiver.client.add_sender(third.address)
        for sender, name in ((second, second.address), (third, "van"), (lead, "lead")):
            await until(lambda: sender.has("car"))  # noqa: B023
            await sender.client.publish(picture(), depth=1)
            shown = await take(everything)
            assert shown.sender == name and shown.detect_ms is not None
        assert (await take(only_lead)).sender == "lead"

        await receiver.client.drop_sender("lead")
        await until(lead.has)
        assert [each.name for each in (await receiver.client.receiver_status()).senders] == [
            second.address,
            "van",
        ]
        with pytest.raises(InvalidRequest, match="van"):
            await receiver.client.drop_sender("lead")


async def test_one_sender_under_two_addresses_is_subscribed_to_once():
    async with rig() as live:
        sender = await live.sender()
        receiver = await live.receiver(
            [sender.address, sender.address.replace("127.0.0.1", "localhost")], name=""
        )

        async def refused():
            return any(
                "has the name" in each.problem for each in (await receiver.client.receiver_status()).senders
            )

        await until(refused)
        assert (await sender.client.publish(picture(), depth=1)).receivers == 1


async def test_an_exception_in_the_detector_costs_one_pictures_boxes(detector, monkeypatch, caplog):
    async with rig() as live:
        sender = await live.sender()
        receiver = await live.receiver(sender, detector=detector)
        watch = receiver.client.watch()
        with monkeypatch.context() as patch:
            patch.setattr(detector, "find", lambda *_: 1 / 0)
            await sender.client.publish(picture(), depth=1)
            assert (await take(watch)).detect_ms is None
        assert (await sender.client.publish(picture())).boxes_planned
        assert (await take(watch)).detect_ms is not None
        metrics = receiver.metrics()
    assert [metrics["roadcast_receiver_boxes_total", each] for each in ("on_time", "late", "none")] == [
        1,
        0,
        1,
    ]
    assert metrics["roadcast_receiver_detector_failures_total",] == 1 and "ZeroDivisionError" in caplog.text


async def test_a_coded_watch_begins_with_a_still_and_decodes_to_the_receivers_pixels(codec, detector):
    async with rig() as live:
        sender = await live.sender()
        receiver = await live.receiver(sender, detector=detector)
        pixels, frames, shown = receiver.client.watch(detections=False), iter(drive(90)), {}

        async def play():
            receipt = await sender.client.publish(next(frames), stream="main", depth=2)
            shown[receipt.frame] = (await take(pixels)).rgb.copy()
            await asyncio.sleep(0.03)
            return receipt

        while not (await play()).predicted:
            pass
        coded = await receiver.client.watch(encoding="coded")
        while (first := await play()).predicted:
            pass
        for _ in range(4):
            await play()
        decoder = codec.video_decoder()
        for frame in range(first.frame, first.frame + 5):
            recorded = await take(coded)
            assert recorded.frame == frame
            np.testing.assert_array_equal(decoder.decode(bytes(recorded.data), recorded.depth), shown[frame])
        assert recorded.predicted and recorded.detect_ms is not None
        with pytest.raises(InvalidRequest, match="only a receiver"):
            await take(sender.client.watch(encoding="coded"))


async def test_the_sender_knows_of_a_receiver_without_its_model(codec, caplog):
    hello = link_pb2.Uplink(hello=link_pb2.Hello(name="old", models=["000000"]))
    async with rig() as live:
        sender = await live.sender()
        async with Credentials().aio_channel(sender.address) as channel:
            call = link_pb2_grpc.LinkStub(channel).Subscribe()
            await call.write(hello)
            assert codec.encode(picture(), 1)[2:5].hex() in (await call.read()).welcome.models
            assert (await sender.client.sender_status()).receivers[0].lacks_model
            assert sender.metrics()["roadcast_sender_receivers_without_model",] == 1
    assert "receiver lacks the model" in caplog.messages
