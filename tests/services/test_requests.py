"""Bad and oversized requests get a status that names the cause, and the services go on."""

import asyncio
import base64
import json
import math
import shutil
import struct
import subprocess
import zlib

import grpc
import numpy as np
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc

from roadcast.client import Credentials, InvalidRequest, OverLimit, RoadcastError
from roadcast.client.connection import MAX_MESSAGE_BYTES
from roadcast.media.pictures import picture_bytes
from roadcast.service import limits, rpc
from roadcast.v1 import sender_pb2, sender_pb2_grpc
from tests.services.rig import picture, rig, status_of, until


def png_claiming(width, height):
    small = picture_bytes(picture(0, 1, 1), "png")
    header = b"IHDR" + struct.pack(">II", width, height) + small[24:29]
    return small[:12] + header + struct.pack(">I", zlib.crc32(header)) + small[33:]


async def test_each_bad_field_is_named():
    cases = [({"sinr_db": value}, "sinr_db") for value in (math.nan, math.inf, -1e9)]
    cases += [({"deadline_ms": value}, "deadline_ms") for value in (0, -5, math.nan, math.inf)]
    cases += [({"depth": value}, "depth") for value in (0, 99, -1, 2.5)]
    cases += [({"stream": "x" * 65}, "stream"), ({"stream": "a\nb"}, "stream")]
    cases += [({"focus": [[0, 0, math.nan, 5]]}, "boxes"), ({"focus": np.ones((5, 5))}, "focus")]
    images = [(b"", "empty"), (b"not a picture", "cannot read"), (png_claiming(5000, 5000), "limit")]
    images += [(picture_bytes(picture(), "jpeg")[:400], "cannot read"), (picture() / 255, "uint8")]
    async with rig() as live:
        sender = await live.sender()
        for options, word in cases:
            with pytest.raises(InvalidRequest, match=word):
                await sender.client.publish(picture(), **options)
        for image, word in images:
            with pytest.raises(InvalidRequest, match=word):
                await sender.client.publish(image)
        assert (await sender.client.publish(picture())).frame == 1


async def test_bad_settings_change_nothing():
    async with rig() as live:
        sender = await live.sender()
        receiver = await live.receiver(sender)
        before = await sender.client.configure()
        for change in (
            {"flows": 0},
            {"deadline_ms": math.nan},
            {"policy": "best"},
            {"policy": "fixed"},
            {"depth": 99},
        ):
            with pytest.raises(InvalidRequest, match=next(iter(change))):
                await sender.client.configure(**{"flows": 7} | change)
        assert await sender.client.configure() == before
        assert (await sender.client.configure(depth=2)).policy == "fixed"
        assert not (await sender.client.configure(policy="paper")).HasField("depth")
        for call in (receiver.client.report_sinr(math.nan), receiver.client.set_sinr(math.inf)):
            with pytest.raises(InvalidRequest, match="sinr_db"):
                await call
        with pytest.raises(InvalidRequest, match="cruise"):
            await receiver.client.set_sinr("my-scenario.yaml")
        assert (await receiver.client.receiver_status()).sinr_db == 25
        with pytest.raises(RoadcastError, match="which is the sender"):
            await receiver.client.publish(picture())


async def test_requests_that_the_sdk_would_never_make():
    invalid, too_much = grpc.StatusCode.INVALID_ARGUMENT, grpc.StatusCode.RESOURCE_EXHAUSTED
    cases = [
        (b"\xff\xff\xff", invalid, "not a valid message"),
        (b"\x0a\xff\xff\xff\xff\x0fshort", invalid, "not a valid message"),
        (sender_pb2.Frame(data=b"abc", width=2, height=2).SerializeToString(), invalid, "data holds 3 bytes"),
        (sender_pb2.Frame(data=b"abc", encoding=1).SerializeToString(), invalid, "width"),
        (sender_pb2.Frame(data=b"abc", encoding=77).SerializeToString(), invalid, "encoding"),
        (sender_pb2.Frame(data=b"abc", width=65535, height=65535).SerializeToString(), too_much, "pixels"),
    ]
    async with rig() as live:
        sender = await live.sender()
        async with Credentials().aio_channel(sender.address) as channel:
            publish = channel.unary_unary("/roadcast.v1.Sender/Publish")
            for wire, status, words in cases:
                code, details = await status_of(publish(wire))
                assert code is status and words in details
            assert (await status_of(publish(bytes(MAX_MESSAGE_BYTES + 1))))[0] is too_much

            good = sender_pb2.Frame(data=b"abc", width=1, height=1)
            call = sender_pb2_grpc.SenderStub(channel).PublishStream(iter([good, sender_pb2.Frame()]))
            assert (await call.read()).frame == 1
            assert await status_of(call.read()) == (invalid, "data is empty")


async def test_streams_and_request_rate_are_limited(monkeypatch):
    async with rig() as live:
        sender = await live.sender()
        for number in range(limits.MAX_STREAMS):
            await sender.client.publish(picture(0, 8, 8), stream=f"camera {number}")
        with pytest.raises(OverLimit, match="stream"):
            await sender.client.publish(picture(0, 8, 8), stream="one more")

        monkeypatch.setattr(rpc, "RateLimit", lambda per_s=1: limits.RateLimit(per_s))
        sender = await live.sender()
        answers = await asyncio.gather(
            *(sender.client.sender_status() for _ in range(50)), return_exceptions=True
        )
        assert {type(each) for each in answers} == {sender_pb2.SenderStatus, OverLimit}


async def test_health_and_reflection():
    async with rig() as live:
        sender = await live.sender()
        for running, own in ((sender, "Sender"), (await live.receiver(sender), "Receiver")):
            async with Credentials().aio_channel(running.address) as channel:
                for name in ("", f"roadcast.v1.{own}"):
                    check = await health_pb2_grpc.HealthStub(channel).Check(
                        health_pb2.HealthCheckRequest(service=name)
                    )
                    assert check.status == health_pb2.HealthCheckResponse.SERVING
                request = reflection_pb2.ServerReflectionRequest
                asked = [request(list_services=""), request(file_containing_symbol=f"roadcast.v1.{own}")]
                call = reflection_pb2_grpc.ServerReflectionStub(channel).ServerReflectionInfo(iter(asked))
                listed, described = [answer async for answer in call]
                assert {f"roadcast.v1.{own}", "roadcast.v1.Pictures"} < {
                    each.name for each in listed.list_services_response.service
                }
                assert described.file_descriptor_response.file_descriptor_proto


@pytest.mark.skipif(not shutil.which("grpcurl"), reason="needs grpcurl")
async def test_grpcurl_lists_and_calls():
    def grpcurl(*arguments):
        return asyncio.to_thread(subprocess.check_output, ["grpcurl", "-plaintext", *arguments], text=True)

    async with rig() as live:
        sender = await live.sender()
        receiver = await live.receiver(sender)
        assert "roadcast.v1.Sender" in await grpcurl(sender.address, "list")
        frame = json.dumps({"data": base64.b64encode(picture_bytes(picture(), "jpeg")).decode(), "depth": 2})
        request = '{"encoding": "ENCODING_NONE"}'
        watching = asyncio.create_task(grpcurl("-d", request, receiver.address, "roadcast.v1.Pictures/Watch"))
        await until(lambda: receiver.metrics()["roadcast_receiver_watchers",])
        assert (
            json.loads(await grpcurl("-d", frame, sender.address, "roadcast.v1.Sender/Publish"))["depth"] == 2
        )
        await until(lambda: receiver.metrics()["roadcast_receiver_depth_count",])
    assert json.loads(await watching)["width"] == 160
