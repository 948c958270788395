"""Live streams, predicted from what their receivers acknowledged."""

import numpy as np
import pytest

from roadcast.codec import read_stream
from roadcast.radio import Link
from roadcast.service.clocks import monotonic_ms
from roadcast.service.sender import Datagrams, Settings
from roadcast.v1 import link_pb2, sender_pb2
from tests.services.rig import drive, picture, rig, subscriber, take, until

NO_UDP = Datagrams(enabled=False)
"""Their timers need a clock that runs."""


@pytest.fixture(scope="module", name="drive")
def drive_fixture():
    return drive()


class FrameClock:
    """The sender's time moves only when the test says so, however slow the machine is."""

    def __init__(self):
        self.now_ms = monotonic_ms()

    def __call__(self):
        self.now_ms += 0.05
        return self.now_ms


async def test_a_stream_is_predicted_and_shows_exactly_what_the_codec_gives(codec, drive):
    encoder, decoder = codec.video_encoder(), codec.video_decoder()
    async with rig() as live:
        sender = await live.sender(clock=FrameClock(), datagrams=NO_UDP)
        watch, outcomes = (await live.receiver(sender)).client.watch(), sender.client.outcomes()
        await sender.client.sender_status()
        frames = [*drive[:3], drive[3][:64], drive[4][:64], 255 - drive[5][:64][::-1]]
        kinds = []
        for rgb in frames:
            receipt = await sender.client.publish(rgb, stream="main", depth=3)
            data, shown = encoder.encode(rgb, 3), await take(watch)
            np.testing.assert_array_equal(shown.rgb, decoder.decode(data))
            assert receipt.predicted == shown.predicted == read_stream(data).header.predicted
            kinds.append((await take(outcomes)).receipt.predicted)
            assert not (await sender.client.publish(picture(), depth=1)).predicted
            assert not (await take(watch)).predicted and await take(outcomes)
        assert kinds == [False, True, True, False, True, False]
        assert sender.metrics()["roadcast_sender_coded_frames_total", "predicted"] == 3


async def test_a_receiver_that_goes_without_the_post_filter_keeps_the_same_references(
    codec, drive, monkeypatch
):
    encoder, decoder = codec.video_encoder(), codec.video_decoder()
    async with rig() as live:
        sender = await live.sender(clock=FrameClock(), datagrams=NO_UDP)
        watch, outcomes = (await live.receiver(sender)).client.watch(), sender.client.outcomes()
        await sender.client.sender_status()
        for number, rgb in enumerate(drive[:4]):
            for name in ("_FILTER_OFF_SHARE", "_FILTER_ON_SHARE"):
                monkeypatch.setattr(f"roadcast.protocol.receiver.decoding.{name}", number == 3)
            await sender.client.publish(rgb, stream="main", depth=3)
            data, shown, _ = encoder.encode(rgb, 3), await take(watch), await take(outcomes)
            filtered, plain = decoder.decode(data), decoder.decode(data, post_filter=False)
            assert np.array_equal(filtered, plain) == (number == 0)
            np.testing.assert_array_equal(shown.rgb, filtered if number == 3 else plain)


async def test_a_reference_is_cut_to_what_every_covered_receiver_holds(codec, drive):
    """One receiver decodes all four layers, and the other says that it has two."""
    encoder, decoder = codec.video_encoder(), codec.video_decoder()
    async with rig() as live:
        sender = await live.sender(Link(resource_blocks=10))
        watch, outcomes = (await live.receiver(sender, sinr=40.0)).client.watch(), sender.client.outcomes()
        async with subscriber(sender.address, "weak", sinr_db=-4.0) as (_, say):
            await sender.client.publish(drive[0], predict=True, depth=4)
            say(link_pb2.Uplink(frames_read=1, acks=[link_pb2.Ack(frame=1, depth=2)]))
            await take(watch), await take(outcomes)
            await sender.client.publish(drive[1], predict=True, depth=4)
            shown = await take(watch)
    first = encoder.encode_from(None, drive[0], 4)
    second = encoder.encode_from(first[: read_stream(first).layer_ends[1]], drive[1], 4)
    decoder.decode(first)
    assert shown.predicted
    np.testing.assert_array_equal(shown.rgb, decoder.decode(second))


async def test_a_scene_cut_is_planned_with_a_stills_time_to_decode(drive, codec):
    async with rig() as live:
        sender = await live.sender(clock=FrameClock(), datagrams=NO_UDP)
        outcomes = sender.client.outcomes()
        async with subscriber(sender.address, "slow") as (_, say):
            report, receipts = link_pb2.Report(sinr_db=25, decode_factor=500), []
            for frame, rgb in enumerate([*drive[:3], 255 - drive[3][::-1]], 1):
                receipts.append(await sender.client.publish(rgb, predict=True, depth=2))
                ack = link_pb2.Ack(frame=frame, depth=2)
                say(link_pb2.Uplink(frames_read=frame, report=report, acks=[ack]))
                await take(outcomes)
    _, _, predicted, cut = receipts
    assert predicted.predicted and not cut.predicted
    row = codec.profile[1]
    share = row.predicted_decode_ms / row.decode_ms
    assert share < 0.9 and predicted.expected_latency_ms / cut.expected_latency_ms == pytest.approx(
        share, abs=0.05
    )


@pytest.mark.parametrize(("sender_predicts", "asked"), [(False, True), (True, False)])
async def test_either_end_can_turn_prediction_off(drive, sender_predicts, asked):
    async with rig() as live:
        sender = await live.sender(predict=sender_predicts)
        await live.receiver(sender)
        outcomes = sender.client.outcomes()
        await sender.client.sender_status()
        for rgb in drive[:3]:
            await sender.client.publish(rgb, stream="main", depth=2, predict=asked)
            assert not (await take(outcomes)).receipt.predicted


async def test_neither_a_newcomer_nor_a_silent_receiver_costs_the_others_a_still(drive):
    clock = FrameClock()
    async with rig() as live:
        sender = await live.sender(clock=clock, datagrams=NO_UDP)
        await live.receiver(sender, "old")

        async def answers(name):
            metrics = sender.metrics()
            return [
                metrics["roadcast_sender_receiver_frames_total", name, each]
                for each in ("on_time", "dropped")
            ]

        async def play(frames, *names):
            kinds = []
            for rgb in frames:
                clock.now_ms += 100
                before = {name: sum(await answers(name)) for name in names}
                kinds.append((await sender.client.publish(rgb, predict=True, depth=2)).predicted)

                async def all_answered(before=before):
                    return all([sum(await answers(name)) > count for name, count in before.items()])

                await until(all_answered)
            return kinds

        assert await play(drive[:2], "old") == [False, True]
        await live.receiver(sender, "new")
        assert all(await play(drive[2:6], "old", "new"))
        assert await answers("new") == [3, 1]
        assert sender.metrics()["roadcast_sender_drops_total", "no_reference"] == 1
        async with subscriber(sender.address, "silent"):
            assert all(await play(drive[6:16], "old", "new"))
        assert await answers("old") == [16, 0]


async def test_a_restarted_sender_starts_from_a_still(drive):
    async with rig() as live:
        sender = await live.sender()
        watch = (await live.receiver(sender)).client.watch()
        for restart in (True, False):
            outcomes = sender.client.outcomes()
            await sender.client.sender_status()
            for frame in range(2):
                await sender.client.publish(drive[frame + 2 * restart], predict=True, depth=2)
                assert (await take(watch)).predicted == bool(frame)
                assert (await take(outcomes)).deliveries[0].result != sender_pb2.RESULT_DROPPED
            if restart:
                await sender.stop()
                sender = await live.sender(listen=sender.address)
                await until(lambda: sender.has("car"))  # noqa: B023


async def test_a_first_layer_that_cannot_be_in_time_is_cut_short():
    noise = np.random.default_rng(0).integers(0, 256, (45, 80, 3), np.uint8).repeat(16, 0).repeat(16, 1)
    async with rig() as live:
        # A slot a second, of 158 bytes, and under five of them before the deadline.
        sender = await live.sender(
            Link(direct=True), Settings(deadline_ms=4900, flows=1000), clock=FrameClock()
        )
        receipt = await sender.client.publish(noise, sinr_db=-10)
    assert (receipt.reason_code, receipt.sent_depth) == ("cut", 1)
    assert 500 < receipt.size_bytes <= 5 * 158
